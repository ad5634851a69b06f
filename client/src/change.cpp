#include "change.hpp"

namespace pfs::client {
namespace {

/// One server that remembers a change is enough, since nothing is removed until all have been heard. The second is for
/// when that one's disk is lost. The keeper's own host does not count: its folder is what gets restored.
constexpr std::size_t witnesses_per_change = 2;

/// Whether a copy of the namespace from before `edit` could have objects removed that are in use after it.
bool keeps_objects(const protocol::Edit& edit) {
  if (const auto* const make = std::get_if<protocol::Make>(&edit.action)) {
    return make->draft != FileId{} || make->data.upload != protocol::SegmentId::none;
  }
  if (const auto* const splice = std::get_if<protocol::Splice>(&edit.action)) {
    return splice->data.upload != protocol::SegmentId::none;
  }
  return std::holds_alternative<protocol::Rename>(edit.action) ||
         std::holds_alternative<protocol::HardLink>(edit.action);
}

/// Waits for the call. The keeper remembers no failure, so one that answers a repeat says nothing of an earlier
/// attempt, which may still be on its way.
bool may_yet_be_made(rpc::Call& call, rpc::Runtime& runtime) {
  const auto reply = call.wait(runtime);
  if (!reply) return true;
  if (protocol::open_reply(call.op, *reply)) return false;
  const auto request = protocol::decode_request(call.message);
  return !request || request->header.is_repeat;
}

}  // namespace

Result<PendingChange> PendingChange::start(Connection& connection, protocol::Change& request) {
  const auto keeper = connection.keeper();
  TRY(keeper);
  PendingChange pending(connection);
  pending.needs_witness_ = std::ranges::any_of(request.edits, keeps_objects);
  pending.gives_value_.reserve(request.edits.size());
  for (const protocol::Edit& edit : request.edits) pending.gives_value_.push_back(protocol::gives_value(edit));
  pending.given_up_ = request.given_up = connection.given_up();
  const std::size_t reply_bytes = 64 + request.edits.size() * (sizeof(Errc) + sizeof(std::uint64_t));
  pending.call_ = connection.caller().start(*keeper, request, {.reply_bytes = reply_bytes});
  return pending;
}

PendingChange::~PendingChange() {
  if (call_) connection_->give_up(call_->serial);
}

Result<protocol::Change::Reply> PendingChange::finish() {
  Connection& connection = *connection_;
  const bool is_open = may_yet_be_made(*call_, connection.runtime());
  const CallPtr call = std::move(call_);
  if (is_open) connection.give_up(call->serial);
  auto reply = connection.caller().await<protocol::Change>(call);
  TRY(reply);
  std::size_t values = 0;
  for (std::size_t index = 0; index < std::min(reply->outcomes.size(), gives_value_.size()); ++index) {
    if (reply->outcomes[index] == Errc::ok && gives_value_[index]) ++values;
  }
  if (values != reply->values.size() || reply->outcomes.size() > gives_value_.size()) {
    return Caller::blame(*call->route, {Errc::protocol, "its reply is malformed"});
  }
  connection.forget_given_up(given_up_);
  if (reply->frees_objects) connection.lease().note_garbage();
  if (needs_witness_) attempt([&] { tell_witnesses(reply->position); });
  return reply;
}

void PendingChange::tell_witnesses(protocol::Position position) {
  ServerList& servers = connection_->servers();
  Caller& caller = connection_->caller();
  if (servers.is_outdated()) (void)connection_->ask_roster();
  const std::string keeper = connection_->keeper()->name();
  // One more round makes up for those that fail in the first.
  for (int round = 0; round < 2; ++round) {
    std::vector<CallPtr> calls;
    calls.reserve(witnesses_per_change);
    for (const Server& server :
         servers.witnesses(keeper, witnesses_per_change, static_cast<std::uint64_t>(caller.session()) >> 1U)) {
      calls.push_back(caller.start(server, protocol::Witness{position}, {Need::notice}));
    }
    bool is_heard = calls.empty();
    for (const CallPtr& call : calls) {
      const auto noted = caller.await<protocol::Witness>(call);
      if (!noted) servers.note(call->route->name, ServerList::Trouble::failed);
      is_heard = is_heard || noted;
    }
    if (is_heard) return;
  }
}

Result<PendingChange> start_edit(Connection& connection, protocol::Edit edit) {
  protocol::Change request;
  request.edits.push_back(std::move(edit));
  return PendingChange::start(connection, request);
}

Result<Edited> finish_edit(PendingChange& pending) {
  const auto reply = pending.finish();
  TRY(reply);
  return Edited{reply->outcomes.front(), reply->values.empty() ? 0 : reply->values.front()};
}

Result<std::uint64_t> make_edit(Connection& connection, protocol::Edit edit, std::string_view subject) {
  auto pending = start_edit(connection, std::move(edit));
  const auto edited = pending ? finish_edit(*pending) : pending.error();
  if (!edited) return about_path(subject, edited.error());
  if (edited->outcome != Errc::ok) return refusal(edited->outcome, subject);
  return edited->value;
}

Result<protocol::Action> make_link_action(std::string_view target, const Attributes& attributes, IfTaken if_taken) {
  if (protocol::is_link_target(target)) return {protocol::Make{Kind::link, if_taken, attributes, std::string(target)}};
  return fail(Errc::invalid_argument, "a link's target has 1 to {} bytes, and no NUL", max_link_bytes);
}

}  // namespace pfs::client
