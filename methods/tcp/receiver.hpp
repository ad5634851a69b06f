// One link's incoming bytes: frames go to the core, and writes straight into exposed memory.
#pragma once

#include <array>
#include <base/block.hpp>
#include <bmi/method.hpp>
#include <boost/container/flat_map.hpp>
#include <functional>

#include "tcp/wire.hpp"

namespace bmi::tcp {

class Receiver {
 public:
  /// A method's links take turns with one.
  using Buffer = std::array<std::byte, 4 * max_frame_bytes>;

  /// Keys are of this link alone, and rise.
  void expose(std::uint64_t key, Bytes memory) { exposed_.emplace(key, memory); }
  /// What remains of a write to it is dropped.
  void hide(std::uint64_t key);
  /// As hide(), but the peer does not know yet: what it still writes there is dropped.
  void revoke(std::uint64_t key);

  /// Reads a bounded amount, and returns whether there was any.
  Result<bool> read(int socket, Bytes buffer, method::LinkEvents& events);
  void trim();

  /// Whether a size test has begun to arrive, and is not whole.
  [[nodiscard]] bool is_inside_size_test() const;
  /// Called inside read() once a size test is whole. Without it, and after the first, one breaks the protocol.
  std::function<void()> on_size_test;

 private:
  Result<void> parse(ConstBytes bytes, method::LinkEvents& events);
  [[nodiscard]] bool is_probe_or_test(UnitHeader header) const;
  Result<void> start_write(std::size_t size, const WriteTarget& target);
  void advance_write(std::size_t size);

  boost::container::flat_map<std::uint64_t, Bytes> exposed_;
  std::uint64_t highest_revoked_ = 0;
  base::ByteQueue partial_;  ///< The start of a unit.
  std::size_t missing_ = 0;  ///< What that lacks, if known.

  // The write that is arriving.
  std::uint64_t write_key_ = 0;
  std::byte* write_to_ = nullptr;  ///< Null if it is being dropped.
  std::size_t write_left_ = 0;
};

}  // namespace bmi::tcp
