#include <algorithm>
#include <pfs/entry.hpp>
#include <protocol/stripes.hpp>

namespace pfs::protocol {

Stripes::Place Stripes::place_of(std::uint64_t segment_offset) const {
  const std::uint64_t strip = segment_offset / strip_bytes_;
  const std::uint64_t within = segment_offset % strip_bytes_;
  return {static_cast<std::uint16_t>(strip % columns_), strip / columns_ * strip_bytes_ + within,
          columns_ == 1 ? max_file_bytes : strip_bytes_ - within};
}

std::uint64_t Stripes::share_of(std::size_t column, std::uint64_t bytes) const {
  const std::uint64_t stripe_bytes = strip_bytes_ * columns_;
  const std::uint64_t start = column * strip_bytes_;
  return bytes / stripe_bytes * strip_bytes_ + (std::clamp(bytes % stripe_bytes, start, start + strip_bytes_) - start);
}

}  // namespace pfs::protocol
