// Kills a real server, or fills its disk, at a chosen one of the system calls by which it changes that disk.
#pragma once

#include "cluster.hpp"

namespace test {

enum class Mishap : std::uint8_t {
  kill,       ///< Before the call.
  full_disk,  ///< The call fails with ENOSPC, and so does each later one that does not remove a file.
};

struct Accident {
  Words steps;  ///< Up to that of the mishap, such as "sync identity.new" or "rename".
  bool has_happened = false;
  Outcome outcome{};  ///< A server that was still running has been killed.
};

/// Runs the server s0 until it has met `mishap` at `step`, counted from 0, and has ended or gone quiet. If `is_done`
/// says so before that step, it has none.
Accident run_keeper_into(const Cluster& cluster, Mishap mishap, std::size_t step, const Words& environment,
                         const std::function<bool(Process& keeper)>& is_done);

/// Whether `steps` has each of `wanted`, in that order.
[[nodiscard]] bool has_in_order(const Words& steps, const Words& wanted);

}  // namespace test
