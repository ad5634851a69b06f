// bmi-conformance-pair: the conformance suite with one end in this process and the other in bmi-conformance-peer.
//
// BMI_TEST_PEER is the address that the peer printed. Without it, a peer is started on loopback. On each host,
// BMI_TEST_LISTEN names the method under test, and BMI_SECRET_FILE and BMI_DEVICES are obeyed.
#pragma once

#include "conformance/two_hosts/actor.hpp"
#include "conformance/two_hosts/side.hpp"

namespace conformance::two_hosts {

enum class Host { here, there };

inline std::ostream& operator<<(std::ostream& out, Host host) { return out << (host == Host::here ? "here" : "there"); }

struct Direction {
  Side& from;
  Side& to;

  /// Moves `messages`, and requires that they arrive intact.
  void exchange(const Messages& messages) const;
};

struct Transfer {
  Batch send;
  Batch receive;
};

class Pair {
 public:
  /// Starts an actor on the other host. Neither end has a context yet.
  Pair();

  /// Opens both contexts, and connects them. Which end dials matters to a method whose listener posts the transfers.
  void connect(Host dialler = Host::here, std::chrono::milliseconds timeout = 30s);
  [[nodiscard]] Direction from(Host sender);

  /// Starts a long transfer on tag 1, and returns with part of it received and both ends paused.
  [[nodiscard]] Transfer stop_halfway(const Direction& direction);
  void run_for(bmi::Clock::duration time) { cluster_.run_for(time); }
  /// With SIGKILL. It has ended when this returns.
  void kill_there();
  void require_healthy();

  Side here;
  Side there;

 private:
  [[nodiscard]] End dial(const std::string& address);
  Reply ask_launcher(Verb verb);
  Reply ask_actor(const Command& command);

  Cluster cluster_;
  Actor actor_{cluster_};
  End launcher_;
  End remote_actor_;
};

}  // namespace conformance::two_hosts
