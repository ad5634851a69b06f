#include "connection.hpp"

#include <unistd.h>

#include <deque>
#include <random>

#include "history.hpp"

namespace pfs::client {
namespace {

using protocol::FileSystemId;
using protocol::Hello;

constexpr std::size_t chunk_bytes = protocol::chunk_blocks * protocol::block_bytes;

std::uint64_t random_client_id() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>()(random);
}

}  // namespace

Connection::Connection(const Config& config, const ClientOptions& options, bmi::Context context)
    : config_(config),
      options_(options),
      client_id_(random_client_id()),
      folders_(config_.servers.size()),
      rpc_(std::move(context), config_, options),
      cleaner_(*this) {
  for (std::size_t index = 0; index < config_.servers.size(); ++index)
    by_name_.emplace(config_.servers[index].name, index);
}

Result<std::size_t> Connection::server_named(std::string_view name) const {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  return fail(Errc::unlisted, "the server {} is not in the configuration; add it back", name);
}

Error Connection::blame(std::size_t server, const Error& error) const {
  const ServerConfig& blamed = config_.servers[server];
  if (error.code == Errc::cancelled) return error;
  return about("server " + (blamed.name.empty() ? blamed.address : blamed.name), error);
}

// ---- Calls ----

CallPtr Connection::start(std::size_t server, protocol::Op op, protocol::Pool::Lease buffer, std::size_t body_bytes) {
  auto call = std::make_shared<Call>();
  call->server = server;
  call->op = op;
  call->body_buffer = std::move(buffer);
  const ConstBytes body = call->body_buffer.bytes().first(body_bytes);
  return launch(std::move(call), body);
}

CallPtr Connection::start_copy(std::size_t server, protocol::Op op, ConstBytes body, Need need,
                               const protocol::Header* earlier) {
  auto call = std::make_shared<Call>();
  call->server = server;
  call->op = op;
  call->need = need;
  if (body.size() <= protocol::max_attached_bytes) return launch(std::move(call), body, earlier);
  auto buffer = pool_.take();
  if (!buffer) {
    call->settle(buffer.error());
    return call;
  }
  call->body_buffer = *std::move(buffer);
  const Bytes copy = call->body_buffer.bytes().first(body.size());
  std::ranges::copy(body, copy.begin());
  return launch(std::move(call), copy, earlier);
}

CallPtr Connection::launch(CallPtr call, ConstBytes body, const protocol::Header* earlier) {
  const protocol::Header header{
      call->op, {client_id_, ++serial_}, file_system_, config_.servers[call->server].name, folders_[call->server]};
  call->message = protocol::encode_request(earlier != nullptr ? *earlier : header, body);
  if (body.size() > protocol::max_attached_bytes) call->body = body;
  if (const std::size_t room = protocol::reply_room(call->op); room < protocol::buffer_bytes) {
    call->small_room.resize(room);
    call->room = call->small_room;
  } else if (auto buffer = pool_.take()) {
    call->reply_buffer = *std::move(buffer);
    call->room = call->reply_buffer.bytes();
  } else {
    call->settle(buffer.error());
    return call;
  }
  rpc_.send(call);
  return call;
}

std::size_t Connection::window(const Layout& layout) const {
  constexpr std::size_t per_server = 8;
  constexpr std::size_t most = 96;
  // Long strips need a longer window to keep every server busy.
  const std::size_t usual =
      layout.servers.size() * std::max(per_server, std::size_t{2} * layout.strip_bytes / chunk_bytes);
  const std::size_t all = options_.buffer_bytes > 0 ? options_.buffer_bytes / chunk_bytes : std::min(usual, most);
  return std::max<std::size_t>(all / std::max<std::size_t>(transfers_, 1), 2);
}

Connection::Transfer Connection::begin_transfer() {
  ++transfers_;
  return {this, [](Connection* connection) { --connection->transfers_; }};
}

// ---- Finding the namespace ----

// The keeper is nearly always listed first, and then no other server is troubled. Nothing means that every
// server has answered, and none has been used.
Result<std::optional<std::size_t>> Connection::find_keeper() {
  using namespace std::chrono_literals;
  std::deque<CallPtr> calls{start(0, Hello{})};
  std::size_t asked = 1;
  std::optional<Error> trouble;
  while (!calls.empty()) {
    CallPtr call = std::move(calls.front());
    calls.pop_front();
    if (!call->wait_for(asked == 1 ? 250ms : calls.size() < 50 ? 2ms : 0ms)) {
      calls.push_back(call);
    } else if (const auto reply = await<Hello>(call); reply && reply->keeps_namespace) {
      file_system_ = reply->file_system;
      return {call->server};
    } else if (!reply) {
      if (reply.error().code == Errc::authentication || reply.error().code == Errc::cancelled) return reply.error();
      if (!trouble || trouble->code == Errc::not_found) trouble = reply.error();
    } else if (reply->file_system != FileSystemId::none && !trouble) {
      trouble = fail(Errc::not_found,
                     "the server {} is part of a file system whose namespace no listed server keeps; list that server, "
                     "or restore its data folder",
                     reply->name);
    }
    while (asked < config_.servers.size()) calls.push_back(start(asked++, Hello{}));
  }
  if (trouble) return *trouble;
  return {std::nullopt};
}

Result<std::size_t> Connection::create_file_system() {
  const auto made = ask(0, protocol::Join{});
  TRY(made);
  if (!made->keeps_namespace) return blame(0, {Errc::wrong_server, "it has just joined another file system"});
  file_system_ = made->file_system;
  std::vector<CallPtr> calls;
  for (std::size_t server = 1; server < config_.servers.size(); ++server)
    calls.push_back(start(server, protocol::Join{}));
  for (CallPtr& call : calls) {
    const auto joined = await<protocol::Join>(call);
    TRY(joined);
    call = start(0, protocol::Enrol{*joined});
  }
  for (CallPtr& call : calls) {
    // Another client may have listed a later id already.
    const auto listed = await<protocol::Enrol>(call);
    if (!listed && listed.error().code != Errc::wrong_server) return listed.error();
  }
  return 0;
}

Result<std::size_t> Connection::keeper() {
  const std::scoped_lock lock(finding_);
  if (keeper_) return *keeper_;
  auto found = find_keeper();
  // Another client may have created the file system between our questions.
  if (!found && found.error().code == Errc::not_found) found = find_keeper();
  if (!found && found.error().code == Errc::not_found) return Error{Errc::wrong_server, found.error().message};
  TRY(found);
  const auto server = *found ? **found : create_file_system();
  TRY(server);
  const auto roster = ask_roster(*server);
  // With no roster each server is enrolled when it is needed, so that what is sound can be read, or recovered.
  if (!roster && roster.error().code != Errc::damaged && roster.error().code != Errc::stale) return roster.error();
  if (roster) learn_folders(*roster);
  keeper_ = *server;
  // A keeper that fails this refuses all that follows, in better words than we have here.
  if (roster && roster->is_unconfirmed) (void)HistoryCheck(*this, Need::notice).verify_start();
  return *server;
}

// ---- Data folders ----

Result<Connection::Roster> Connection::ask_roster(std::size_t keeper) {
  std::map<std::string, protocol::FolderId> folders;
  for (protocol::Members request;;) {
    const auto page = ask(keeper, request);
    TRY(page);
    for (const auto& [name, folder] : page->members) folders.emplace(name, folder);
    if (!page->more) return Roster{std::move(folders), page->is_unconfirmed};
    if (page->members.empty() || page->members.back().name <= request.after || folders.size() > protocol::max_servers) {
      return blame(keeper, {Errc::protocol, "its reply is malformed"});
    }
    request.after = page->members.back().name;
  }
}

void Connection::learn_folders(const Roster& roster) {
  for (const auto& [name, folder] : roster.folders) {
    if (const auto found = by_name_.find(name); found != by_name_.end()) folders_[found->second] = folder;
  }
}

Result<void> Connection::list_in_roster(std::size_t server, const Hello::Reply& identity, Need need) {
  const auto home = keeper();
  TRY(home);
  // A folder of another file system is left to refuse the join, which it does in better words.
  if (identity.file_system != FileSystemId::none && identity.file_system != file_system_) return {};
  const CallPtr call = start(*home, protocol::Enrol{identity}, need);
  const auto message = call->wait();
  const auto listed = message ? protocol::decode_reply<protocol::Enrol>(*message) : message.error();
  if (!listed) return blame(listed.error().code == Errc::wrong_server ? server : *home, listed.error());
  return {};
}

Result<void> Connection::enrol(std::size_t server, Need need, Use use) {
  auto identity = ask(server, Hello{}, need);
  for (int tries = 1;; ++tries) {
    TRY(identity);
    const auto listed = list_in_roster(server, *identity, need);
    if (listed) break;
    if (listed.error().code != Errc::wrong_server || tries == max_enrolments) return listed.error();
    // What looks like an old copy may be an old answer, from before another client renewed the id.
    const protocol::FolderId refused = identity->folder;
    identity = ask(server, Hello{}, need);
    if (!identity || identity->folder != refused) continue;
    if (!identity->replaces) return listed.error();
    identity = ask(server, protocol::Join{.renews = refused, .is_old_copy = true}, need);
  }
  const auto joined =
      ask(server, protocol::Join{use == Use::write ? identity->folder : protocol::FolderId::none}, need);
  TRY(joined);
  if (joined->folder != identity->folder) TRY(list_in_roster(server, *joined, need));
  folders_[server] = joined->folder;
  return {};
}

Result<void> Connection::repeat_as_enrolled(CallPtr& call) {
  const auto request = protocol::decode_request(call->message);
  TRY(request);
  const protocol::FolderId known = folders_[call->server];
  const bool has_changed = known != request->header.folder && request->header.file_system == file_system_;
  if (!has_changed) TRY(enrol(call->server, call->need, protocol::brings_data(call->op) ? Use::write : Use::read));
  call = start_copy(call->server, call->op, call->body.empty() ? request->attached : call->body, call->need);
  return {};
}

// ---- The namespace ----

// The request keeps its id, since the keeper may have made it before the restart.
Result<void> Connection::repeat_as_confirmed(CallPtr& call) {
  const auto request = protocol::decode_request(call->message);
  TRY(request);
  const auto verified = HistoryCheck(*this, Need::notice).verify_start();
  if (!verified && verified.error().code == Errc::stale) return verified.error();
  call = start_copy(call->server, call->op, call->body.empty() ? request->attached : call->body, call->need,
                    &request->header);
  return {};
}

std::vector<Result<Entry>> Connection::look(const Directory& directory, std::span<const std::string> paths,
                                            Contents contents) {
  std::vector<Result<Entry>> results;
  results.reserve(paths.size());
  while (results.size() < paths.size()) {
    protocol::Look request{.with_contents = contents == Contents::include, .directory = directory.state().id};
    std::size_t bytes = 0;
    for (const std::string& path : paths.subspan(results.size())) {
      bytes += protocol::size_of(path);
      if (bytes > protocol::max_list_bytes || request.paths.size() == protocol::max_items) break;
      request.paths.push_back(path);
    }
    auto reply = ask_keeper(request);
    if (!reply) {
      results.resize(paths.size(), reply.error());
      break;
    }
    for (std::size_t index = 0; index < std::min(reply->found.size(), request.paths.size()); ++index) {
      auto& [outcome, entry] = reply->found[index];
      const std::string& path = request.paths[index];
      entry.name = protocol::name_of(path);
      results.push_back(outcome == Errc::ok ? Result<Entry>(std::move(entry))
                                            : refusal(outcome, directory.path_of(path)));
    }
  }
  return results;
}

Result<Entry> Connection::look(const Place& place, Contents contents) {
  return std::move(look(place.directory, {&place.path, 1}, contents).front());
}

Result<void> Connection::change(const Place& place, protocol::Edit edit) {
  std::string subject = place.shown();
  if (!edit.to.empty()) subject += " to pfs:" + place.directory.path_of(edit.to);
  edit.directory = place.directory_id();
  edit.path = place.path;
  protocol::Change request;
  request.edits.push_back(std::move(edit));
  const auto reply = ask_keeper(request);
  if (!reply) return about_path(subject, reply.error());
  cleaner_.follow_up(*reply);
  if (reply->outcomes.front() != Errc::ok) return refusal(reply->outcomes.front(), subject);
  report_edit(*this, request.edits.front(), reply->garbage.position);
  return {};
}

Attributes fresh_attributes(std::uint32_t mode) {
  const Time now = protocol::time_now();
  return {mode, geteuid(), getegid(), now, now};
}

Result<protocol::Edit> link_edit(std::string_view target, const Attributes& attributes, IfTaken if_taken) {
  protocol::Edit edit{protocol::Action::put, if_taken};
  edit.entry = {.kind = Kind::link, .size = target.size(), .link_target = std::string(target)};
  if (!protocol::is_consistent(edit.entry)) {
    return fail(Errc::invalid_argument, "a link's target has 1 to {} bytes, and no NUL", max_link_bytes);
  }
  edit.entry.attributes = attributes;
  return edit;
}

}  // namespace pfs::client
