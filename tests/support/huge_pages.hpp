// What the kernel says of this process's mappings and huge pages.
#pragma once

#include <bmi/types.hpp>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <string>

namespace test {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// What follows `name` in /proc/self/smaps, for the mapping that holds `address`.
inline std::string mapping_field(const std::byte* address, const std::string& name) {
  const auto wanted = reinterpret_cast<std::uintptr_t>(address);
  std::ifstream smaps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(smaps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR, &begin, &end) == 2) {
      inside = begin <= wanted && wanted < end;
    } else if (inside && line.starts_with(name + ":")) {
      return line.substr(name.size() + 1);
    }
  }
  return {};
}

/// How much of the mapping that holds `address` is in transparent huge pages.
inline std::size_t transparent_huge_bytes(const std::byte* address) {
  return std::stoul(mapping_field(address, "AnonHugePages")) << 10U;
}

}  // namespace test
