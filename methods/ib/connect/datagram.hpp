// The datagrams that set up a direct link: one between ports that are named by no IP address.
//
//   dialler -> knock      listener -> present      dialler -> request      listener -> answer
//
// The dialler repeats a step until it is answered. The first two cost no queue pair and show no password, since most
// knocks on a host with separate fabrics reach nobody, or a stranger that has the same LID on another fabric.
//
// In a group the answer comes from the context that takes the link, and so from another queue pair of the same port.
#pragma once

#include "ib/queues/wire.hpp"
#include "ib/topology/port.hpp"

namespace bmi::ib {

/// Only those who name it reach our queue pairs. Keys with the top bit are the kernel's.
inline constexpr std::uint32_t datagram_key = 0x00424d49;

// Tries are counted, and not time, so that a dialler which has been busy elsewhere holds that against nobody.
inline constexpr unsigned most_tries = 8;
inline constexpr std::chrono::milliseconds pause_between_tries{200};

/// Drawn by the dialler. Nobody off the path can guess it, and so close the connection.
enum class ConnectionId : std::uint64_t {};

/// Little-endian, with no padding. Every version starts with the fields up to `connection`.
struct Datagram {
  enum class Kind : std::uint8_t { knock = 1, present, request, answer, dialler_closes, listener_closes };
  enum Flag : std::uint8_t {
    needs_global_route = 1,  ///< The sender shares its LID, as a virtual function does.
    dialled_has_ip = 2,      ///< As in the DirectAddress that was dialled.
  };

  std::array<char, 3> magic{'B', 'M', 'I'};
  std::uint8_t version = wire_version;
  Kind kind{};
  std::uint8_t flags = 0;
  boost::endian::little_uint64_t connection = 0;

  // The rest is for a request or an answer.
  boost::endian::little_uint24_t queue_pair = 0;
  boost::endian::little_uint24_t first_packet = 0;  ///< The sequence number that the sender starts with.
  Hello hello;

  [[nodiscard]] ConnectionId id() const { return ConnectionId{connection.value()}; }
  [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }

  /// Of one in another version, it gives only the fields that all versions have.
  [[nodiscard]] static std::optional<Datagram> parse(ConstBytes bytes) {
    constexpr std::size_t common_bytes = offsetof(Datagram, queue_pair);
    Datagram datagram;
    if (bytes.size() < common_bytes) return std::nullopt;
    std::memcpy(static_cast<void*>(&datagram), bytes.data(), common_bytes);
    if (datagram.magic != Datagram{}.magic) return std::nullopt;
    if (datagram.version != wire_version) return datagram;
    if (bytes.size() != sizeof datagram) return std::nullopt;
    std::memcpy(static_cast<void*>(&datagram), bytes.data(), sizeof datagram);
    return datagram;
  }
};

/// Where a datagram comes from, or goes.
struct DatagramPeer {
  Gid gid{};
  Lid lid = Lid::none;
  std::uint32_t queue_pair = 0;

  friend auto operator<=>(const DatagramPeer&, const DatagramPeer&) = default;
};

}  // namespace bmi::ib
