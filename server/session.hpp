#pragma once

#include <cstdint>

namespace pfs::server {

/// One client's stay, from its first request until it departs. What it leaves unfinished then goes.
enum class SessionId : std::uint64_t {};

}  // namespace pfs::server
