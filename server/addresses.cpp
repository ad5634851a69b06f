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

/// A name that does not resolve yet may turn out to be on loopback.
bool may_be_only_loopback(const std::string& host) {
  const auto resolved = base::resolve_host(host);
  return !resolved || std::ranges::all_of(*resolved, &SocketAddress::is_loopback);
}

bool should_widen_tcp(const Config& config, const ServerConfig& self, const bmi::Address& address) {
  if (config.network.interfaces.empty() || address.host == "*" || base::means_loopback(address.host)) return false;
  if (is_port_shared(config, self, address)) return false;
  // With no secret, being on loopback may be all that keeps strangers out.
  return !config.network.secret_file.empty() || !may_be_only_loopback(address.host);
}

}  // namespace

Result<ListenAddresses> listen_addresses(const Config& config, const ServerConfig& self, const bmi::LogSink& log) {
  const auto listed = bmi::parse_addresses(self.address);
  if (!listed) return from_network(listed.error());
  std::vector<bmi::Address> addresses;
  bool is_tcp_widened = false;
  for (bmi::Address address : *listed) {
    const bool widens_tcp = address.method == "tcp" && should_widen_tcp(config, self, address);
    if (widens_tcp || address.method == "ib") {
      warn_if_missing(address, log);
      address.host = "*";
    }
    is_tcp_widened = is_tcp_widened || widens_tcp;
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
