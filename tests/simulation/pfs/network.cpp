#include "network.hpp"

#include "transport.hpp"

namespace sim {

rpc::Environment Network::environment_of(Process& process) {
  return {process, [this, &process](const bmi::Options& /*network*/) {
            return Result<std::unique_ptr<rpc::Transport>>(open_transport(*this, process));
          }};
}

Instant Network::healed_at(Host one, Host other) const {
  const auto found = partitions_.find(std::minmax(one, other));
  return found == partitions_.end() ? Instant{} : found->second;
}

void Network::partition(Host one, Host other, Duration time) {
  partitions_[std::minmax(one, other)] = std::max(healed_at(one, other), stage_.world.now() + time);
}

std::shared_ptr<Connection> Network::dial(Host from, const std::string& address) {
  const auto found = listeners_.find(address);
  if (found == listeners_.end() || !found->second->is_responsive()) return nullptr;
  if (healed_at(from, found->second->host()) > stage_.world.now()) return nullptr;
  return std::make_shared<Connection>(found->second, from);
}

bool Network::is_passable(const Connection& connection) const {
  return connection.server->is_responsive() &&
         healed_at(connection.client, connection.server->host()) <= stage_.world.now();
}

void Network::carry(const Connection& connection, std::function<void()> arrive) {
  World& world = stage_.world;
  const Instant start = std::max(world.now(), healed_at(connection.client, connection.server->host()));
  world.at(start + 10us + world.up_to(stage_.longest_delay), std::move(arrive));
}

// A change or a discard that comes late is of special interest.
bool Network::breaks_connection(protocol::Op op) {
  const bool is_of_interest = op == protocol::Op::change || op == protocol::Op::discard;
  return stage_.world.now() < flaky_until_ && stage_.world.percent(is_of_interest ? 30 : 6);
}

}  // namespace sim
