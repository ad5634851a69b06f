// The HCAs, their ports, and which port a packet reaches. Both ends of a connection are on this one host,
// but are treated as if a cable and a switch lay between them.
#pragma once

#include <deque>

#include "model/host/profile.hpp"

namespace model {

class QueuePair;
struct Hca;

struct Port : PortSpec {
  Hca* owner = nullptr;
  std::string name;
  int fabric = 0;
  bool cut = false;
  bool answers_all_arp = false;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  [[nodiscard]] const GidEntry* gid_at(int index) const;
  [[nodiscard]] std::optional<std::uint8_t> index_of(const Gid& gid, ibv_gid_type type) const;
  [[nodiscard]] std::optional<base::SocketAddress> address() const;
  [[nodiscard]] bool reaches(const Port& other) const;
  /// Why this port cannot send along `path`.
  [[nodiscard]] std::optional<std::string> fault_in(const ibv_ah_attr& path) const;
};

struct Hca : ibv_device {
  const Provider* provider = nullptr;
  std::uint64_t guid = 0;
  std::deque<Port> ports;
  std::map<std::uint32_t, QueuePair*> queue_pairs;
  std::uint32_t next_queue_pair = 0x100;  ///< The same on each HCA, so a number alone identifies nothing.

  [[nodiscard]] Port* port(unsigned number) { return number - 1 < ports.size() ? &ports[number - 1] : nullptr; }
  [[nodiscard]] QueuePair* queue_pair(std::uint32_t number) const;
};

class Fabric {
 public:
  explicit Fabric(const Profile& profile);

  [[nodiscard]] std::deque<Hca>& hcas() { return hcas_; }
  [[nodiscard]] const std::vector<Port*>& ports() const { return ports_; }
  [[nodiscard]] Port& named(std::string_view name) const;
  [[nodiscard]] Port* holder_of(const base::SocketAddress& address) const;

  /// These are null if the packet is lost.
  [[nodiscard]] Port* destination(const Port& from, const ibv_ah_attr& path) const;
  [[nodiscard]] Port* answer_arp(const Port& from, const base::SocketAddress& address) const;

 private:
  std::deque<Hca> hcas_;
  std::vector<Port*> ports_;
};

[[nodiscard]] Gid to_gid(const ibv_gid& gid);
[[nodiscard]] ibv_gid to_verbs(const Gid& gid);
[[nodiscard]] bool is_ipv4(const Gid& gid);
[[nodiscard]] constexpr std::uint32_t bytes_of(ibv_mtu mtu) { return 128U << static_cast<unsigned>(mtu); }

/// Two ends talk if they are in one partition, and at least one is a full member.
[[nodiscard]] constexpr bool pkeys_match(std::uint16_t a, std::uint16_t b) {
  constexpr unsigned full_member = 0x8000;
  return (a & ~full_member) != 0 && (a & ~full_member) == (b & ~full_member) && ((a | b) & full_member) != 0;
}

}  // namespace model
