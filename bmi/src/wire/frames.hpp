// What the core puts in frames. docs/wire-protocol.md describes the same in prose.
// Every struct here is little-endian and has no padding.
#pragma once

#include <array>
#include <base/bytes.hpp>
#include <bmi/types.hpp>
#include <boost/endian/arithmetic.hpp>
#include <cstring>
#include <optional>

namespace bmi::wire {

using U16 = boost::endian::little_uint16_t;
using U32 = boost::endian::little_uint32_t;
using U64 = boost::endian::little_uint64_t;

inline constexpr std::uint16_t version = 2;

enum class FrameKind : std::uint8_t {
  hello = 1,
  challenge,
  proof,
  welcome,
  stream,
  goodbye,
  ask,
  data,
  written,
  exposed,
  refused,
  released,
  get,
};

// ---- The handshake ----

using Token = std::array<std::uint8_t, 16>;
using Mac = std::array<std::uint8_t, 32>;

/// A hello or a challenge. It starts with the same three fields in every version.
struct Greeting {
  FrameKind kind;
  std::array<char, 3> magic{'B', 'M', 'I'};
  U16 version{wire::version};
  std::uint8_t has_secret;
  Token nonce;
  Token identity;
  U32 features;  ///< None yet. Unknown bits are ignored, and a feature is used only if both ends set its bit.
};

enum class Verdict : std::uint8_t { accepted, wrong_secret, relayed, forgotten, later, barred };

/// A proof, followed by the address dialled; or a welcome, followed by the listener's addresses.
struct Voucher {
  FrameKind kind;
  Mac mac;
  Verdict verdict;
  std::uint8_t introduction_only;
  Token host;
  U64 epoch;       ///< Of the sender's end of the channel.
  U64 peer_epoch;  ///< Of the other end, or 0 if the sender has not met it.
};

// ---- The stream: one ordered run of records in each direction, cut into frames anywhere ----

/// Followed by the stream's bytes from `offset`, if any. A goodbye has none: `offset` is the end.
struct StreamHeader {
  FrameKind kind;
  std::uint8_t acknowledge_now;
  U64 offset;
  U64 received;
};

enum class RecordKind : std::uint8_t {
  eager = 1,    ///< word: tag. Body: the message.
  unexpected,   ///< word: tag. Body: the message.
  offer,        ///< word: tag. Body: Offer.
  finish,       ///< word: transfer. Body: Outcome.
  withdraw,     ///< word: transfer.
  credit,       ///< Body: Credit.
  link_closed,  ///< word: the link's token.
  addresses,    ///< Body: text.
  put,          ///< word: transfer. Body: Put.
};

struct RecordHeader {
  U64 word;
  U32 kind_and_size;  ///< The kind in the low byte, the size of the body above it.

  [[nodiscard]] static RecordHeader of(RecordKind kind, std::uint64_t word, std::size_t size) {
    return {word, static_cast<std::uint32_t>(size << 8U) | static_cast<std::uint8_t>(kind)};
  }
  [[nodiscard]] RecordKind kind() const { return static_cast<RecordKind>(kind_and_size & 0xffU); }
  [[nodiscard]] std::size_t size() const { return kind_and_size >> 8U; }
};

/// A stream frame with the header of one record.
inline constexpr std::size_t min_record_frame_bytes = sizeof(StreamHeader) + sizeof(RecordHeader);

struct Offer {
  U64 transfer;
  U64 size;
};

/// The bytes of a bmi::Token.
struct ExposureToken {
  U64 exposure;  ///< The owner's OpId.
  U64 key;       ///< Tells it from the same id in another context.
  U64 size;
};

/// Offers bytes for a range of exposed memory.
struct Put {
  U64 exposure;
  U64 key;
  U64 offset;
  U64 size;
};

/// How a transfer has ended. The last three also say why a get is refused.
enum class Outcome : std::uint8_t {
  received,
  truncated,
  abandoned,
  discarded,
  not_exposed,
  out_of_range,
  not_permitted,
};

struct Credit {
  U32 eager;
  U32 unexpected;
  U32 offers;
  U32 puts;
};

inline constexpr std::size_t max_record_bytes = max_unexpected_bytes;
inline constexpr std::size_t max_address_text_bytes = 1800;

// What each side may have outstanding at the other. A message costs its size plus the overhead.
inline constexpr std::uint32_t message_overhead_bytes = 128;
inline constexpr std::uint32_t eager_budget_bytes = 4U << 20U;
inline constexpr std::uint32_t unexpected_budget_bytes = 1U << 20U;
inline constexpr std::uint32_t offer_budget = 16384;
inline constexpr std::uint32_t put_budget = 1024;

// Tags above max_tag are the core's own.
inline constexpr Tag echo_request{std::uint64_t{1} << 63U};
inline constexpr Tag echo_reply{(std::uint64_t{1} << 63U) + 1};
inline constexpr std::size_t max_echo_bytes = std::size_t{4} << 20U;

// ---- Pieces of a transfer. These frames belong to one link, and die with it. ----

/// Followed by the receiver's Segments if `bulk` is sender_writes.
struct Ask {
  FrameKind kind;
  std::uint8_t bulk;
  U32 piece;
  U64 transfer;
  U64 offset;
  U32 size;
};

/// Asks for a piece of exposed memory: `transfer` is the exposure.
struct Get {
  Ask ask;
  U64 key;
};

/// The next `size` bytes of a piece: they follow (data), have landed (written), or are named by the
/// Segments that follow (exposed). `size` is 0 in a refused or a released frame. An Outcome follows a refusal.
struct Part {
  FrameKind kind;
  U32 piece;
  U32 size;
};

struct Segment {
  U64 address;
  U64 key;
  U32 size;
};

inline constexpr std::size_t max_pieces_per_link = 64;
inline constexpr std::size_t max_segments = 32;  ///< In one frame.
/// The least that a sender exposes as one segment, except at either end of a piece.
inline constexpr std::size_t min_segment_bytes = 1024;

template <class T>
concept Packed = std::is_trivially_copyable_v<T> && alignof(T) == 1;

template <Packed T>
[[nodiscard]] ConstBytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// Copies a T from the front of `bytes`, and steps over it.
template <Packed T>
[[nodiscard]] bool take(ConstBytes& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

/// As take(), but false unless nothing is left over.
template <Packed T>
[[nodiscard]] bool take_whole(ConstBytes bytes, T& value) {
  return take(bytes, value) && bytes.empty();
}

/// Field by field, so that no copy of the header is built first.
inline void put(std::byte* place, const StreamHeader& header) {
  const auto put_field = [&](std::size_t offset, const auto& field) {
    std::memcpy(place + offset, &field, sizeof field);
  };
  put_field(offsetof(StreamHeader, kind), header.kind);
  put_field(offsetof(StreamHeader, acknowledge_now), header.acknowledge_now);
  put_field(offsetof(StreamHeader, offset), header.offset);
  put_field(offsetof(StreamHeader, received), header.received);
}

/// Writes a record at `place`.
inline void put_record(std::byte* place, RecordKind kind, std::uint64_t word, ConstBytes body) {
  const RecordHeader header = RecordHeader::of(kind, word, body.size());
  std::memcpy(place, &header.word, sizeof header.word);
  std::memcpy(place + sizeof header.word, &header.kind_and_size, sizeof header.kind_and_size);
  base::copy_bytes(place + sizeof header, body);
}

/// Field by field, as a load that straddles two halves of a wider copy stalls the processor.
[[nodiscard]] inline bool take(ConstBytes& bytes, StreamHeader& header) {
  return bytes.size() >= sizeof header && take(bytes, header.kind) && take(bytes, header.acknowledge_now) &&
         take(bytes, header.offset) && take(bytes, header.received);
}

}  // namespace bmi::wire
