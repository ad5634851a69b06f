// How many network threads a client or a server has, unless it is told.
#pragma once

#include <bmi/diagnose.hpp>
#include <pfs/config.hpp>

namespace pfs::protocol {

/// For a process that may use `cores`, on a host whose methods are as `surveys` describe them.
[[nodiscard]] std::size_t threads_for(std::size_t cores, std::span<const bmi::MethodSurvey> surveys);
/// For this process. With four cores or more it opens the adapters, which takes milliseconds.
[[nodiscard]] std::size_t default_threads(const bmi::Options& network);
/// A count as it is typed, from 1 to `max_threads`, or "auto", which gives 0.
Result<std::size_t> parse_threads(std::string_view text);

}  // namespace pfs::protocol
