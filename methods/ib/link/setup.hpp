// Takes a link from a Connection to a queue pair that is ready, on terms that both ends have agreed in their Hellos.
#pragma once

#include "ib/connect/connection.hpp"
#include "ib/link/flow_control.hpp"
#include "ib/queues/queue_pair.hpp"

namespace bmi::ib {

/// What one end of a link is made with.
struct LinkTerms {
  Role role = Role::dialler;
  Fabric fabric = Fabric::infiniband;
  double gigabits = 0;  ///< Of its port.
  method::Passwords passwords;
  method::DiallerId dialler{};  ///< As in Route. 0 at a listener's end.
  /// As in Options. Where one is not set, the peer's counts, or else that of the connection's path.
  std::optional<std::uint8_t> traffic_class;
  std::optional<std::uint8_t> service_level;
};

// A dialler's steps, each taken when the connection answers the one before:
//   Connection::find_path()
//   request()  make the queues, and send our offer
//   confirm()  check the listener's answer, and make the queue pair ready
// A listener has one:
//   accept()   make the queues, make the queue pair ready, and answer
class LinkSetup {
 public:
  LinkSetup(const LinkTerms& terms, Connection& connection, QueuePair& pair, FlowControl& flow)
      : terms_(terms), connection_(connection), pair_(pair), flow_(flow) {}

  [[nodiscard]] Role role() const { return terms_.role; }
  /// Of the slower port, once both are known.
  [[nodiscard]] double gigabits() const { return terms_.gigabits; }

  Result<void> request();
  Result<void> confirm(ConstBytes answer);
  /// `offer` has had its password checked.
  Result<void> accept(const Hello& offer);

 private:
  Result<void> make_queues();
  Result<void> make_ready(const Hello& peer);
  Result<void> move_to(ibv_qp_state state) const;
  [[nodiscard]] Hello own_hello() const;
  void adopt(const Hello& peer);

  LinkTerms terms_;
  Connection& connection_;
  QueuePair& pair_;
  FlowControl& flow_;
  // Our own at first, and then the lower of the two ends'.
  std::uint8_t reads_ = 0;
  ibv_mtu mtu_ = IBV_MTU_256;
};

}  // namespace bmi::ib
