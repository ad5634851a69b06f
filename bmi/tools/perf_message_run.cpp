#include "perf_message_run.hpp"

#include <algorithm>
#include <bit>

namespace perf {
namespace {

constexpr std::size_t most_round_trips_kept = std::size_t{1} << 22U;
constexpr unsigned message_bits = 24;

}  // namespace

MessageRun::MessageRun(bmi::Context& context, const Setup& setup)
    : Run(context, setup),
      iterations_(request().iterations),
      window_(request().is_ping_pong() ? 1 : std::min(request().window, request().iterations).value()),
      step_((window_ + 1) / 2) {
  out_.sizes.resize(std::bit_ceil(window_));
  in_.sizes.resize(std::bit_ceil(window_));
  if (request().is_ping_pong() && is_client()) round_trips.reserve(std::min(iterations_, most_round_trips_kept));
}

bmi::Bytes MessageRun::buffer(std::uint64_t message, bool outgoing) const {
  if (request().is_ping_pong()) return memory().subspan(outgoing ? 0 : whole_pages(request().size), request().size);
  const std::size_t index = request().verify != 0 ? message % window_ : 0;
  return memory().subspan(index * request().size, request().size);
}

bmi::PostOptions MessageRun::label(Purpose purpose, std::uint64_t message) const {
  return labelled(static_cast<std::uint32_t>(purpose) << message_bits |
                  static_cast<std::uint32_t>(message % (1U << message_bits)));
}

void MessageRun::send_next() {
  const std::uint64_t message = out_.posted++;
  const bmi::Bytes data = buffer(message, true).first(request().size_of(message));
  if (request().verify != 0) fill_message(data, message);
  note_posted(context().post_send(peer(), data_tag(), data, label(Purpose::data_out, message)));
}

void MessageRun::receive_next() {
  const std::uint64_t message = in_.posted++;
  note_posted(context().post_receive(peer(), data_tag(), buffer(message, false), label(Purpose::data_in, message)));
}

void MessageRun::signal(Purpose purpose) {
  if (purpose == Purpose::signal_in) {
    ++signals_awaited_;
    note_posted(context().post_receive(peer(), signal_tag(), {}, label(purpose, 0)));
  } else {
    note_posted(context().post_send(peer(), signal_tag(), {}, label(purpose, 0)));
    if (signals_++ == 0) start_clock();
  }
}

void MessageRun::check(std::uint64_t message, std::size_t size) {
  const bool is_right = size == request().size_of(message) &&
                        (request().verify == 0 || holds_message(buffer(message, false).first(size), message));
  if (!is_right) fail_wrong_bytes(message);
}

void MessageRun::on_success(std::uint32_t label, std::size_t size) {
  const auto purpose = static_cast<Purpose>(label >> message_bits);
  if (purpose == Purpose::signal_in) {
    if (signals_++ == 0) start_clock();
  } else if (purpose != Purpose::signal_out) {
    Progress& progress = purpose == Purpose::data_in ? in_ : out_;
    progress.entry(label) = size + 1;
    for (; progress.entry(progress.done) != 0; ++progress.done) {
      const std::size_t done_size = std::exchange(progress.entry(progress.done), 0) - 1;
      if (purpose == Purpose::data_in) check(progress.done, done_size);
    }
  }
}

std::uint64_t MessageRun::confirmed() const {
  return signals_ == 0 ? 0 : std::min((signals_ - 1) * step_, iterations_);
}

bool MessageRun::is_complete() const {
  if (request().is_ping_pong()) return in_.done == iterations_ && out_.done == iterations_;
  return confirmed() == iterations_;
}

void MessageRun::advance_ping_pong() {
  if (signals_ == 0 && signals_awaited_ == 0) signal(leads() ? Purpose::signal_in : Purpose::signal_out);
  if (signals_ > 0 && out_.done == out_.posted && out_.posted < std::min(in_.done + (leads() ? 1 : 0), iterations_)) {
    send_next();
    // The clock is read, and the next receive posted, while the message is on its way.
    if (is_client() && round_trips.size() < most_round_trips_kept) {
      const auto now = bmi::Clock::now();
      if (out_.posted > 1) round_trips.push_back(now - last_sent_);
      last_sent_ = now;
    }
  }
  if (in_.posted == in_.done && in_.posted < iterations_) receive_next();
}

void MessageRun::advance_sender() {
  const std::uint64_t allowed = std::min(std::min(confirmed(), out_.done) + window_, iterations_);
  while (signals_ > 0 && out_.posted < allowed && !error()) send_next();
  while (signals_awaited_ <= (out_.posted + step_ - 1) / step_ && !error()) signal(Purpose::signal_in);
}

void MessageRun::advance_receiver() {
  while (in_.posted < std::min(in_.done + window_, iterations_) && !error()) receive_next();
  const auto next_is_due = [&] { return in_.done >= std::min(signals_ * step_, iterations_); };
  while (!error() && confirmed() < iterations_ && next_is_due()) signal(Purpose::signal_out);
}

void MessageRun::post_more() {
  if (request().is_ping_pong()) {
    advance_ping_pong();
  } else if (leads()) {
    advance_sender();
  } else {
    advance_receiver();
  }
  if (is_complete()) stop_clock();
}

}  // namespace perf
