#include "ib/link/transfers.hpp"

#include <base/fail.hpp>

namespace bmi::ib {

Rights Transfers::rights_for(method::Access access) const {
  switch (access) {
    case method::Access::write_source: return {};
    // On iWARP the answer to a READ is a WRITE.
    case method::Access::read_target: return {.local_write = true, .remote_write = iwarp_};
    case method::Access::peer_reads: return {.remote_read = true};
    case method::Access::peer_writes: return {.local_write = true, .remote_write = true};
  }
  return {};
}

Result<method::Region> Transfers::pin(ConstBytes bytes, ConstBytes buffer, method::Access access) {
  auto lease = cache_.pin(registrar_, bytes, buffer, rights_for(access), policy_);
  TRY(lease);
  if (free_ids_.empty()) {
    leases_.emplace_back();
    free_ids_.push_back(method::RegionId{leases_.size() - 1});
  }
  const method::Region region{.id = free_ids_.back(), .address = Range::of(bytes).begin, .key = lease->keys().remote};
  free_ids_.pop_back();
  leases_[static_cast<std::size_t>(region.id)] = std::move(*lease);
  return region;
}

void Transfers::unpin(method::RegionId region) {
  leases_[static_cast<std::size_t>(region)] = {};
  free_ids_.push_back(region);
}

Result<void> Transfers::queue(const Request& request, CutLimits limits, SendQueue& sends) const {
  boost::container::static_vector<Extent, method::max_segments> local;
  std::size_t bytes_left = 0;
  for (const auto& [bytes, region] : request.local) {
    const std::uint32_t key = leases_[static_cast<std::size_t>(region)].keys().local;
    local.push_back({Range::of(bytes).begin, static_cast<std::uint32_t>(bytes.size()), key});
    bytes_left += bytes.size();
  }

  boost::container::static_vector<Extent, method::max_segments> remote;
  for (const auto& [address, key, size] : request.remote) {
    const bool wraps_around = address + size < address;
    if (key > UINT32_MAX || wraps_around) return Error{Errc::protocol, "the peer named an impossible region"};
    remote.push_back({address, size, static_cast<std::uint32_t>(key)});
  }

  cut_requests({local.data(), local.size()}, {remote.data(), remote.size()}, limits, [&](const Cut& cut) {
    bytes_left -= cut.remote.size;
    const auto ends = bytes_left == 0 ? std::optional(request.id) : std::nullopt;
    sends.add_cut(request.opcode, cut, ends);
  });
  return {};
}

}  // namespace bmi::ib
