// What a context has done, and what it holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bmi {

struct RailCounters {
  std::string method;
  std::string device;            ///< "mlx5_0", "mlx4_0:2" on an HCA with several ports, "eth0".
  std::uint64_t bytes_sent = 0;  ///< Messages and their headers; no handshakes or probes.
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_copied = 0;  ///< Bulk bytes that went through frames, not straight into place.
  std::uint64_t links = 0;         ///< Open now.
  std::uint64_t errors = 0;        ///< Links that broke.
  std::uint64_t failovers = 0;     ///< Links that broke with work on them, which then moved.
};

/// The registration cache, which all contexts of a process share.
struct CacheCounters {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t registrations = 0;
  std::uint64_t failures = 0;
  std::uint64_t evictions = 0;
  std::uint64_t invalidations = 0;
  std::uint64_t regions = 0;       ///< Registered now.
  std::uint64_t pinned_bytes = 0;  ///< Pinned now, counted once for each device.
};

struct Counters {
  std::vector<RailCounters> rails;  ///< Every rail that has had a link.
  CacheCounters cache;
  std::uint64_t peers = 0;
  std::uint64_t operations = 0;      ///< Posted, and not yet collected.
  std::uint64_t buffered_bytes = 0;  ///< Messages held for a receive, or for an acknowledgement.
};

}  // namespace bmi
