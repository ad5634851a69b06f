// The listening and connected sockets of one method, behind one descriptor.
#pragma once

#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <base/descriptor.hpp>
#include <base/fail.hpp>
#include <span>
#include <vector>

namespace bmi::method {

template <class Owner>
class SocketSet {
 public:
  Result<void> open() {
    poller_ = base::private_descriptor(epoll_create1(EPOLL_CLOEXEC));
    if (!poller_) return base::fail_errno(errno, "cannot make an epoll set");
    return {};
  }

  [[nodiscard]] int descriptor() const { return poller_.get(); }

  /// These leave errno set when they return false.
  [[nodiscard]] bool add(int socket, std::uint32_t events, Owner* owner) {
    return control(EPOLL_CTL_ADD, socket, events, owner);
  }
  bool change(int socket, std::uint32_t events, Owner* owner) { return control(EPOLL_CTL_MOD, socket, events, owner); }
  /// Closing is not enough: a child that is being spawned holds the socket too.
  void remove(int socket) { control(EPOLL_CTL_DEL, socket, 0, nullptr); }

  [[nodiscard]] bool listen(base::Descriptor socket) {
    if (::listen(socket.get(), SOMAXCONN) != 0 || !add(socket.get(), EPOLLIN, nullptr)) return false;
    listeners_.push_back(std::move(socket));
    return true;
  }

  /// Calls `on_ready(Owner&, events)` and `on_accept(Descriptor)` for one batch, and returns
  /// whether there was any.
  template <class OnReady, class OnAccept>
  bool poll(OnReady on_ready, OnAccept on_accept) {
    std::array<epoll_event, batch> events;
    const int count = epoll_wait(poller_.get(), events.data(), batch, 0);
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
      if (event.data.ptr != nullptr) {
        on_ready(*static_cast<Owner*>(event.data.ptr), event.events);
      } else {
        accept_some(on_accept);
      }
    }
    return count > 0;
  }

  /// Listens again, after descriptors or memory ran out.
  void resume() {
    if (std::exchange(paused_, false)) watch_listeners(EPOLLIN);
  }

 private:
  static constexpr int batch = 64;

  bool control(int what, int socket, std::uint32_t events, Owner* owner) {
    epoll_event event{events, {owner}};
    return epoll_ctl(poller_.get(), what, socket, &event) == 0;
  }

  void watch_listeners(std::uint32_t events) {
    for (const auto& listener : listeners_) change(listener.get(), events, nullptr);
  }

  template <class OnAccept>
  void accept_some(OnAccept& on_accept) {
    for (const auto& listener : listeners_) {
      for (int taken = 0; taken < batch && !paused_; ++taken) {
        auto socket = base::private_descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (socket) {
          on_accept(std::move(socket));
          continue;
        }
        // The connection stays in the backlog, where it would wake us without end.
        paused_ = base::errc_from_errno(errno) == Errc::no_resources;
        if (paused_) watch_listeners(0);
        break;
      }
    }
  }

  base::Descriptor poller_;
  std::vector<base::Descriptor> listeners_;
  bool paused_ = false;
};

}  // namespace bmi::method
