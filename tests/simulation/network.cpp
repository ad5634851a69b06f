#include "simulation/network.hpp"

#include <sys/eventfd.h>

#include <base/descriptor.hpp>
#include <list>

namespace sim {

using bmi::Address;
using bmi::Errc;
using bmi::Result;
using Side = Connection::Side;

namespace {

// Host H is 10.F.0.H on fabric F.
Address address_on(const Network& network, std::size_t fabric, std::size_t host) {
  return {network.fabrics[fabric].method, fmt::format("10.{}.0.{}", fabric, host), 1};
}
std::size_t fabric_of(const Address& address) { return std::stoul(address.host.substr(3)); }
std::size_t host_of(const Address& address) { return std::stoul(address.host.substr(7)); }

method::Bulk bulk_for(Style style, bool from_dialler) {
  if (style == Style::frames) return method::Bulk::frames;
  const bool reads = style == Style::memory || (style == Style::rdma && from_dialler);
  return reads ? method::Bulk::receiver_reads : method::Bulk::sender_writes;
}

}  // namespace

class Link;

/// What a method's links share.
struct Hub {
  Host& host;
  const bmi::Options& options;
  std::list<Link*> links;
  bool polling = false;
  std::optional<std::vector<std::byte>> lent;  ///< Between reserve() and commit().
};

class Link final : public method::Link {
 public:
  Link(Hub& hub, std::shared_ptr<Connection> connection, Side side, Address remote)
      : hub_(hub), connection_(std::move(connection)), side_(side) {
    const Fabric& fabric = connection_->fabric();
    info_ = {.device = fmt::format("rail{}", fabric_of(remote)),
             .local = address_on(hub.host.network, fabric_of(remote), hub.host.number),
             .remote = std::move(remote),
             .frame_bytes = fabric.frame_bytes,
             .inbound = bulk_for(fabric.style, side == Side::listener),
             .outbound = bulk_for(fabric.style, side == Side::dialler),
             .frames_can_win = fabric.frames_can_win};
    hub_.links.push_back(this);
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a shared_ptr owns every connection.
  ~Link() override {
    connection().close(side_, hub_.host.powered);
    hub_.links.remove(this);
  }

  void start(method::LinkEvents& events) { events_ = &events; }

  bool poll() {
    auto& events = connection_->end(side_).events;
    if (events.empty()) return false;
    for (std::size_t left = hub_.host.network.world.between(1, 16); left > 0 && !events.empty(); --left) {
      const auto event = std::move(events.front());
      events.pop_front();
      event(*events_);
    }
    return true;
  }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override { return connection().send(side_, head, body); }
  [[nodiscard]] bool send_bulk(ConstBytes head, ConstBytes body) override {
    return connection().send_bulk(side_, head, body);
  }
  void flush() override { connection().flush(side_); }
  [[nodiscard]] std::byte* reserve(std::size_t size) override {
    if (!connection().fabric().lends_room || !connection().has_room(side_)) return nullptr;
    return hub_.lent.emplace(size, std::byte{0xaa}).data();
  }
  void commit(std::size_t size) override {
    const auto frame = std::exchange(hub_.lent, std::nullopt);
    require(frame && frame->size() == size && send(*frame, {}), "a commit does not follow its reserve");
    flush();
    ++hub_.host.network.frames_built_in_place;
  }
  [[nodiscard]] bool drained() override { return connection().drained(side_); }

  Result<method::Region> pin(ConstBytes bytes, ConstBytes /*buffer*/, method::Access access) override {
    if (hub_.host.network.world.percent(connection().fabric().pin_failure_percent)) {
      return bmi::Error{Errc::no_resources, "cannot pin"};
    }
    const method::RegionId id{++last_key_};
    regions().emplace(id, Connection::Pinned{{const_cast<std::byte*>(bytes.data()), bytes.size()}, access});
    return method::Region{id, 0, last_key_};
  }

  void unpin(method::RegionId region) override {
    const auto pinned = regions().find(region);
    require(pinned != regions().end(), "a region was unpinned twice");
    if (pinned->second.revoked) return;  // Kept, to tell a late request from a wrong one.
    require(pinned->second.requests == 0, "a region was unpinned under a request");
    regions().erase(pinned);
  }

  [[nodiscard]] bool revoke(method::RegionId region) override {
    if (connection().fabric().style == Style::rdma) return false;
    connection().revoke(side_, region);
    return true;
  }

  void read(method::RequestId request, std::span<const method::LocalSegment> into,
            std::span<const method::RemoteSegment> from) override {
    require(info_.inbound == method::Bulk::receiver_reads, "a read on a link that takes none");
    connection().read(side_, request, into, from);
  }

  void write(method::RequestId request, std::span<const method::LocalSegment> from,
             std::span<const method::RemoteSegment> into) override {
    require(info_.outbound == method::Bulk::sender_writes, "a write on a link that takes none");
    connection().write(side_, request, from, into);
  }

  void check(Clock::time_point now) override {
    silent_since_ = connection().is_silent(side_) ? std::min(silent_since_, now) : Clock::time_point::max();
    if (now - method::silence_limit(hub_.options) >= silent_since_)
      connection().fail(side_, {Errc::timed_out, "silent"});
  }

 private:
  Connection& connection() {
    require(!hub_.polling, "the core called a link from inside an event");
    require(!hub_.lent, "the core made a call between a reserve and its commit");
    return *connection_;
  }
  std::map<method::RegionId, Connection::Pinned>& regions() { return connection().end(side_).regions; }

  Hub& hub_;
  std::shared_ptr<Connection> connection_;
  Side side_;
  method::LinkInfo info_;
  method::LinkEvents* events_ = nullptr;
  std::uint64_t last_key_ = 0;
  Clock::time_point silent_since_ = Clock::time_point::max();
};

/// A connection that no context has accepted yet.
struct Call final : method::Incoming {
  Call(Host& called, std::shared_ptr<Connection> made, Address caller, method::DiallerId id)
      : host(called), connection(std::move(made)), from(std::move(caller)), dialler(id) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a shared_ptr owns every connection.
  ~Call() override {
    if (connection) connection->close(Side::listener, host.powered);
  }

  Host& host;
  std::shared_ptr<Connection> connection;
  Address from;
  method::DiallerId dialler;
};

class Method final : public method::Method {
 public:
  Method(Host& host, const bmi::Options& options) : hub_{host, options}, network_(host.network) {}
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  ~Method() override {
    require(hub_.links.empty(), "a link outlived its method");
    std::erase_if(network_.listeners, [this](const auto& entry) { return entry.second == this; });
  }

  Result<void> listen(const Address& address) override {
    network_.listeners[{fabric_of(address), hub_.host.number}] = this;
    addresses_.push_back(address);
    return {};
  }
  [[nodiscard]] std::vector<Address> addresses() override { return addresses_; }

  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote) override {
    method::RoutePlan plan;
    for (const Address& address : remote) {
      if (network_.world.now() < network_.fabrics[fabric_of(address)].down_until) {
        plan.ruled_out.push_back({"", address, "the port is down"});
      } else {
        plan.routes.push_back({fmt::format("rail{}", fabric_of(address)), address});
      }
    }
    return plan;
  }

  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override {
    const std::size_t fabric = fabric_of(route.remote);
    if (network_.world.now() < network_.fabrics[fabric].down_until) return bmi::Error{Errc::unreachable, "port down"};
    const auto connection = std::make_shared<Connection>(network_.world, network_.fabrics[fabric]);
    network_.connections.push_back(connection);
    connection->carry(Side::dialler, 0,
                      [&network = network_, &made = *connection, fabric, to = host_of(route.remote),
                       from = address_on(network_, fabric, hub_.host.number), dialler = route.dialler] {
                        const auto listener = network.listeners.find({fabric, to});
                        if (listener != network.listeners.end())
                          return listener->second->take_call(made, from, dialler);
                        made.fail(Side::dialler,
                                  {made.fabric().style == Style::rdma ? Errc::unreachable : Errc::refused, "refused"});
                      });
    connection->flush(Side::dialler);
    auto link = std::make_unique<Link>(hub_, connection, Side::dialler, route.remote);
    link->start(events);
    return std::unique_ptr<method::Link>(std::move(link));
  }

  [[nodiscard]] bool dispatch_to(method::Dispatcher& dispatcher) override {
    dispatcher_ = &dispatcher;
    return true;
  }

  void adopt(std::unique_ptr<method::Incoming> connection, method::Acceptor& acceptor) override {
    Call& call = static_cast<Call&>(*connection);
    auto link = std::make_unique<Link>(hub_, std::move(call.connection), Side::listener, call.from);
    Link& accepted = *link;
    accepted.start(acceptor.accept(std::move(link)));
    network_.world.after(1us, [] {});
  }

  bool poll(method::Scan /*scan*/, method::Acceptor& acceptor) override {
    bool happened = !backlog_.empty();
    hub_.polling = true;
    for (std::unique_ptr<Call>& call : std::exchange(backlog_, {})) {
      const method::DiallerId dialler = call->dialler;
      if (dispatcher_ != nullptr) {
        dispatcher_->dispatch(dialler, std::move(call));
      } else {
        adopt(std::move(call), acceptor);
      }
    }
    for (Link* link : hub_.links) happened = link->poll() || happened;
    hub_.polling = false;
    if (happened) network_.world.after(1us, [] {});                             // A batch may have left events behind.
    if (happened && dispatcher_ != nullptr) network_.world.after(60us, [] {});  // For the contexts' next scan.
    return happened;
  }

  [[nodiscard]] bool arm() override { return false; }
  [[nodiscard]] int descriptor() const override { return never_ready_.get(); }
  void tick(Clock::time_point /*now*/) override {}

 private:
  void take_call(Connection& connection, const Address& from, method::DiallerId dialler) {
    backlog_.push_back(std::make_unique<Call>(hub_.host, connection.shared_from_this(), from, dialler));
    connection.open();
  }

  Hub hub_;
  Network& network_;
  std::vector<Address> addresses_;
  std::vector<std::unique_ptr<Call>> backlog_;
  method::Dispatcher* dispatcher_ = nullptr;
  base::Descriptor never_ready_{eventfd(0, EFD_CLOEXEC)};
};

class Host::Plugin final : public method::Plugin {
 public:
  explicit Plugin(Host& host) : host_(host) {}
  [[nodiscard]] Traits traits() const override { return {}; }
  Result<std::unique_ptr<method::Method>> open(const bmi::Options& options) override {
    return std::unique_ptr<method::Method>(std::make_unique<Method>(host_, options));
  }
  [[nodiscard]] bmi::MethodSurvey survey(const bmi::Options& /*options*/) override { return {}; }

 private:
  Host& host_;
};

Host::Host(Network& shared, std::size_t own_number) : network(shared), number(own_number) {}
Host::~Host() = default;

Result<method::Plugin*> Host::load(const std::string& name) {
  return plugins_.try_emplace(name, std::make_unique<Plugin>(*this)).first->second.get();
}

// ---- Fabrics and their faults ----

Network::Network(World& shared) : world(shared) {
  for (const auto& [name, count] : {std::pair("fast", world.between(1, 3)), std::pair("slow", world.between(0, 2))}) {
    const auto style = world.percent(40) ? Style::rdma : static_cast<Style>(world.below(4));
    const std::size_t frame_bytes = world.percent(30) ? method::min_frame_bytes : world.between(8 * kib, 64 * kib);
    const std::size_t pin_failure_percent = world.percent(70) ? 0 : world.below(101);
    for (std::size_t made = 0; made < count; ++made) {
      fabrics.push_back({name, style, frame_bytes, world.percent(30) ? 1 : world.below(256 * kib) + 1,
                         1us + world.up_to(10ms), std::size_t{4} << world.below(9), pin_failure_percent,
                         world.percent(85), world.percent(30)});
    }
  }
}

std::string Network::address(std::size_t fabric, std::size_t host) const {
  return to_string(address_on(*this, fabric, host));
}

std::string Network::addresses(std::size_t host) const {
  std::string text = address(0, host);
  for (std::size_t fabric = 1; fabric < fabrics.size(); ++fabric) text += "," + address(fabric, host);
  return text;
}

void Network::cut_one() {
  std::erase_if(connections, [](const auto& connection) { return connection.use_count() == 1; });
  if (connections.empty()) return;
  Connection& victim = *connections[world.below(connections.size())];
  const std::size_t told = world.below(3);
  world.trace("cutting a link on fabric {}", &victim.fabric() - fabrics.data());
  if (told != 0) victim.fail(Side::dialler, {Errc::unreachable, "cut"});
  if (told != 1) victim.fail(Side::listener, {Errc::unreachable, "cut"});
}

void Network::take_down(Fabric& fabric, Clock::time_point until) {
  fabric.down_until = std::max(fabric.down_until, until);
  for (const auto& connection : connections) {
    if (&connection->fabric() != &fabric) continue;
    for (const Side side : {Side::dialler, Side::listener}) connection->fail(side, {Errc::unreachable, "port down"});
  }
}

bool Network::has_pinned(ConstBytes memory) const {
  for (const auto& connection : connections) {
    for (const Side side : {Side::dialler, Side::listener}) {
      for (const auto& [id, pinned] : connection->end(side).regions) {
        const std::byte* const start = pinned.bytes.data();
        if (!pinned.revoked && start >= memory.data() && start < memory.data() + memory.size()) return true;
      }
    }
  }
  return false;
}

}  // namespace sim
