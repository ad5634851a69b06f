// Makes one reliable, ordered run of records in each direction out of links that come and go.
//
// One link at a time carries our side. A new carrier starts at the first unacknowledged byte, so
// the peer never sees a gap on any link, only bytes that it may have already.
#pragma once

#include "link/link.hpp"
#include "stream/replay_buffer.hpp"
#include "util/scatter.hpp"
#include "wire/frames.hpp"

namespace bmi::core {

class Stream {
 public:
  // ---- Sending ----

  /// Whether a message may join. The core's own records always may.
  [[nodiscard]] bool has_room() const { return replay_.size() < window_bytes && unsent() < backlog_bytes; }
  /// The peer goes on talking, and acknowledges nothing.
  [[nodiscard]] bool has_overflowed() const { return replay_.size() > 2 * window_bytes; }

  /// Adds one of the core's own records.
  void append(wire::RecordKind kind, std::uint64_t word, ConstBytes body);
  /// Adds a caller's message.
  void append_message(wire::RecordKind kind, Tag tag, const Scatter& message);

  /// Whether append_small() can take `size` bytes. That needs no allocation, and stays within the window.
  [[nodiscard]] bool can_append_small(std::size_t size) const {
    return replay_.can_extend(sizeof(wire::RecordHeader) + size);
  }
  /// As append_message().
  void append_small(wire::RecordKind kind, Tag tag, ConstBytes message) {
    std::byte* const place = replay_.extend(sizeof(wire::RecordHeader) + message.size());
    messages_end_ = replay_.end();
    wire::put_record(place, kind, static_cast<std::uint64_t>(tag), message);
  }

  /// As append_small() and transmit(), but builds the frame in the carrier's own buffer. Only while nothing is
  /// unsent, and before hurry(). False, and no change, if the carrier lends no room.
  [[nodiscard]] bool try_send_small(Link& carrier, wire::RecordKind kind, Tag tag, ConstBytes message) {
    const std::size_t record_bytes = sizeof(wire::RecordHeader) + message.size();
    std::byte* const frame = carrier.reserve(sizeof(wire::StreamHeader) + record_bytes);
    if (frame == nullptr) return false;
    wire::put(frame, {wire::FrameKind::stream, 0, sent_, received_});
    wire::put_record(frame + sizeof(wire::StreamHeader), kind, static_cast<std::uint64_t>(tag), message);
    carrier.commit(sizeof(wire::StreamHeader) + record_bytes);
    // The copy for replay is made while the frame is on its way.
    on_frame_sent(carrier, record_bytes);
    left_ = sent_;
    append_small(kind, tag, message);
    return true;
  }

  /// Sends as much as `carrier` takes.
  void transmit(Link& carrier);
  /// Sends again from the first unacknowledged byte.
  void rewind() { sent_ = replay_.begin(); }
  /// Asks the peer to acknowledge at once from now on.
  void hurry();
  /// Drops all that is held in either direction.
  void abandon();

  // Offsets into our side: acknowledged() <= sent() <= left() <= end().

  [[nodiscard]] std::uint64_t acknowledged() const { return replay_.begin(); }
  /// How far the present carrier has taken it.
  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  /// How far any link has.
  [[nodiscard]] std::uint64_t left() const { return left_; }
  [[nodiscard]] std::uint64_t end() const { return replay_.end(); }
  [[nodiscard]] std::size_t unsent() const { return replay_.end() - sent_; }
  [[nodiscard]] std::size_t unacknowledged() const { return replay_.size(); }
  /// Whether the peer has acknowledged each of the caller's messages.
  [[nodiscard]] bool are_messages_delivered() const { return replay_.begin() >= messages_end_; }

  // ---- Receiving ----

  /// Takes the peer's count of the bytes that it has received. False if we never sent that many.
  [[nodiscard]] bool acknowledge(std::uint64_t received) {
    if (received <= replay_.begin()) return true;
    if (received > left_) return false;
    replay_.drop_to(received);
    sent_ = std::max(sent_, received);
    return true;
  }

  /// Whether a frame with `header` goes straight on from the last, and asks nothing of us. If so, this takes
  /// its acknowledgement. Only while the carrier has taken all that any link has.
  [[nodiscard]] bool try_follow(const wire::StreamHeader& header) {
    if (header.acknowledge_now != 0 || header.offset != received_ || header.received > sent_) return false;
    replay_.drop_to(std::max<std::uint64_t>(replay_.begin(), header.received));
    return true;
  }
  /// Counts `size` bytes of whole records, which the caller has taken from such a frame by itself.
  void skip(std::size_t size) { received_ += size; }
  [[nodiscard]] bool is_between_records() const { return partial_.empty(); }

  /// Calls `deliver(header, body)` for each record that is new and now whole. False if the bytes
  /// break the protocol, or `deliver` returns false.
  template <class Deliver>
  [[nodiscard]] bool receive(std::uint64_t offset, ConstBytes bytes, Deliver deliver) {
    if (offset != received_) [[unlikely]] {
      if (offset > received_) return false;
      // Bytes that come twice mean that an acknowledgement was lost with a link.
      must_acknowledge_ = true;
      bytes = bytes.subspan(std::min(received_ - offset, bytes.size()));
    }
    received_ += bytes.size();
    while (!bytes.empty()) {
      wire::RecordHeader header;
      ConstBytes body = bytes;
      const bool in_place = partial_.empty() && wire::take(body, header) && header.size() <= body.size();
      if (in_place) [[likely]] {
        bytes = body.subspan(header.size());
      } else {
        if (!accumulate(bytes)) return false;
        body = partial_;
        if (!wire::take(body, header) || header.size() > body.size()) break;
      }
      if (header.size() > wire::max_record_bytes || !deliver(header, body.first(header.size()))) return false;
      if (!in_place) partial_.clear();
    }
    return true;
  }

  [[nodiscard]] std::uint64_t received() const { return received_; }
  /// Bytes received that the peer has not been told of.
  [[nodiscard]] std::size_t owed() const { return received_ - reported_; }
  /// Whether an acknowledgement must leave at the next pump, and cannot wait for a frame to ride on.
  [[nodiscard]] bool must_acknowledge() const { return must_acknowledge_; }
  void set_must_acknowledge(bool must) { must_acknowledge_ = must; }
  /// Sends a frame with no bytes of the stream, if `link` has room.
  void send_acknowledgement(Link& link);
  [[nodiscard]] wire::StreamHeader goodbye() const { return {wire::FrameKind::goodbye, 0, end(), received_}; }

  /// Frees buffers that are empty.
  void trim();
  void check_invariants() const;

  /// Acknowledgements wait for a frame to ride on, or for a pause, until this much is owed.
  static constexpr std::size_t acknowledge_bytes = std::size_t{64} << 10U;

 private:
  static constexpr std::size_t window_bytes = std::size_t{896} << 10U;  // With one more record it fits 1 MiB.
  static constexpr std::size_t backlog_bytes = std::size_t{128} << 10U;

  [[gnu::noinline]] void append_in_parts(const wire::RecordHeader& header, const Scatter& body);
  /// Moves bytes to `partial_`, up to the end of its record. False if the record is too long.
  [[nodiscard, gnu::noinline]] bool accumulate(ConstBytes& bytes);
  [[nodiscard]] bool send_frame(Link& link, ConstBytes bytes);
  /// `link` has taken a frame with `size` bytes of the stream.
  void on_frame_sent(const Link& link, std::size_t size) {
    sent_ += size;
    reported_ = received_;
    link.rail().bytes_sent += size;
  }

  ReplayBuffer replay_;
  std::uint64_t sent_ = 0;
  std::uint64_t left_ = 0;
  std::uint64_t messages_end_ = 0;
  bool hurried_ = false;

  bool must_acknowledge_ = false;
  std::uint64_t received_ = 0;
  std::uint64_t reported_ = 0;
  std::vector<std::byte> partial_;  ///< A record that spans frames.
};

}  // namespace bmi::core
