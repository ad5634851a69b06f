// One connection between processes of one host. Its socket passes the segment, wakes a sleeper,
// and tells of the other process's end: the kernel closes a dead process's socket, so there is nothing to probe.
#pragma once

#include <boost/container/static_vector.hpp>

#include "common/socket_set.hpp"
#include "shm/cross_memory.hpp"
#include "shm/poll_set.hpp"
#include "shm/segment.hpp"

namespace bmi::shm {

class Link;

/// What a method's links share.
struct Hub {
  const Options& options;
  method::SocketSet<Link> sockets;
  PollSet<Link> awake;
};

class Link final : public method::Link {
 public:
  enum class Side { dialler, listener };

  Link(Hub& hub, base::Descriptor socket, Side side, method::LinkInfo info);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() override;

  /// Who has sent `greeting`, the first bytes on an accepted socket.
  [[nodiscard]] static method::DiallerId dialler_of(ConstBytes greeting);

  /// Only a dialler gives its id.
  void start(method::LinkEvents& events, method::DiallerId dialler = {});
  void on_ready();
  /// As PollSet::poll() needs it.
  bool poll(Ring::Word*& watched);
  /// Falls asleep unless it has had traffic since the last call.
  void sleep_if_idle();
  /// Asks to be woken, and leaves the poll set. False if there is already something to poll.
  bool fall_asleep();

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override;
  [[nodiscard]] bool send_bulk(ConstBytes head, ConstBytes body) override;
  void flush() override;
  [[nodiscard]] std::byte* reserve(std::size_t size) override { return writer_.reserve(size); }
  void commit(std::size_t size) override;
  [[nodiscard]] bool drained() override { return true; }
  Result<method::Region> pin(ConstBytes bytes, ConstBytes buffer, method::Access access) override;
  void unpin(method::RegionId region) override;
  [[nodiscard]] bool revoke(method::RegionId region) override;
  void read(method::RequestId request, std::span<const method::LocalSegment> into,
            std::span<const method::RemoteSegment> from) override;

 private:
  ///   greeting -> open     the other end's greeting is in order
  ///   either   -> failed   on_failed() has been raised
  enum class State { greeting, open, failed };
  struct Greeting;
  struct Read {
    method::RequestId request;
    boost::container::static_vector<method::LocalSegment, method::max_segments> into;  ///< Empty once revoked.
    boost::container::static_vector<method::RemoteSegment, method::max_segments> from;
  };

  Result<void> greet(int segment_file, method::DiallerId dialler);
  Result<void> read_greeting();
  Result<void> use_segment(int file);
  void choose_bulk(const Greeting& theirs);
  bool read_frame();
  [[gnu::noinline]] bool read_frames(std::size_t most);
  [[gnu::cold, gnu::noinline]] void on_garbage();
  void read_some();
  [[gnu::noinline]] bool raise_news();
  void note_news() { has_news_ = cause_ || refused_a_frame_ || !reads_.empty(); }
  /// Returns false, and owes on_room().
  bool refuse_frame();
  void wake_reader() const;
  [[gnu::noinline]] void ring_bell() const;
  /// Keeps the link among those that are polled.
  void stay_awake();
  /// Has the next poll look at the link, whatever its ring holds.
  [[gnu::noinline]] void wake_up();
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
  bool had_traffic_ = false;
  bool has_news_ = false;  ///< A poll has more to look at than the ring.
  PollSet<Link>::Member member_{hub_.awake, *this};

  std::unique_ptr<Offers> offers_;
  PeerMemory peer_memory_;
  std::vector<Read> reads_;  ///< Oldest first.
  std::uint64_t last_target_ = 0;
};

}  // namespace bmi::shm
