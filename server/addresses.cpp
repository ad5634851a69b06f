#include <algorithm>
#include <base/ip.hpp>
#include <bmi/address.hpp>
#include <protocol/fail.hpp>
#include <server/addresses.hpp>

namespace pfs::server {
namespace {

using base::SocketAddress;
using Interfaces = std::vector<base::InterfaceAddress>;

constexpr std::uint16_t default_tcp_port = 3334;

bool is_among(const SocketAddress& ip, const Interfaces& interfaces) {
  return std::ranges::any_of(interfaces, [&](const auto& own) { return own.address.same_host(ip); });
}

/// Listening on every interface succeeds whatever the server's entry says, so a wrong address would go unnoticed.
void warn_if_missing(const bmi::Address& address, const bmi::LogSink& log) {
  const auto ip = SocketAddress::parse(address.host);
  if (!ip || ip->is_loopback() || ip->is_wildcard() || is_among(*ip, base::interface_addresses())) return;
  log(bmi::LogLevel::warning,
      fmt::format("no interface has this server's address {}; it is served once one does, or if it is forwarded here",
                  address.host));
}

/// It resolves no name, since each server of a large cluster would ask for those of all the others.
bool is_this_host(const std::string& host, const Interfaces& interfaces) {
  if (base::means_loopback(host)) return true;
  const auto ip = SocketAddress::parse(host);
  return ip ? is_among(*ip, interfaces) : base::is_own_host_name(host);
}

/// Whether another server has the tcp port of `own`, on an address of this host.
bool is_port_shared(const Config& config, const ServerConfig& self, const bmi::Address& own) {
  const std::uint16_t port = own.port.value_or(default_tcp_port);
  const Interfaces interfaces = base::interface_addresses();
  const auto is_rival = [&](const bmi::Address& other) {
    return other.method == "tcp" && other.port.value_or(default_tcp_port) == port &&
           is_this_host(other.host, interfaces);
  };
  return port != 0 && std::ranges::any_of(config.servers, [&](const ServerConfig& server) {
           const auto listed = bmi::parse_addresses(server.address);
           return server.name != self.name && listed && std::ranges::any_of(*listed, is_rival);
         });
}

/// The host to listen on in place of that of `address`.
std::string tcp_host(const Config& config, const ServerConfig& self, const bmi::Address& address) {
  if (address.host == "*" || base::means_loopback(address.host)) return address.host;
  const bool has_secret = !config.network.secret_file.empty();
  const bool is_shared = is_port_shared(config, self, address);
  if (!is_shared && config.network.interfaces.empty()) return address.host;
  if (!is_shared && has_secret) return "*";

  // A name that does not resolve yet may turn out to be on loopback.
  const auto resolved = base::resolve_host(address.host);
  if (!resolved) return address.host;
  const bool is_loopback = std::ranges::all_of(*resolved, &SocketAddress::is_loopback);
  // Given the host's own name on loopback, libbmi would take the port on every address.
  if (is_shared) return is_loopback && has_secret ? resolved->front().host() : address.host;
  // With no secret, being on loopback may be all that keeps strangers out.
  return is_loopback ? address.host : "*";
}

}  // namespace

Result<ListenAddresses> listen_addresses(const Config& config, const ServerConfig& self, const bmi::LogSink& log) {
  const auto listed = bmi::parse_addresses(self.address);
  if (!listed) return from_network(listed.error());
  std::vector<bmi::Address> addresses;
  bool is_tcp_widened = false;
  for (bmi::Address address : *listed) {
    std::string host = address.method == "ib" ? "*" : address.host;
    if (address.method == "tcp") host = tcp_host(config, self, address);
    if (host == "*" && address.host != "*") {
      warn_if_missing(address, log);
      is_tcp_widened = is_tcp_widened || address.method == "tcp";
    }
    address.host = std::move(host);
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  }
  return ListenAddresses{to_string(addresses), is_tcp_widened};
}

Result<std::string> reachable_addresses(const ServerConfig& self, const bmi::Options& network) {
  auto listed = bmi::parse_addresses(self.address);
  if (!listed) return from_network(listed.error());
  // Every host has loopback, where 0.0.0.0 leads too, so a proof that names it could be relayed from any of them.
  std::erase_if(*listed, [](const bmi::Address& address) {
    const auto ip = SocketAddress::parse(address.host);
    const bool is_wildcard = address.host == "*" || (ip && ip->is_wildcard());
    return is_wildcard || address.port == 0 || base::means_loopback(address.host);
  });
  return fmt::format("{} {}", to_string(*listed), network.reachable_at);
}

}  // namespace pfs::server
