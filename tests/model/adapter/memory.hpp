// Registered memory, the adapter's access to it, and the locked-memory limit.
#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <unordered_map>
#include <utility>

#include "model/adapter/page_pinner.hpp"

namespace model {

/// Some bytes of the locked-memory limit, held until this ends.
class Charge {
 public:
  Charge(std::size_t& account, std::size_t bytes) : account_(&account), bytes_(bytes) { account += bytes; }
  Charge(Charge&& other) noexcept : account_(other.account_), bytes_(std::exchange(other.bytes_, 0)) {}
  ~Charge() { *account_ -= bytes_; }

 private:
  std::size_t* account_;
  std::size_t bytes_;
};

struct Region : ibv_mr {
  std::uint64_t iova;
  unsigned access;
  Charge charge;
  std::optional<PagePinner::Slot> pinned;
};

/// A scatter list. A remote range is a list of one entry, whose key is an rkey.
using Entries = std::span<const ibv_sge>;

[[nodiscard]] std::uint64_t total_bytes(Entries entries);

class Memory {
 public:
  /// What an access needs. Reading local memory needs no flag.
  enum class Use : unsigned {
    local_read = 0,
    local_write = IBV_ACCESS_LOCAL_WRITE,
    remote_read = IBV_ACCESS_REMOTE_READ,
    remote_write = IBV_ACCESS_REMOTE_WRITE,
  };

  /// Rounds up to pages. Empty if that passes RLIMIT_MEMLOCK, from which no user namespace is exempt.
  [[nodiscard]] std::optional<Charge> charge(std::size_t bytes);
  [[nodiscard]] std::size_t locked_bytes() const { return locked_bytes_; }
  /// False if pages cannot be pinned on this host.
  [[nodiscard]] bool set_pinning(bool on);

  /// Null, with errno set, on failure.
  [[nodiscard]] Region* add(ibv_pd& domain, void* start, std::size_t size, std::uint64_t iova, unsigned access);
  void remove(const ibv_mr& region);
  [[nodiscard]] std::size_t region_count() const { return regions_.size(); }
  [[nodiscard]] std::size_t pinned_region_count() const;
  [[nodiscard]] bool has_region_in(const ibv_pd& domain) const;

  /// Why a queue pair of `domain` may not use `entries` in that way.
  [[nodiscard]] std::optional<std::string> fault_in(Entries entries, const ibv_pd& domain, Use use) const;

  /// These take lists that have no fault. `offset` counts from the start of the list.
  void gather(Entries from, std::uint64_t offset, std::span<std::byte> into);
  void scatter(Entries into, std::uint64_t offset, std::span<const std::byte> from);
  /// Copies the same stretch of one list to the other.
  void copy(Entries from, Entries into, std::uint64_t offset, std::uint64_t size);

 private:
  template <class Visit>
  void each_stretch(Entries entries, std::uint64_t offset, std::size_t size, Visit visit) const;

  std::size_t locked_bytes_ = 0;
  std::unordered_map<std::uint32_t, Region> regions_;  ///< By the upper 24 bits of both keys.
  std::uint32_t next_index_ = 0x1000;
  std::unique_ptr<PagePinner> pinner_;
  bool pinning_ = false;
  std::vector<std::byte> in_flight_ = std::vector<std::byte>(std::size_t{64} << 10U);
};

}  // namespace model
