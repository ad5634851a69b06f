#include "network_loop.hpp"

#include <protocol/rails.hpp>

namespace pfs::server {
namespace {

using namespace std::chrono_literals;

/// A client that gave up on some requests sends them again while we still hold the old ones.
constexpr std::size_t max_requests_per_connection = 8 * protocol::max_open_requests;
constexpr std::size_t max_rails_shown = 64;
constexpr auto take_back_interval = 100ms;
/// Up to this size, copying a reply costs little, and frees its buffer for others.
constexpr std::size_t max_copied_reply_bytes = std::size_t{16} << 10U;
/// On a crowded link a transfer may need more than `timeout`, and would never finish if no attempt had longer.
constexpr int timeouts_per_repeat = 8;
/// An operation that keeps the network waiting for longer than this is left to the workers for so many times as long.
constexpr auto quick_time = 250us;
constexpr int pause_per_delay = 20;
constexpr auto longest_pause = 10s;
constexpr const char* taken_back_reason = "the client was silent while buffers were scarce";

}  // namespace

NetworkLoop::NetworkLoop(Shared& shared, bmi::Context context)
    : shared_(shared), buffers_(shared.timeout), context_(std::move(context)) {}

NetworkLoop::~NetworkLoop() {
  // The lists must be empty before their items end.
  for (auto& [number, request] : requests_) buffers_.release(request);
}

void NetworkLoop::stop() {
  stopping_ = true;
  context_.wake();
}

void NetworkLoop::stand_by() noexcept {
  baton_.await();
  run();
}

// NOLINTNEXTLINE(bugprone-exception-escape): to end is better than to leave the other thread waiting.
void NetworkLoop::run() noexcept {
  while (!stopping_) {
    if (Request* const lone = std::exchange(lone_, nullptr)) {
      serve_here(*lone);
    } else {
      turn();
    }
  }
  (void)context_.close(1s);  // A client that misses a reply asks our successor.
  baton_.lay_down();
  baton_.summon_deputy();
}

void NetworkLoop::serve_here(Request& request) {
  auto& slow_until = slow_until_.at(static_cast<std::size_t>(request.header.op));
  if (!shared_.workers.try_reserve(request)) return submit(request);
  ++jobs_out_;
  context_.flush();
  baton_.lay_down();
  const auto began = bmi::Clock::now();
  shared_.workers.perform_here(request);
  const auto ended = bmi::Clock::now();
  slow_until = ended + std::min<bmi::Clock::duration>(pause_per_delay * (ended - began - quick_time), longest_pause);
  if (baton_.try_take()) {
    if (!stopping_) take_done();
    return;
  }
  context_.wake();
  baton_.await();
}

void NetworkLoop::turn() {
  std::array<bmi::Completion, 32> completions;
  const bool needs_watching = buffers_.is_scarce() || buffers_.waiting() > 0;
  const std::size_t count = context_.wait(completions, needs_watching ? take_back_interval : 1h);
  for (const bmi::Completion& completion : std::span(completions).first(count)) {
    Request& request = requests_.at(completion.user);
    guarded(request, [&] { on_completion(request, completion); });
  }
  while (auto arrival = context_.take_arrival()) {
    try {
      on_arrival(*arrival);
    } catch (const std::bad_alloc&) {
      send_away(arrival->peer);
    }
  }
  take_done();
}

void NetworkLoop::take_done() {
  inbox_.take().clear_and_dispose([this](Job* job) { on_done(*job); });
  share_buffers();
}

// A step allocates nothing once it has handed its request on, so one that throws still has it. Its client is
// disconnected, and so repeats what it had asked.
template <class Step>
void NetworkLoop::guarded(Request& request, const Step& step) {
  try {
    step();
  } catch (const std::bad_alloc&) {
    send_away(request.client->peer);
    retire(request);
  }
}

void NetworkLoop::send_away(bmi::PeerId peer) {
  context_.release(peer);
  if (const auto found = present_.find(peer); found != present_.end()) depart(*found->second);
}

// ---- Taking requests in ----

void NetworkLoop::on_arrival(bmi::Arrival& arrival) {
  auto found = present_.find(arrival.peer);
  if (arrival.departure) {
    if (found != present_.end()) depart(*found->second);
    return;
  }
  if (found == present_.end()) {
    if (!context_.peer_name(arrival.peer)) return;  // We have sent it away.
    const ConnectionId id{++shared_.connections_made};
    Connection& connection = connections_[id];
    connection.id = id;
    connection.peer = arrival.peer;
    found = present_.emplace(arrival.peer, &connection).first;
  }
  Connection& connection = *found->second;
  buffers_.on_heard(connection, bmi::Clock::now());
  if (connection.requests < max_requests_per_connection) return admit(connection, std::move(arrival));
  if (shared_.log) shared_.log(bmi::LogLevel::warning, "a client has too many requests open, and is disconnected");
  send_away(connection.peer);
}

void NetworkLoop::admit(Connection& connection, bmi::Arrival arrival) {
  Request& request = requests_[++next_number_];
  request.number = next_number_;
  request.home = &inbox_;
  request.client = &connection;
  request.connection = connection.id;
  request.tag = arrival.tag;
  request.message = std::move(arrival.data);
  ++connection.requests;
  ++totals_.requests;
  guarded(request, [&] { open_request(request); });
}

void NetworkLoop::open_request(Request& request) {
  const auto decoded = protocol::decode_request(request.message);
  const std::size_t room = protocol::reply_room(decoded ? decoded->header.op : protocol::Op::hello);
  request.small_room.resize(room < protocol::buffer_bytes ? room : 0);
  request.room = request.small_room;
  if (!decoded) {
    request.refuse(decoded.error());
    return reply(request);
  }
  request.header = decoded->header;
  request.body = decoded->attached;
  request.token = decoded->token;
  if (request.header.id.session != protocol::SessionId{}) request.client->session = request.header.id.session;
  if (request.header.is_attached() && !request.room.empty()) return dispatch(request);
  const bool is_data = lane_of(request.header.op) == Lane::disk;
  buffers_.ask(*request.client, request, is_data ? BufferShares::Use::data : BufferShares::Use::names);
}

// ---- Buffers ----

void NetworkLoop::share_buffers() {
  const auto now = bmi::Clock::now();
  if (now >= next_take_back_) {
    next_take_back_ = now + take_back_interval / 2;
    buffers_.for_each_silent(now, [this](BufferShares::Client& client) { take_back(client); });
  }
  while (BufferShares::Claim* const claim = buffers_.grant(now)) {
    auto& request = static_cast<Request&>(*claim);
    guarded(request, [&] { start(request); });
  }
}

// The requests that are waiting go too, or each would hold a buffer in its turn. A client that is stopped or dead then
// asks for nothing more, and one that wakes repeats them all. A buffer that a worker has is taken back by a later call.
void NetworkLoop::take_back(BufferShares::Client& client) {
  for (BufferShares::Claim& claim : client.holding()) {
    auto& request = static_cast<Request&>(claim);
    if (!request.transfer) continue;
    request.is_taken_back = true;
    context_.cancel(*request.transfer);
  }
  while (BufferShares::Claim* const claim = client.any_waiting()) {
    auto& request = static_cast<Request&>(*claim);
    guarded(request, [&] { ask_for_repeat(request, taken_back_reason); });
  }
}

void NetworkLoop::ask_for_repeat(Request& request, const std::string& why) {
  buffers_.release(request);
  request.small_room.resize(protocol::reply_room(protocol::Op::hello));
  request.room = request.small_room;
  request.refuse({Errc::again, why});
  reply(request);
}

void NetworkLoop::release_buffer_if_small_reply(Request& request) {
  if (request.buffer().empty() || request.reply_bytes > max_copied_reply_bytes) return;
  if (request.room.data() != request.small_room.data()) {
    const Bytes written = request.room.first(request.reply_bytes);
    request.small_room.assign(written.begin(), written.end());
    request.room = request.small_room;
  }
  buffers_.release(request);
}

bmi::PostOptions NetworkLoop::options_for(const Request& request) const {
  const int timeouts = request.header.is_repeat ? timeouts_per_repeat : 1;
  return {request.number, bmi::Clock::now() + timeouts * shared_.timeout};
}

// ---- A request's life ----

void NetworkLoop::start(Request& request) {
  const Bytes buffer = request.buffer();
  const bool is_read = request.header.op == protocol::Op::read;
  if (request.room.empty()) request.room = is_read ? buffer : buffer.first(protocol::buffer_bytes);
  if (request.header.is_attached()) return dispatch(request);
  const Bytes body = place_body({request.header, request.body, request.token}, buffer);
  const Bytes rest = body.subspan(request.body.size());
  request.body = body;
  const auto posted = context_.post_get(request.client->peer, request.token, 0, rest, options_for(request));
  if (!posted) return ask_for_repeat(request, posted.error().message);
  request.transfer = *posted;
}

void NetworkLoop::dispatch(Request& request) {
  const auto resumes = [&] {
    const auto draft = protocol::decode_message<protocol::Draft>(request.body);
    return draft && draft->resumes;
  };
  const protocol::Op op = request.header.op;
  const bool needs_census = op == protocol::Op::status || (op == protocol::Op::draft && resumes());
  if (!needs_census) return hand_over(request);
  request.census = std::make_unique<Census>();
  next_inbox_->put(request);
}

void NetworkLoop::hand_over(Request& request) {
  request.lane = lane_of(request.header.op);
  if (request.lane == Lane::prompt) {
    shared_.service.serve(std::array<Exchange*, 1>{&request});
    return reply(request);
  }
  request.strand = strand_of(request);
  if (lone_ != nullptr) submit(*std::exchange(lone_, nullptr));
  const bool is_quick = bmi::Clock::now() >= slow_until_.at(static_cast<std::size_t>(request.header.op)).load();
  if (!is_quick || requests_.size() > 1 || jobs_out_ > 0) return submit(request);
  lone_ = &request;
}

void NetworkLoop::submit(Job& job) {
  ++jobs_out_;
  shared_.workers.submit(job);
}

void NetworkLoop::on_done(Job& job) {
  if (job.census) {
    count_in(job);
    if (job.home != &inbox_) return next_inbox_->put(job);
    auto& request = static_cast<Request&>(job);
    return guarded(request, [&] { end_census(request); });
  }
  --jobs_out_;
  totals_.disk_wait_us += static_cast<std::uint64_t>(job.disk_wait / 1us);
  if (!job.ends_connection) {
    auto& request = static_cast<Request&>(job);
    return guarded(request, [&] { reply(request); });
  }
  const ConnectionId id = job.connection;
  connections_.erase(id);
}

void NetworkLoop::reply(Request& request) {
  if (request.failure) note_failure(request);
  if (request.client->departed) return retire(request);
  request.answered = true;
  release_buffer_if_small_reply(request);
  const auto posted = context_.post_send(request.client->peer, request.tag, request.room.first(request.reply_bytes),
                                         options_for(request));
  if (!posted) return retire(request);
  request.transfer = *posted;
}

void NetworkLoop::on_completion(Request& request, const bmi::Completion& completion) {
  request.transfer.reset();
  // A small reply has left its buffer already. It goes whether or not the client runs, so it is no sign of life.
  if (request.client->departed || request.buffer().empty()) return retire(request);
  if (completion.error) return on_failed_transfer(request, *completion.error);
  buffers_.on_transferred(request, bmi::Clock::now());
  if (request.answered) return retire(request);
  dispatch(request);
}

void NetworkLoop::on_failed_transfer(Request& request, const bmi::Error& error) {
  // These hold for a reply too. If we ended its send before the client had word of it, the client is still waiting.
  if (request.is_taken_back) return ask_for_repeat(request, taken_back_reason);
  if (error.code == bmi::Errc::timed_out) return ask_for_repeat(request, error.message);
  if (request.answered) return retire(request);
  request.refuse({Errc::again, error.message});
  reply(request);
}

void NetworkLoop::retire(Request& request) {
  Connection& connection = *request.client;
  buffers_.release(request);
  const std::uint64_t number = request.number;
  requests_.erase(number);
  --connection.requests;
  end_if_idle(connection);
}

// ---- Departures ----

void NetworkLoop::depart(Connection& connection) {
  present_.erase(connection.peer);
  while (BufferShares::Claim* const claim = connection.any_waiting()) retire(static_cast<Request&>(*claim));
  connection.departed = true;
  end_if_idle(connection);
}

void NetworkLoop::end_if_idle(Connection& connection) {
  if (!connection.departed || connection.requests > 0) return;
  Job& job = connection.farewell;
  job.home = &inbox_;
  job.lane = Lane::disk;
  job.connection = connection.id;
  job.ends_connection = true;
  submit(job);
}

// ---- Reports ----

void NetworkLoop::note_failure(const Request& request) {
  const Errc code = request.failure->code;
  // The keeper asks each second, and logs for itself what it finds.
  if (code == Errc::busy || code == Errc::not_keeper || request.header.op == protocol::Op::survey) return;
  ++totals_.failures;
  const auto now = bmi::Clock::now();
  if (!shared_.log || now < shared_.next_log.load()) return;
  const bool routine = code == Errc::again || code == Errc::not_found || code == Errc::upload_lost;
  if (!routine) shared_.next_log = now + 1s;  // A full disk fails many requests at once.
  const auto client = context_.peer_name(request.client->peer);
  shared_.log(
      routine ? bmi::LogLevel::info : bmi::LogLevel::warning,
      fmt::format("a request from {} failed: {}", client ? *client : "a departed client", request.failure->message));
}

// The job may be another loop's.
void NetworkLoop::count_in(Job& job) try {
  job.traffic.requests += totals_.requests;
  job.traffic.failures += totals_.failures;
  job.traffic.disk_wait_us += totals_.disk_wait_us;
  job.traffic.queued += jobs_out_ + buffers_.waiting();
  for (const auto& [peer, connection] : present_) {
    job.census->sessions.push_back(connection->session);
    if (context_.is_linked(peer)) job.linked.push_back(connection->id);
  }
  protocol::add_rails(job.census->rails, context_.counters().rails);
} catch (const std::bad_alloc&) {
  job.census->is_whole = false;
}

void NetworkLoop::end_census(Request& request) {
  const std::unique_ptr<Census> census = std::move(request.census);
  if (!census->is_whole) return ask_for_repeat(request, out_of_memory().message);
  std::ranges::sort(request.linked);
  // A client with several threads has a connection for each.
  std::vector<protocol::SessionId>& sessions = census->sessions;
  const std::size_t unnamed = std::erase(sessions, protocol::SessionId{});
  std::ranges::sort(sessions);
  request.traffic.clients = unnamed + sessions.size() - std::ranges::unique(sessions).size();
  census->rails.resize(std::min(census->rails.size(), max_rails_shown));
  for (const bmi::RailCounters& rail : census->rails) {
    request.traffic.rails.push_back(
        {rail.method, rail.device, rail.bytes_sent, rail.bytes_received, rail.errors, rail.failovers});
  }
  hand_over(request);
}

}  // namespace pfs::server
