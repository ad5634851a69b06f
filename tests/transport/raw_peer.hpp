// A tcp client that speaks the wire protocol by hand, so that it can stop anywhere or break any rule.
#pragma once

#include <base/descriptor.hpp>
#include <limits>

#include "conformance/harness.hpp"
#include "wire/handshake.hpp"

namespace conformance {

/// A connected socket to the first of `addresses`.
[[nodiscard]] base::Descriptor connect_socket(const std::string& addresses);
[[nodiscard]] std::size_t open_descriptors();
/// Raises this process's limit on descriptors as far as it may.
void allow_many_descriptors();

class RawPeer {
 public:
  /// Thrown once `budget` bytes have been sent.
  struct Cut {};

  /// `cluster` is polled whenever this has to wait.
  RawPeer(Cluster& cluster, const Node& listener, const std::string& secret_file = {});

  /// Bytes after the other end has closed are dropped.
  void send_bytes(bmi::ConstBytes bytes);
  void send_frame(bmi::ConstBytes head, bmi::ConstBytes body = {});
  void send_record(bmi::wire::RecordKind kind, std::uint64_t word, bmi::ConstBytes body = {});
  /// Nothing once the other end has closed.
  std::optional<Data> next_frame();
  Data next_frame_of(bmi::wire::FrameKind kind);
  void wait_for_close();

  /// Sends the hello and reads the challenge.
  void greet();
  [[nodiscard]] Data proof() const { return handshake.vouch({.epoch = 1, .text = dialled}); }
  void join();

  std::size_t budget = std::numeric_limits<std::size_t>::max();
  std::size_t bytes_sent = 0;
  std::string dialled;
  bmi::core::Credentials credentials;
  bmi::core::Handshake handshake{credentials, bmi::core::Role::dialler};

 private:
  [[nodiscard]] bool read_exactly(bmi::Bytes room);

  Cluster& cluster_;
  base::Descriptor socket_;
  std::uint64_t stream_offset_ = 0;
};

}  // namespace conformance
