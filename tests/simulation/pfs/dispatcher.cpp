#include "dispatcher.hpp"

namespace sim {
namespace {

using protocol::Op;

/// All runs share it, so that its pages stay warm.
protocol::Pool& reply_buffers() {
  static protocol::Pool pool;
  return pool;
}

template <class Message>
std::optional<typename Message::Reply> reply_to(const Request& request) {
  if (request.header.op != Message::op || request.failure) return std::nullopt;
  auto reply = protocol::decode_reply<Message>(request.room.first(request.reply_bytes));
  require(static_cast<bool>(reply), "a reply to {} is malformed", protocol::operation(Message::op).name);
  return *std::move(reply);
}

}  // namespace

Connection::Connection(std::shared_ptr<Dispatcher> to, Host from)
    : server(std::move(to)), client(from), id(pfs::server::ConnectionId{++server->connections_made_}) {
  server->connections_.emplace(id, this);
}

Connection::~Connection() {
  server->connections_.erase(id);
  const auto farewell = std::make_shared<Request>();
  farewell->connection = id;
  server->submit(farewell);
}

void Dispatcher::join() {
  for (Lane* const lane : {&names_, &disk_}) {
    for (Worker& worker : lane->workers) worker.has_work.set();
    lane->workers.clear();
    lane->requests.clear();
  }
  process_ = nullptr;
}

void Dispatcher::submit(RequestPtr request) {
  if (!is_running()) return;
  const bool is_for_names = request->via && protocol::lane_of(request->header.op) == protocol::Lane::names;
  Lane& lane = is_for_names ? names_ : disk_;
  lane.requests.push_back(std::move(request));
  wake_a_worker(lane);
}

// Each thread costs the scheduler time, so one is started only when it is needed.
void Dispatcher::wake_a_worker(Lane& lane) {
  if (!is_running()) return;
  if (const auto idle = std::ranges::find_if(lane.workers, &Worker::is_idle); idle != lane.workers.end()) {
    idle->is_idle = false;
    idle->has_work.set();
  } else if (lane.workers.size() < lane.max_workers) {
    Worker& worker = lane.workers.emplace_back();
    worker.thread = process_->start([this, &lane, &worker] { work(lane, worker); });
  }
}

void Dispatcher::work(Lane& lane, Worker& worker) {
  while (is_running()) {
    if (&lane == &names_ ? serve_names() : serve_disk()) continue;
    worker.is_idle = true;
    process_->await(worker.has_work);
    worker.has_work.take();
  }
}

// The pause stands for a commit, during which requests gather.
bool Dispatcher::serve_names() {
  if (names_.requests.empty()) return false;
  const std::vector<RequestPtr> group(names_.requests.begin(), names_.requests.end());
  names_.requests.clear();
  if (group.size() > 1) stage_.counts.add(Seen::group);
  serve(group);
  if (stage_.world.percent(30)) process_->sleep(stage_.world.up_to(stage_.longest_delay));
  return true;
}

bool Dispatcher::serve_disk() {
  const auto object_of = [](const RequestPtr& request) {
    return request->via ? pfs::server::strand_of(*request) : std::nullopt;
  };
  const auto next = std::ranges::find_if(disk_.requests, [&](const RequestPtr& request) {
    const auto object = object_of(request);
    return !object || !busy_objects_.contains(*object);
  });
  if (next == disk_.requests.end()) return false;
  const RequestPtr request = std::move(*next);
  disk_.requests.erase(next);
  auto object = object_of(request);
  if (object) busy_objects_.insert(*object);
  request->leave_strand = [&] {
    busy_objects_.erase(*std::exchange(object, std::nullopt));
    if (!disk_.requests.empty()) wake_a_worker(disk_);
  };
  if (request->via) {
    serve({&request, 1});
  } else {
    service_.end_connection(request->connection);
  }
  if (object) busy_objects_.erase(*object);
  return true;
}

void Dispatcher::serve(std::span<const RequestPtr> requests) {
  std::vector<pfs::server::Exchange*> exchanges;
  exchanges.reserve(requests.size());
  for (const RequestPtr& request : requests) {
    request->reply_buffer = *reply_buffers().take();
    request->room = request->reply_buffer.bytes().first(protocol::reply_room(request->header.op));
    for (const auto& [id, connection] : connections_) {
      if (request->header.op == Op::draft && connection->is_open) request->linked.push_back(id);
    }
    exchanges.push_back(request.get());
  }
  service_.serve(exchanges);
  for (const RequestPtr& request : requests) {
    if (!is_running()) return;
    observe(*request);
    request->on_reply(request);
  }
}

// ---- Counting ----

void Dispatcher::observe(const protocol::Edit& edit, Errc outcome) {
  stage_.world.trace("    edit {} of {:x} {}: {}", edit.action.index(), static_cast<std::uint64_t>(edit.target.start),
                     edit.target.path, outcome == Errc::ok ? "ok" : pfs::words_for(outcome));
  const auto* const splice = std::get_if<protocol::Splice>(&edit.action);
  if (splice == nullptr || outcome != Errc::ok) return;
  if (splice->mode != protocol::Splice::Mode::move) {
    written_.insert(edit.target.start);
    return;
  }
  stage_.counts.add(Seen::compaction);
  if (written_.contains(edit.target.start)) stage_.counts.add(Seen::overtaken_compaction);
}

void Dispatcher::observe(const Request& request) {
  const protocol::Header& header = request.header;
  Counts& counts = stage_.counts;
  const bool is_late = !request.via->is_open;
  stage_.world.trace("  {} serves {} {} of host {}{}{}: {}", process_->name(), protocol::operation(header.op).name,
                     static_cast<std::uint64_t>(header.id.serial), request.via->client,
                     header.is_repeat ? ", a repeat" : "", is_late ? ", late" : "",
                     request.failure ? std::string_view(request.failure->message) : "ok");
  if (header.is_repeat) counts.add(Seen::repeat);
  if (request.failure && request.failure->code == Errc::no_space) counts.add(Seen::full_disk);
  if (header.op == Op::change && is_late) counts.add(Seen::late_change);
  if (header.op == Op::write && is_late) counts.add(Seen::late_write);
  if (header.op == Op::discard) counts.add(is_late ? Seen::late_discard : Seen::discard);
  if (request.failure && request.failure->code == Errc::not_keeper) counts.add(Seen::refused_by_old_keeper);
  if (const auto task = reply_to<protocol::NextTask>(request)) {
    if (*task && (*task)->is_new) counts.add(Seen::new_copy);
    if (protocol::decode_message<protocol::NextTask>(request.body)->failure) counts.add(Seen::failed_task);
  }
  if (header.op == Op::complain) counts.add(Seen::reported_copy);
  if (const auto draft = reply_to<protocol::Draft>(request); draft && draft->file != pfs::FileId{}) {
    counts.add(draft->size > 0 ? Seen::resumed_draft : Seen::draft);
  }
  if (const auto file = reply_to<protocol::NextCompaction>(request); file && *file != pfs::FileId{}) {
    written_.erase(*file);
    stage_.on_compaction(*file);
  }
  if (const auto reply = reply_to<protocol::Change>(request)) {
    observe(protocol::decode_message<protocol::Change>(request.body)->edits.front(), reply->outcomes.front());
  }
}

}  // namespace sim
