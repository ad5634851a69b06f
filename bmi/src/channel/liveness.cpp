#include "channel/liveness.hpp"

namespace bmi::core {
namespace {

// How long a context that fails fast waits for a peer that has hung up. One that lives dials again at once.
constexpr std::chrono::seconds redial_limit{1};

}  // namespace

Liveness::Liveness(const Runtime& runtime, const ChannelControl& channel, LinkSet& links, const Stream& stream)
    : runtime_(runtime),
      channel_(channel),
      links_(links),
      stream_(stream),
      down_since_(runtime.clock.attentive_now()),
      probed_at_(down_since_) {}

void Liveness::on_link_added(const Link& link) {
  std::erase(weakened_rails_, &link.rail());
  const bool replaces = warned_of_losses_ > 0;
  if (replaces) --warned_of_losses_;
  runtime_.log(replaces ? LogLevel::warning : LogLevel::info, "link to {} on {} is up", channel_.name(), link.name());
}

void Liveness::on_down(const Link& link) {
  const Options& options = runtime_.options;
  down_since_ = runtime_.clock.attentive_now();
  // The silence, and the wait for the probe that met it, count towards the timeout; but some
  // time must be left to try other rails.
  if (link.cause().code == Errc::timed_out) {
    down_since_ -= std::min(method::silence_limit(options) * 3 / 2, options.timeout * 2 / 3);
  }
  hung_up_ = link.cause().code == Errc::peer_lost;
}

// A handshake is small, so it crosses a path that drops large packets. The link then breaks, at one end or the other,
// as soon as its first real work has met silence.
bool Liveness::note_stall(const Link& link, bool had_work) {
  const auto limit = method::silence_limit(runtime_.options);
  const auto age = runtime_.clock.attentive_now() - link.created_at();
  const bool has_stalled = had_work && age >= limit && age < 2 * limit;
  if (!has_stalled) return false;
  // The links of a rail break together, which is one stall.
  const bool is_repeat = link.created_at() >= stalled_at_ && link.created_at() < stalled_at_ + 2 * limit;
  const bool is_same_rail = std::exchange(stalled_rail_, &link.rail()) == &link.rail();
  stalled_at_ = runtime_.clock.attentive_now();
  return is_repeat && is_same_rail;
}

void Liveness::on_link_lost(const Link& link, bool had_work) {
  std::string cause = link.cause().message;
  const bool stalls_again = note_stall(link, had_work);
  if (stalls_again) cause += "; links there keep opening and then stalling, so compare the MTUs along the path";
  last_loss_ = fmt::format("{}: {}", link.name(), cause);
  ++link.rail().errors;
  if (had_work) ++link.rail().failovers;
  // A peer that ends while it is still opening a link has no way to say goodbye on it. A link within
  // one host breaks only with its peer, whose loss is reported by itself.
  const bool was_in_use = had_work || link.was_heard() || link.role() == Role::dialler;
  const bool was_rail_in_use = std::erase(weakened_rails_, &link.rail()) > 0 || was_in_use;
  // Only a rail's last link is worth a warning, and only then is it known where the traffic goes.
  const bool is_rail_lost = !links_.has_link_on(link.rail());
  if (was_rail_in_use && !is_rail_lost) weakened_rails_.push_back(&link.rail());
  const bool matters = was_rail_in_use && is_rail_lost && !link.method().plugin->traits().host_local;
  if (matters) ++warned_of_losses_;
  const Link* const carrier = links_.carrier();
  runtime_.log(matters ? LogLevel::warning : LogLevel::info, "link to {} on {} is down: {}; {}", channel_.name(),
               link.name(), cause, carrier != nullptr ? "going on over " + carrier->name() : "waiting for a new one");
}

std::optional<Error> Liveness::on_stream_interrupted() {
  const auto now = runtime_.clock.attentive_now();
  if (!stall_ || stall_->acknowledged != stream_.acknowledged()) stall_ = Stall{now, stream_.acknowledged()};
  if (now - stall_->since <= runtime_.options.timeout) return std::nullopt;
  return base::fail(Errc::peer_lost, "lost {}: links to it open, but messages do not cross them; {}", channel_.name(),
                    last_loss_);
}

bool Liveness::has_timed_out() const {
  const auto next_tick = runtime_.clock.attentive_now() + runtime_.clock.tick_interval();
  return links_.carrier() == nullptr && next_tick >= down_since_ + runtime_.options.timeout;
}

bool Liveness::has_peer_hung_up() const {
  return links_.carrier() == nullptr && hung_up_ && runtime_.clock.attentive_now() >= down_since_ + redial_limit;
}

bool Liveness::tick(bool has_operations) {
  const auto now = runtime_.clock.attentive_now();
  const std::uint64_t traffic = stream_.end() + stream_.received();
  const bool is_idle = traffic == traffic_at_tick_;
  const bool fell_idle = is_idle && traffic != traffic_at_rest_;
  traffic_at_tick_ = traffic;
  if (is_idle) traffic_at_rest_ = traffic;
  // An idle link is probed in one tick of each long interval, and judged in the next.
  const bool is_pending = has_operations || stream_.unacknowledged() > 0;
  const bool was_just_probed = now - probed_at_ < 2 * runtime_.clock.tick_interval();
  if (is_pending || fell_idle || now - probed_at_ >= runtime_.options.timeout / 4) {
    probed_at_ = now;
    links_.probe_all(runtime_.clock.now());
  }
  return is_idle && (probed_at_ == now || was_just_probed);
}

}  // namespace bmi::core
