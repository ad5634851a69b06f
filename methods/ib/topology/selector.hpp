// Which ports the `devices` setting selects.
#pragma once

#include <base/device_list.hpp>
#include <bmi/result.hpp>
#include <span>
#include <string_view>

#include "ib/topology/port.hpp"

namespace bmi::ib {

class Selector {
 public:
  /// Selects everything.
  Selector() = default;
  explicit Selector(base::DeviceList list) : list_(std::move(list)) {}
  static Result<Selector> parse(std::string_view text);

  /// An interface or a subnet selects only some of a port's addresses.
  [[nodiscard]] bool selects(const Port& port, const base::InterfaceAddress& address) const;
  [[nodiscard]] bool selects(const Port& port) const;
  /// Whether direct links may use the port in that partition, which on RoCE is the standard one. A list that takes
  /// only some of a port's addresses keeps traffic to their partitions, and on RoCE to those very addresses.
  [[nodiscard]] bool selects(const Port& port, Partition partition) const;
  /// Whether an item asks for this very port, and not for a family of them.
  [[nodiscard]] bool names(const Port& port) const;
  /// Whether it lists what to use, and not what to leave out.
  [[nodiscard]] bool is_inclusive() const { return !list_.items.empty() && !list_.excludes; }
  /// The items that match none of `ports`.
  [[nodiscard]] std::vector<std::string> unmatched(std::span<const Port> ports) const;

 private:
  base::DeviceList list_;
};

}  // namespace bmi::ib
