#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <base/descriptor.hpp>
#include <base/fail.hpp>
#include <base/ip.hpp>
#include <base/text.hpp>
#include <bit>
#include <cstring>
#include <memory>

namespace base {

std::optional<SocketAddress> SocketAddress::parse(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  const auto address = from(found->ai_addr);
  freeaddrinfo(found);
  return address ? std::optional(address->with_port(port)) : std::nullopt;
}

std::optional<SocketAddress> SocketAddress::from(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return std::nullopt;
  SocketAddress copy;
  std::memcpy(&copy.storage_, address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  if (copy.family() == AF_INET || !IN6_IS_ADDR_V4MAPPED(&copy.storage_.v6.sin6_addr)) return copy;
  SocketAddress unmapped;
  unmapped.storage_.v4.sin_family = AF_INET;
  std::memcpy(&unmapped.storage_.v4.sin_addr, copy.octets().last(4).data(), 4);
  return unmapped.with_port(copy.port());
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), length(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::uint16_t SocketAddress::port() const {
  return ntohs(family() == AF_INET ? storage_.v4.sin_port : storage_.v6.sin6_port);
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  SocketAddress copy = *this;
  (family() == AF_INET ? copy.storage_.v4.sin_port : copy.storage_.v6.sin6_port) = htons(port);
  return copy;
}

std::span<const std::uint8_t> SocketAddress::octets() const {
  if (family() == AF_INET) return {reinterpret_cast<const std::uint8_t*>(&storage_.v4.sin_addr), 4};
  return storage_.v6.sin6_addr.s6_addr;
}

bool SocketAddress::is_loopback() const {
  return family() == AF_INET ? octets()[0] == 127 : IN6_IS_ADDR_LOOPBACK(&storage_.v6.sin6_addr);
}

bool SocketAddress::is_link_local() const {
  return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&storage_.v6.sin6_addr);
}

bool SocketAddress::is_wildcard() const {
  return std::ranges::all_of(octets(), [](std::uint8_t octet) { return octet == 0; });
}

bool SocketAddress::same_subnet(const SocketAddress& other, unsigned prefix_bits) const {
  if (family() != other.family()) return false;
  const auto ours = octets();
  const auto [mine, theirs] = std::ranges::mismatch(ours, other.octets());
  if (mine == ours.end()) return true;
  const auto shared_bits = (mine - ours.begin()) * 8 + std::countl_zero(static_cast<std::uint8_t>(*mine ^ *theirs));
  return shared_bits >= prefix_bits;
}

bmi::Result<std::vector<SocketAddress>> resolve_host(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    if (error == EAI_SYSTEM) {
      return fail(bmi::Errc::system, "cannot find the host {}: {}", host, std::generic_category().message(errno));
    }
    const bool has_none = error == EAI_NONAME || error == EAI_NODATA || error == EAI_ADDRFAMILY;
    const auto doubt = error == EAI_MEMORY ? bmi::Errc::no_resources : bmi::Errc::timed_out;
    return fail(has_none ? bmi::Errc::unreachable : doubt, "cannot find the host {}: {}", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const auto address = SocketAddress::from(entry->ai_addr);
    const auto is_same = [&](const SocketAddress& earlier) { return earlier.same_host(*address); };
    if (address && std::ranges::none_of(addresses, is_same)) addresses.push_back(*address);
  }
  return addresses;
}

bool is_loopback(const std::string& host) {
  const auto address = SocketAddress::parse(host);
  return address && address->is_loopback();
}

// These are the names that distributions put in /etc/hosts, in any domain, and those under .localhost (RFC 6761).
bool means_loopback(const std::string& host) {
  constexpr auto usual_names =
      std::to_array<std::string_view>({"localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"});
  const std::string name = lower_case(host);
  const std::string_view first_label = std::string_view(name).substr(0, name.find('.'));
  return is_loopback(host) || std::ranges::count(usual_names, first_label) > 0 || name.ends_with(".localhost") ||
         name.ends_with(".localhost.");
}

bool is_own_host_name(const std::string& name) {
  std::array<char, NI_MAXHOST> own{};
  if (gethostname(own.data(), own.size() - 1) != 0) return false;
  const auto first_label = [](std::string_view whole) { return lower_case(whole.substr(0, whole.find('.'))); };
  return first_label(own.data()) == first_label(name);
}

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto address = SocketAddress::from(entry->ifa_addr);
    const auto mask = SocketAddress::from(entry->ifa_netmask);
    if (!address || !mask) continue;
    const std::string label = entry->ifa_name;  // An alias is labelled "eth0:1".
    constexpr unsigned running = IFF_UP | IFF_RUNNING;
    found.push_back(
        {label.substr(0, label.find(':')), *address, mask->set_bits(), (entry->ifa_flags & running) == running});
  }
  return found;
}

unsigned SocketAddress::set_bits() const {
  int bits = 0;
  for (const std::uint8_t octet : octets()) bits += std::popcount(octet);
  return static_cast<unsigned>(bits);
}

std::optional<SocketAddress> source_for(const SocketAddress& remote) {
  const Descriptor probe(socket(remote.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe) return std::nullopt;
  sockaddr_storage source{};
  socklen_t length = sizeof source;
  auto* const any = reinterpret_cast<sockaddr*>(&source);
  if (connect(probe.get(), remote.get(), remote.length()) != 0 || getsockname(probe.get(), any, &length) != 0) {
    return std::nullopt;
  }
  const auto address = SocketAddress::from(any);
  return address ? std::optional(address->with_port(0)) : std::nullopt;
}

}  // namespace base
