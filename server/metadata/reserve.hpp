// Space that is held in a file beside the namespace. LMDB needs fresh pages even to remove a row, so without it a
// full disk could not be emptied.
#pragma once

#include <cstdint>
#include <string>

namespace pfs::server {

class Reserve {
 public:
  static constexpr std::uint64_t whole_bytes = std::uint64_t{4} << 20U;

  explicit Reserve(const std::string& folder);

  [[nodiscard]] std::uint64_t held_bytes() const { return held_bytes_; }
  [[nodiscard]] bool is_whole() const { return held_bytes_ >= whole_bytes; }
  /// What the disk has free besides.
  [[nodiscard]] std::uint64_t available_bytes() const;
  /// Takes as much of what it lacks as the disk has.
  void refill();
  /// A slice at a time, since anybody may take what is released. False if none is left.
  bool release_slice();

 private:
  std::string folder_;
  std::string path_;
  std::uint64_t held_bytes_ = 0;
};

}  // namespace pfs::server
