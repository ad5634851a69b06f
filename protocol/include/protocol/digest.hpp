// Proof that two hosts hold the same bytes, with neither sending them. A CRC is no such proof.
#pragma once

#include <array>
#include <bmi/types.hpp>
#include <memory>

struct crypto_generichash_blake2b_state;

namespace pfs::protocol {

/// 256 bits of BLAKE2b.
using Hash = std::array<std::uint64_t, 4>;

class Hasher {
 public:
  Hasher();
  ~Hasher();

  void add(bmi::ConstBytes data);
  [[nodiscard]] Hash finish();

 private:
  std::unique_ptr<crypto_generichash_blake2b_state> state_;
};

}  // namespace pfs::protocol
