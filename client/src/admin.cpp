// The calls that concern servers, not files.
#include "client_state.hpp"
#include "history.hpp"

namespace pfs {
namespace {

using client::Connection;
using protocol::FileSystemId;

using Identities = std::vector<Result<protocol::Hello::Reply>>;

template <class Message>
std::vector<client::CallPtr> start_everywhere(Connection& connection) {
  std::vector<client::CallPtr> calls;
  calls.reserve(connection.config().servers.size());
  for (std::size_t server = 0; server < connection.config().servers.size(); ++server) {
    calls.push_back(connection.start(server, Message{}));
  }
  return calls;
}

/// With no keeper to ask, a blank folder beside used ones shows that the keeper's own disk is missing.
std::vector<Result<void>> judge_without_keeper(const Connection& connection, const Identities& identities) {
  std::vector<Result<void>> verdicts(identities.size());
  const auto has_answered = [](const auto& identity) { return static_cast<bool>(identity); };
  const auto is_blank = [](const auto& identity) { return identity->file_system == FileSystemId::none; };
  if (!std::ranges::all_of(identities, has_answered) || std::ranges::all_of(identities, is_blank)) return verdicts;
  for (std::size_t server = 0; server < identities.size(); ++server) {
    if (!is_blank(identities[server])) continue;
    verdicts[server] = connection.blame(
        server, {Errc::wrong_server,
                 "its data folder is blank, and no listed server keeps the namespace; mount its disk, or restore it"});
  }
  return verdicts;
}

/// Whether each server that answered runs on the data folder that the file system knows. This creates nothing.
std::vector<Result<void>> judge_folders(Connection& connection, const Identities& identities) {
  const auto keeps_namespace = [](const auto& identity) { return identity && identity->keeps_namespace; };
  const auto keeper = std::ranges::find_if(identities, keeps_namespace);
  if (keeper == identities.end()) return judge_without_keeper(connection, identities);
  std::vector<Result<void>> verdicts(identities.size());
  const auto home = connection.keeper();
  const auto listed = home ? connection.ask_roster(*home) : home.error();
  if (!listed) {
    verdicts[static_cast<std::size_t>(keeper - identities.begin())] = listed.error();
    return verdicts;
  }
  for (std::size_t server = 0; server < identities.size(); ++server) {
    const auto& identity = identities[server];
    if (!identity) continue;
    const auto known = listed->folders.find(identity->name);
    const bool is_right = known == listed->folders.end() ? identity->file_system == FileSystemId::none
                                                         : protocol::continues(identity->folder, known->second);
    if (!is_right) verdicts[server] = connection.enrol(server, Connection::Need::awaited, Connection::Use::read);
  }
  return verdicts;
}

template <class Message, class Convert>
auto ask_every_server(Client::State& state, const Convert& convert) {
  using Answers = std::vector<Result<std::invoke_result_t<Convert, typename Message::Reply>>>;
  auto all = state.run([&](Connection& connection) -> Result<Answers> {
    auto hellos = start_everywhere<protocol::Hello>(connection);
    auto calls = start_everywhere<Message>(connection);
    Identities identities;
    for (client::CallPtr& hello : hellos) identities.push_back(connection.await<protocol::Hello>(hello));
    const auto verdicts = judge_folders(connection, identities);
    Answers answers;
    for (std::size_t server = 0; server < calls.size(); ++server) {
      const auto reply = verdicts[server] ? connection.await<Message>(calls[server]) : verdicts[server].error();
      if (reply) {
        answers.emplace_back(convert(*reply));
      } else {
        answers.emplace_back(reply.error());
      }
    }
    return answers;
  });
  return all ? *std::move(all) : Answers(state.config().servers.size(), all.error());
}

// An object is seen first and judged afterwards. Its upload began before it was made, so one that is then
// neither live nor committed can never be committed.
Result<Orphans> find_orphans_on(Connection& connection, std::size_t server, bool reclaim) {
  Orphans orphans;
  for (protocol::Objects request;;) {
    const auto page = connection.ask(server, request);
    TRY(page);
    protocol::Classify question{.reclaim = reclaim};
    for (const protocol::Object& object : page->objects) question.files.push_back(object.file);
    const auto answer = connection.ask_keeper(question);
    TRY(answer);
    const bool stuck = page->more && fields(page->cursor) <= fields(std::as_const(request.cursor));
    if (answer->fates.size() != question.files.size() || stuck) return Error{Errc::protocol, "a reply is malformed"};

    protocol::Discard discard{.decided = answer->position};
    for (std::size_t at = 0; at < question.files.size(); ++at) {
      if (answer->fates[at] == protocol::Fate::uploading) ++orphans.uploading;
      if (answer->fates[at] != protocol::Fate::orphan) continue;
      ++orphans.objects;
      orphans.bytes += page->objects[at].bytes;
      discard.files.push_back(question.files[at]);
    }
    if (reclaim && !discard.files.empty()) {
      TRY(client::finish_discard(connection, connection.start(server, discard), discard));
    }
    if (!page->more) return orphans;
    request.cursor = page->cursor;
  }
}

}  // namespace

std::vector<Result<Space>> Client::space() {
  return ask_every_server<protocol::Space>(*state_, [](const protocol::Space::Reply& reply) {
    return Space{reply.total_bytes, reply.used_bytes, reply.available_bytes};
  });
}

std::vector<Result<Statistics>> Client::statistics() {
  return ask_every_server<protocol::Status>(*state_, [](const protocol::Status::Reply& reply) {
    Statistics statistics{reply.clients, reply.requests, reply.failures, reply.queued,
                          std::chrono::microseconds(reply.disk_wait_us)};
    for (const protocol::Rail& rail : reply.rails) {
      statistics.rails.push_back({.method = rail.method,
                                  .device = rail.device,
                                  .bytes_sent = rail.bytes_sent,
                                  .bytes_received = rail.bytes_received,
                                  .errors = rail.errors,
                                  .failovers = rail.failovers});
    }
    return statistics;
  });
}

Result<Orphans> Client::find_orphans(std::string_view server, bool reclaim) {
  return state_->run([&](Connection& connection) -> Result<Orphans> {
    const auto index = connection.server_named(server);
    if (!index) return Error{Errc::not_found, index.error().message};
    TRY(connection.keeper());
    client::HistoryCheck history(connection, {&*index, 1}, Connection::Need::awaited);
    TRY(history.all_answered());
    TRY(history.verify());
    return find_orphans_on(connection, *index, reclaim);
  });
}

Result<void> Client::check_history() {
  return state_->run([](Connection& connection) -> Result<void> {
    TRY(connection.keeper());
    return client::HistoryCheck(connection, Connection::Need::cleanup).verify();
  });
}

Result<void> Client::check_namespace() {
  return state_->run([](Connection& connection) -> Result<void> {
    for (protocol::Audit request;;) {
      auto reply = connection.ask_keeper(request);
      TRY(reply);
      if (reply->cursor.empty()) return {};
      if (reply->cursor <= request.cursor) return Error{Errc::protocol, "a reply is malformed"};
      request.cursor = std::move(reply->cursor);
    }
  });
}

Result<void> Client::recover() {
  return state_->run([](Connection& connection) -> Result<void> {
    TRY(connection.keeper());
    client::HistoryCheck history(connection, Connection::Need::awaited);
    TRY(history.all_answered());
    TRY(history.accept());
    // The roster has gone back too, and would take an old copy of a server's folder for the right one.
    for (std::size_t server = 0; server < connection.config().servers.size(); ++server) {
      TRY(connection.enrol(server, Connection::Need::awaited, Connection::Use::read));
    }
    return {};
  });
}

}  // namespace pfs
