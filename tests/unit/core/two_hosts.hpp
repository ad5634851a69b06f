// A client and a server, each a real Engine, on a clock and a network that do only what a test tells them to.
#pragma once

#include <sys/eventfd.h>

#include <base/descriptor.hpp>
#include <catch2/catch.hpp>
#include <list>
#include <set>

#include "api/engine.hpp"
#include "support/must.hpp"

namespace two_hosts {

using namespace std::chrono_literals;
using namespace bmi;
using namespace bmi::core;

/// Names a route as "DEVICE>HOST".
inline std::string name_of(const method::Route& route) { return route.device + ">" + route.remote.host; }

class Socket;

/// What lies between the two hosts. Their methods are "fast" and "slow", whose own hosts start with "own_".
struct Network {
  struct Dial {
    std::string route;
    Clock::time_point at;
  };

  Clock::time_point now{1h};
  std::vector<Address> advertised;          ///< By the server.
  std::vector<method::Route> routes;        ///< The client plans those that lead to an address which it knows.
  std::set<std::string> working;            ///< Routes, by name. The others are silent, unless they are `failing`.
  std::map<std::string, Errc> failing;      ///< Routes on which a dial fails at once.
  std::map<std::string, double> gigabits;   ///< Of the server's ports, by host. Others match the client's.
  std::map<std::string, NameAnswer> names;  ///< What the name server says. It is silent on any other name.
  std::vector<std::shared_ptr<NameQuery>> queries;  ///< All so far.
  std::set<std::string> lacking;                    ///< Hosts that cannot be listened on.
  std::map<std::string, Address> forwarded;         ///< By the host that is dialled, the address that the server sees.
  bool is_host_local = false;
  bool holds_new_sockets = false;
  std::function<void()> before_client_polls;
  bool has_raised_events = false;
  std::vector<Dial> dials;
  std::list<Socket*> sockets;
  std::vector<std::unique_ptr<Socket>> backlog;  ///< For the server to accept.
};

/// One end of a connection.
class Socket final : public method::Link {
 public:
  Socket(Network& network, std::string route_name, Role end, method::LinkInfo info)
      : route(std::move(route_name)), role(end), network_(network), info_(std::move(info)) {
    network_.sockets.push_back(this);
    is_held = network_.holds_new_sockets;
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() override {
    network_.sockets.remove(this);
    if (other_ == nullptr) return;
    other_->other_ = nullptr;
    other_->fail(Errc::peer_lost);
  }

  void open_to(Socket& other) {
    other_ = &other;
    due_.emplace_back([](method::LinkEvents& to) { to.on_open(); });
  }
  void fail(Errc code) {
    due_.emplace_back([code](method::LinkEvents& to) { to.on_failed({code, "it broke"}); });
  }
  bool raise_events() {
    const auto due = std::exchange(due_, {});
    for (const auto& event : due) event(*events);
    return !due.empty();
  }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  bool send(ConstBytes head, ConstBytes body) override {
    std::vector<std::byte> frame(head.size() + body.size());
    std::ranges::copy(body, std::ranges::copy(head, frame.begin()).out);
    if (other_ != nullptr) other_->due_.emplace_back([frame](method::LinkEvents& to) { to.on_frame(frame); });
    return true;
  }
  void flush() override {}
  bool drained() override { return true; }

  const std::string route;
  const Role role;
  method::LinkEvents* events = nullptr;  ///< Null until it is accepted.
  bool is_held = false;                  ///< Its events wait.

 private:
  Network& network_;
  method::LinkInfo info_;
  Socket* other_ = nullptr;
  std::vector<std::function<void(method::LinkEvents&)>> due_;
};

class Method final : public method::Method {
 public:
  Method(Network& network, std::string name, Role role) : network_(network), name_(std::move(name)), role_(role) {}

  Result<void> listen(const Address& address) override {
    if (network_.lacking.contains(address.host)) return Error{Errc::unreachable, "this host lacks " + address.host};
    listening_.push_back(address);
    return {};
  }
  std::vector<Address> addresses() override { return listening_; }
  std::vector<Address> advertised() override {
    std::vector<Address> own;
    std::ranges::copy_if(network_.advertised, std::back_inserter(own),
                         [&](const Address& address) { return role_ == Role::listener && address.method == name_; });
    return own;
  }
  [[nodiscard]] bool is_own_host(std::string_view host) const override { return host.starts_with("own_"); }

  method::RoutePlan plan(std::span<const Address> remote) override {
    method::RoutePlan plan;
    std::ranges::copy_if(network_.routes, std::back_inserter(plan.routes),
                         [&](const method::Route& route) { return std::ranges::count(remote, route.remote) > 0; });
    return plan;
  }

  Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override {
    const std::string name = name_of(route);
    const std::string& host = route.remote.host;
    network_.dials.push_back({name, network_.now});
    const Address local{name_, route.device, 1};
    const double gigabits = network_.gigabits.contains(host) ? network_.gigabits.at(host) : route.gigabits;
    auto near = std::make_unique<Socket>(
        network_, name, Role::dialler,
        method::LinkInfo{.device = route.device, .local = local, .remote = route.remote, .gigabits = gigabits});
    near->events = &events;
    if (network_.failing.contains(name)) {
      near->fail(network_.failing.at(name));
    } else if (network_.working.contains(name)) {
      const Address inner = network_.forwarded.contains(host) ? network_.forwarded.at(host) : route.remote;
      auto far = std::make_unique<Socket>(
          network_, name, Role::listener,
          method::LinkInfo{.device = host, .local = inner, .remote = local, .gigabits = gigabits});
      near->open_to(*far);
      far->open_to(*near);
      network_.backlog.push_back(std::move(far));
    }
    return std::unique_ptr<method::Link>(std::move(near));
  }

  bool poll(method::Scan /*scan*/, method::Acceptor& acceptor) override {
    if (role_ == Role::dialler && network_.before_client_polls) network_.before_client_polls();
    const auto is_ours = [&](const Socket& socket) {
      return socket.role == role_ && socket.info().local.method == name_;
    };
    for (auto& waiting : network_.backlog) {
      Socket& socket = *waiting;
      if (is_ours(socket)) socket.events = &acceptor.accept(std::move(waiting));
    }
    std::erase(network_.backlog, nullptr);
    bool happened = false;
    for (Socket* socket : network_.sockets) {
      if (is_ours(*socket) && !socket->is_held) happened = socket->raise_events() || happened;
    }
    network_.has_raised_events = network_.has_raised_events || happened;
    return happened;
  }
  bool arm() override { return false; }
  [[nodiscard]] int descriptor() const override { return never_ready_.get(); }

 private:
  Network& network_;
  std::string name_;
  Role role_;
  std::vector<Address> listening_;
  base::Descriptor never_ready_{eventfd(0, EFD_CLOEXEC)};
};

/// The platform of the host that plays `role`.
class Host final : public Platform, private method::Plugin {
 public:
  Host(Network& network, Role role) : network_(network), role_(role) {}

  std::unique_ptr<Engine> open_engine(Options options) { return test::must(try_open(std::move(options))); }
  Result<std::unique_ptr<Engine>> try_open(Options options) {
    options.methods = {"fast", "slow"};
    options.auth = Auth::none;
    options.log = [this](LogLevel level, std::string_view line) {
      if (level == LogLevel::warning) warnings.emplace_back(line);
    };
    return Engine::open(std::move(options), *this);
  }

  std::vector<std::string> warnings;

 private:
  Clock::time_point now() override { return network_.now; }
  Result<method::Plugin*> load(const std::string& name) override {
    loaded_ = name;
    return static_cast<method::Plugin*>(this);
  }
  void resolve(const std::shared_ptr<NameQuery>& query) override {
    network_.queries.push_back(query);
    if (network_.names.contains(query->name())) query->finish(network_.names.at(query->name()));
  }
  [[nodiscard]] Traits traits() const override { return {.default_port = 1, .host_local = network_.is_host_local}; }
  Result<std::unique_ptr<method::Method>> open(const Options& /*options*/) override {
    return std::unique_ptr<method::Method>(std::make_unique<Method>(network_, loaded_, role_));
  }
  MethodSurvey survey(const Options& /*options*/) override { return {}; }

  Network& network_;
  Role role_;
  std::string loaded_;  ///< The method that is opened next.
};

using Names = std::vector<std::string>;

struct TwoHosts {
  TwoHosts() = default;
  TwoHosts(const TwoHosts&) = delete;
  TwoHosts& operator=(const TwoHosts&) = delete;
  ~TwoHosts() { network.backlog.clear(); }

  /// Gives the client `route`, and the server its address.
  void add_silent(const method::Route& route) {
    network.routes.push_back(route);
    if (std::ranges::count(network.advertised, route.remote) == 0) network.advertised.push_back(route.remote);
  }
  void add_working(const method::Route& route) {
    add_silent(route);
    network.working.insert(name_of(route));
  }

  void start_server() { server = server_host.open_engine({.listen = "slow://*"}); }

  /// Opens both ends, and has the client wait for a message from `given`.
  void start(std::string_view given, Options options = {}) {
    start_server();
    client = client_host.open_engine(std::move(options));
    peer = test::must(client->peers().lookup(given));
    await_message();
    run_for(0s);
  }

  void await_message() const { test::must(client->post(Op::Kind::receive, peer, Tag{1}, ConstBytes(), {})); }

  /// Offers enough bulk data for the client to want every rail.
  void offer_bulk() {
    test::must(client->post(Op::Kind::send, peer, Tag{2}, ConstBytes(bulk), {}));
    run_for(0s);
  }

  /// Frames take no time to cross.
  void run_for(Clock::duration time) {
    for (const auto end = network.now + time;; network.now = std::min(end, network.now + 10ms)) {
      for (int quiet_rounds = 0; quiet_rounds < 2;) {
        network.has_raised_events = false;
        for (Completion done; client->test({&done, 1}) == 1;) completions.push_back(done);
        if (server && server_polls) (void)server->test({});
        quiet_rounds = network.has_raised_events ? 0 : quiet_rounds + 1;
      }
      client->loop().check_invariants();
      if (network.now == end) return;
    }
  }

  /// Breaks the links of `route`, which is silent from now on.
  void cut(const std::string& route) {
    network.working.erase(route);
    for (Socket* socket : network.sockets) {
      if (socket->route == route) socket->fail(Errc::unreachable);
    }
  }

  [[nodiscard]] const PeerEntry& entry() const { return *client->peers().find(peer); }

  /// The route of each link of the client's channel, sorted.
  [[nodiscard]] Names links() const {
    Names names;
    if (const Channel* const channel = entry().live_channel()) {
      for (const Link* link : channel->links().all())
        names.push_back(name_of({link->info().device, link->info().remote}));
    }
    std::ranges::sort(names);
    return names;
  }

  /// The route of each dial since the last call.
  Names take_dials() {
    Names names;
    for (const auto& dial : std::exchange(network.dials, {})) names.push_back(dial.route);
    return names;
  }

  Network network;
  Host client_host{network, Role::dialler};
  Host server_host{network, Role::listener};
  std::vector<std::byte> bulk = std::vector<std::byte>(std::size_t{1} << 20U);
  std::unique_ptr<Engine> client;
  std::unique_ptr<Engine> server;
  bool server_polls = true;
  PeerId peer{};
  std::vector<Completion> completions;
};

}  // namespace two_hosts
