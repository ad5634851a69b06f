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
  void append(wire::RecordKind kind, std::uint64_t word, ConstBytes body = {});
  /// Adds a caller's message.
  void append_message(wire::RecordKind kind, Tag tag, const Scatter& message) {
    const auto word = static_cast<std::uint64_t>(tag);
    const std::optional<ConstBytes> body = message.whole();
    std::byte* const place = body ? replay_.try_extend(sizeof(wire::RecordHeader) + body->size()) : nullptr;
    if (place != nullptr) [[likely]] {
      wire::put_record(place, kind, word, *body);
    } else {
      append_in_parts(wire::RecordHeader::of(kind, word, message.size()), message);
    }
    messages_end_ = replay_.end();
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
