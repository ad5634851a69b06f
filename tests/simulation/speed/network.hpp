// Two hosts and the rails between them, offered to the real core as a method that never fails. As on RDMA, the
// listener reads and writes. Bulk data takes its time, but is not copied: the seeded simulation checks the bytes.
#pragma once

#include <bmi/method.hpp>

#include "runtime/platform.hpp"
#include "simulation/speed/wire.hpp"

namespace sim::speed {

namespace method = bmi::method;

enum Side : std::size_t { dialler, listener };

struct Connection {
  struct End {
    Flow sent;
    Flow answers;  ///< To the other end's reads.
    method::LinkEvents* events = nullptr;
  };
  std::size_t rail = 0;
  std::string device;
  std::array<End, 2> ends;
};

struct Network {
  static constexpr const char* method_name = "model";

  Network(World& shared, std::vector<Rail> all_rails);

  [[nodiscard]] static bmi::Address address(std::size_t rail, Side side);
  /// Leaves `event` for the next poll of `side`.
  void raise(Connection& connection, Side side, std::function<void(method::LinkEvents&)> event);

  World& world;
  std::vector<Rail> rails;
  std::deque<std::array<Wire, 2>> wires;  ///< By rail, and by the side that sends.
  std::deque<Connection> connections;
  /// What each side's next poll does.
  std::array<std::vector<std::function<void(method::Acceptor&)>>, 2> pending;
};

class Host final : public bmi::core::Platform, private method::Plugin {
 public:
  Host(Network& network, Side side) : network_(network), side_(side) {}

  [[nodiscard]] Clock::time_point now() override { return network_.world.now(); }
  [[nodiscard]] Clock::time_point coarse_now() override { return now() - now().time_since_epoch() % 4ms; }
  bmi::Result<method::Plugin*> load(const std::string& /*name*/) override { return static_cast<Plugin*>(this); }

 private:
  [[nodiscard]] Traits traits() const override { return {}; }
  bmi::Result<std::unique_ptr<method::Method>> open(const bmi::Options& options) override;
  [[nodiscard]] bmi::MethodSurvey survey(const bmi::Options& /*options*/) override { return {}; }

  Network& network_;
  Side side_;
};

}  // namespace sim::speed
