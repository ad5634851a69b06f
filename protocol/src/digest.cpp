#include <sodium.h>

#include <protocol/codec.hpp>
#include <protocol/digest.hpp>

namespace pfs::protocol {

Hasher::Hasher() : state_(std::make_unique<crypto_generichash_blake2b_state>()) {
  [[maybe_unused]] static const int chosen = sodium_init();  // It picks the fastest code for this processor.
  crypto_generichash_blake2b_init(state_.get(), nullptr, 0, sizeof(Hash));
}

Hasher::~Hasher() = default;

void Hasher::add(ConstBytes data) {
  crypto_generichash_blake2b_update(state_.get(), reinterpret_cast<const unsigned char*>(data.data()), data.size());
}

Hash Hasher::finish() {
  std::array<unsigned char, sizeof(Hash)> bytes{};
  crypto_generichash_blake2b_final(state_.get(), bytes.data(), bytes.size());
  return *decode<Hash>(std::as_bytes(std::span(bytes)));
}

}  // namespace pfs::protocol
