#pragma once

#include <bmi/address.hpp>

namespace bmi::core {

/// As parse_addresses(), but it lets std::bad_alloc through, so an error always means that the text is wrong.
Result<std::vector<Address>> read_addresses(std::string_view text);

}  // namespace bmi::core
