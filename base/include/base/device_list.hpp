// The grammar of the settings `devices` and `interfaces`, which docs/adapters.md gives.
#pragma once

#include <base/ip.hpp>
#include <string_view>
#include <variant>

namespace base {

struct DeviceList {
  struct Name {
    std::string pattern;
    std::optional<std::uint8_t> port;
    bool is_prefix = true;  ///< False in a list that starts with `=`.

    /// As a glob, or as a prefix that cuts no number in two: mlx5_1 never matches mlx5_11.
    [[nodiscard]] bool matches(const std::string& name) const;
    /// As a glob only.
    [[nodiscard]] bool matches_whole(const std::string& name) const;
  };
  struct Subnet {
    SocketAddress address;
    unsigned prefix_bits;

    [[nodiscard]] bool contains(const SocketAddress& other) const { return other.same_subnet(address, prefix_bits); }
  };
  enum class Guid : std::uint64_t {};

  struct Item {
    std::string text;
    std::variant<Name, Subnet, Guid> value;

    /// As an item of `interfaces`.
    [[nodiscard]] bool matches(const InterfaceAddress& own) const;
  };

  // An error shows the item, and leaves it to the caller to name the setting.
  static bmi::Result<DeviceList> parse_devices(std::string_view text);
  static bmi::Result<DeviceList> parse_interfaces(std::string_view text);

  /// As the value of `interfaces`.
  [[nodiscard]] bool selects(const InterfaceAddress& own) const;

  std::vector<Item> items;  ///< None selects everything.
  bool excludes = false;
};

}  // namespace base
