#include "tcp/link.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <base/text.hpp>
#include <cstring>

namespace bmi::tcp {
namespace {

/// TCP_INFO counts in jiffies.
constexpr std::chrono::milliseconds clock_slack{10};
constexpr int tcp_rto_max_ms = 44;  // TCP_RTO_MAX_MS, from Linux 6.15.

}  // namespace

Link::Link(Hub& hub, base::Descriptor socket, method::LinkInfo info)
    : hub_(hub), socket_(std::move(socket)), info_(std::move(info)) {
  info_.frame_bytes = max_frame_bytes;
  info_.eager_bytes = std::size_t{32} << 10U;
  info_.inbound = info_.outbound = method::Bulk::sender_writes;
}

Link::~Link() {
  if (hub_.hot == this) hub_.hot = nullptr;
  unwatch();
  // What a broken link still holds is sent again elsewhere, so the kernel need not keep trying.
  const linger reset{1, 0};
  if (cause_) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

void Link::start(method::LinkEvents& events) {
  events_ = &events;
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // Otherwise the probes of a closed window, which check() judges by, back off to two minutes apart.
  const auto longest_gap = static_cast<int>(method::silence_limit(hub_.options).count());
  setsockopt(socket_.get(), IPPROTO_TCP, tcp_rto_max_ms, &longest_gap, sizeof longest_gap);
  watch(EPOLLIN | EPOLLOUT);
}

void Link::watch(std::uint32_t events) {
  if (events == watched_ || (state_ == State::failed && events != 0)) return;
  const bool was_watched = std::exchange(watched_, events) != 0;
  if (events == 0) return hub_.sockets.remove(socket_.get());
  if (!(was_watched ? hub_.sockets.change(socket_.get(), events, this)
                    : hub_.sockets.add(socket_.get(), events, this))) {
    fail(base::fail_errno(errno, "cannot watch a socket"));
  }
}

// ---- Events ----

void Link::have_news() {
  if (!is_linked() && state_ != State::failed) hub_.with_news.push_back(*this);
}

void Link::fail(Error cause) {
  if (!cause_) cause_ = std::move(cause);
  have_news();
}

void Link::finish_connecting() {
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  if (error != 0) return fail({base::errc_from_errno(error), std::generic_category().message(error)});
  state_ = State::open;
  events_->on_open();
}

void Link::on_ready(std::uint32_t ready) {
  if (state_ == State::connecting && !cause_) finish_connecting();
  if (state_ != State::open) return;
  if ((ready & EPOLLOUT) != 0) flush();
  if (ready != EPOLLOUT) receive();
}

bool Link::receive() {
  if (input_ended_) return false;
  const auto got = receiver_.read(socket_.get(), *hub_.buffer, *events_);
  if (got) return *got;
  input_ended_ = true;
  fail(got.error());
  return true;
}

void Link::raise_news() {
  for (const method::RequestId request : sender_.finished) events_->on_done(request, true);
  sender_.finished.clear();
  if (sender_.has_room() && std::exchange(refused_a_frame_, false)) events_->on_room();
  if (!cause_) return;
  // A send can fail before the peer's last frames are read. This covers any socket buffer.
  for (int turn = 0; turn < 256 && state_ == State::open && receive(); ++turn) {
  }
  state_ = State::failed;
  unlink();
  unwatch();
  events_->on_failed(*cause_);
}

// ---- Sending ----

bool Link::send(ConstBytes head, ConstBytes body) {
  if (!sender_.has_room()) flush();
  if (cause_ || !sender_.has_room()) {
    refused_a_frame_ = true;
    return false;
  }
  sender_.add_frame(socket_.get(), head, body);
  return true;
}

std::byte* Link::reserve(std::size_t size) {
  const bool can_send_at_once = state_ == State::open && !cause_ && sender_.empty();
  return can_send_at_once && size <= direct_bytes ? &hub_.unit[sizeof(UnitHeader)] : nullptr;
}

void Link::commit(std::size_t size) {
  const auto header = UnitHeader::of(UnitKind::frame, size);
  std::memcpy(hub_.unit.data(), &header, sizeof header);
  sender_.send_unit(socket_.get(), std::span(hub_.unit).first(sizeof header + size));
  flush();
}

void Link::flush() {
  if (state_ != State::open || cause_) return;
  if (const int error = sender_.flush(socket_.get()); error != 0) fail(base::fail_errno(error, "cannot send"));
  if (!sender_.finished.empty() || (refused_a_frame_ && sender_.has_room())) have_news();
  watch(sender_.empty() ? watched_ & EPOLLIN : EPOLLIN | EPOLLOUT);
}

bool Link::drained() {
  int unsent = 0;
  return cause_ || (sender_.empty() && (ioctl(socket_.get(), SIOCOUTQNSD, &unsent) != 0 || unsent == 0));
}

// ---- Bulk data ----

Result<method::Region> Link::pin(ConstBytes bytes, ConstBytes /*buffer*/, method::Access access) {
  const std::uint64_t key = ++last_region_;
  if (access == method::Access::peer_writes)
    receiver_.expose(key, {const_cast<std::byte*>(bytes.data()), bytes.size()});
  return method::Region{method::RegionId{key}, 0, key};
}

void Link::unpin(method::RegionId region) { receiver_.hide(static_cast<std::uint64_t>(region)); }

bool Link::revoke(method::RegionId region) {
  receiver_.revoke(static_cast<std::uint64_t>(region));
  sender_.detach(region);
  return true;
}

void Link::write(method::RequestId request, std::span<const method::LocalSegment> from,
                 std::span<const method::RemoteSegment> into) {
  sender_.add_write(request, from, into);
}

// ---- Liveness ----

// The peer's kernel answers even while its program does not read: it acknowledges data, or the
// probes of a closed window. Only when neither is answered is the path dead.
void Link::check(Clock::time_point now) {
  tcp_info state{};
  socklen_t length = sizeof state;
  if (state_ != State::open || getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &state, &length) != 0) return;
  const auto limit = method::silence_limit(hub_.options);
  const std::chrono::milliseconds quiet{std::min(state.tcpi_last_ack_recv, state.tcpi_last_data_recv)};
  if (unanswered_since_ && now - quiet + clock_slack >= *unanswered_since_) unanswered_since_.reset();

  const bool unanswered =
      (state.tcpi_unacked > 0 && state.tcpi_last_data_sent < quiet.count()) || state.tcpi_probes > 1;
  if (unanswered && !unanswered_since_) unanswered_since_ = now;
  if (unanswered && now - *unanswered_since_ >= limit) {
    return fail(base::fail(Errc::timed_out, "nothing was acknowledged for {}", base::format_time(limit)));
  }
  if (quiet >= limit / 8 && state.tcpi_unacked == 0 && drained()) {
    sender_.add_probe();
    flush();
    unanswered_since_ = now;
  }
  if (quiet < limit / 16) return;
  sender_.trim();
  receiver_.trim();
}

}  // namespace bmi::tcp
