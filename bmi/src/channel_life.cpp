#include <base/text.hpp>

#include "channel.hpp"
#include "engine.hpp"

namespace bmi::core {
namespace {

// Callers may count on a message of this size completing before its receive is posted.
constexpr std::size_t min_eager_bytes = std::size_t{16} << 10U;
// How long a goodbye may take to leave. Without one the peer only waits out its timeout.
constexpr std::chrono::seconds goodbye_limit{1};
// How long a context that fails fast waits for a peer that has hung up. One that lives dials again at once.
constexpr std::chrono::seconds redial_limit{1};

}  // namespace

Channel::Channel(Engine& owner, const wire::Token& peer_identity, std::uint64_t own_epoch)
    : engine(owner),
      identity(peer_identity),
      epoch(own_epoch),
      down_since_(owner.attentive_now()),
      checked_at_(down_since_) {}

const std::string& Channel::name() const { return peers.empty() ? name_ : peers.front()->name; }

// ---- Links ----

void Channel::add_link(Link& link) {
  links_.push_back(&link);
  ++link.rail().links;
  if (name_.empty()) name_ = to_string(link.info().remote);
  choose_carrier();
  mark_dirty();
  if (lost_links_ > 0) {
    --lost_links_;
    engine.log(LogLevel::warning, "link to {} on {} is up", name(), link.name());
  } else {
    engine.log(LogLevel::info, "link to {} on {} is up", name(), link.name());
  }
}

void Channel::choose_carrier() {
  Link* best = carrier_;
  for (Link* link : links_) {
    if (!link->cause() && (best == nullptr || link->method().rank < best->method().rank)) best = link;
  }
  if (best == carrier_) return;
  carrier_ = best;
  stream.rewind();
  eager_bytes_ = std::clamp(best->info().eager_bytes, min_eager_bytes, wire::max_record_bytes);
  batch_bytes_ = best->info().batch_bytes;
}

void Channel::remove_link(Link& link) {
  const auto now = engine.attentive_now();
  const bool was_carrier = carrier_ == &link;
  const bool stream_pending = was_carrier && stream.unacknowledged() > 0;
  links_.erase(std::ranges::find(links_, &link));
  --link.rail().links;
  if (heard_on_ == &link) heard_on_ = nullptr;
  if (stuck_on_ == &link) stuck_on_ = nullptr;
  if (was_carrier) carrier_ = nullptr;
  inbound.on_link_lost(link);
  outbound_.on_link_lost(link);
  mark_dirty();
  if (peer_end_) end_if_peer_closed();
  if (cause_) return;

  choose_carrier();
  Peers::rouse_diallers(*this);  // Even if the peer had dialled the link.
  must_acknowledge_ = stream.received() > 0;
  if (was_carrier && !is_up()) {
    // The silence, and the wait for the probe that met it, count towards the timeout; but some
    // time must be left to try other rails.
    const auto silent_for = std::min(method::silence_limit(engine.options) * 3 / 2, engine.options.timeout * 2 / 3);
    down_since_ = link.cause()->code == Errc::timed_out ? now - silent_for : now;
    hung_up_ = link.cause()->code == Errc::peer_lost;
  }
  if (said_goodbye_ || peer_end_) return;
  send_record(wire::RecordKind::link_closed, link.token());
  report_loss(link, stream_pending || !link.pieces.empty());

  if (!stream_pending) return;
  if (stalled_since_ == never || stalled_at_ != stream.acknowledged()) {
    stalled_since_ = now;
    stalled_at_ = stream.acknowledged();
  } else if (now - stalled_since_ > engine.options.timeout) {
    fail(base::fail(Errc::peer_lost, "lost {}: links to it open, but messages do not cross them; {}", name(),
                    last_loss_));
  }
}

void Channel::report_loss(const Link& link, bool had_work) {
  last_loss_ = fmt::format("{}: {}", link.name(), link.cause()->message);
  ++link.rail().errors;
  if (had_work) ++link.rail().failovers;
  // A peer that ends while it is still opening a link has no way to say goodbye on it. A link within
  // one host breaks only with its peer, whose loss is reported by itself.
  const bool matters =
      (had_work || link.heard() || link.role() == Role::dialler) && !link.method().plugin->traits().host_local;
  if (matters) ++lost_links_;
  engine.log(matters ? LogLevel::warning : LogLevel::info, "link to {} on {} is down: {}; {}", name(), link.name(),
             link.cause()->message, is_up() ? "going on over " + carrier_->name() : "waiting for a new one");
}

// ---- Time ----

bool Channel::has_peer_hung_up() const {
  return !is_up() && hung_up_ && engine.attentive_now() >= down_since_ + redial_limit &&
         Peers::are_dials_turned_down(*this);
}

bool Channel::tick() {
  const auto now = engine.attentive_now();
  const auto timeout = engine.options.timeout;
  if (!cause_ && !is_up() && now + engine.tick_interval() >= down_since_ + timeout) {
    const std::string attempts = engine.peers.explain_dials(*this);
    fail(base::fail(Errc::peer_lost, "lost {}: no link to it for {} ({}){}", name(), base::format_time(timeout),
                    last_loss_, attempts.empty() ? "" : "; " + attempts));
  }
  if (!cause_ && engine.fails_fast && has_peer_hung_up()) {
    fail(base::fail(Errc::peer_lost, "lost {}: it has ended ({})", name(), last_loss_));
  }
  // One that has failed is still here if memory ran out as it was ending.
  if (cause_ || is_closing()) mark_dirty();
  if (cause_) return false;

  const std::uint64_t traffic = stream.end() + stream.received();
  const bool idle = std::exchange(traffic_at_tick_, traffic) == traffic;
  const bool fell_idle = idle && std::exchange(traffic_at_rest_, traffic) != traffic;
  // An idle link is probed in one tick of each long interval, and judged in the next.
  const bool pending = has_operations() || stream.unacknowledged() > 0;
  if (pending || fell_idle || now - checked_at_ >= timeout / 4) {
    checked_at_ = now;
    for (Link* link : links_) {
      if (link->cause()) continue;
      link->transport().check(engine.now());
      link->flush();
    }
  }
  if (idle) trim();
  return fell_idle;
}

void Channel::trim() {
  stream.trim();
  inbound.trim();
  if (!echo_.step_ended() || cause_) echo_.trim(engine.operations);
  for (Link* link : links_) link->trim();
}

// ---- The end ----

void Channel::close() {
  if (cause_ || is_closing()) return;
  close_by_ = engine.attentive_now() + engine.options.timeout;
  cancel_all(std::nullopt, {Errc::cancelled, "the connection was closed"});
  stream.hurry();
  must_acknowledge_ = !stream.messages_delivered();  // The frame carries our request for one.
  mark_dirty();
}

void Channel::advance_close() {
  const auto now = engine.attentive_now();
  const Error closed{Errc::cancelled, "the connection was closed"};
  if (!is_quiet()) {
    if (now >= close_by_)
      fail(base::fail(Errc::timed_out, "{} did not answer for {}", name(), base::format_time(engine.options.timeout)));
    return;
  }
  if (!said_goodbye_) {
    close_by_ = std::min(close_by_, now + goodbye_limit);
    if (is_up() && stream.unsent() > 0 && now < close_by_) return;
    said_goodbye_ = true;
    for (Link* link : links_) {
      link->queue(wire::bytes_of(stream.goodbye()));
      link->flush();
    }
  }
  if (now >= close_by_ || std::ranges::all_of(links_, [](Link* link) { return link->drained(); })) fail(closed);
}

// A goodbye on one link may overtake the end of the stream on another.
void Channel::end_if_peer_closed() {
  if (stream.received() >= *peer_end_ || links_.empty()) fail(base::fail(Errc::peer_lost, "{} has closed", name()));
}

void Channel::fail(Error cause) {
  if (cause_) return;
  cause_ = std::move(cause);
  mark_dirty();
  engine.admission.forget(*this);
  engine.insist([&] {
    name_ = name();
    for (Link* link : links_) link->fail(*cause_);
    engine.on_channel_failed(*this, !stream.messages_delivered(), has_operations());
  });
}

void Channel::end(Op& op, Error why) {
  if (op.state == Op::State::posted) inbound.matcher.unpost(op);
  outbound_.withdraw_from_line(op);
  engine.operations.fail(op, std::move(why));
}

void Channel::end_operations() {
  if (!links_.empty()) return;  // The last one's removal brings us back.
  try {
    engine.insist([&] {
      for (Op* op : operations()) end(*op, *cause_);
    });
  } catch (const std::bad_alloc&) {
    // This way needs no memory. Waiting for some would keep close() from ever returning.
    engine.operations.for_each_unfinished([&](Op& op) {
      if (op.channel == this) end(op, out_of_memory());
    });
  }
  if (cause_->code == Errc::no_resources) {
    // The step that ran out of memory may have been moving an operation from one line to another.
    engine.operations.for_each_pending([&](Op& op) {
      if (op.channel == this) engine.operations.fail(op, out_of_memory());
    });
  }
  inbound.on_channel_ended();
  stream.abandon();
  trim();
  engine.retire(*this);
}

}  // namespace bmi::core
