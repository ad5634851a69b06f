// Addresses as people write them: ib://node1:3335,tcp://[fd00::1]:3334
#pragma once

#include <bmi/result.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bmi {

struct Address {
  std::string method;                 ///< In lower case, with no zone: "TCP-ib" reads as "tcp".
  std::string host;                   ///< A name, an IP address without brackets, or "*".
  std::optional<std::uint16_t> port;  ///< None means the method's default.

  friend bool operator==(const Address&, const Address&) = default;
};

/// Reads one or more addresses, joined by commas or blanks. Resolves no name.
BMI_EXPORT Result<std::vector<Address>> parse_addresses(std::string_view text);

[[nodiscard]] BMI_EXPORT std::string to_string(const Address& address);
[[nodiscard]] BMI_EXPORT std::string to_string(std::span<const Address> addresses);

}  // namespace bmi
