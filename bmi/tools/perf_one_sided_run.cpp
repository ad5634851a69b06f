#include "perf_one_sided_run.hpp"

#include <algorithm>

namespace perf {

OneSidedRun::OneSidedRun(bmi::Context& context, const Setup& setup)
    : Run(context, setup), window_(std::min(request().window, request().iterations).value()) {}

std::size_t OneSidedRun::offset_of(std::uint64_t message) const {
  return request().verify != 0 ? message % window_ * request().size : 0;
}

bmi::Bytes OneSidedRun::buffer(std::uint64_t message) const {
  return memory().subspan(offset_of(message), request().size_of(message));
}

bool OneSidedRun::begin_round() {
  const std::uint64_t left = request().iterations - round_end_;
  round_begin_ = round_end_;
  round_end_ += request().verify != 0 ? std::min(window_, left) : left;
  if (request().verify != 0 && is_source()) {
    for (std::uint64_t message = round_begin_; message < round_end_; ++message) fill_message(buffer(message), message);
  }
  return left > 0;
}

void OneSidedRun::check_round() {
  if (request().verify == 0 || is_source()) return;
  for (std::uint64_t message = round_begin_; message < round_end_; ++message) {
    if (!holds_message(buffer(message), message)) return fail_wrong_bytes(message);
  }
}

void OneSidedRun::await_signal(bmi::Bytes room) {
  note_posted(context().post_receive(peer(), signal_tag(), room, label(Purpose::signal_in)));
  state_ = State::waiting;
}

void OneSidedRun::transfer_next() {
  const std::uint64_t message = posted_++;
  const bmi::PostOptions options = label(Purpose::transfer);
  if (is_source()) {
    note_posted(context().post_put(peer(), exposure_.token, offset_of(message), buffer(message), options));
  } else {
    note_posted(context().post_get(peer(), exposure_.token, offset_of(message), buffer(message), options));
  }
}

void OneSidedRun::advance_owner() {
  if (state_ == State::starting) {
    const bmi::Access access = is_source() ? bmi::Access::read : bmi::Access::write;
    const auto exposure = context().expose(peer(), memory(), access, label(Purpose::other));
    note_posted(exposure);
    if (exposure) exposure_ = *exposure;
  } else if (state_ == State::signalled) {
    check_round();
  } else {
    return;
  }
  if (error()) return;
  if (begin_round()) {
    if (round_begin_ == 0) start_clock();
    await_signal({});
  } else {
    stop_clock();
    context().end_exposure(exposure_);
    state_ = State::complete;
  }
  note_posted(context().post_send(peer(), signal_tag(), exposure_.token.bytes, label(Purpose::other)));
}

void OneSidedRun::advance_leader() {
  if (state_ == State::starting) return await_signal(exposure_.token.bytes);
  if (state_ == State::signalled) {
    if (posted_ == 0) start_clock();
    state_ = begin_round() ? State::moving : State::complete;
    if (state_ == State::complete) stop_clock();
  }
  if (state_ != State::moving) return;
  while (posted_ < std::min(done_ + window_, round_end_) && !error()) transfer_next();
  if (done_ < round_end_) return;
  check_round();
  if (error()) return;
  await_signal(exposure_.token.bytes);
  note_posted(context().post_send(peer(), signal_tag(), {}, label(Purpose::other)));
}

void OneSidedRun::post_more() {
  if (leads()) {
    advance_leader();
  } else {
    advance_owner();
  }
}

void OneSidedRun::on_success(std::uint32_t label, std::size_t /*size*/) {
  const auto purpose = static_cast<Purpose>(label);
  if (purpose == Purpose::transfer) ++done_;
  if (purpose == Purpose::signal_in) state_ = State::signalled;
}

}  // namespace perf
