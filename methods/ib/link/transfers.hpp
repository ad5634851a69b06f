// A link's bulk data: the regions that the core has pinned, and the READs and WRITEs between them and the peer's.
#pragma once

#include "ib/memory/cache.hpp"
#include "ib/queues/send_queue.hpp"

namespace bmi::ib {

/// It must outlive the queue pair, as the HCA may use its regions until then.
class Transfers {
 public:
  Transfers(Cache::Client& cache, Registrar& registrar, const PinPolicy& policy, bool iwarp)
      : cache_(cache), registrar_(registrar), policy_(policy), iwarp_(iwarp) {}

  // As in method::Link.
  Result<method::Region> pin(ConstBytes bytes, ConstBytes buffer, method::Access access);
  void unpin(method::RegionId region);

  struct Request {
    ibv_wr_opcode opcode;
    method::RequestId id;
    std::span<const method::LocalSegment> local;
    std::span<const method::RemoteSegment> remote;
  };
  /// Adds the work requests for `request` to `sends`. It fails, and adds none, if the peer's segments cannot be real.
  Result<void> queue(const Request& request, CutLimits limits, SendQueue& sends) const;

 private:
  [[nodiscard]] Rights rights_for(method::Access access) const;

  Cache::Client& cache_;
  Registrar& registrar_;
  const PinPolicy& policy_;
  bool iwarp_;
  std::vector<Cache::Lease> leases_;  ///< By RegionId.
  std::vector<method::RegionId> free_ids_;
};

}  // namespace bmi::ib
