// This host's network interfaces as tcp's rails: which of them `interfaces` selects, and which lead to a peer.
#pragma once

#include <base/device_list.hpp>
#include <bmi/method.hpp>
#include <map>

#include "tcp/capacity.hpp"

namespace bmi::tcp {

/// The rail of all links within this host, whatever their addresses. `interfaces` never leaves it out.
inline constexpr std::string_view loopback_rail = "lo";
inline constexpr std::string_view left_out_reason = "`interfaces` leaves it out";

class Rails {
 public:
  /// Where a link starts.
  struct Source {
    std::string device;
    base::SocketAddress address;
    enum class State { usable, left_out, down } state = State::usable;
    /// The routing table would send its packets by another interface, so the socket must be tied to this one.
    bool overrides_routing = false;
  };

  /// With no `selection`, every interface serves that the routing table leads through.
  explicit Rails(std::optional<base::DeviceList> selection) : selection_(std::move(selection)) {}
  static Result<Rails> open(const Options& options);

  /// Lets what it knows of the host grow stale.
  void tick(Clock::time_point now);

  [[nodiscard]] const std::vector<base::InterfaceAddress>& addresses();
  [[nodiscard]] const std::optional<base::DeviceList>& selection() const { return selection_; }
  [[nodiscard]] bool selects(const base::InterfaceAddress& own) const;
  /// Whether a connection between the two is on a rail that is selected.
  [[nodiscard]] bool selects(const base::SocketAddress& local, const base::SocketAddress& remote);
  [[nodiscard]] std::string device_for(const base::SocketAddress& local, const base::SocketAddress& remote);
  [[nodiscard]] Capacity capacity_of(const std::string& device);

  [[nodiscard]] method::RoutePlan plan(std::span<const Address> remote);
  /// Nothing if `device` no longer leads to `target`.
  [[nodiscard]] std::optional<Source> source_on(const std::string& device, const base::SocketAddress& target);
  /// Puts those of our addresses first whose interfaces are faster.
  void sort_fastest_first(std::vector<Address>& own);

 private:
  [[nodiscard]] const base::InterfaceAddress* find_own(const base::SocketAddress& address);
  /// At most one on each interface, starting with the routing table's own choice.
  [[nodiscard]] std::vector<Source> sources_for(const base::SocketAddress& target);
  [[nodiscard]] std::optional<Source> routed_source_for(const base::SocketAddress& target);
  /// The selected addresses that may lead to `target`, whatever the routing table prefers.
  [[nodiscard]] std::vector<base::InterfaceAddress> candidates_for(const base::SocketAddress& target);

  std::optional<base::DeviceList> selection_;
  std::vector<base::InterfaceAddress> addresses_;
  bool are_addresses_fresh_ = false;            ///< They were read in this tick.
  std::map<std::string, Capacity> capacities_;  ///< By interface, as of a few seconds ago.
  Clock::time_point capacities_expire_;
};

}  // namespace bmi::tcp
