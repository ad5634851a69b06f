// The small types that the rest of the API is spoken in.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

namespace bmi {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;
using Clock = std::chrono::steady_clock;

/// Ids belong to one context. They are positive as an int64_t, and a stale one is recognised.
enum class PeerId : std::uint64_t {};
enum class OpId : std::uint64_t {};

/// Pairs a send with a receive. Any value up to `max_tag`.
enum class Tag : std::uint64_t {};

inline constexpr Tag max_tag{(std::uint64_t{1} << 63) - 1};
inline constexpr std::size_t max_message_bytes = std::size_t{1} << 40;
inline constexpr std::size_t max_unexpected_bytes = std::size_t{64} << 10;
inline constexpr std::size_t max_list_buffers = 4096;
inline constexpr std::size_t max_pending_operations = std::size_t{1} << 20;
inline constexpr std::size_t max_peers = std::size_t{1} << 16;
inline constexpr std::size_t max_group_contexts = 1024;

}  // namespace bmi
