// One connection between processes of one host. Its socket passes the segment, wakes a sleeper,
// and tells of the other process's end: the kernel closes a dead process's socket, so there is nothing to probe.
#pragma once

#include <boost/container/static_vector.hpp>
#include <boost/intrusive/list.hpp>

#include "common/socket_set.hpp"
#include "shm/cross_memory.hpp"
#include "shm/segment.hpp"

namespace bmi::shm {

class Link;
using AwakeHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// What a method's links share.
struct Hub {
  const Options& options;
  method::SocketSet<Link> sockets;
  /// The links that are polled. The others have asked to be woken, so a crowd of them costs nothing.
  boost::intrusive::list<AwakeHook, boost::intrusive::constant_time_size<false>> awake;
};

class Link final : public method::Link, public AwakeHook {
 public:
  enum class Side { dialler, listener };

  Link(Hub& hub, base::Descriptor socket, Side side, method::LinkInfo info);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() override;

  void start(method::LinkEvents& events);
  void on_ready();
  /// Returns whether anything happened. A link that has long been idle falls asleep.
  bool poll();
  /// Asks to be woken, and leaves the hub's list. False if there is already something to poll.
  bool fall_asleep();

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override;
  void flush() override;
  [[nodiscard]] bool drained() override { return true; }
  Result<method::Region> pin(ConstBytes bytes, ConstBytes buffer, method::Access access) override;
  void unpin(method::RegionId region) override;
  [[nodiscard]] bool revoke(method::RegionId region) override;
  void read(method::RequestId request, std::span<const method::LocalSegment> into,
            std::span<const method::RemoteSegment> from) override;

 private:
  enum class State { greeting, open, failed };
  struct Greeting;
  struct Read {
    method::RequestId request;
    boost::container::static_vector<method::LocalSegment, method::max_segments> into;  ///< Empty once revoked.
    boost::container::static_vector<method::RemoteSegment, method::max_segments> from;
  };

  Result<void> greet(int segment_file);
  Result<void> read_greeting();
  Result<void> use_segment(int file);
  void choose_bulk(const Greeting& theirs);
  bool read_frames(std::size_t most);
  void read_some();
  bool raise_news();
  void ring_bell() const;
  void wake_up();
  void fail(Error cause);

  Hub& hub_;
  base::Descriptor socket_;
  Side side_;
  method::LinkInfo info_;
  method::LinkEvents* events_ = nullptr;
  State state_ = State::greeting;
  std::optional<Error> cause_;

  Segment segment_;
  Ring* in_ = nullptr;
  Ring* out_ = nullptr;
  RingReader reader_;
  RingWriter writer_;
  bool wrote_ = false;
  bool refused_a_frame_ = false;
  unsigned idle_polls_ = 0;

  std::unique_ptr<Offers> offers_;
  PeerMemory peer_memory_;
  std::vector<Read> reads_;  ///< Oldest first.
  std::uint64_t last_target_ = 0;
};

}  // namespace bmi::shm
