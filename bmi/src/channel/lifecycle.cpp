#include "channel/lifecycle.hpp"

#include <base/check.hpp>
#include <base/text.hpp>

namespace bmi::core {
namespace {

// How long a goodbye may take to leave. Without one the peer only waits out its timeout.
constexpr std::chrono::seconds goodbye_limit{1};

bool may_follow(Lifecycle::State from, Lifecycle::State to) {
  using enum Lifecycle::State;
  switch (to) {
    case open: return false;
    case draining: return from == open;
    case goodbye_sent: return from == draining;
    case failed: return from < failed;
    case ended: return from == failed;
  }
  return false;
}

}  // namespace

void Lifecycle::enter(State next) {
  BMI_CHECK(may_follow(state_, next));
  state_ = next;
}

void Lifecycle::begin_close() {
  enter(State::draining);
  close_by_ = runtime_.clock.attentive_now() + runtime_.options.timeout;
}

std::optional<Error> Lifecycle::advance_close(bool has_operations) {
  const auto now = runtime_.clock.attentive_now();
  if (has_operations || !stream_.are_messages_delivered()) {
    if (now < close_by_) return std::nullopt;
    return base::fail(Errc::timed_out, "{} did not answer for {}", channel_.name(),
                      base::format_time(runtime_.options.timeout));
  }
  if (state_ == State::draining) {
    close_by_ = std::min(close_by_, now + goodbye_limit);
    // Our own last records, such as the word that ends the peer's transfer, go ahead of the goodbye.
    if (links_.carrier() != nullptr && stream_.unsent() > 0 && now < close_by_) return std::nullopt;
    say_goodbye();
  }
  const bool is_over = now >= close_by_ || std::ranges::all_of(links_.all(), &Link::is_drained);
  return is_over ? std::optional(connection_closed()) : std::nullopt;
}

void Lifecycle::say_goodbye() {
  enter(State::goodbye_sent);
  for (Link* link : links_.all()) {
    link->queue(wire::bytes_of(stream_.goodbye()));
    link->flush();
  }
}

void Lifecycle::fail(Error cause) {
  enter(State::failed);
  cause_ = std::move(cause);
}

}  // namespace bmi::core
