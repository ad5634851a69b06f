// Cuts a read or a write into what one work request can carry: one remote range, and a few local ones.
#pragma once

#include <bmi/method.hpp>
#include <boost/container/static_vector.hpp>

#include "ib/device/limits.hpp"

namespace bmi::ib {

/// A range of registered memory, local or remote.
struct Extent {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint32_t key = 0;

  [[nodiscard]] bool is_followed_by(const Extent& next) const {
    return next.key == key && next.address == address + size;
  }
};

struct Cut {
  Extent remote;
  boost::container::static_vector<Extent, max_scatter_entries> local;
};

struct CutLimits {
  std::size_t entries = 1;
  std::uint32_t bytes = 0;
};

/// Calls `take(Cut)` for each request, in order. Adjacent extents merge. The two sides hold the same
/// number of bytes and no empty extent, and are used up.
template <class Take>
void cut_requests(std::span<Extent> local, std::span<Extent> remote, CutLimits limits, Take take) {
  const auto advance = [](std::span<Extent>& side, std::uint32_t size) {
    side.front().address += size;
    side.front().size -= size;
    if (side.front().size == 0) side = side.subspan(1);
  };
  while (!local.empty() && !remote.empty()) {
    Cut cut{.remote = {remote.front().address, 0, remote.front().key}};
    while (!local.empty() && !remote.empty() && cut.remote.size < limits.bytes &&
           cut.remote.is_followed_by(remote.front())) {
      if (cut.local.empty() || !cut.local.back().is_followed_by(local.front())) {
        if (cut.local.size() == limits.entries) break;
        cut.local.push_back({local.front().address, 0, local.front().key});
      }
      const std::uint32_t size = std::min({local.front().size, remote.front().size, limits.bytes - cut.remote.size});
      cut.local.back().size += size;
      cut.remote.size += size;
      advance(local, size);
      advance(remote, size);
    }
    take(cut);
  }
}

}  // namespace bmi::ib
