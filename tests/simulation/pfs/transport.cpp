#include "transport.hpp"

namespace sim {
namespace {

using Need = rpc::Call::Need;

constexpr Duration watch_interval = 100ms;
constexpr Duration head_start = 200ms;
constexpr int timeouts_per_request = 10;

/// The calls to one server. The world's events refer to it weakly, since its transport may end at any time.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(Network& network, Process& process) : network_(network), stage_(network.stage()), process_(process) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { hang_up(); }

  void send(rpc::CallPtr call) {
    const bool was_just_lost = lost_at_ && stage_.world.now() < *lost_at_ + stage_.timeout();
    if (was_just_lost && call->is_background()) return call->settle(Error{Errc::cancelled, "it was lost"});
    if (calls_.empty()) silence_ = {};
    address_ = call->route->addresses.front();
    calls_.push_back({std::move(call)});
    post_queued();
    watch_soon();
  }

  template <class Chosen>
  void fail_where(const Chosen& is_chosen, const Error& error) {
    std::erase_if(calls_, [&](const OpenCall& open) {
      if (is_chosen(open)) open.call->settle(error);
      return open.call->is_settled();
    });
  }

 private:
  struct OpenCall {
    rpc::CallPtr call;
    std::uint64_t attempt = 0;  ///< 0 while it is queued.
    Duration waited{};          ///< As its process has lived it.
    bool waits_for_watch = false;
  };

  /// The calls that were on their way go again.
  void hang_up() {
    if (!connection_) return;
    connection_->is_open = false;
    // The server may take a while to notice.
    stage_.world.after(stage_.world.up_to(stage_.timeout()), [last = std::move(connection_)] {});
    for (OpenCall& open : calls_) {
      if (std::exchange(open.attempt, 0) != 0) protocol::mark_as_repeat(open.call->message);
    }
  }

  void post_queued() {
    if (connection_ && !connection_->server->is_running()) hang_up();
    if (!connection_) connection_ = network_.dial(process_.host(), address_);
    for (OpenCall& open : calls_) {
      if (connection_ && open.attempt == 0 && !open.waits_for_watch) post(open);
    }
  }

  void post(OpenCall& open) {
    const rpc::Call& call = *open.call;
    auto decoded = protocol::decode_request(call.message);
    require(static_cast<bool>(decoded), "{} has sent a malformed request", process_.name());
    open.attempt = ++attempts_;
    const auto request = std::make_shared<Request>();
    request->via = connection_;
    request->connection = connection_->id;
    request->header = std::move(decoded->header);
    request->bytes.assign(decoded->attached.begin(), decoded->attached.end());
    request->bytes.insert(request->bytes.end(), call.pulled.begin(), call.pulled.end());
    request->body = request->bytes;
    request->on_reply = [&network = network_, self = weak_from_this(), attempt = open.attempt](RequestPtr served) {
      const Connection& connection = *served->via;
      network.carry(connection, [self, attempt, served = std::move(served)] {
        if (const auto channel = self.lock()) channel->take_reply(attempt, *served);
      });
    };
    // What is left on a closed connection is not under way for the day that the clocks skip at the end of a run.
    const auto arrive = [request, &scheduler = stage_.scheduler, skew = stage_.scheduler.clock_skew] {
      if (request->via->is_open || scheduler.clock_skew - skew < 24h) request->via->server->submit(request);
    };
    if (!network_.breaks_connection(call.op)) {
      return network_.carry(*connection_, [&stage = stage_, request, arrive] {
        // What is left on a connection that its client has given up may be overtaken by the next.
        if (request->via->is_open) return arrive();
        stage.world.after(stage.any_time(stage.timeout()), arrive);
      });
    }
    // It is lost, or is held up for so long that its repeat and later requests overtake it.
    if (stage_.world.percent(75)) stage_.world.after(stage_.any_time(2 * stage_.timeout()), arrive);
    hang_up();
  }

  void take_reply(std::uint64_t attempt, const Request& request) {
    const auto open = std::ranges::find(calls_, attempt, &OpenCall::attempt);
    if (open == calls_.end() || process_.is_dead()) return;
    if (network_.breaks_connection(request.header.op)) return hang_up();
    silence_ = {};
    lost_at_.reset();
    const ConstBytes reply = request.room.first(request.reply_bytes);
    const Errc code = request.failure ? request.failure->code : Errc::ok;
    if (code == Errc::again || code == Errc::busy) {
      if (code == Errc::again) protocol::mark_as_repeat(open->call->message);
      open->attempt = 0;
      open->waits_for_watch = true;
      return;
    }
    const rpc::CallPtr call = std::move(open->call);
    calls_.erase(open);
    require(reply.size() <= call->room.size(), "{} has left too little room for a reply", process_.name());
    std::memcpy(call->room.data(), reply.data(), reply.size());
    call->settle(reply.size());
  }

  void watch_soon() {
    if (calls_.empty() || std::exchange(is_watched_, true)) return;
    stage_.world.after(watch_interval, [self = weak_from_this()] {
      const auto channel = self.lock();
      if (!channel) return;
      channel->is_watched_ = false;
      if (!channel->process_.is_suspended()) channel->watch();
      channel->watch_soon();
    });
  }

  void lose(const Error& error) {
    fail_where([](const OpenCall& /*open*/) { return true; }, error);
    lost_at_ = stage_.world.now();
    hang_up();
  }

  void watch() {
    if (process_.is_dead()) return lose({Errc::cancelled, "killed"});
    for (OpenCall& open : calls_) {
      open.waited += watch_interval;
      open.waits_for_watch = false;
    }
    // A server that can be reached answers probes.
    const bool is_heard = connection_ && network_.is_passable(*connection_);
    silence_ = is_heard ? Duration{} : silence_ + watch_interval;
    const Error silent{Errc::unreachable, "no answer"};
    if (silence_ >= stage_.timeout() + head_start) return lose(silent);
    fail_where([this](const OpenCall& open) { return gives_up(open); }, silent);
    if (!calls_.empty()) post_queued();
  }

  [[nodiscard]] bool gives_up(const OpenCall& open) const {
    const Need need = open.call->need;
    const Duration bound = need == Need::notice ? rpc::short_patience : timeouts_per_request * stage_.timeout();
    if (open.waited > bound + head_start) return true;
    return silence_ >= rpc::short_patience &&
           (open.call->is_background() || (need == Need::impatient && open.waited >= rpc::short_patience));
  }

  Network& network_;
  Stage& stage_;
  Process& process_;
  std::string address_;
  std::shared_ptr<Connection> connection_;
  std::list<OpenCall> calls_;
  std::uint64_t attempts_ = 0;
  Duration silence_{};
  std::optional<Instant> lost_at_;
  bool is_watched_ = false;
};

class SimulatedTransport final : public rpc::Transport {
 public:
  SimulatedTransport(Network& network, Process& process) : network_(network), process_(process) {}

  void send(rpc::CallPtr call) override {
    const bool is_routine = call->op == protocol::Op::survey || call->op == protocol::Op::renew;
    if (!is_routine) network_.stage().on_moment(process_.host(), Moment::message);
    if (process_.is_dead() || (is_interrupted_ && !call->is_background())) {
      return call->settle(Error{Errc::cancelled, "interrupted"});
    }
    std::shared_ptr<Channel>& channel = channels_[call->route->index];
    if (!channel) channel = std::make_shared<Channel>(network_, process_);
    channel->send(std::move(call));
  }

  void interrupt() override {
    is_interrupted_ = true;
    for (const auto& [index, channel] : channels_) {
      channel->fail_where([](const auto& open) { return !open.call->is_background(); },
                          {Errc::cancelled, "interrupted"});
    }
  }

  std::vector<bmi::RailCounters> rails() override { return {}; }

 private:
  Network& network_;
  Process& process_;
  std::map<std::size_t, std::shared_ptr<Channel>> channels_;
  bool is_interrupted_ = false;
};

}  // namespace

std::unique_ptr<rpc::Transport> open_transport(Network& network, Process& process) {
  return std::make_unique<SimulatedTransport>(network, process);
}

}  // namespace sim
