// A link's shared memory: a sealed memfd, which has no name and goes when its last user does.
#pragma once

#include <base/descriptor.hpp>
#include <bmi/result.hpp>
#include <memory>

#include "shm/ring.hpp"

namespace bmi::shm {

/// Each starts a page, so that the two directions copy at the same speed.
struct Rings {
  alignas(4096) Ring from_dialler;
  alignas(4096) Ring from_listener;
};

struct Unmap {
  void operator()(Rings* rings) const;
};
using Segment = std::unique_ptr<Rings, Unmap>;

Result<base::Descriptor> create_segment_file();
/// Refuses a file that could shrink, or otherwise make an access fault.
Result<Segment> map_segment(int file);

}  // namespace bmi::shm
