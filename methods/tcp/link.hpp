// One TCP connection.
#pragma once

#include <linux/tcp.h>

#include <boost/intrusive/list.hpp>

#include "common/socket_set.hpp"
#include "tcp/black_holes.hpp"
#include "tcp/receiver.hpp"
#include "tcp/sender.hpp"

namespace bmi::tcp {

class Link;
using NewsHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// What a method's links share.
struct Hub {
  const Options& options;
  method::SocketSet<Link> sockets;
  std::unique_ptr<Receiver::Buffer> buffer = std::make_unique_for_overwrite<Receiver::Buffer>();
  std::array<std::byte, sizeof(UnitHeader) + direct_bytes> unit{};  ///< Where reserve() lends room.
  Link* hot = nullptr;                                              ///< The last with traffic.
  /// Links with an event to raise that no socket will announce.
  boost::intrusive::list<NewsHook, boost::intrusive::constant_time_size<false>> with_news;
  BlackHoles black_holes{options};
  std::vector<Link*> under_test;   ///< Those that we dialled, until their size test has ended.
  std::size_t detached_bytes = 0;  ///< See Sender.
};

class Link final : public method::Link, public NewsHook {
 public:
  /// `socket` is connected, or connecting.
  Link(Hub& hub, base::Descriptor socket, method::LinkInfo info);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() override;

  /// For a link that we dial. It starts with `test`.
  void start_dialled(method::LinkEvents& events, SizeTest test, method::DiallerId dialler);
  void start_accepted(method::LinkEvents& events);
  /// Fails the link if a segment of its size test has been missing for too long.
  void judge_size_test(Clock::time_point now);
  /// Whether we dialled it, and its end may be the path's doing. `why` is the core's reason for that end.
  [[nodiscard]] bool casts_doubt_on_path(Errc why) const;

  void on_ready(std::uint32_t ready);
  /// Reads without being told that there is something. Returns whether there was.
  bool receive();
  void raise_news();
  /// Whether receive() is all that it is waiting for.
  [[nodiscard]] bool only_reads() const { return state_ == State::open && (watched_ & EPOLLOUT) == 0; }
  /// The kernel delivers sooner to a socket that is in no epoll set. Then only receive() finds input.
  void unwatch() { watch(0); }
  void rewatch() { watch(watched_ | EPOLLIN); }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override;
  void flush() override;
  [[nodiscard]] std::byte* reserve(std::size_t size) override;
  void commit(std::size_t size) override;
  [[nodiscard]] bool drained() override;
  Result<method::Region> pin(ConstBytes bytes, ConstBytes buffer, method::Access access) override;
  void unpin(method::RegionId region) override;
  [[nodiscard]] bool revoke(method::RegionId region) override;
  void write(method::RequestId request, std::span<const method::LocalSegment> from,
             std::span<const method::RemoteSegment> into) override;
  void check(Clock::time_point now) override;

 private:
  enum class State { connecting, open, failed };

  struct PendingTest {
    SizeTest size;
    method::DiallerId dialler;
    std::size_t sent_bytes = 0;
    std::optional<Clock::time_point> missing_since{};
  };

  void start(method::LinkEvents& events);
  /// Returns the size of the unit.
  std::size_t send_size_test(method::DiallerId dialler);
  [[nodiscard]] bool is_test_segment_missing() const;
  /// Returns which it was.
  SizeTest end_size_test();
  [[nodiscard]] bool has_stalled(const tcp_info& state, Clock::time_point now);
  void watch(std::uint32_t events);
  void finish_connecting();
  void fail(Error cause);
  void have_news();

  Hub& hub_;
  base::Descriptor socket_;
  method::LinkInfo info_;
  method::LinkEvents* events_ = nullptr;
  State state_ = State::connecting;
  std::uint32_t watched_ = 0;
  bool was_dialled_ = false;
  bool has_opened_ = false;
  bool refused_a_frame_ = false;
  bool input_ended_ = false;
  std::optional<Error> cause_;
  Sender sender_{hub_.detached_bytes};
  Receiver receiver_;
  std::uint64_t last_region_ = 0;
  std::optional<Clock::time_point> unanswered_since_;
  std::uint64_t acknowledged_bytes_ = 0;  ///< By the peer's kernel, as of the last check.
  Clock::time_point stalled_since_;       ///< The last check at which that had risen, or nothing awaited it.
  std::optional<PendingTest> test_;
};

}  // namespace bmi::tcp
