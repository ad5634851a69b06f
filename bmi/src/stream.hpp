// Makes one reliable, ordered run of records in each direction out of links that come and go.
//
// One link at a time carries our side. A new carrier starts at the first unacknowledged byte, so
// the peer never sees a gap on any link, only bytes that it may have already.
#pragma once

#include "replay_buffer.hpp"
#include "scatter.hpp"
#include "wire.hpp"

namespace bmi::core {

class Link;

class Stream {
 public:
  // ---- Sending ----

  /// Whether a message may join. The core's own records always may.
  [[nodiscard]] bool has_room() const { return replay_.size() < window_bytes && unsent() < backlog_bytes; }
  /// The peer goes on talking, and acknowledges nothing.
  [[nodiscard]] bool overflowed() const { return replay_.size() > 2 * window_bytes; }

  void append(wire::RecordKind kind, std::uint64_t word, ConstBytes body = {});

  void append_message(wire::RecordKind kind, Tag tag, const Scatter& message) {
    const wire::RecordHeader header = header_for(kind, static_cast<std::uint64_t>(tag), message.size());
    const auto body = message.whole();
    if (std::byte* const place = body ? replay_.try_extend(sizeof header + body->size()) : nullptr) [[likely]] {
      std::memcpy(place, &header, sizeof header);
      base::copy_bytes(place + sizeof header, *body);
    } else {
      append_in_parts(header, message);
    }
    messages_end_ = replay_.end();
  }

  /// Sends as much as `carrier` takes.
  void transmit(Link& carrier);
  /// Sends again from the first unacknowledged byte.
  void rewind() { sent_ = replay_.begin(); }
  /// Takes the peer's count of bytes received. False if we never sent that many.
  [[nodiscard]] bool acknowledge(std::uint64_t received);
  /// Asks the peer to acknowledge at once from now on.
  void hurry() { hurried_ = true; }
  void abandon();

  [[nodiscard]] std::uint64_t end() const { return replay_.end(); }
  [[nodiscard]] std::uint64_t sent() const { return sent_; }
  [[nodiscard]] std::uint64_t left() const { return left_; }
  [[nodiscard]] std::uint64_t acknowledged() const { return replay_.begin(); }
  [[nodiscard]] std::size_t unsent() const { return replay_.end() - sent_; }
  [[nodiscard]] std::size_t unacknowledged() const { return replay_.size(); }
  [[nodiscard]] bool messages_delivered() const { return replay_.begin() >= messages_end_; }

  // ---- Receiving ----

  /// Calls `deliver(header, body)` for each record that is new and now whole. False if the bytes
  /// break the protocol, or `deliver` returns false.
  template <class Deliver>
  [[nodiscard]] bool receive(std::uint64_t offset, ConstBytes bytes, Deliver deliver) {
    if (offset > received_) return false;
    bytes = bytes.subspan(std::min(received_ - offset, bytes.size()));
    received_ += bytes.size();
    while (!bytes.empty()) {
      wire::RecordHeader header;
      ConstBytes body = bytes;
      const bool in_place = partial_.empty() && wire::take(body, header) && header.size() <= body.size();
      if (in_place) [[likely]] {
        bytes = body.subspan(header.size());
      } else {
        if (!accumulate(bytes)) return false;
        if (body = partial_; !wire::take(body, header) || header.size() > body.size()) break;
      }
      if (header.size() > wire::max_record_bytes || !deliver(header, body.first(header.size()))) return false;
      if (!in_place) partial_.clear();
    }
    return true;
  }

  [[nodiscard]] std::uint64_t received() const { return received_; }
  /// Bytes received that the peer has not been told of.
  [[nodiscard]] std::size_t owed() const { return received_ - reported_; }
  /// Sends a frame with no bytes of the stream. False if `link` has no room.
  [[nodiscard]] bool send_acknowledgement(Link& link);
  [[nodiscard]] wire::StreamHeader goodbye() const { return {wire::FrameKind::goodbye, 0, end(), received_}; }

  /// Frees buffers that are empty.
  void trim();

  /// Acknowledgements wait for a frame to ride on, or for a pause, until this much is owed.
  static constexpr std::size_t acknowledge_bytes = std::size_t{64} << 10U;

 private:
  static constexpr std::size_t window_bytes = std::size_t{896} << 10U;  // With one more record it fits 1 MiB.
  static constexpr std::size_t backlog_bytes = std::size_t{128} << 10U;

  static wire::RecordHeader header_for(wire::RecordKind kind, std::uint64_t word, std::size_t size) {
    return {word, static_cast<std::uint32_t>(size << 8U) | static_cast<std::uint8_t>(kind)};
  }
  [[gnu::noinline]] void append_in_parts(const wire::RecordHeader& header, const Scatter& body);

  /// Moves bytes to `partial_`, up to the end of its record. False if the record is too long.
  [[nodiscard, gnu::noinline]] bool accumulate(ConstBytes& bytes);
  [[nodiscard]] bool send_frame(Link& link, ConstBytes bytes);

  ReplayBuffer replay_;
  std::uint64_t sent_ = 0;  ///< On the present carrier.
  std::uint64_t left_ = 0;  ///< On any link.
  std::uint64_t messages_end_ = 0;
  bool hurried_ = false;

  std::uint64_t received_ = 0;
  std::uint64_t reported_ = 0;
  std::vector<std::byte> partial_;  ///< A record that spans frames.
};

}  // namespace bmi::core
