// IP addresses, and the interfaces of this host that carry them.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <bmi/result.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace base {

/// An IPv4 or IPv6 address with a port. An IPv4-mapped address is held as IPv4.
class SocketAddress {
 public:
  /// Takes only numbers: "10.0.0.1", "fd00::1", "fe80::1%eth0".
  static std::optional<SocketAddress> parse(const std::string& host, std::uint16_t port = 0);
  static std::optional<SocketAddress> from(const sockaddr* address);

  [[nodiscard]] const sockaddr* get() const { return &storage_.any; }
  [[nodiscard]] socklen_t length() const { return family() == AF_INET ? sizeof storage_.v4 : sizeof storage_.v6; }
  [[nodiscard]] int family() const { return storage_.any.sa_family; }
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] std::span<const std::uint8_t> octets() const;
  [[nodiscard]] SocketAddress with_port(std::uint16_t port) const;

  /// The prefix length, if this is a netmask.
  [[nodiscard]] unsigned set_bits() const;

  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_link_local() const;
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] bool same_host(const SocketAddress& other) const { return same_subnet(other, 128); }
  [[nodiscard]] bool same_subnet(const SocketAddress& other, unsigned prefix_bits) const;

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_{};
};

/// The addresses of a name or a number, each once. May wait for DNS. Errc::unreachable says that there are none, and
/// Errc::timed_out that no name server could tell.
bmi::Result<std::vector<SocketAddress>> resolve_host(const std::string& host);

/// Whether `host` is a loopback address, in numbers.
[[nodiscard]] bool is_loopback(const std::string& host);
/// The same, or a name such as localhost, which stands for loopback on every host.
[[nodiscard]] bool means_loopback(const std::string& host);
/// Whether `name` is what this host calls itself, leaving domains aside.
[[nodiscard]] bool is_own_host_name(const std::string& name);

struct InterfaceAddress {
  std::string interface;
  SocketAddress address;
  unsigned prefix_bits = 0;
  bool running = false;  ///< Up, and with a carrier.
};

[[nodiscard]] std::vector<InterfaceAddress> interface_addresses();

/// The local address that the routing table picks for `remote`, if it has a route. Sends nothing.
/// If there is none, errno tells why.
[[nodiscard]] std::optional<SocketAddress> source_for(const SocketAddress& remote);

}  // namespace base
