#include "ib/connect/event_sources.hpp"

#include <linux/rtnetlink.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <base/fail.hpp>

namespace bmi::ib {
namespace {

Error no_descriptors() {
  return base::fail_errno(errno, "cannot make the ib method's descriptors, one of which is a netlink socket");
}

}  // namespace

Result<EventSources> EventSources::open() {
  EventSources sources;
  sources.cm_channel.reset(rdma_create_event_channel());
  if (!sources.cm_channel) {
    Error error = base::fail_errno(errno,
                                   "this host has an HCA, but rdma_cm cannot use it (it needs ibverbs-providers, the "
                                   "module rdma_ucm, and access to /dev/infiniband)");
    if (error.code != Errc::no_resources) error.code = Errc::unavailable;
    return error;
  }
  make_non_blocking(sources.cm_channel->fd);

  sources.epoll = base::private_descriptor(epoll_create1(EPOLL_CLOEXEC));
  sources.connect_failed = base::private_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  sources.netlink =
      base::private_descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  if (!sources.epoll || !sources.connect_failed || !sources.netlink) return no_descriptors();

  const sockaddr_nl changes{.nl_family = AF_NETLINK,
                            .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  const int bound = bind(sources.netlink.get(), reinterpret_cast<const sockaddr*>(&changes), sizeof changes);
  if (bound != 0) return no_descriptors();

  for (const int descriptor : {sources.cm_channel->fd, sources.connect_failed.get(), sources.netlink.get()}) {
    epoll_event event{EPOLLIN, {.fd = descriptor}};
    const int added = epoll_ctl(sources.epoll.get(), EPOLL_CTL_ADD, descriptor, &event);
    if (added != 0) return no_descriptors();
  }
  return sources;
}

}  // namespace bmi::ib
