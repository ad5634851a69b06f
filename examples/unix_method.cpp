// A whole method, built outside libbmi: unix://127.0.0.1:PORT, over Unix sockets that keep packets apart.
// It has no reads or writes, so the core copies bulk data through its frames.
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <bmi/method.hpp>
#include <charconv>
#include <system_error>
#include <utility>

namespace {

using namespace bmi;

constexpr std::size_t frame_bytes = 32768;

Error last_error() {
  const Errc code = errno == ECONNREFUSED ? Errc::refused : errno == EADDRINUSE ? Errc::address_in_use : Errc::system;
  return {code, std::generic_category().message(errno)};
}

Address address_of(std::optional<std::uint16_t> port) { return {"unix", "127.0.0.1", port}; }

struct Descriptor {
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number); }
  int number;
};

int make_socket() { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

/// `action` is bind or connect. The name is abstract, so it leaves no file behind.
bool at_name(int (*action)(int, const sockaddr*, socklen_t), int socket, const std::string& text) {
  sockaddr_un name{AF_UNIX, {}};
  text.copy(&name.sun_path[1], sizeof name.sun_path - 1);
  return action(socket, reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
}

bool at_port(int (*action)(int, const sockaddr*, socklen_t), int socket, std::uint16_t port) {
  return at_name(action, socket, "bmi-unix:" + std::to_string(port));
}

/// A dialler's socket has a name that starts with its id, so that a group knows at once whose it is.
bool name_after(method::DiallerId dialler, int socket) {
  return at_name(bind, socket, std::to_string(static_cast<std::uint64_t>(dialler)) + ":" + std::to_string(socket));
}

method::DiallerId dialler_named(const sockaddr_un& name) {
  std::uint64_t id = 0;
  std::from_chars(&name.sun_path[1], std::end(name.sun_path), id);
  return method::DiallerId{id};
}

struct IncomingSocket final : method::Incoming {
  IncomingSocket(int accepted, Address dialled) : socket(accepted), local(std::move(dialled)) {}
  Descriptor socket;
  Address local;
};

class UnixLink final : public method::Link {
 public:
  UnixLink(int poller, int socket, Address local, Address remote)
      : poller_(poller), socket_(socket), info_{"unix", std::move(local), std::move(remote), frame_bytes} {
    watch(EPOLL_CTL_ADD, EPOLLIN | EPOLLOUT);  // A new socket is writable, which brings on_open().
  }
  ~UnixLink() override {
    watch(EPOLL_CTL_DEL, 0);
    shutdown(socket_.number, SHUT_RDWR);  // A forked child may hold the socket too.
  }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }

  bool send(ConstBytes head, ConstBytes body) override {
    std::array<iovec, 2> parts{
        {{const_cast<std::byte*>(head.data()), head.size()}, {const_cast<std::byte*>(body.data()), body.size()}}};
    msghdr packet{};
    packet.msg_iov = parts.data();
    packet.msg_iovlen = parts.size();
    if (sendmsg(socket_.number, &packet, MSG_NOSIGNAL) >= 0) return true;
    watch(EPOLL_CTL_MOD, EPOLLIN | EPOLLOUT);  // The next poll finds room, or finds the socket closed.
    return false;
  }
  void flush() override {}
  bool drained() override { return true; }

  void on_ready(std::uint32_t ready, Bytes buffer) {
    if ((ready & EPOLLOUT) != 0) {
      watch(EPOLL_CTL_MOD, EPOLLIN);
      if (opened_) {
        events->on_room();
      } else {
        opened_ = true;
        events->on_open();
      }
    }
    for (int count = 0; opened_ && count < 16; ++count) {
      const ssize_t size = recv(socket_.number, buffer.data(), buffer.size(), 0);
      if (size < 0 && errno == ECONNRESET) continue;  // Reported once, ahead of the frames that remain.
      if (size < 0 && errno == EAGAIN) return;
      if (size <= 0) return events->on_failed({Errc::peer_lost, "the other end closed the connection"});
      events->on_frame(buffer.first(static_cast<std::size_t>(size)));
    }
  }

  method::LinkEvents* events = nullptr;

 private:
  void watch(int how, std::uint32_t wanted) {
    epoll_event event{wanted, {this}};
    epoll_ctl(poller_, how, socket_.number, &event);
  }

  int poller_;
  Descriptor socket_;
  method::LinkInfo info_;
  bool opened_ = false;
};

class UnixMethod final : public method::Method {
 public:
  Result<void> listen(const Address& address) override {
    std::uint16_t port = *address.port == 0 ? 49152 : *address.port;
    while (!at_port(bind, listener_.number, port)) {
      if (*address.port != 0 || errno != EADDRINUSE || ++port == 0) return last_error();
    }
    epoll_event event{EPOLLIN, {nullptr}};
    if (::listen(listener_.number, SOMAXCONN) != 0 ||
        epoll_ctl(poller_.number, EPOLL_CTL_ADD, listener_.number, &event) != 0) {
      return last_error();
    }
    addresses_ = {address_of(port)};
    return {};
  }
  std::vector<Address> addresses() override { return addresses_; }

  method::RoutePlan plan(std::span<const Address> remote) override {
    method::RoutePlan plan;
    for (const Address& address : remote) {
      if (address == address_of(address.port)) {
        plan.routes.push_back({"unix", address});
      } else {
        plan.ruled_out.push_back({"", address, "unix reaches only 127.0.0.1"});
      }
    }
    return plan;
  }

  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override {
    const int socket = make_socket();
    auto link = std::make_unique<UnixLink>(poller_.number, socket, address_of({}), route.remote);
    if (!name_after(route.dialler, socket) || !at_port(::connect, socket, *route.remote.port)) return last_error();
    link->events = &events;
    return std::unique_ptr<method::Link>(std::move(link));
  }

  bool dispatch_to(method::Dispatcher& dispatcher) override {
    dispatcher_ = &dispatcher;
    return true;
  }
  void adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) override {
    auto& incoming = static_cast<IncomingSocket&>(*connection);
    auto link = std::make_unique<UnixLink>(poller_.number, std::exchange(incoming.socket.number, -1), incoming.local,
                                           address_of({}));
    UnixLink& accepted = *link;
    accepted.events = &acceptor.accept(std::move(link));
  }

  bool poll(method::Scan /*scan*/, method::Acceptor& acceptor) override {
    std::array<epoll_event, 32> ready{};
    const int count = std::max(epoll_wait(poller_.number, ready.data(), ready.size(), 0), 0);
    for (const epoll_event& event : std::span(ready).first(static_cast<std::size_t>(count))) {
      if (event.data.ptr != nullptr) {
        static_cast<UnixLink*>(event.data.ptr)->on_ready(event.events, buffer_);
      } else {
        accept_one(acceptor);
      }
    }
    return count > 0;
  }
  bool arm() override { return true; }
  [[nodiscard]] int descriptor() const override { return poller_.number; }

 private:
  void accept_one(method::Acceptor& acceptor) {
    sockaddr_un from{};
    socklen_t length = sizeof from;
    const int socket =
        accept4(listener_.number, reinterpret_cast<sockaddr*>(&from), &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0) return;
    auto incoming = std::make_unique<IncomingSocket>(socket, addresses_.front());
    if (dispatcher_ == nullptr) return adopt(std::move(incoming), acceptor);
    dispatcher_->dispatch(dialler_named(from), std::move(incoming));
  }

  method::Dispatcher* dispatcher_ = nullptr;  ///< If it listens for a group.
  Descriptor poller_{epoll_create1(EPOLL_CLOEXEC)};
  Descriptor listener_{make_socket()};
  std::vector<Address> addresses_;
  std::array<std::byte, frame_bytes> buffer_{};
};

class UnixPlugin final : public method::Plugin {
 public:
  [[nodiscard]] Traits traits() const override { return {.default_port = 3337, .host_local = true}; }
  Result<std::unique_ptr<method::Method>> open(const Options& /*options*/) override {
    return std::unique_ptr<method::Method>(std::make_unique<UnixMethod>());
  }
  MethodSurvey survey(const Options& /*options*/) override { return {.rails = {{"unix", true, "reaches this host"}}}; }
};

}  // namespace

BMI_METHOD_PLUGIN(UnixPlugin)
