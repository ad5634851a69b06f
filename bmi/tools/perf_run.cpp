#include "perf_run.hpp"

#include <base/fail.hpp>
#include <bit>
#include <boost/align/align_up.hpp>
#include <cstring>

namespace perf {
namespace {

constexpr std::size_t page_bytes = 4096;
constexpr std::size_t most_round_trips_kept = std::size_t{1} << 22U;
constexpr unsigned message_bits = 24;

/// Some processors copy several times slower between buffers whose offsets in a page differ slightly.
std::size_t whole_pages(std::size_t bytes) { return boost::alignment::align_up(bytes, page_bytes); }

std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  const std::uint64_t product = (a * 0xd1342543de82ef95 + b + 1) * 0x9e3779b97f4a7c15;
  return (product ^ (product >> 32U)) * 0xbf58476d1ce4e5b9 >> 8U;
}

/// Calls `visit(place, expected, size)` for each word of a checked message while it returns true.
template <class Visit>
bool each_word(bmi::Bytes bytes, std::uint64_t message, Visit visit) {
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    const boost::endian::little_uint64_t word = mix(message, at);
    if (!visit(&bytes[at], word.data(), std::min<std::size_t>(8, bytes.size() - at))) return false;
  }
  return true;
}

}  // namespace

bmi::Result<void> Request::check() const {
  if (version != this_version) return bmi::Error{bmi::Errc::version, "the two ends run different versions of bmi-perf"};
  if (window < 1 || window > max_window)
    return base::fail(bmi::Errc::invalid_argument, "--window goes from 1 to {}", max_window);
  if (iterations < 1) return bmi::Error{bmi::Errc::invalid_argument, "--iterations must be 1 or more"};
  if (size > max_memory_bytes || memory_bytes() > max_memory_bytes) {
    return bmi::Error{bmi::Errc::invalid_argument,
                      "the run needs more than 8 GiB of buffers; lower --size or --window"};
  }
  return {};
}

std::size_t Request::memory_bytes() const {
  if (ping_pong != 0) return whole_pages(size) + size;
  return size * (verify != 0 ? std::min(window, iterations).value() : 1);
}

bmi::Result<base::Pages> Request::allocate() const {
  auto memory = base::Pages::map(memory_bytes());
  if (memory) std::ranges::fill(memory->bytes(), std::byte{1});
  return memory;
}

std::size_t Request::size_of(std::uint64_t message) const {
  return seed == 0 ? size.value() : mix(seed, message) % (size + 1);
}

Run::Run(bmi::Context& context, bmi::PeerId peer, bmi::Tag number, const Request& request, Side side, bmi::Bytes memory,
         std::uint32_t slot)
    : context_(context),
      peer_(peer),
      data_tag_{2 * static_cast<std::uint64_t>(number)},
      signal_tag_{2 * static_cast<std::uint64_t>(number) + 1},
      request_(request),
      iterations_(request.iterations),
      window_(request.ping_pong != 0 ? 1 : std::min(request.window, request.iterations).value()),
      step_((window_ + 1) / 2),
      side_(side),
      sends_first_((side == Side::client) == (request.reverse == 0)),
      memory_(memory),
      slot_(slot) {
  out_.sizes.resize(std::bit_ceil(window_));
  in_.sizes.resize(std::bit_ceil(window_));
  if (request.ping_pong != 0 && side == Side::client) round_trips.reserve(std::min(iterations_, most_round_trips_kept));
}

bmi::Bytes Run::buffer(std::uint64_t message, bool outgoing) const {
  if (request_.ping_pong != 0) return memory_.subspan(outgoing ? 0 : whole_pages(request_.size), request_.size);
  const std::size_t index = request_.verify != 0 ? message % window_ : 0;
  return memory_.subspan(index * request_.size, request_.size);
}

bmi::PostOptions Run::label(Purpose purpose, std::uint64_t message) const {
  return {.user = std::uint64_t{slot_} << 32U | static_cast<std::uint64_t>(purpose) << message_bits |
                  message % (1U << message_bits)};
}

void Run::note_posted(const bmi::Result<bmi::OpId>& op) {
  if (op) {
    ++pending_;
  } else if (!error_) {
    error_ = op.error();
  }
}

void Run::send_next() {
  const std::uint64_t message = out_.posted++;
  const bmi::Bytes data = buffer(message, true).first(request_.size_of(message));
  if (request_.verify != 0) each_word(data, message, std::memcpy);
  note_posted(context_.post_send(peer_, data_tag_, data, label(Purpose::data_out, message)));
}

void Run::receive_next() {
  const std::uint64_t message = in_.posted++;
  note_posted(context_.post_receive(peer_, data_tag_, buffer(message, false), label(Purpose::data_in, message)));
}

void Run::signal(Purpose purpose) {
  if (purpose == Purpose::signal_in) {
    ++signals_awaited_;
    note_posted(context_.post_receive(peer_, signal_tag_, {}, label(purpose, 0)));
  } else {
    note_posted(context_.post_send(peer_, signal_tag_, {}, label(purpose, 0)));
    if (signals_++ == 0) started_ = bmi::Clock::now();
  }
}

void Run::check(std::uint64_t message, std::size_t size) {
  const auto same = [](const void* a, const void* b, std::size_t bytes) { return std::memcmp(a, b, bytes) == 0; };
  if (size == request_.size_of(message) &&
      (request_.verify == 0 || each_word(buffer(message, false).first(size), message, same))) {
    return;
  }
  if (!error_) error_ = base::fail(bmi::Errc::protocol, "message {} arrived with wrong bytes", message);
}

void Run::on_completion(const bmi::Completion& completion) {
  --pending_;
  if (completion.error) {
    if (!error_) error_ = completion.error;
    return;
  }
  const auto purpose = static_cast<Purpose>(completion.user >> message_bits);
  if (purpose == Purpose::signal_in) {
    if (signals_++ == 0) started_ = bmi::Clock::now();
  } else if (purpose != Purpose::signal_out) {
    Progress& progress = purpose == Purpose::data_in ? in_ : out_;
    progress.entry(completion.user) = completion.size + 1;
    for (; progress.entry(progress.done) != 0; ++progress.done) {
      const std::size_t size = std::exchange(progress.entry(progress.done), 0) - 1;
      if (purpose == Purpose::data_in) check(progress.done, size);
    }
  }
}

std::uint64_t Run::confirmed() const { return signals_ == 0 ? 0 : std::min((signals_ - 1) * step_, iterations_); }

bool Run::is_complete() const {
  if (request_.ping_pong != 0) return in_.done == iterations_ && out_.done == iterations_;
  return confirmed() == iterations_;
}

void Run::advance_ping_pong() {
  if (signals_ == 0 && signals_awaited_ == 0) signal(sends_first_ ? Purpose::signal_in : Purpose::signal_out);
  if (signals_ > 0 && out_.done == out_.posted &&
      out_.posted < std::min(in_.done + (sends_first_ ? 1 : 0), iterations_)) {
    send_next();
    // The clock is read, and the next receive posted, while the message is on its way.
    if (side_ == Side::client && round_trips.size() < most_round_trips_kept) {
      const auto now = bmi::Clock::now();
      if (out_.posted > 1) round_trips.push_back(now - ended_);
      ended_ = now;
    }
  }
  if (in_.posted == in_.done && in_.posted < iterations_) receive_next();
}

void Run::advance_sender() {
  const std::uint64_t allowed = std::min(std::min(confirmed(), out_.done) + window_, iterations_);
  while (signals_ > 0 && out_.posted < allowed && !error_) send_next();
  while (signals_awaited_ <= (out_.posted + step_ - 1) / step_ && !error_) signal(Purpose::signal_in);
}

void Run::advance_receiver() {
  while (in_.posted < std::min(in_.done + window_, iterations_) && !error_) receive_next();
  const auto next_is_due = [&] { return in_.done >= std::min(signals_ * step_, iterations_); };
  while (!error_ && confirmed() < iterations_ && next_is_due()) signal(Purpose::signal_out);
}

void Run::advance() {
  if (error_) return;
  if (request_.ping_pong != 0) {
    advance_ping_pong();
  } else {
    sends_first_ ? advance_sender() : advance_receiver();
  }
  if (is_complete()) ended_ = bmi::Clock::now();
}

}  // namespace perf
