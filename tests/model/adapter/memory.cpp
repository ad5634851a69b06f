#include "model/adapter/memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "model/adapter/violation.hpp"

namespace model {
namespace {

// A region's two keys differ, as the specification allows, so that neither works in place of the other.
constexpr unsigned tag_bits = 8;
constexpr std::uint32_t local_tag = 0x4c;
constexpr std::uint32_t remote_tag = 0x52;

}  // namespace

std::uint64_t total_bytes(Entries entries) {
  std::uint64_t total = 0;
  for (const ibv_sge& entry : entries) total += entry.length;
  return total;
}

std::optional<Charge> Memory::charge(std::size_t bytes) {
  const std::size_t rounded = (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (locked_bytes_ + rounded > limit.rlim_cur) return std::nullopt;
  return Charge(locked_bytes_, rounded);
}

bool Memory::set_pinning(bool on) {
  if (on && !pinner_) pinner_ = PagePinner::open();
  pinning_ = on && pinner_;
  return pinning_ == on;
}

Region* Memory::add(ibv_pd& domain, void* start, std::size_t size, std::uint64_t iova, unsigned access) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(start) % page_bytes();
  auto charged = charge(lead + size);
  if (!charged) {
    errno = ENOMEM;
    return nullptr;
  }
  const int populate = (access & IBV_ACCESS_LOCAL_WRITE) != 0 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (madvise(static_cast<std::byte*>(start) - lead, lead + size, populate) != 0) {
    errno = EFAULT;
    return nullptr;
  }
  // What io_uring cannot pin is reached by its address.
  const auto pinned = pinning_ ? pinner_->pin(start, size) : std::nullopt;

  const std::uint32_t index = next_index_++;
  const ibv_mr handle{.context = domain.context,
                      .pd = &domain,
                      .addr = start,
                      .length = size,
                      .lkey = index << tag_bits | local_tag,
                      .rkey = index << tag_bits | remote_tag};
  return &regions_.emplace(index, Region{handle, iova, access, std::move(*charged), pinned}).first->second;
}

void Memory::remove(const ibv_mr& region) {
  const auto found = regions_.find(region.lkey >> tag_bits);
  if (found == regions_.end() || &found->second != &region) {
    fatal("VIOLATION: ibv_dereg_mr on a region that is destroyed, or was made before a fork");
  }
  if (found->second.pinned) pinner_->unpin(*found->second.pinned);
  regions_.erase(found);
}

std::size_t Memory::pinned_region_count() const {
  const auto is_pinned = [](const auto& entry) { return entry.second.pinned.has_value(); };
  return static_cast<std::size_t>(std::ranges::count_if(regions_, is_pinned));
}

bool Memory::has_region_in(const ibv_pd& domain) const {
  return std::ranges::any_of(regions_, [&](const auto& entry) { return entry.second.pd == &domain; });
}

std::optional<std::string> Memory::fault_in(Entries entries, const ibv_pd& domain, Use use) const {
  const bool remote = use == Use::remote_read || use == Use::remote_write;
  const auto flags = static_cast<unsigned>(use);
  for (const auto& [address, length, key] : entries) {
    if (length == 0) continue;
    const auto found = regions_.find(key >> tag_bits);
    if (found == regions_.end() || key != (remote ? found->second.rkey : found->second.lkey)) {
      return fmt::format("no region has the {} {:#x}, named for {} bytes", remote ? "rkey" : "lkey", key, length);
    }
    const Region& region = found->second;
    if (region.pd != &domain) return fmt::format("the key {:#x} is of another protection domain", key);
    if ((region.access & flags) != flags) return fmt::format("the key {:#x} lacks the access flag {:#x}", key, flags);
    if (address < region.iova || length > region.length || address - region.iova > region.length - length) {
      return fmt::format("{} bytes at {:#x} are outside the region of {} at {:#x}", length, address, region.length,
                         region.iova);
    }
  }
  return std::nullopt;
}

/// Calls `visit(region, address, bytes visited before, size)`.
template <class Visit>
void Memory::each_stretch(Entries entries, std::uint64_t offset, std::size_t size, Visit visit) const {
  std::size_t done = 0;
  for (const auto& [address, length, key] : entries) {
    const std::uint64_t skipped = std::min<std::uint64_t>(offset, length);
    const std::size_t taken = std::min(length - skipped, size - done);
    offset -= skipped;
    if (taken == 0) continue;
    const Region& region = regions_.at(key >> tag_bits);
    visit(region, static_cast<std::byte*>(region.addr) + (address - region.iova) + skipped, done, taken);
    done += taken;
  }
}

void Memory::gather(Entries from, std::uint64_t offset, std::span<std::byte> into) {
  each_stretch(from, offset, into.size(), [&](const Region& region, std::byte* at, std::size_t done, std::size_t size) {
    if (region.pinned) {
      pinner_->read(*region.pinned, at, into.subspan(done, size));
    } else {
      std::memcpy(&into[done], at, size);
    }
  });
}

void Memory::scatter(Entries into, std::uint64_t offset, std::span<const std::byte> from) {
  each_stretch(into, offset, from.size(), [&](const Region& region, std::byte* at, std::size_t done, std::size_t size) {
    if (region.pinned) {
      pinner_->write(*region.pinned, at, from.subspan(done, size));
    } else {
      std::memcpy(at, &from[done], size);
    }
  });
}

void Memory::copy(Entries from, Entries into, std::uint64_t offset, std::uint64_t size) {
  for (std::uint64_t done = 0; done < size; done += in_flight_.size()) {
    const auto piece = std::span(in_flight_).first(std::min(in_flight_.size(), size - done));
    gather(from, offset + done, piece);
    scatter(into, offset + done, piece);
  }
}

}  // namespace model
