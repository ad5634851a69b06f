#include "model/host/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <array>
#include <base/descriptor.hpp>
#include <cstdio>
#include <fstream>
#include <system_error>
#include <thread>

namespace model {
namespace {

short exchange_flags(const std::string& name, unsigned long call, short flags = 0) {
  const base::Descriptor any_socket(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = flags;
  if (ioctl(any_socket.get(), call, &request) != 0) throw std::system_error(errno, std::generic_category(), name);
  return request.ifr_flags;
}

/// A RoCE port's first GID is also an address of its interface.
std::string link_local_script(const PortSpec& port) {
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET || !port.interface) return "";
  std::array<char, INET6_ADDRSTRLEN> address{};
  inet_ntop(AF_INET6, link_local_gid(port.guid).data(), address.data(), address.size());
  return fmt::format("address add {}/64 dev {} nodad\n", address.data(), port.interface->name);
}

}  // namespace

void create_interfaces(const Profile& profile) {
  // Or addresses would still be announced on netlink a second later, in the middle of a test.
  std::ofstream("/proc/sys/net/ipv6/conf/default/accept_dad") << 0;
  std::string script = "link set lo up\n";
  for (const Interface& interface : profile.interfaces()) {
    script += fmt::format("link add name {} up type veth peer name {}\n", interface.name, interface.far_end());
    if (interface.address.empty()) continue;
    script += fmt::format("address add {}/{} dev {}\n", interface.address, subnet_bits, interface.name);
  }
  for (const HcaSpec& hca : profile.hcas) {
    for (const PortSpec& port : hca.ports) script += link_local_script(port);
  }
  FILE* const ip = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w");
  if (ip != nullptr) std::fputs(script.c_str(), ip);
  if (ip == nullptr || pclose(ip) != 0) throw std::runtime_error("cannot make veth interfaces with `ip`");
  for (const Interface& interface : profile.interfaces()) set_carrier(interface, true);
}

void set_carrier(const Interface& interface, bool on) {
  const short flags = exchange_flags(interface.far_end(), SIOCGIFFLAGS);
  exchange_flags(interface.far_end(), SIOCSIFFLAGS, static_cast<short>(on ? flags | IFF_UP : flags & ~IFF_UP));
  while (((exchange_flags(interface.name, SIOCGIFFLAGS) & IFF_RUNNING) != 0) != on) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace model
