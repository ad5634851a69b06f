// What the ib method itself puts on the wire. It is little-endian, and has no padding.
#pragma once

#include <array>
#include <bmi/method.hpp>
#include <boost/endian/arithmetic.hpp>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <optional>

namespace bmi::ib {

inline constexpr std::uint8_t wire_version = 2;

/// Every receive buffer has this size, so no send is longer. It holds a message of 4 KiB with all its headers.
inline constexpr std::size_t buffer_bytes = 4096 + 128;
/// The fewest and the most frames that one end lets the other have outstanding.
inline constexpr std::uint8_t min_window = 2;
inline constexpr std::uint8_t max_window = 64;

inline constexpr std::uint8_t no_service_level = 16;

enum class Refusal : std::uint8_t { none, version, resources, wrong_port, secret, not_taken };

/// The private data of a connection's request, and of its acceptance or rejection.
struct Hello {
  std::array<char, 3> magic{'B', 'M', 'I'};
  std::uint8_t version = wire_version;
  Refusal refusal = Refusal::none;
  std::uint8_t credits = 0;  ///< The other end starts with these, and keeps as many when idle.
  std::uint8_t reads = 0;    ///< READs that may be outstanding, each way. The listener may lower it.
  std::uint8_t mtu = 0;      ///< An ibv_mtu. The listener may lower it.
  /// A byte that means nothing, for probes to read.
  boost::endian::little_uint32_t beacon_key = 0;
  boost::endian::little_uint64_t beacon_address = 0;
  /// The sender's. A connected peer can try RDMA keys, so a stranger must not get that far.
  method::Passwords::Word password{};
  /// The sender's options for enhanced connection establishment, which only an HCA of that vendor can read.
  boost::endian::little_uint32_t ece_vendor = 0;
  boost::endian::little_uint32_t ece_options = 0;
  boost::endian::little_uint16_t gigabits = 0;  ///< Of the sender's port, rounded up.
  // The sender's settings, which an end that has none uses too.
  std::uint8_t traffic_class = 0;  ///< 0 if it has none.
  std::uint8_t service_level = no_service_level;
  /// In a request, Route::dialler. A group's listener chooses the context by it, before there is a queue pair.
  boost::endian::little_uint64_t dialler = 0;

  [[nodiscard]] method::DiallerId dialler_id() const { return method::DiallerId{dialler.value()}; }
};
static_assert(sizeof(Hello) <= 56, "rdma_cm has no more room in a request");

/// Fails unless the peer's `version` is ours.
Result<void> check_version(std::uint8_t version);
/// Reads a Hello, which the fabric may have padded. A refusal is an error.
Result<Hello> parse_hello(ConstBytes bytes);
/// Fails unless `hello` has that password.
Result<void> check_password(const Hello& hello, const method::Passwords::Word& expected);

/// Starts every send. The core's frame, if any, follows it, or a bundle of them.
struct Header {
  enum Flag : std::uint8_t {
    note = 1,     ///< Only grants credits, and takes the buffer that is set aside for that.
    starved = 2,  ///< Took the sender's last credit.
    resting = 4,  ///< The sender is idle, and keeps only as many credits as it started with.
    bundle = 8,   ///< Holds several frames, each after a byte that gives its size.
  };

  std::uint8_t flags = 0;
  std::uint8_t granted = 0;
  std::uint8_t returned = 0;  ///< Unused credits that come back with `resting`.
  std::uint8_t zero = 0;

  [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
};

/// The credits that `bytes` grants, if it is a frame of the core's whose header says nothing else.
[[nodiscard]] inline std::optional<unsigned> granted_by_plain_frame(ConstBytes bytes) {
  if (bytes.size() <= sizeof(Header) || bytes.size() > buffer_bytes) return std::nullopt;
  constexpr unsigned granted_shift = 8 * offsetof(Header, granted);
  const std::uint32_t word = boost::endian::load_little_u32(reinterpret_cast<const unsigned char*>(bytes.data()));
  if ((word & ~(0xffU << granted_shift)) != 0) return std::nullopt;
  return word >> granted_shift;
}

struct Frame {
  Header header;
  ConstBytes payload;
};

inline constexpr std::size_t max_bundled_frame_bytes = UINT8_MAX;

/// Takes the first frame off a bundle that is not empty. It is empty if the bundle is malformed.
[[nodiscard]] inline ConstBytes take_bundled_frame(ConstBytes& bundle) {
  const auto size = std::to_integer<std::size_t>(bundle.front());
  if (size >= bundle.size()) return {};
  const ConstBytes frame = bundle.subspan(1, size);
  bundle = bundle.subspan(1 + size);
  return frame;
}

/// Nothing, unless `bytes` is a send that an honest peer can make.
[[nodiscard]] inline std::optional<Frame> parse_frame(ConstBytes bytes) {
  Header header;
  if (bytes.size() < sizeof header || bytes.size() > buffer_bytes) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  const ConstBytes payload = bytes.subspan(sizeof header);
  const bool known = header.flags < 2 * Header::bundle && header.zero == 0;
  const bool bare = header.has(Header::note) || header.has(Header::resting);
  if (!known || bare != payload.empty() || (header.returned > 0 && !header.has(Header::resting))) return std::nullopt;
  if (header.has(Header::note) && (header.has(Header::resting) || header.granted == 0)) return std::nullopt;
  if (!header.has(Header::bundle)) return Frame{header, payload};
  if (bare) return std::nullopt;
  for (ConstBytes rest = payload; !rest.empty();) {
    if (take_bundled_frame(rest).empty()) return std::nullopt;
  }
  return Frame{header, payload};
}

}  // namespace bmi::ib
