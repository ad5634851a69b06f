#include "tcp/routing.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>

#include <array>
#include <base/descriptor.hpp>
#include <cstring>

namespace bmi::tcp {
namespace {

/// The kernel reads as many bytes as the family's addresses have.
struct AddressAttribute {
  AddressAttribute(unsigned short type, const base::SocketAddress& address) : head{sizeof(AddressAttribute), type} {
    std::ranges::copy(address.octets(), octets.begin());
  }

  rtattr head;
  std::array<std::uint8_t, sizeof(in6_addr)> octets{};
};

struct RouteRequest {
  nlmsghdr head;
  rtmsg route;
  AddressAttribute source;
  AddressAttribute target;
};

/// The index of the outgoing interface, unless `reply` is an error.
std::optional<unsigned> interface_in(std::span<const std::byte> reply) {
  nlmsghdr head{};
  if (reply.size() < sizeof head) return std::nullopt;
  std::memcpy(&head, reply.data(), sizeof head);
  if (head.nlmsg_type != RTM_NEWROUTE) return std::nullopt;
  struct {
    rtattr head;
    unsigned value;
  } attribute{};
  for (std::size_t at = sizeof head + sizeof(rtmsg); at + sizeof attribute <= reply.size();) {
    std::memcpy(&attribute, &reply[at], sizeof attribute);
    if (attribute.head.rta_type == RTA_OIF) return attribute.value;
    at += std::max<std::size_t>(RTA_ALIGN(attribute.head.rta_len), sizeof(rtattr));
  }
  return std::nullopt;
}

}  // namespace

bool leaves_by_own_interface(const base::InterfaceAddress& source, const base::SocketAddress& target) {
  const auto bits = static_cast<unsigned char>(8 * target.octets().size());
  const RouteRequest request{
      {.nlmsg_len = sizeof(RouteRequest), .nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST},
      {.rtm_family = static_cast<unsigned char>(target.family()), .rtm_dst_len = bits, .rtm_src_len = bits},
      {RTA_SRC, source.address},
      {RTA_DST, target}};
  const base::Descriptor kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  if (!kernel || send(kernel.get(), &request, sizeof request, 0) < 0) return false;
  // The kernel has answered by the time that send() returns.
  std::array<std::byte, 1024> reply{};
  const ssize_t size = recv(kernel.get(), reply.data(), reply.size(), 0);
  if (size <= 0) return false;
  return interface_in(std::span(reply).first(static_cast<std::size_t>(size))) ==
         if_nametoindex(source.interface.c_str());
}

}  // namespace bmi::tcp
