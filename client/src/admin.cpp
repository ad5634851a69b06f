// The calls that concern servers, not files.
#include "connection.hpp"

namespace pfs {
namespace {

template <class Message, class Convert>
auto ask_every_server(client::Connection& connection, const Convert& convert) {
  std::vector<client::CallPtr> calls;
  calls.reserve(connection.config().servers.size());
  for (std::size_t server = 0; server < connection.config().servers.size(); ++server) {
    calls.push_back(connection.start(server, Message{}));
  }
  std::vector<Result<std::invoke_result_t<Convert, typename Message::Reply>>> results;
  for (const client::CallPtr& call : calls) {
    const auto reply = connection.await<Message>(*call);
    reply ? results.emplace_back(convert(*reply)) : results.emplace_back(reply.error());
  }
  return results;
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

// An object is seen first and judged afterwards. Its upload began before it was made, so one that is then
// neither live nor committed can never be committed.
Result<Orphans> Client::find_orphans(std::string_view server, bool reclaim) {
  const auto index = state_->server_named(server);
  TRY(index);
  TRY(state_->keeper());
  Orphans orphans;
  for (protocol::Objects request;;) {
    const auto page = state_->ask(*index, request);
    TRY(page);
    protocol::Classify question{.reclaim = reclaim};
    for (const protocol::Object& object : page->objects) question.files.push_back(object.file);
    const auto answer = state_->ask_keeper(question);
    TRY(answer);
    const bool stuck = page->more && fields(page->cursor) <= fields(std::as_const(request.cursor));
    if (answer->fates.size() != question.files.size() || stuck) return Error{Errc::protocol, "a reply is malformed"};

    protocol::Discard discard;
    for (std::size_t at = 0; at < question.files.size(); ++at) {
      if (answer->fates[at] == protocol::Fate::uploading) ++orphans.uploading;
      if (answer->fates[at] != protocol::Fate::orphan) continue;
      ++orphans.objects;
      orphans.bytes += page->objects[at].bytes;
      discard.files.push_back(question.files[at]);
    }
    if (reclaim && !discard.files.empty()) TRY(state_->ask(*index, discard));
    if (!page->more) return orphans;
    request.cursor = page->cursor;
  }
}

}  // namespace pfs
