// Strikes clients, servers, disks and the network, mostly in the middle of a request, and notes what that excuses.
#pragma once

#include "excuses.hpp"
#include "server_host.hpp"

namespace sim {

/// The process that runs on each client's host now.
using ClientProcesses = std::map<Host, Process*>;

class Faults {
 public:
  Faults(Network& network, ServerHosts& servers, const ClientProcesses& clients, Excuses& excuses);

  /// Strikes once, within the next few messages or steps on a disk.
  void strike_soon();
  /// Likewise, and suspends a client.
  void suspend_client_soon() { strike_soon(Kind::suspend_client); }

 private:
  enum class Kind : std::uint8_t {
    flaky_network,
    kill_client,
    suspend_client,
    partition_client,
    restart_server,
    stop_server,
    cut_all_power,
    suspend_server,
    partition_servers,
    spoil_disk,
    fill_disks,
    count,
  };

  void strike_soon(Kind kind);
  void strike(Kind kind, Host at, Moment moment);
  void kill(ServerHost& server, Power power, Duration downtime);
  void excuse_trouble(Host server, Duration time);
  void excuse_absence(Host client, Duration time);

  Network& network_;
  Stage& stage_;
  ServerHosts& servers_;
  const ClientProcesses& clients_;
  Excuses& excuses_;
  std::vector<Kind> kinds_;  ///< Each run has only some, so that the rare ones meet each other.

  Instant last_restart_at_{};
};

}  // namespace sim
