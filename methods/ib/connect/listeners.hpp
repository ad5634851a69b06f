// Keeps listening on each address and port that is asked for, as they come and go.
#pragma once

#include <bmi/address.hpp>

#include "ib/connect/cm_channel.hpp"
#include "ib/connect/direct_ports.hpp"

namespace bmi::ib {

[[nodiscard]] inline Address to_address(const base::SocketAddress& address) {
  return {"ib", address.host(), address.port()};
}

/// Its ids have no `context`.
class Listeners {
 public:
  Listeners(Ports& ports, CmChannel& channel, DirectPorts& direct)
      : ports_(ports), channel_(channel), direct_(direct) {}

  Result<void> listen(const Address& address);
  /// The IP addresses, and then the direct ones of the ports that have none.
  [[nodiscard]] std::vector<Address> addresses() const;
  /// The IP addresses, and then all the direct ones.
  [[nodiscard]] std::vector<Address> advertised() const;
  /// Catches up with the ports.
  void follow();
  /// Tries again where it could not listen, and warns if it still cannot.
  void tick(Clock::time_point now);
  /// Returns the HCA that `id` listened on.
  std::optional<DeviceId> drop(const rdma_cm_id* id);
  /// Destroys every id. follow() makes them again.
  void drop_all() { bound_.clear(); }

 private:
  struct Wish {
    std::optional<base::SocketAddress> host;  ///< None for every selected port.
    std::uint16_t port = 0;                   ///< 0 until one is picked.
  };
  struct Bound {
    base::SocketAddress address;
    DeviceId device;
    Owned<rdma_cm_id> id;
  };

  [[nodiscard]] bool needs_introductions() const;
  [[nodiscard]] std::optional<Partition> partition_to_offer(const Wish& wish, const Port& port) const;
  [[nodiscard]] std::vector<Address> list(bool all_direct) const;
  Result<void> bind_all(Wish& wish);
  Result<void> bind(const Port& port, const base::SocketAddress& address, Wish& wish);
  void offer_ports();

  Ports& ports_;
  CmChannel& channel_;
  DirectPorts& direct_;
  std::vector<Wish> wishes_;
  std::vector<Bound> bound_;
  std::vector<std::shared_ptr<DirectPort>> offered_;  ///< In the order of their ports.
  std::string failure_;                               ///< Of the last try.
  std::string warned_of_;
  Clock::time_point retry_at_;
};

}  // namespace bmi::ib
