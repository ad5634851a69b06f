#pragma once

#include <cstdint>

namespace sim {

/// Draws hosts, fabrics, traffic and faults from `seed`, and plays them out. Returns only if every
/// promise held.
/// Returns how many messages left by the short way.
std::size_t run_scenario(std::uint64_t seed, bool verbose);

}  // namespace sim
