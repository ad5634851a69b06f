// Memory that one peer may read or write, with no receive or send posted for it.
#pragma once

#include <array>
#include <bmi/result.hpp>
#include <bmi/types.hpp>

namespace bmi {

/// What the peer may do with exposed memory.
enum class Access : std::uint8_t { read = 1, write = 2, read_write = 3 };

/// Names exposed memory to the peer. Copy its bytes into a message: they mean the same on any host. It holds no
/// address and no RDMA key, and is of no use to any other peer.
struct Token {
  /// From a message. Fails unless `bytes` has a token's size.
  BMI_EXPORT static Result<Token> from(ConstBytes bytes);

  /// How many bytes its owner says are exposed.
  [[nodiscard]] BMI_EXPORT std::uint64_t size() const;

  std::array<std::byte, 24> bytes{};
};

struct Exposure {
  OpId op{};  ///< Completes when the exposure has ended, and nothing touches the memory any more.
  Token token;
};

}  // namespace bmi
