#include "history.hpp"

#include <numeric>
#include <protocol/stripes.hpp>

#include "connection.hpp"

namespace pfs::client {
namespace {

using protocol::Confirm;
using protocol::Position;
using protocol::Witness;

/// Another client's late word of an old epoch can make a server doubt again.
constexpr int max_vouchings = 4;
/// One server that remembers a rename is enough to stop a keeper that has forgotten it, and the keeper's own host
/// does not count, since its folder is what gets restored.
constexpr std::size_t witnesses_per_rename = 2;

std::vector<std::size_t> witnesses_of(Connection& connection, const protocol::Edit& edit) {
  std::vector<std::size_t> servers;
  if (edit.action == protocol::Action::rename) {
    const std::size_t keeper = *connection.keeper();
    for (std::size_t server = 0; server < connection.config().servers.size(); ++server) {
      if (server != keeper && servers.size() < witnesses_per_rename) servers.push_back(server);
    }
  } else if (!edit.entry.storage.layout.servers.empty()) {
    for (const std::string& name : protocol::holders_of(edit.entry.storage)) {
      if (const auto server = connection.server_named(name)) servers.push_back(*server);
    }
  }
  return servers;
}

std::vector<std::size_t> every_server(const Connection& connection) {
  std::vector<std::size_t> servers(connection.config().servers.size());
  std::iota(servers.begin(), servers.end(), 0);
  return servers;
}

}  // namespace

HistoryCheck::HistoryCheck(Connection& connection, Call::Need need)
    : HistoryCheck(connection, every_server(connection), need) {}

HistoryCheck::HistoryCheck(Connection& connection, std::span<const std::size_t> servers, Call::Need need)
    : connection_(connection), need_(need) {
  std::vector<CallPtr> calls;
  calls.reserve(servers.size());
  for (const std::size_t server : servers) calls.push_back(connection.start(server, Witness{}, need));
  for (CallPtr& call : calls) {
    auto reply = connection.await<Witness>(call);
    if (reply) {
      memories_.emplace_back(call->server, std::move(reply->positions));
    } else if (!silence_) {
      silence_ = reply.error();
    }
  }
  if (servers.size() == connection.config().servers.size()) {
    source_ = silence_ ? Confirm::Source::all_that_answer : Confirm::Source::all;
  }
}

Result<void> HistoryCheck::all_answered() const { return silence_ ? *silence_ : Result<void>(); }

Result<Position> HistoryCheck::confirm(Confirm::Purpose purpose, Position also) {
  std::map<protocol::Epoch, std::uint64_t> furthest;
  if (also.epoch != protocol::Epoch::none) furthest[also.epoch] = also.commits;
  for (const auto& [server, positions] : memories_) {
    for (const auto& [epoch, commits] : positions) furthest[epoch] = std::max(furthest[epoch], commits);
  }
  for (auto next = furthest.begin();;) {
    Confirm request{.purpose = purpose, .source = source_};
    for (; next != furthest.end() && request.positions.size() < protocol::max_items; ++next) {
      request.positions.push_back({next->first, next->second});
    }
    auto reached = connection_.ask_keeper(request, need_);
    if (!reached || next == furthest.end()) return reached;
  }
}

// A server that misses this only goes on remembering what it did.
void HistoryCheck::tell_servers(Position reached) {
  std::vector<CallPtr> calls;
  calls.reserve(memories_.size());
  for (const auto& [server, positions] : memories_) {
    calls.push_back(connection_.start(server, Witness{reached, positions}, need_));
  }
  for (CallPtr& call : calls) (void)connection_.await<Witness>(call);
}

Result<void> HistoryCheck::verify() {
  TRY(confirm(Confirm::Purpose::verify, {}));
  return {};
}

Result<void> HistoryCheck::verify_start() {
  const auto is_blank = [](const auto& memory) { return memory.second.empty(); };
  if (silence_ || !std::ranges::all_of(memories_, is_blank)) return verify();
  TRY(advance());
  return {};
}

Result<Position> HistoryCheck::advance(Position also) {
  auto reached = confirm(Confirm::Purpose::advance, also);
  if (reached) tell_servers(*reached);
  return reached;
}

Result<void> HistoryCheck::accept() {
  const auto reached = confirm(Confirm::Purpose::accept, {});
  TRY(reached);
  tell_servers(*reached);
  return {};
}

void report_edit(Connection& connection, const protocol::Edit& edit, Position position) noexcept {
  attempt([&] {
    std::vector<CallPtr> calls;
    for (const std::size_t server : witnesses_of(connection, edit)) {
      calls.push_back(connection.start(server, Witness{position}, Call::Need::notice));
    }
    for (CallPtr& call : calls) (void)connection.await<Witness>(call);
  });
}

Result<void> finish_discard(Connection& connection, CallPtr call, protocol::Discard request) {
  for (int vouchings = 0;; ++vouchings) {
    const auto done = connection.await<protocol::Discard>(call);
    if (done) return {};
    if (done.error().code != Errc::stale || vouchings == max_vouchings) return done.error();
    HistoryCheck check(connection, {&call->server, 1}, call->need);
    TRY(check.all_answered());
    const auto reached = check.advance(request.decided);
    TRY(reached);
    request.decided = *reached;
    call = connection.start(call->server, request, call->need);
  }
}

}  // namespace pfs::client
