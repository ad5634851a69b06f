// The hosts and fabrics of a run, offered to the real core as its methods and its clock.
#pragma once

#include "runtime/platform.hpp"
#include "simulation/connection.hpp"

namespace sim {

class Method;

class Network {
 public:
  /// Draws up to three fabrics of the method "fast", and up to two of "slow".
  explicit Network(World& shared);

  [[nodiscard]] std::string address(std::size_t fabric, std::size_t host) const;
  [[nodiscard]] std::string addresses(std::size_t host) const;

  /// Breaks a connection, and tells one end or both.
  void cut_one();
  void take_down(Fabric& fabric, Clock::time_point until);
  /// Whether a link could still touch `memory`.
  [[nodiscard]] bool has_pinned(ConstBytes memory) const;

  World& world;
  std::vector<Fabric> fabrics;
  std::vector<std::shared_ptr<Connection>> connections;
  std::map<std::pair<std::size_t, std::size_t>, Method*> listeners;  ///< By fabric and host.
  std::size_t frames_built_in_place = 0;
};

class Host final : public bmi::core::Platform {
 public:
  Host(Network& shared, std::size_t own_number);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host();

  [[nodiscard]] Clock::time_point now() override { return network.world.now(); }
  [[nodiscard]] Clock::time_point coarse_now() override { return now() - now().time_since_epoch() % 4ms; }
  bmi::Result<method::Plugin*> load(const std::string& name) override;

  Network& network;
  const std::size_t number;
  bool powered = true;  ///< If not, its links end with no word to their peers.

 private:
  class Plugin;
  std::map<std::string, std::unique_ptr<Plugin>> plugins_;
};

}  // namespace sim
