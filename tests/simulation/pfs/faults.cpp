#include "faults.hpp"

namespace sim {
namespace {

/// A server that is back has been found and has joined within this time.
constexpr Duration recovery_time = 3s;
/// A disk that has failed gets no new data for so long.
constexpr Duration disk_probation = 5s;
/// A restart that takes no longer must make no call fail.
constexpr Duration quick_restart = 500ms;

}  // namespace

Faults::Faults(Network& network, ServerHosts& servers, const ClientProcesses& clients, Excuses& excuses)
    : network_(network), stage_(network.stage()), servers_(servers), clients_(clients), excuses_(excuses) {
  while (kinds_.empty()) {
    for (std::uint8_t kind = 0; Kind{kind} != Kind::count; ++kind) {
      if (stage_.world.percent(Kind{kind} == Kind::flaky_network ? 60 : 35)) kinds_.push_back(Kind{kind});
    }
  }
}

void Faults::strike_soon() { strike_soon(kinds_[stage_.world.below(kinds_.size())]); }

void Faults::strike_soon(Kind kind) {
  World& world = stage_.world;
  const Moment wanted = kind >= Kind::restart_server && world.percent(70) ? Moment::disk_step : Moment::message;
  std::size_t moments_left = world.between(1, 20);
  rpc::Signal has_struck;
  const auto idle = std::exchange(stage_.on_moment, [&](Host host, Moment moment) {
    if (moment != wanted || has_struck.is_set() || --moments_left > 0) return;
    has_struck.set();
    strike(kind, host, moment);
  });
  if (!stage_.director.wait(has_struck, 2s)) strike(kind, SIZE_MAX, Moment::message);
  stage_.on_moment = idle;
}

void Faults::excuse_trouble(Host server, Duration time) {
  const Instant until = stage_.world.now() + time + recovery_time;
  excuses_.any_trouble_until = std::max(excuses_.any_trouble_until, until);
  if (server == keeper_host) excuses_.keeper_trouble_until = std::max(excuses_.keeper_trouble_until, until);
}

void Faults::excuse_absence(Host client, Duration time) {
  Instant& until = excuses_.absence_until[client];
  until = std::max(until, stage_.world.now() + time + recovery_time);
}

void Faults::kill(ServerHost& server, Power power, Duration downtime) {
  stage_.counts.add(power == Power::is_cut ? Seen::power_cut : Seen::killed_server);
  server.kill(power, downtime);
}

// The victim is the host where it happens, if that is of the right kind.
void Faults::strike(Kind kind, Host at, Moment moment) {
  World& world = stage_.world;
  const Host server_host = at < servers_.size() ? at : world.below(servers_.size());
  ServerHost& server = servers_[server_host];
  const auto any_client = std::next(clients_.begin(), static_cast<std::ptrdiff_t>(world.below(clients_.size())));
  const auto [client_host, client] = clients_.contains(at) ? *clients_.find(at) : *any_client;
  const bool outlasts_lease = (kind == Kind::suspend_client || kind == Kind::partition_client) && world.percent(40);
  const Duration time =
      outlasts_lease ? 2 * stage_.timeout() : stage_.any_time(world.percent(50) ? 2s : 2 * stage_.timeout());
  const Power power = world.percent(50) ? Power::is_cut : Power::stays;
  world.trace("fault {} strikes {} or host {}, for {} ms", static_cast<int>(kind), server.name(), client_host,
              time / 1ms);
  excuses_.any_fault_until = std::max(excuses_.any_fault_until, world.now() + time + 2 * stage_.timeout());
  const bool kills_server = kind == Kind::restart_server || kind == Kind::stop_server || kind == Kind::cut_all_power;
  if (kills_server && moment == Moment::disk_step) stage_.counts.add(Seen::kill_between_disk_steps);

  if (world.percent(25)) network_.make_flaky(time);

  switch (kind) {
    case Kind::flaky_network: return network_.make_flaky(time);
    case Kind::kill_client:
      stage_.counts.add(Seen::killed_client);
      if (client != nullptr) client->kill();
      return;
    case Kind::suspend_client:
      if (client != nullptr) client->suspend(time);
      return excuse_absence(client_host, time);
    case Kind::partition_client:
      network_.partition(client_host, server_host, time);
      if (server_host == keeper_host) return excuse_absence(client_host, time);
      break;
    case Kind::restart_server:
      // Several in a row may keep a server away for long.
      if (world.now() < std::exchange(last_restart_at_, world.now()) + recovery_time)
        excuse_trouble(keeper_host, quick_restart);
      return kill(server, power, stage_.any_time(quick_restart));
    case Kind::stop_server: kill(server, power, time); break;
    case Kind::cut_all_power:
      for (ServerHost& each : servers_) kill(each, Power::is_cut, stage_.any_time(time));
      return excuse_trouble(keeper_host, time);
    case Kind::suspend_server: server.suspend(time); break;
    case Kind::partition_servers: network_.partition(server_host, world.below(servers_.size()), time); break;
    case Kind::spoil_disk:
      server.spoil_disk(world.percent(30) ? 100 : 15, time);
      return excuse_trouble(server_host, time + disk_probation);
    case Kind::fill_disks: {
      const bool fills_all = world.percent(50);
      const bool fills_store = (fills_all || server_host == keeper_host) && world.percent(30);
      for (ServerHost& each : servers_) {
        if (fills_all || &each == &server) each.fill_disk(world.below(100 * kib), fills_store, time);
      }
      // A keeper that is so short of room does not keep a small file for clients that it has yet to hear from.
      for (const auto& each : clients_) {
        if (fills_store) excuse_absence(each.first, time);
      }
      if (fills_all) excuse_trouble(keeper_host, time);
      break;
    }
    case Kind::count: break;
  }
  excuse_trouble(server_host, time);
}

}  // namespace sim
