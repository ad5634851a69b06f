#include "tcp/link.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <base/text.hpp>
#include <cstring>

namespace bmi::tcp {
namespace {

/// TCP_INFO counts in jiffies.
constexpr std::chrono::milliseconds clock_slack{10};
constexpr int tcp_rto_max_ms = 44;  // TCP_RTO_MAX_MS, from Linux 6.15.
/// So many timeouts in a row are no chance loss. The kernel counts none while the peer's window is closed.
constexpr unsigned retransmissions_of_a_stall = 3;

/// All zeros if the socket cannot say.
tcp_info state_of(int socket) {
  tcp_info state{};
  socklen_t length = sizeof state;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &state, &length);
  return state;
}

}  // namespace

Link::Link(Hub& hub, base::Descriptor socket, method::LinkInfo info)
    : hub_(hub), socket_(std::move(socket)), info_(std::move(info)) {
  info_.frame_bytes = max_frame_bytes;
  info_.eager_bytes = std::size_t{32} << 10U;
  info_.inbound = info_.outbound = method::Bulk::sender_writes;
}

Link::~Link() {
  if (hub_.hot == this) hub_.hot = nullptr;
  if (test_) end_size_test();
  unwatch();
  // What a broken link still holds is sent again elsewhere, so the kernel need not keep trying.
  const linger reset{1, 0};
  if (cause_) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}

void Link::start_dialled(method::LinkEvents& events, SizeTest test, method::DiallerId dialler) {
  was_dialled_ = true;
  if (test != SizeTest::none) {
    hub_.under_test.push_back(this);
    test_ = PendingTest{test, dialler};
    receiver_.on_size_test = [this] {
      if (test_) hub_.black_holes.on_passed(info_, end_size_test());
    };
  }
  start(events);
}

void Link::start_accepted(method::LinkEvents& events) {
  receiver_.on_size_test = [this] { send_size_test({}); };
  start(events);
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
  const bool is_watched =
      was_watched ? hub_.sockets.change(socket_.get(), events, this) : hub_.sockets.add(socket_.get(), events, this);
  if (!is_watched) fail(base::fail_errno(errno, "cannot watch a socket"));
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
  has_opened_ = true;
  if (test_) test_->sent_bytes = send_size_test(test_->dialler);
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
  return can_send_at_once && size <= sender_.unit_frame_bytes() ? &hub_.unit[sizeof(UnitHeader)] : nullptr;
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
  return sender_.detach(region);
}

void Link::write(method::RequestId request, std::span<const method::LocalSegment> from,
                 std::span<const method::RemoteSegment> into) {
  sender_.add_write(request, from, into);
}

// ---- The size test ----

// The head leaves in a small packet of its own, so that it arrives where the padding does not.
std::size_t Link::send_size_test(method::DiallerId dialler) {
  const std::size_t segment_bytes = state_of(socket_.get()).tcpi_snd_mss;
  if (segment_bytes <= small_segment_bytes) sender_.keep_segments_apart(segment_bytes);
  const std::vector<std::byte> padding(std::min(segment_bytes, max_frame_bytes - sizeof(SizeTestHead)));
  const SizeTestHead head{UnitHeader::of(UnitKind::size_test, sizeof(SizeTestHead::dialler) + padding.size()),
                          static_cast<std::uint64_t>(dialler)};
  sender_.stage(std::as_bytes(std::span(&head, 1)));
  flush();
  sender_.stage(padding);
  flush();
  return sizeof head + padding.size();
}

// Each direction is judged by what two kernels do, so a peer that is slow to poll is never taken for a black hole.
bool Link::is_test_segment_missing() const {
  const std::uint64_t acknowledged = state_of(socket_.get()).tcpi_bytes_acked;
  if (acknowledged >= sizeof(SizeTestHead) && acknowledged < test_->sent_bytes) return true;
  int unread = 0;
  return receiver_.is_inside_size_test() && ioctl(socket_.get(), SIOCINQ, &unread) == 0 && unread == 0;
}

void Link::judge_size_test(Clock::time_point now) {
  if (state_ != State::open || cause_ || !is_test_segment_missing()) return test_->missing_since.reset();
  if (!test_->missing_since) test_->missing_since = now;
  if (now - *test_->missing_since < hub_.black_holes.patience()) return;
  fail({Errc::unreachable, std::string(black_hole_cause)});
  hub_.black_holes.on_failed(info_, end_size_test());
}

SizeTest Link::end_size_test() {
  std::erase(hub_.under_test, this);
  return std::exchange(test_, std::nullopt)->size;
}

// Where it is the peer's packets that vanish, we see only its reset, or hear on another rail that it has given up.
bool Link::casts_doubt_on_path(Errc why) const {
  const bool was_lost = cause_ ? cause_->code != Errc::protocol : why == Errc::unreachable;
  return was_dialled_ && has_opened_ && was_lost;
}

// ---- Liveness ----

bool Link::has_stalled(const tcp_info& state, Clock::time_point now) {
  const bool has_advanced = std::exchange(acknowledged_bytes_, state.tcpi_bytes_acked) != state.tcpi_bytes_acked;
  if (has_advanced || state.tcpi_unacked == 0) stalled_since_ = now;
  return state.tcpi_retransmits >= retransmissions_of_a_stall &&
         now - stalled_since_ >= method::silence_limit(hub_.options);
}

// The peer's kernel answers even while its program does not read: it acknowledges data, or the
// probes of a closed window. Only when neither is answered is the path dead.
void Link::check(Clock::time_point now) {
  if (state_ != State::open) return;
  const tcp_info state = state_of(socket_.get());
  const auto limit = method::silence_limit(hub_.options);
  const std::chrono::milliseconds quiet{std::min(state.tcpi_last_ack_recv, state.tcpi_last_data_recv)};
  if (unanswered_since_ && now - quiet + clock_slack >= *unanswered_since_) unanswered_since_.reset();

  const bool unanswered =
      (state.tcpi_unacked > 0 && state.tcpi_last_data_sent < quiet.count()) || state.tcpi_probes > 1;
  if (unanswered && !unanswered_since_) unanswered_since_ = now;
  if (unanswered && now - *unanswered_since_ >= limit) {
    return fail(base::fail(Errc::timed_out, "nothing was acknowledged for {}", base::format_time(limit)));
  }
  // The peer's own probes are small, and keep arriving on a path that drops our large packets.
  if (has_stalled(state, now) && quiet < limit / 2) {
    return fail(base::fail(
        Errc::timed_out,
        "the peer is heard, but what we send has not reached it for {}, as when an MTU on the path is too low",
        base::format_time(limit)));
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
