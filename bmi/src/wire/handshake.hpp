// The frames and the cryptography of one link's handshake. It decides nothing about channels.
//
//   dialler -> hello      listener -> challenge      dialler -> proof      listener -> welcome
#pragma once

#include <bmi/method.hpp>
#include <string>
#include <vector>

#include "wire/frames.hpp"

namespace bmi::core {

enum class Role : std::uint8_t { dialler, listener };

/// An address as both ends spell it. An IPv6 zone names an interface of one host.
[[nodiscard]] std::string without_zone(Address address);

/// How a group tells apart the contexts that dial it.
[[nodiscard]] method::DiallerId dialler_id(const wire::Token& identity);
/// The same, from the first bytes of a hello, which nothing has checked.
[[nodiscard]] method::DiallerId dialler_id_in(ConstBytes hello);

/// Who a context is, and what it can prove.
struct Credentials {
  /// Reads `secret_file`, unless that is empty, and draws a new identity.
  static Result<Credentials> create(const std::string& secret_file);

  /// The same secret, for another context.
  [[nodiscard]] Credentials with_new_identity() const;

  [[nodiscard]] method::Passwords passwords(const Address& listener) const;

  /// `why`, and what to do about two ends that do not hold one secret.
  [[nodiscard]] Error refusal(std::string_view why) const;
  /// Adds the same advice to a method's reason, if it has refused a link over the passwords, or was refused.
  [[nodiscard]] Error explain(Error cause) const {
    return cause.code == Errc::authentication ? refusal(cause.message) : std::move(cause);
  }

  wire::Token identity{};
  wire::Token host{};  ///< The same for all processes that share a kernel and a loopback interface.
  std::optional<wire::Mac> key;
  std::string secret_file{};  ///< Where `key` came from.
};

struct Voucher {
  wire::Verdict verdict = wire::Verdict::accepted;
  bool introduction_only = false;
  bool same_host = false;  ///< Filled in on reading.
  std::uint64_t epoch = 0;
  std::uint64_t peer_epoch = 0;
  std::string text;
};

class Handshake {
 public:
  Handshake(const Credentials& credentials, Role role);

  [[nodiscard]] ConstBytes greeting() const { return wire::bytes_of(ours_); }
  Result<void> read_greeting(ConstBytes frame);

  [[nodiscard]] std::vector<std::byte> vouch(const Voucher& voucher) const;
  /// Fails unless the peer's voucher proves the secret, for this very handshake.
  Result<Voucher> read_voucher(ConstBytes frame) const;

  [[nodiscard]] const wire::Token& peer_identity() const { return theirs_.identity; }
  /// Names the link, the same at both ends.
  [[nodiscard]] std::uint64_t link_token() const;

 private:
  [[nodiscard]] wire::Mac sign(wire::Voucher head, ConstBytes text) const;

  const Credentials& credentials_;
  Role role_;
  wire::Greeting ours_{};
  wire::Greeting theirs_{};
};

}  // namespace bmi::core
