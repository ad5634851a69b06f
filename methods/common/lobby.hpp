// Where a group's listener keeps accepted sockets until their first bytes say who has dialled. It only peeks, so the
// context that adopts a socket reads it from the start.
#pragma once

#include <bmi/method.hpp>
#include <functional>
#include <list>

#include "common/socket_set.hpp"

namespace bmi::method {

struct IncomingSocket final : Incoming {
  IncomingSocket(base::Descriptor accepted, std::uint16_t dialled) : socket(std::move(accepted)), port(dialled) {}

  base::Descriptor socket;
  std::uint16_t port;  ///< For a method whose sockets do not know which port was dialled.
};

class Lobby {
 public:
  /// Is given a socket's first bytes, and returns nothing if it needs more. It must not need more than `peek_bytes`.
  using Identify = std::function<std::optional<DiallerId>(ConstBytes)>;
  static constexpr std::size_t peek_bytes = 64;

  Lobby(Dispatcher& dispatcher, Identify identify) : dispatcher_(dispatcher), identify_(std::move(identify)) {}

  /// Makes `outer`'s descriptor readable whenever there is something to poll here.
  template <class Owner>
  [[nodiscard]] bool open(SocketSet<Owner>& outer) {
    return sockets_.open() && outer.add(sockets_.descriptor(), EPOLLIN, nullptr);
  }

  void add(base::Descriptor socket, std::uint16_t port = 0) {
    if (waiting_.size() == max_waiting) drop(waiting_.front());
    Waiting& added = waiting_.emplace_back(Waiting{std::move(socket), port, Clock::now() + patience, {}});
    added.place = std::prev(waiting_.end());
    // Edge-triggered, as bytes that were only peeked at stay readable.
    const bool is_watched = sockets_.add(added.socket.get(), EPOLLIN | EPOLLRDHUP | EPOLLET, &added);
    if (!is_watched) drop(added);
  }

  void poll() {
    sockets_.poll([this](Waiting& waiting, std::uint32_t ready) { on_ready(waiting, ready); },
                  [](base::Descriptor /*never listens*/) {});
  }

  void tick(Clock::time_point now) {
    while (!waiting_.empty() && waiting_.front().give_up_at < now) drop(waiting_.front());
  }

 private:
  /// Above any burst of honest clients. Past it the oldest is dropped, and an honest one dials again.
  static constexpr std::size_t max_waiting = 1024;
  static constexpr std::chrono::seconds patience{5};

  struct Waiting {
    base::Descriptor socket;
    std::uint16_t port;
    Clock::time_point give_up_at;
    std::list<Waiting>::iterator place;
  };

  void on_ready(Waiting& waiting, std::uint32_t ready) {
    // A dialler that has hung up will not finish its handshake.
    if (ready != EPOLLIN) return drop(waiting);
    std::array<std::byte, peek_bytes> first;
    const ssize_t size = recv(waiting.socket.get(), first.data(), first.size(), MSG_PEEK);
    if (size <= 0) return;
    const std::optional<DiallerId> dialler = identify_(std::span(first).first(static_cast<std::size_t>(size)));
    if (!dialler) return;
    const std::uint16_t port = waiting.port;
    dispatcher_.dispatch(*dialler, std::make_unique<IncomingSocket>(take(waiting), port));
  }

  base::Descriptor take(Waiting& waiting) {
    sockets_.remove(waiting.socket.get());
    base::Descriptor socket = std::move(waiting.socket);
    waiting_.erase(waiting.place);
    return socket;
  }
  void drop(Waiting& waiting) { take(waiting); }

  Dispatcher& dispatcher_;
  Identify identify_;
  SocketSet<Waiting> sockets_;
  std::list<Waiting> waiting_;  ///< Oldest first.
};

}  // namespace bmi::method
