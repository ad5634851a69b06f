// The services that the parts of one context share. None of them knows of a link, a channel or a peer.
#pragma once

#include <base/fail.hpp>

#include "runtime/clock.hpp"
#include "runtime/losses.hpp"
#include "runtime/memory_reserve.hpp"
#include "runtime/operations.hpp"
#include "runtime/work_list.hpp"

namespace bmi::core {

using base::out_of_memory;

struct Runtime {
  Runtime(Options settings, Platform& platform) : options(std::move(settings)), clock(platform, options.timeout) {}

  template <class... Args>
  void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (options.log) options.log(level, fmt::format(format, std::forward<Args>(args)...));
  }

  const Options options;
  RoundClock clock;
  WorkFlag work;
  Operations operations;
  MemoryReserve reserve;
  Losses losses;
  std::vector<std::byte> scratch;  ///< For use within one call.
  std::uint64_t token_salt = 0;    ///< Random, so that a token fits no exposure of another context.
  bool closing = false;            ///< Context::close() has begun.
  bool fails_fast = false;         ///< See ClassicPolicy::fail_fast().
};

}  // namespace bmi::core
