// One link's outgoing bytes: copies of frames, and borrowed bulk data, in one order.
#pragma once

#include <base/block.hpp>
#include <bmi/method.hpp>

#include "tcp/wire.hpp"

namespace bmi::tcp {

/// From here a frame gets a system call of its own, which costs less than a copy.
inline constexpr std::size_t direct_bytes = std::size_t{8} << 10U;

/// The most that a method's links hold together in copies of cancelled writes. A peer that is stopped never takes them.
inline constexpr std::size_t max_detached_bytes = std::size_t{16} << 20U;

class Sender {
 public:
  /// `detached_bytes` counts the copies that detach() has made, here and in the method's other links.
  explicit Sender(std::size_t& detached_bytes) : detached_bytes_(detached_bytes) {}
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender();

  [[nodiscard]] bool has_room() const { return staged_.size() - staged_sent_ < max_staged_bytes; }
  [[nodiscard]] bool empty() const { return chunks_.empty(); }

  /// The largest frame that send_unit() takes.
  [[nodiscard]] std::size_t unit_frame_bytes() const { return unit_frame_bytes_; }
  /// From now on each segment is a packet of its own. The kernel would otherwise pass many along as one large packet,
  /// which a filter on this host, or on the way to a container, drops by that size.
  void keep_segments_apart(std::size_t segment_bytes);

  void add_frame(int socket, ConstBytes head, ConstBytes body);
  /// Sends a whole unit, header and all, and keeps what the socket does not take. Only while empty().
  void send_unit(int socket, ConstBytes unit);
  /// Adds a copy of bytes that are laid out already.
  void stage(ConstBytes bytes);
  void add_probe();
  void add_write(method::RequestId request, std::span<const method::LocalSegment> from,
                 std::span<const method::RemoteSegment> into);
  /// Copies what is still to be sent from `region`. False if that would pass `max_detached_bytes`.
  [[nodiscard]] bool detach(method::RegionId region);

  /// Sends what the socket takes. Returns 0 or an errno value.
  [[nodiscard]] int flush(int socket);
  void trim();

  std::vector<method::RequestId> finished;  ///< Writes that have left, for the link to report.

 private:
  static constexpr std::size_t max_staged_bytes = std::size_t{128} << 10U;

  struct Chunk {
    const std::byte* data = nullptr;  ///< Null for the next `size` bytes of `staged_`.
    std::size_t size = 0;
    method::RegionId region{};
    std::optional<method::RequestId> ends;
    std::vector<std::byte> copy;
  };

  /// Returns how many left.
  std::size_t send_front(int socket, std::size_t most_bytes, int flags);
  void consume(std::size_t sent);

  std::size_t& detached_bytes_;
  std::vector<Chunk> chunks_;
  base::ByteQueue staged_;
  std::size_t staged_sent_ = 0;
  std::size_t unit_frame_bytes_ = direct_bytes;
  std::size_t segment_bytes_ = 0;  ///< Unless 0, the most that one call sends.
  int error_ = 0;
};

}  // namespace bmi::tcp
