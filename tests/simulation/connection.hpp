// One simulated connection. Like an adapter, it moves bulk data whether or not its programs poll,
// and as late as the method contract allows, so memory that the core lets go of too early shows.
#pragma once

#include <bmi/method.hpp>
#include <deque>

#include "simulation/world.hpp"

namespace sim {

namespace method = bmi::method;

/// Which of the real methods a fabric behaves like.
enum class Style {
  rdma,    ///< The listener reads and writes, and nothing can be revoked.
  stream,  ///< The sender writes.
  memory,  ///< The receiver reads.
  frames,  ///< Everything is copied.
};

/// A network that joins one rail of every host.
struct Fabric {
  std::string method;
  Style style = Style::frames;
  std::size_t frame_bytes = 0;
  std::size_t buffer_bytes = 0;  ///< Of frames that the other end has not polled.
  Clock::duration latency{};
  std::size_t bytes_per_microsecond = 0;
  std::size_t pin_failure_percent = 0;
  bool lends_room = false;  ///< Its links have reserve() and commit().
  bool frames_can_win = false;

  Clock::time_point down_until;    ///< Both ends are told.
  Clock::time_point silent_until;  ///< Neither is.
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  enum Side : std::size_t { dialler, listener };

  struct Pinned {
    Bytes bytes;
    method::Access access;
    bool revoked = false;
    unsigned requests = 0;
  };

  struct End {
    bool closed = false;
    std::optional<bmi::Error> cause;
    std::deque<std::function<void(method::LinkEvents&)>> events;
    std::map<method::RegionId, Pinned> regions;
  };

  Connection(World& world, Fabric& fabric) : world_(world), fabric_(fabric) {}

  [[nodiscard]] Fabric& fabric() const { return fabric_; }
  [[nodiscard]] End& end(Side side) { return ends_[side]; }
  [[nodiscard]] static Side other(Side side) { return side == dialler ? listener : dialler; }

  /// Runs `arrival` once `size` bytes from `from` have crossed, after all that it sent before.
  void carry(Side from, std::size_t size, std::function<void()> arrival);
  void flush(Side from);
  [[nodiscard]] bool drained(Side from) const { return wires_[from].staged.empty() && wires_[from].moving.empty(); }
  /// Whether a probe from `from` would go unanswered.
  [[nodiscard]] bool is_silent(Side from) const;

  [[nodiscard]] bool has_room(Side from) const { return wires_[from].unpolled_bytes < fabric_.buffer_bytes; }
  [[nodiscard]] bool send(Side from, ConstBytes head, ConstBytes body);
  [[nodiscard]] bool send_bulk(Side from, ConstBytes head, ConstBytes body);
  void write(Side from, method::RequestId request, std::span<const method::LocalSegment> source,
             std::span<const method::RemoteSegment> target);
  void read(Side from, method::RequestId request, std::span<const method::LocalSegment> target,
            std::span<const method::RemoteSegment> source);
  void revoke(Side side, method::RegionId region);

  void open();
  void fail(Side side, bmi::Error cause);
  /// Some of what is on its way still arrives. Unless `announced`, the other end is left to find out.
  void close(Side side, bool announced);

 private:
  bool refuse(Side from);

  struct Unit {
    std::size_t size;
    std::function<void()> arrival;
  };
  struct Wire {
    std::deque<Unit> staged;
    std::deque<Unit> moving;
    bool in_motion = false;
    bool refused = false;
    std::size_t unpolled_bytes = 0;
  };
  struct Request {
    method::RequestId id;
    std::vector<method::LocalSegment> local;
    std::vector<method::RemoteSegment> remote;
    std::size_t size = 0;
    std::optional<std::vector<std::byte>> data;  ///< Once it has left its source.
  };

  [[nodiscard]] bool is_live(Side side) const { return !ends_[side].closed && !ends_[side].cause; }
  void move_next(Side from);
  std::shared_ptr<Request> start(Side from, method::RequestId id, method::Access access,
                                 std::span<const method::LocalSegment> local,
                                 std::span<const method::RemoteSegment> remote);
  void finish(Side from, const Request& request, bool whole);
  /// Empty if the region was revoked.
  [[nodiscard]] Bytes exposed(Side side, const method::RemoteSegment& segment, method::Access access);
  static void take_source(Request& write);

  World& world_;
  Fabric& fabric_;
  std::array<End, 2> ends_;
  std::array<Wire, 2> wires_;
  std::array<std::vector<std::weak_ptr<Request>>, 2> writes_;
};

}  // namespace sim
