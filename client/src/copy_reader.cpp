#include "copy_reader.hpp"

#include <protocol/stripes.hpp>

namespace pfs::client {
namespace {

using protocol::Copy;
using Finding = protocol::Locate::Finding;

/// A reader keeps to one copy, whose disk reads ahead, until its server has this many more of its requests than
/// another.
constexpr std::size_t tolerated_extra_load = 4;
/// Each further one follows a move of the column.
constexpr std::size_t max_copies_tried = 4 * max_copies;
constexpr std::chrono::milliseconds rival_poll_interval{10};
/// For a server that has just kept another request waiting, so that those in flight do not each take as long.
constexpr std::chrono::milliseconds renewed_patience{100};

bool is_damage(const Error& error) { return error.code == Errc::damaged || error.code == Errc::not_found; }

}  // namespace

// ---- Choosing ----

// The columns of a new segment lie in a ring, so a reader that takes the same copy of each loads all servers alike.
const Copy& CopyChooser::choose(std::span<const Copy> copies) {
  if (copies.size() == 1) return copies.front();
  const ServerList& servers = connection_.servers();
  const auto is_away = [&](const Copy& copy) {
    return servers.state_of(copy.server) > ServerState::failing || servers.has_failed(copy.server);
  };
  if (std::ranges::any_of(copies, is_away)) connection_.refresh_roster();
  const Copy& usual = copies[(static_cast<std::uint64_t>(connection_.caller().session()) >> 1U) % copies.size()];
  return *std::ranges::min_element(copies, {}, [&](const Copy& copy) {
    return std::tuple(is_away(copy), copy.is_doubtful,
                      loads_[copy.server] + (&copy == &usual ? 0 : tolerated_extra_load));
  });
}

CopyChooser::Load CopyChooser::load(const std::string& server) {
  std::size_t& load = loads_[server];
  ++load;
  return Load(&load);
}

// ---- Asking ----

CopyRead::CopyRead(CopyChooser& chooser, protocol::Segment& segment, Purpose purpose, std::uint16_t column,
                   std::uint64_t offset, std::uint32_t bytes)
    : chooser_(chooser),
      connection_(chooser.connection()),
      segment_(segment),
      purpose_(purpose),
      range_{{segment.id}, column, protocol::column_bytes(segment, column), offset, bytes} {
  ask_untried();
}

protocol::ObjectRange CopyRead::range_of(const Copy& copy) const {
  protocol::ObjectRange range = range_;
  range.object.generation = copy.generation;
  return range;
}

bool CopyRead::is_asking() const { return std::ranges::count(tries_, Try::State::asked, &Try::state) > 0; }

Result<void> CopyRead::ask(Try& attempt) {
  const auto server = connection_.server_named(attempt.copy.server);
  TRY(server);
  CallOptions options{.need = Need::impatient, .thread = chooser_.thread()};
  attempt.is_hasty = !attempt.is_last_chance && copies().size() > 1;
  if (!attempt.is_hasty) {
    options.need = connection_.options().skips_lost_servers ? Need::unless_lost : Need::awaited;
  }
  const protocol::ObjectRange range = range_of(attempt.copy);
  if (purpose_ == Purpose::digest) {
    attempt.call = connection_.caller().start(*server, protocol::Digest{range}, options);
  } else {
    options.reply_bytes = protocol::Read::Reply::slots_offset + slots_bytes(range);
    attempt.call = connection_.caller().start(*server, protocol::Read{range, purpose_ == Purpose::repair}, options);
  }
  attempt.route = server->route;
  attempt.state = Try::State::asked;
  if (copies().size() > 1) attempt.load = chooser_.load(attempt.copy.server);
  return {};
}

/// False if none is left.
bool CopyRead::ask_untried() {
  while (tries_.size() < max_copies_tried) {
    std::vector<Copy> untried = copies();
    std::erase_if(untried, [this](const Copy& copy) {
      return std::ranges::any_of(tries_,
                                 [&](const Try& attempt) { return attempt.copy.generation == copy.generation; });
    });
    if (untried.empty()) break;
    Try& attempt = tries_.emplace_back(Try{chooser_.choose(untried), Try::State::failed});
    const auto asked = ask(attempt);
    if (asked) return true;
    attempt.error = asked.error();
  }
  return false;
}

// All at once, since any of them may be the first to come back.
bool CopyRead::ask_put_off() {
  for (Try& attempt : tries_) {
    if (attempt.state != Try::State::put_off) continue;
    attempt.state = Try::State::failed;
    attempt.is_last_chance = true;
    // Its folder may have been replaced since we asked.
    auto asked =
        attempt.error.code == Errc::wrong_server ? connection_.check_folder(attempt.copy.server) : Result<void>();
    if (asked) asked = ask(attempt);
    if (!asked) attempt.error = asked.error();
  }
  return is_asking();
}

// It may have moved. Nothing is called missing until the keeper has said otherwise.
Result<void> CopyRead::ask_further() {
  if (ask_untried() || is_asking()) return {};
  const bool is_missing = std::ranges::all_of(tries_, is_damage, &Try::error);
  const auto located = locate(is_missing ? Need::awaited : Need::impatient);
  if (!located && (is_missing || located.error().code == Errc::not_found)) return located.error();
  if (ask_untried() || ask_put_off()) return {};
  return worst_error();
}

Result<void> CopyRead::locate(Need need, Finding finding, std::uint32_t generation) {
  auto reply = connection_.ask_keeper(protocol::Locate{segment_.id, range_.column, finding, generation}, {need});
  TRY(reply);
  if (reply->outcome != Errc::ok) return bare_refusal(reply->outcome);
  copies() = std::move(reply->copies);
  return {};
}

// ---- Waiting ----

rpc::Duration CopyRead::first_patience() const {
  const auto has_failed = [this](const Copy& copy) { return connection_.servers().has_failed(copy.server); };
  const auto is_promising = [&](const Try& attempt) {
    return attempt.state == Try::State::asked && !has_failed(attempt.copy);
  };
  const bool is_no_better = copies().size() > 1 && std::ranges::all_of(copies(), has_failed);
  if (std::ranges::any_of(tries_, is_promising) || is_no_better) return rpc::short_patience;
  return renewed_patience;
}

// A server that keeps a request waiting may have moved, its data may have, or its disk may hang.
void CopyRead::look_elsewhere() {
  bool is_stuck = true;
  for (Try& attempt : tries_) {
    if (attempt.state != Try::State::asked) continue;
    if (attempt.is_hasty) {
      is_stuck = false;
    } else {
      connection_.follow(attempt.route);
    }
  }
  if (!ask_untried() && is_stuck && locate(Need::impatient)) ask_untried();
}

CopyRead::Try& CopyRead::wait_for_any() {
  rpc::Runtime& runtime = connection_.runtime();
  for (rpc::Duration patience = first_patience();; patience = rpc::short_patience) {
    const bool is_alone = std::ranges::count(tries_, Try::State::asked, &Try::state) == 1;
    for (const rpc::Instant look_at = runtime.now() + patience; runtime.now() < look_at;) {
      for (Try& attempt : tries_) {
        if (attempt.state == Try::State::asked &&
            attempt.call->wait_for(runtime, is_alone ? patience : rival_poll_interval))
          return attempt;
      }
    }
    look_elsewhere();
  }
}

template <class Message>
Result<typename Message::Reply> CopyRead::await() {
  if (!is_asking()) TRY(ask_further());
  while (true) {
    Try& attempt = wait_for_any();
    auto reply = connection_.caller().await<Message>(attempt.call);
    if constexpr (Message::op == protocol::Op::read) {
      if (reply && reply->slots.bytes.size() != slots_bytes(range_)) {
        reply = Caller::blame(*attempt.route, {Errc::protocol, "its reply has the wrong length"});
      }
    }
    if (reply) {
      for (auto slower = tries_.begin(); &*slower != &attempt; ++slower) {
        if (slower->state == Try::State::asked && !attempt.is_last_chance)
          connection_.servers().note(slower->copy.server, ServerList::Trouble::failed);
      }
      last_ = std::move(attempt);
      tries_.remove_if([](const Try& each) { return each.state == Try::State::asked; });
      return reply;
    }
    if (reply.error().code == Errc::cancelled) return reply;
    note_failure(attempt, reply.error());
    TRY(ask_further());
  }
}

Result<protocol::Read::Reply> CopyRead::await_slots() { return await<protocol::Read>(); }
Result<protocol::Hash> CopyRead::await_hash() { return await<protocol::Digest>(); }

// ---- Failing ----

void CopyRead::note_failure(Try& attempt, Error error) {
  const bool was_hasty = error.code == Errc::unreachable && attempt.is_hasty;
  const bool may_pass = !attempt.is_last_chance && (was_hasty || error.code == Errc::wrong_server);
  attempt.state = may_pass ? Try::State::put_off : Try::State::failed;
  attempt.error = std::move(error);
  attempt.call.reset();
  attempt.load.reset();
  if (is_damage(attempt.error)) return report(attempt.copy);
  if (copies().size() == 1) return;
  connection_.servers().note(attempt.copy.server, ServerList::Trouble::failed);
  if (protocol::condemns_copy(attempt.error.code)) report(attempt.copy);
}

// The server hears of it only if it should have the object, so that it counts no damage where there was a move.
void CopyRead::report(const Copy& copy) {
  const auto listed = [&] { return std::ranges::find(copies(), copy.generation, &Copy::generation); };
  if (listed() == copies().end() || (listed()->is_doubtful && copies().size() > 1)) return;
  listed()->is_doubtful = true;
  const auto located = locate(Need::impatient, Finding::suspect, copy.generation);
  if (located ? listed() == copies().end() : located.error().code == Errc::not_found) return;
  if (const auto server = connection_.servers().find(copy.server)) {
    (void)connection_.caller().ask(*server, protocol::Complain{range_of(copy)}, {Need::notice});
  }
}

// A copy that was wrong in an earlier block may be right in this one.
void CopyRead::reject(std::uint64_t block) {
  if (std::exchange(rejected_block_, block) != block) {
    tries_.remove_if([](const Try& attempt) { return attempt.error.code == Errc::damaged; });
  }
  const Error mismatch = fail(Errc::damaged, "checksum mismatch in block {} of object {}, on its disk or in transit",
                              block, protocol::to_string(range_of(last_.copy).object));
  Error error = Caller::blame(*last_.route, mismatch);
  note_failure(tries_.emplace_back(std::move(last_)), std::move(error));
}

// While one copy is only out of reach, the data is not known to be damaged.
Error CopyRead::worst_error() {
  const auto doubt = [](const Try& attempt) {
    return std::pair(!is_damage(attempt.error), attempt.error.code == Errc::damaged);
  };
  const Try& worst = *std::ranges::max_element(tries_, {}, doubt);
  last_.copy = worst.copy;
  return worst.error;
}

Result<void> verify_object(Caller& caller, const Server& server, protocol::Verify request, Need need,
                           const std::function<void()>& pause) {
  protocol::ObjectRange& object = request.range;
  for (object.offset = 0; object.offset < object.object_bytes; object.offset += object.bytes) {
    object.bytes = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(protocol::Digest::max_bytes, object.object_bytes - object.offset));
    TRY(caller.ask(server, request, {need}));
    if (pause) pause();
  }
  return {};
}

}  // namespace pfs::client
