#include "simulation/speed/network.hpp"

#include <sys/eventfd.h>

#include <base/descriptor.hpp>

namespace sim::speed {
namespace {

using bmi::Address;
using bmi::Result;

/// Longer than the message that makes the core dial more rails, so that the next one finds them unmeasured.
constexpr auto dial_time = 50ms;

Side other(Side side) { return side == dialler ? listener : dialler; }
std::size_t rail_of(const Address& address) { return std::stoul(address.host.substr(3)); }

std::size_t size_of(std::span<const method::RemoteSegment> segments) {
  std::size_t bytes = 0;
  for (const auto& segment : segments) bytes += segment.size;
  return bytes;
}

class Link final : public method::Link {
 public:
  Link(Network& network, Connection& connection, Side side) : network_(network), connection_(connection), side_(side) {
    const auto bulk_to = [](Side to) {
      return to == listener ? method::Bulk::receiver_reads : method::Bulk::sender_writes;
    };
    info_ = {.device = connection.device,
             .local = Network::address(connection.rail, side),
             .remote = Network::address(connection.rail, other(side)),
             .frame_bytes = 4 * kib,
             .inbound = bulk_to(side),
             .outbound = bulk_to(other(side)),
             .gigabits = rail().claimed_gigabits};
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() override { connection_.ends[side_].events = nullptr; }

  void start(method::LinkEvents& events) { connection_.ends[side_].events = &events; }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  void flush() override {}
  [[nodiscard]] bool drained() override { return true; }

  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override {
    std::vector<std::byte> frame(head.size() + body.size());
    std::ranges::copy(body, std::ranges::copy(head, frame.begin()).out);
    carry(frame.size(), raise(other(side_), [frame](method::LinkEvents& events) { events.on_frame(frame); }));
    return true;
  }

  Result<method::Region> pin(ConstBytes /*bytes*/, ConstBytes /*buffer*/, method::Access /*access*/) override {
    return method::Region{};
  }

  void read(method::RequestId request, std::span<const method::LocalSegment> /*into*/,
            std::span<const method::RemoteSegment> from) override {
    Connection::End& far = connection_.ends[other(side_)];
    carry(0, [&wire = network_.wires[connection_.rail][other(side_)], &flow = rail().is_shaped ? far.sent : far.answers,
              bytes = size_of(from), done = raise_done(request)] { wire.carry(flow, bytes, done); });
  }

  void write(method::RequestId request, std::span<const method::LocalSegment> /*from*/,
             std::span<const method::RemoteSegment> into) override {
    carry(size_of(into),
          [&world = network_.world, back = rail().latency, done = raise_done(request)] { world.after(back, done); });
  }

 private:
  [[nodiscard]] const Rail& rail() const { return network_.rails[connection_.rail]; }

  void carry(std::size_t bytes, std::function<void()> arrival) {
    network_.wires[connection_.rail][side_].carry(connection_.ends[side_].sent, bytes, std::move(arrival));
  }

  /// Returns a call of Network::raise(), to be made when something arrives.
  [[nodiscard]] std::function<void()> raise(Side side, std::function<void(method::LinkEvents&)> event) const {
    return [&network = network_, &connection = connection_, side, event = std::move(event)] {
      network.raise(connection, side, event);
    };
  }

  [[nodiscard]] std::function<void()> raise_done(method::RequestId request) const {
    return raise(side_, [request](method::LinkEvents& events) { events.on_done(request, true); });
  }

  Network& network_;
  Connection& connection_;
  Side side_;
  method::LinkInfo info_;
};

class Method final : public method::Method {
 public:
  Method(Network& network, Side side) : network_(network), side_(side) {}

  Result<void> listen(const Address& address) override {
    addresses_.push_back(address);
    return {};
  }
  [[nodiscard]] std::vector<Address> addresses() override { return addresses_; }

  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override {
    method::RoutePlan plan;
    for (const Address& address : remote) {
      const Rail& rail = network_.rails[rail_of(address)];
      const unsigned devices = rail.hides_sharing ? rail.links : 1;
      for (unsigned device = 0; device < devices; ++device) {
        plan.routes.push_back({.device = fmt::format("rail{}.{}", rail_of(address), device),
                               .remote = address,
                               .links = rail.links / devices});
      }
    }
    return plan;
  }

  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override {
    const std::size_t rail = rail_of(route.remote);
    Connection& connection = network_.connections.emplace_back();
    connection.rail = rail;
    connection.device = route.device;
    const auto accept = [&network = network_, &connection](method::Acceptor& acceptor) {
      auto link = std::make_unique<Link>(network, connection, listener);
      Link& accepted = *link;
      accepted.start(acceptor.accept(std::move(link)));
      for (const Side side : {dialler, listener}) network.raise(connection, side, &method::LinkEvents::on_open);
    };
    network_.world.after(dial_time, [&network = network_, accept] { network.pending[listener].emplace_back(accept); });
    auto link = std::make_unique<Link>(network_, connection, dialler);
    link->start(events);
    return std::unique_ptr<method::Link>(std::move(link));
  }

  bool poll(method::Scan /*scan*/, method::Acceptor& acceptor) override {
    auto& pending = network_.pending[side_];
    const bool happened = !pending.empty();
    for (const auto& event : std::exchange(pending, {})) event(acceptor);
    return happened;
  }

  [[nodiscard]] bool arm() override { return false; }
  [[nodiscard]] int descriptor() const override { return never_ready_.get(); }

 private:
  Network& network_;
  Side side_;
  std::vector<Address> addresses_;
  base::Descriptor never_ready_{eventfd(0, EFD_CLOEXEC)};
};

}  // namespace

Network::Network(World& shared, std::vector<Rail> all_rails) : world(shared), rails(std::move(all_rails)) {
  for (const Rail& rail : rails) wires.push_back({Wire(world, rail), Wire(world, rail)});
}

void Network::raise(Connection& connection, Side side, std::function<void(method::LinkEvents&)> event) {
  pending[side].emplace_back([&end = connection.ends[side], event = std::move(event)](method::Acceptor& /*acceptor*/) {
    if (end.events != nullptr) event(*end.events);
  });
}

Address Network::address(std::size_t rail, Side side) {
  return {method_name, fmt::format("10.{}.0.{}", rail, side == listener ? 1 : 2), 1};
}

Result<std::unique_ptr<method::Method>> Host::open(const bmi::Options& /*options*/) {
  return std::unique_ptr<method::Method>(std::make_unique<Method>(network_, side_));
}

}  // namespace sim::speed
