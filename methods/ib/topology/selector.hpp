// The `devices` setting. docs/adapters.md gives its grammar.
#pragma once

#include <bmi/result.hpp>
#include <span>
#include <string_view>
#include <variant>

#include "ib/topology/port.hpp"

namespace bmi::ib {

class Selector {
 public:
  /// Selects everything.
  Selector() = default;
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
  [[nodiscard]] bool is_inclusive() const { return !items_.empty() && !excludes_; }
  /// The items that match none of `ports`.
  [[nodiscard]] std::vector<std::string> unmatched(std::span<const Port> ports) const;

 private:
  struct Name {
    std::string pattern;
    std::optional<std::uint8_t> port;
  };
  struct Subnet {
    base::SocketAddress address;
    unsigned prefix_bits;
  };
  enum class Guid : std::uint64_t {};

  struct Item {
    std::string text;
    std::variant<Name, Subnet, Guid> value;

    [[nodiscard]] bool matches_whole(const Port& port) const;
    [[nodiscard]] bool matches(const Port& port, const base::InterfaceAddress& address) const;
    [[nodiscard]] bool matches_any(const Port& port) const;
  };

  static Result<Item> parse_item(std::string_view text);

  std::vector<Item> items_;
  bool excludes_ = false;
};

}  // namespace bmi::ib
