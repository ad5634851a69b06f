// Bulk data read straight from the sender's memory.
//
// Nothing can stop another process's read, so the reader looks at the region's slot in the sender's table of offers:
// before it reads, and again in the same system call, after the bytes. A slot that no longer holds the key means that
// the region was taken back, or the process replaced.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <bmi/method.hpp>

namespace bmi::shm {

/// The regions that the peer may read now.
class Offers {
 public:
  static constexpr std::size_t slots = 1024;

  Offers();
  Offers(const Offers&) = delete;
  Offers& operator=(const Offers&) = delete;
  ~Offers();

  /// The region's key, or none if the table is full.
  [[nodiscard]] std::optional<std::uint64_t> add();
  void remove(std::uint64_t key);

  [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(keys_.data()); }
  /// A key that stands for as long as the table does.
  [[nodiscard]] std::uint64_t standing_key() const { return keys_[0]; }

 private:
  std::array<std::atomic<std::uint64_t>, slots> keys_{};
  std::uint64_t next_key_ = 0;  ///< A key's slot is its remainder.
};

class PeerMemory {
 public:
  PeerMemory() = default;
  PeerMemory(pid_t process, std::uint64_t offers) : process_(process), offers_(offers) {}

  /// Returns whether every region stood until the read had ended. If not, `into` holds none of the peer's bytes.
  Result<bool> read(std::span<const method::LocalSegment> into, std::span<const method::RemoteSegment> from) const;
  /// Whether `key` stands. An error if the kernel will not say.
  Result<bool> stands(std::uint64_t key) const;

 private:
  Result<bool> copy(std::span<const method::LocalSegment> into, std::span<const method::RemoteSegment> from) const;

  pid_t process_ = 0;
  std::uint64_t offers_ = 0;
};

}  // namespace bmi::shm
