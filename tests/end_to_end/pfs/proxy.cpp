#include "proxy.hpp"

#include <array>
#include <bmi/address.hpp>
#include <list>
#include <support/must.hpp>

namespace test {
namespace {

struct Direction {
  std::shared_ptr<base::Descriptor> from;
  std::shared_ptr<base::Descriptor> to;
  std::string waiting;
  std::string recent;  ///< So that a marker is found even if it comes in two parts.

  /// Returns whether it is still open.
  bool pump(const std::string& marker) {
    if (waiting.empty()) {
      std::array<char, 65536> piece{};
      const ssize_t count = recv(from->get(), piece.data(), piece.size(), MSG_DONTWAIT);
      if (count <= 0) return count < 0 && errno == EAGAIN;
      waiting.assign(piece.data(), static_cast<std::size_t>(count));
      const std::string seen = recent + waiting;
      if (const std::size_t at = seen.find(marker); at != std::string::npos)
        waiting[at + marker.size() - 1 - recent.size()] ^= 1;
      recent = seen.substr(seen.size() - std::min(seen.size(), marker.size() - 1));
    }
    const ssize_t count = send(to->get(), waiting.data(), waiting.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0) waiting.erase(0, static_cast<std::size_t>(count));
    return count > 0 || errno == EAGAIN;
  }
};

}  // namespace

FlippingProxy::FlippingProxy(const std::string& server, std::string marker)
    : marker_(std::move(marker)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  const bmi::Address target = must(bmi::parse_addresses(server)).front();
  server_ = base::SocketAddress::parse(target.host, target.port.value()).value();
  sockaddr bound{};
  socklen_t length = sizeof bound;
  if (bind(listener_.get(), server_.with_port(0).get(), server_.length()) != 0 || listen(listener_.get(), 8) != 0 ||
      getsockname(listener_.get(), &bound, &length) != 0) {
    throw std::system_error(errno, std::generic_category(), "the proxy cannot listen");
  }
  own_ = base::SocketAddress::from(&bound).value();
  thread_ = std::jthread([this](const std::stop_token& stop) { relay(stop); });
}

std::string FlippingProxy::address() const { return "tcp://" + own_.host() + ":" + std::to_string(own_.port()); }

void FlippingProxy::relay(const std::stop_token& stop) const {
  std::list<Direction> directions;
  while (!stop.stop_requested()) {
    if (auto near = std::make_shared<base::Descriptor>(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        *near) {
      auto far = std::make_shared<base::Descriptor>(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
      if (connect(far->get(), server_.get(), server_.length()) == 0)
        directions.insert(directions.end(), {{near, far}, {far, near}});
    }
    directions.remove_if([this](Direction& direction) {
      const bool is_open = direction.pump(marker_);
      if (!is_open) shutdown(direction.to->get(), SHUT_WR);
      return !is_open;
    });
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace test
