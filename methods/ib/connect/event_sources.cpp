#include "ib/connect/event_sources.hpp"

#include <linux/rtnetlink.h>
#include <sys/epoll.h>

#include <base/fail.hpp>

namespace bmi::ib {
namespace {

Error no_descriptors() {
  return base::fail_errno(errno, "cannot make the ib method's descriptors, one of which is a netlink socket");
}

}  // namespace

Result<EventSources> EventSources::open() {
  EventSources sources;
  sources.epoll = base::private_descriptor(epoll_create1(EPOLL_CLOEXEC));
  const auto wakeup = std::make_shared<Wakeup>();
  const auto opened = wakeup->open();
  sources.wakeup = wakeup;
  sources.netlink =
      base::private_descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  if (!sources.epoll || !opened || !sources.netlink) return no_descriptors();

  const sockaddr_nl changes{.nl_family = AF_NETLINK,
                            .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  const int bound = bind(sources.netlink.get(), reinterpret_cast<const sockaddr*>(&changes), sizeof changes);
  if (bound != 0) return no_descriptors();

  TRY(sources.watch(sources.wakeup->descriptor()));
  TRY(sources.watch(sources.netlink.get()));
  return sources;
}

Result<void> EventSources::watch(int descriptor) const {
  epoll_event event{EPOLLIN, {.fd = descriptor}};
  const int added = epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event);
  if (added != 0) return base::fail_errno(errno, "cannot watch one of the ib method's descriptors");
  return {};
}

void EventSources::stop_watching(int descriptor) const { epoll_ctl(epoll.get(), EPOLL_CTL_DEL, descriptor, nullptr); }

bool EventSources::read_netlink(const std::function<bool(unsigned)>& matters) const {
  constexpr int most_messages = 256;
  // The kernel sends each alone. Those on links and those on addresses have the interface's number in the same place.
  struct {
    nlmsghdr head;
    ifaddrmsg body;
  } message{};
  static_assert(offsetof(ifaddrmsg, ifa_index) == offsetof(ifinfomsg, ifi_index));
  bool mattered = false;
  for (int count = 0; count < most_messages; ++count) {
    const ssize_t size = recv(netlink.get(), &message, sizeof message, 0);
    const bool lost_some = size < 0 && errno == ENOBUFS;
    if (size < 0 && !lost_some) break;
    mattered = mattered || size != sizeof message || matters(message.body.ifa_index);
  }
  return mattered;
}

}  // namespace bmi::ib
