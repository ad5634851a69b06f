#include "server.hpp"

namespace pfs::server {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_buffers = 10 * protocol::Pool::slab_buffers;
constexpr std::size_t max_buffers_per_session = 8;
/// A client that gave up on some requests sends them again while we still hold the old ones.
constexpr std::size_t max_requests_per_session = 4 * protocol::max_open_requests;
constexpr std::size_t max_rails_shown = 64;
constexpr auto take_back_interval = 100ms;

}  // namespace

Result<std::unique_ptr<Server>> Server::open(Service& service, const bmi::Options& network) {
  auto context = bmi::Context::open(network);
  if (!context && context.error().code == bmi::Errc::address_in_use)
    return Error{Errc::exists, context.error().message};
  if (!context && context.error().code == bmi::Errc::unreachable) return Error{Errc::again, context.error().message};
  if (!context) return from_network(context.error());
  return std::make_unique<Server>(service, *std::move(context), network);
}

Server::Server(Service& service, bmi::Context context, const bmi::Options& network)
    : service_(service),
      log_(network.log),
      timeout_(network.timeout),
      context_(std::move(context)),
      workers_(service, [this] { context_.wake(); }) {
  service_.status = [this] { return status(); };
}

Server::~Server() = default;

void Server::stop() {
  stopping_ = true;
  context_.wake();
}

void Server::run() {
  while (!stopping_) turn();
  (void)context_.close(1s);  // A client that misses a reply asks our successor.
}

void Server::turn() {
  std::array<bmi::Completion, 32> completions;
  const std::size_t count = context_.wait(completions, hungry_.empty() ? 1h : take_back_interval);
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
  workers_.take_done().clear_and_dispose([this](Job* job) { on_done(*job); });
  share_buffers();
}

// A step allocates nothing once it has handed its request on, so one that throws still has it. Its client is
// disconnected, and so repeats what it had asked.
template <class Step>
void Server::guarded(Request& request, const Step& step) {
  try {
    step();
  } catch (const std::bad_alloc&) {
    send_away(request.client->peer);
    retire(request);
  }
}

void Server::send_away(bmi::PeerId peer) {
  context_.release(peer);
  if (const auto found = present_.find(peer); found != present_.end()) depart(*found->second);
}

// ---- Taking requests in ----

void Server::on_arrival(bmi::Arrival& arrival) {
  auto found = present_.find(arrival.peer);
  if (arrival.departure) {
    if (found != present_.end()) depart(*found->second);
    return;
  }
  if (found == present_.end()) {
    if (!context_.peer_name(arrival.peer)) return;  // We have sent it away.
    const SessionId id{++next_number_};
    Session& session = sessions_[id];
    session.id = id;
    session.peer = arrival.peer;
    found = present_.emplace(arrival.peer, &session).first;
  }
  Session& session = *found->second;
  if (session.requests < max_requests_per_session) return admit(session, std::move(arrival));
  if (log_) log_(bmi::LogLevel::warning, "a client has too many requests open, and is disconnected");
  send_away(session.peer);
}

void Server::admit(Session& session, bmi::Arrival arrival) {
  Request& request = requests_[++next_number_];
  request.number = next_number_;
  request.client = &session;
  request.session = session.id;
  request.tag = arrival.tag;
  request.message = std::move(arrival.data);
  ++session.requests;
  ++totals_.requests;
  guarded(request, [&] { open_request(request); });
}

void Server::open_request(Request& request) {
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
  if (request.header.is_attached() && !request.room.empty()) return dispatch(request);
  Session& session = *request.client;
  if (session.waiting.empty()) hungry_.push_back(session);
  session.waiting.push_back(request);
}

// ---- Buffers ----

// The fuller the pool, the smaller a client's share, so those that stall cannot take it all.
bool Server::may_take_buffer(const Session& session) const {
  const std::size_t free = max_buffers - buffers_out_;
  return free > 0 && session.buffers < std::clamp<std::size_t>(free / 4, 1, max_buffers_per_session);
}

void Server::share_buffers() {
  while (buffers_out_ < max_buffers) {
    const auto next =
        std::ranges::find_if(hungry_, [this](const Session& session) { return may_take_buffer(session); });
    if (next == hungry_.end()) break;
    Session& session = *next;
    auto buffer = pool_.take();
    if (!buffer) break;  // Out of memory. We look again when a buffer returns, or in a moment.
    auto& request = static_cast<Request&>(session.waiting.front());
    session.waiting.pop_front();
    hungry_.erase(next);
    if (!session.waiting.empty()) hungry_.push_back(session);
    request.buffer = *std::move(buffer);
    ++session.buffers;
    ++buffers_out_;
    guarded(request, [&] { start(request); });
  }
  if (!hungry_.empty() && buffers_out_ > max_buffers / 2) take_back_from_absent();
}

// A killed client departs only after `timeout`. If this one is alive, it sends the request again.
void Server::take_back_from_absent() {
  const auto now = bmi::Clock::now();
  if (now < next_take_back_) return;
  next_take_back_ = now + take_back_interval;
  for (const auto& [number, request] : requests_) {
    if (request.buffer && request.transfer && !context_.is_linked(request.client->peer)) {
      context_.cancel(*request.transfer);
    }
  }
}

// ---- A request's life ----

void Server::start(Request& request) {
  if (request.room.empty()) request.room = request.buffer.bytes();
  if (request.header.is_attached()) return dispatch(request);
  const Bytes body = request.buffer.bytes().first(request.header.body_bytes);
  const auto posted =
      context_.post_receive(request.client->peer, request.tag, body, {request.number, bmi::Clock::now() + timeout_});
  if (!posted) return retire(request);
  request.transfer = *posted;
}

void Server::dispatch(Request& request) {
  request.lane = lane_of(request.header.op);
  if (request.lane == Lane::prompt) {
    service_.serve(std::array<Exchange*, 1>{&request});
    return reply(request);
  }
  if (request.header.op == protocol::Op::begin) note_absent_rival(request);
  if (request.header.op == protocol::Op::classify) note_all_absent(request);
  request.strand = strand_of(request);
  workers_.submit(request);
}

bool Server::is_absent(const Session& session) const { return session.departed || !context_.is_linked(session.peer); }

// Asking after every client at each upload would make N uploads cost N squared. If another name has taken the slot
// meanwhile, a killed client's upload only lasts until that client departs.
void Server::note_absent_rival(Request& request) {
  const auto begin = protocol::decode<protocol::Begin>(request.body);
  if (!begin) return;
  const std::uint32_t hash =
      protocol::crc32c(protocol::bytes_of(begin->path), static_cast<std::uint32_t>(begin->directory));
  const auto rival = sessions_.find(std::exchange(last_uploaders_.at(hash % last_uploaders_.size()), request.session));
  if (rival != sessions_.end() && is_absent(rival->second)) request.absent.push_back(rival->first);
}

void Server::note_all_absent(Request& request) const {
  for (const auto& [id, session] : sessions_) {
    if (is_absent(session)) request.absent.push_back(id);
  }
  std::ranges::sort(request.absent);
}

void Server::on_done(Job& job) {
  totals_.disk_wait_us += static_cast<std::uint64_t>(job.disk_wait / 1us);
  if (!job.ends_session) {
    auto& request = static_cast<Request&>(job);
    return guarded(request, [&] { reply(request); });
  }
  if (const SessionId id = job.session; --sessions_.at(id).farewells_out == 0) sessions_.erase(id);
}

void Server::reply(Request& request) {
  if (request.failure) note_failure(request);
  if (request.client->departed) return retire(request);
  request.answered = true;
  const auto posted = context_.post_send(request.client->peer, request.tag, request.room.first(request.reply_bytes),
                                         {request.number, bmi::Clock::now() + timeout_});
  if (!posted) return retire(request);
  request.transfer = *posted;
}

void Server::on_completion(Request& request, const bmi::Completion& completion) {
  request.transfer.reset();
  if (request.answered || request.client->departed) return retire(request);
  if (completion.error) {
    const bool too_long = completion.error->code == bmi::Errc::truncated;
    request.refuse({too_long ? Errc::protocol : Errc::again, completion.error->message});
    return reply(request);
  }
  request.body = request.buffer.bytes().first(completion.size);
  dispatch(request);
}

void Server::retire(Request& request) {
  Session& session = *request.client;
  if (request.buffer) {
    --session.buffers;
    --buffers_out_;
  }
  const std::uint64_t number = request.number;
  requests_.erase(number);
  --session.requests;
  end_if_idle(session);
}

// ---- Departures ----

void Server::depart(Session& session) {
  present_.erase(session.peer);
  if (!session.waiting.empty()) hungry_.erase(hungry_.iterator_to(session));
  session.waiting.clear_and_dispose([this](Job* job) { retire(static_cast<Request&>(*job)); });
  session.departed = true;
  end_if_idle(session);
}

void Server::end_if_idle(Session& session) {
  if (!session.departed || session.requests > 0) return;
  for (const Lane lane : {Lane::disk, Lane::names}) {
    Job& job = session.farewells.at(session.farewells_out++);
    job.lane = lane;
    job.session = session.id;
    job.ends_session = true;
    workers_.submit(job);
  }
}

// ---- Reports ----

void Server::note_failure(const Request& request) {
  const Errc code = request.failure->code;
  // A client answers these by asking the keeper, and then sends the request again.
  const bool may_enrol = request.header.folder == protocol::FolderId::none || protocol::brings_data(request.header.op);
  const bool is_query =
      protocol::needs_folder(request.header.op) && (code == Errc::stale || (code == Errc::wrong_server && may_enrol));
  if (is_query) return;
  ++totals_.failures;
  const auto now = bmi::Clock::now();
  if (!log_ || now < next_log_) return;
  const bool routine = code == Errc::again || code == Errc::not_found || code == Errc::upload_lost;
  if (!routine) next_log_ = now + 1s;  // A full disk fails many requests at once.
  const auto client = context_.peer_name(request.client->peer);
  log_(routine ? bmi::LogLevel::info : bmi::LogLevel::warning,
       fmt::format("a request from {} failed: {}", client ? *client : "a departed client", request.failure->message));
}

protocol::Status::Reply Server::status() const {
  protocol::Status::Reply reply = totals_;
  reply.clients = present_.size();
  reply.queued = workers_.load();
  for (const Session& session : hungry_) reply.queued += session.waiting.size();
  for (const bmi::RailCounters& rail : context_.counters().rails) {
    if (reply.rails.size() == max_rails_shown) break;
    reply.rails.push_back(
        {rail.method, rail.device, rail.bytes_sent, rail.bytes_received, rail.errors, rail.failovers});
  }
  return reply;
}

}  // namespace pfs::server
