// A file system of one server, with no thread, no network and a clock that only the test moves.
#pragma once

#include <random>
#include <server/upkeep/own_transport.hpp>
#include <server/upkeep/steward.hpp>

#include "must.hpp"

namespace test {

/// For one thread. A wait takes no real time.
class ManualRuntime final : public pfs::rpc::Runtime {
 public:
  explicit ManualRuntime(std::uint64_t seed = 1) : random_(seed) {}

  pfs::rpc::Instant now() override { return pfs::rpc::Instant(age_); }
  pfs::Time time_of_day() override { return {1'700'000'000 + (age_ + skew) / std::chrono::seconds(1)}; }
  std::uint64_t random() override { return random_(); }
  bool wait(pfs::rpc::Signal& signal, pfs::rpc::Duration limit) override {
    if (!signal.is_set()) age_ += limit;
    return signal.is_set();
  }
  std::unique_ptr<pfs::rpc::Thread> start(std::function<void()> /*work*/) override {
    throw std::logic_error("a manual runtime has no threads");
  }

  std::chrono::seconds skew{};  ///< Of the time of day.

 private:
  std::mt19937_64 random_;
  pfs::rpc::Duration age_{};
};

/// Its steward works only when it is told to, and can dial no other server.
class LoneServer {
 public:
  static constexpr std::chrono::seconds lease_term{10};

  /// Borrows `runtime`. The server is named s0.
  LoneServer(pfs::server::Backing backing, ManualRuntime& runtime)
      : service(must(pfs::server::Service::open(config, config.servers.front(), std::move(backing), {}, runtime))),
        hub(*service, config.network, {runtime, refuse_to_dial}) {
    identity = must(pfs::protocol::decode_reply<pfs::protocol::Join>(
        send({pfs::protocol::Op::join}, pfs::protocol::encode(pfs::protocol::Join{}))));
    steward_.emplace(*service->keeper(), runtime, std::make_unique<pfs::server::OwnTransport>(hub),
                     service->steward_has_work, nullptr);
    runtime.sleep(pfs::server::Delegations::longest_grant);
    work();
  }

  /// Fills in the header's file system and folder. The reply lasts until the next one, of any server.
  bmi::ConstBytes send(const pfs::protocol::Header& header, bmi::ConstBytes body) const {
    static std::vector<std::byte> memory(pfs::protocol::buffer_bytes);
    // Each session has a connection of its own. A sanitizer sees where the room ends.
    pfs::server::Exchange exchange{static_cast<pfs::server::ConnectionId>(header.id.session), stamp(header, body), body,
                                   std::span(memory).last(pfs::protocol::reply_room(header.op)), linked};
    service->serve(std::array{&exchange});
    return exchange.room.first(exchange.reply_bytes);
  }

  [[nodiscard]] pfs::protocol::Header stamp(pfs::protocol::Header header, bmi::ConstBytes body) const {
    header.file_system = identity.file_system;
    header.folder = identity.folder;
    return must(pfs::protocol::decode_request(
                    pfs::protocol::encode_request(header, pfs::protocol::split_body(header.op, body))))
        .header;
  }

  /// Lets the steward do all that is due.
  void work() {
    for (int turns = 0; turns < 10000; ++turns) {
      service->steward_has_work->take();
      if (steward_->turn() > pfs::rpc::Duration() && !service->steward_has_work->is_set()) return;
    }
    throw std::runtime_error("the steward never rests");
  }

  void pass(std::chrono::seconds time) {
    for (; time.count() > 0; --time) {
      hub.runtime().sleep(std::chrono::seconds(1));
      work();
    }
  }

  const pfs::Config config = make_config();
  std::unique_ptr<pfs::server::Service> service;
  pfs::server::OwnTransport::Hub hub;
  pfs::protocol::Hello::Reply identity;
  std::vector<pfs::server::ConnectionId> linked;

 private:
  static pfs::Config make_config() {
    pfs::Config made;
    made.network.timeout = lease_term;
    made.network.log = nullptr;
    made.servers.push_back({"s0", "tcp://127.0.0.1:1"});
    return made;
  }

  static pfs::Result<std::unique_ptr<pfs::rpc::Transport>> refuse_to_dial(const bmi::Options& /*network*/) {
    return pfs::Error{pfs::Errc::unreachable, "there is no network"};
  }

  std::optional<pfs::server::Steward> steward_;
};

}  // namespace test
