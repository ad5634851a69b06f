// Keeps an id listening on each address that is asked for, as ports and addresses come and go.
#pragma once

#include <bmi/address.hpp>

#include "ib/connect/ports.hpp"

namespace bmi::ib {

[[nodiscard]] inline Address to_address(const base::SocketAddress& address) {
  return {"ib", address.host(), address.port()};
}

/// Its ids have no `context`.
class Listeners {
 public:
  Listeners(Ports& ports, rdma_event_channel* channel) : ports_(ports), channel_(channel) {}

  Result<void> listen(const Address& address);
  [[nodiscard]] std::vector<Address> addresses() const;
  /// Catches up with the ports.
  void follow();
  /// Tries again where it could not listen, and warns if it still cannot.
  void tick(Clock::time_point now);
  /// Returns the HCA that `id` listened on.
  std::optional<DeviceId> drop(const rdma_cm_id* id);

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

  Result<void> fulfil(Wish& wish);
  Result<void> bind(const Port& port, const base::SocketAddress& address, Wish& wish);

  Ports& ports_;
  rdma_event_channel* channel_;
  std::vector<Wish> wishes_;
  std::vector<Bound> bound_;
  std::string failure_;  ///< Of the last try.
  std::string warned_of_;
  Clock::time_point retry_at_;
};

}  // namespace bmi::ib
