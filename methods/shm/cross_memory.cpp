#include "shm/cross_memory.hpp"

#include <sys/uio.h>

#include <base/fail.hpp>
#include <boost/container/static_vector.hpp>
#include <random>

namespace bmi::shm {
namespace {

iovec slot_of(std::uint64_t offers, std::uint64_t key) {
  return {reinterpret_cast<void*>(offers + key % Offers::slots * sizeof key), sizeof key};
}

}  // namespace

Offers::Offers() {
  // Keys start at random, so that no other memory at this address passes for the table.
  std::random_device random;
  next_key_ = ((std::uint64_t{random()} << 20U) + random() + 1) * slots;
  keys_[0] = next_key_++;
}

Offers::~Offers() {
  for (auto& key : keys_) key.store(0, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // The caller may now reuse what was offered.
}

std::optional<std::uint64_t> Offers::add() {
  for (std::size_t tries = 0; tries < slots; ++tries) {
    const std::uint64_t key = next_key_++;
    if (keys_[key % slots].load(std::memory_order_relaxed) != 0) continue;
    keys_[key % slots].store(key, std::memory_order_release);
    return key;
  }
  return std::nullopt;
}

void Offers::remove(std::uint64_t key) { keys_[key % slots].compare_exchange_strong(key, 0); }

Result<bool> PeerMemory::stands(std::uint64_t key) const {
  std::uint64_t held = 0;
  const iovec local{&held, sizeof held};
  const iovec remote = slot_of(offers_, key);
  if (process_vm_readv(process_, &local, 1, &remote, 1, 0) < 0) {
    return base::fail_errno(errno, "cannot read the memory of process {}", process_);
  }
  return held == key;
}

// Memory that was taken back may hold anything by now, such as another client's data.
Result<bool> PeerMemory::read(std::span<const method::LocalSegment> into,
                              std::span<const method::RemoteSegment> from) const {
  Result<bool> whole = stands(from.front().key);  // The regions of one read are taken back together.
  if (!whole || !*whole) return whole;
  whole = copy(into, from);
  if (whole && *whole) return true;
  for (const auto& segment : into) std::ranges::fill(segment.bytes, std::byte{});
  return whole;
}

Result<bool> PeerMemory::copy(std::span<const method::LocalSegment> into,
                              std::span<const method::RemoteSegment> from) const {
  boost::container::static_vector<iovec, 2 * method::max_segments> local;
  boost::container::static_vector<iovec, 2 * method::max_segments> remote;
  std::array<std::uint64_t, method::max_segments> held{};
  std::size_t size = from.size() * sizeof held[0];
  for (const auto& segment : into) {
    local.push_back({segment.bytes.data(), segment.bytes.size()});
    size += segment.bytes.size();
  }
  local.push_back({held.data(), from.size() * sizeof held[0]});
  for (const auto& segment : from) remote.push_back({reinterpret_cast<void*>(segment.address), segment.size});
  for (const auto& segment : from) remote.push_back(slot_of(offers_, segment.key));

  const ssize_t got = process_vm_readv(process_, local.data(), local.size(), remote.data(), remote.size(), 0);
  if (got == static_cast<ssize_t>(size)) {
    return std::ranges::equal(from, std::span(held).first(from.size()), {}, &method::RemoteSegment::key);
  }
  const int error = got < 0 ? errno : EFAULT;
  for (const auto& segment : from) {
    auto standing = stands(segment.key);
    if (!standing || !*standing) return standing;  // Memory that was taken back may be unmapped too.
  }
  return base::fail_errno(error, "cannot read the memory of process {}", process_);
}

}  // namespace bmi::shm
