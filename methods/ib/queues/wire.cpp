#include "ib/queues/wire.hpp"

#include <sodium.h>

#include <algorithm>
#include <base/fail.hpp>

namespace bmi::ib {
namespace {

Error different_secrets() { return {Errc::authentication, "the two ends hold different secrets, or only one has any"}; }

}  // namespace

Result<void> check_version(std::uint8_t version) {
  if (version == wire_version) return {};
  return base::fail(Errc::version, "the peer speaks version {} of the ib method, and this end {}; upgrade the older",
                    version, wire_version);
}

Result<Hello> parse_hello(ConstBytes bytes) {
  constexpr std::uint8_t largest_mtu = 5;  // IBV_MTU_4096
  // Another version's may be shorter.
  Hello hello{.magic = {}};
  if (bytes.size() >= offsetof(Hello, refusal)) {
    std::memcpy(static_cast<void*>(&hello), bytes.data(), std::min(bytes.size(), sizeof hello));
  }
  if (hello.magic != Hello{}.magic) return Error{Errc::protocol, "the program there does not use libbmi"};
  TRY(check_version(hello.version));
  if (bytes.size() < sizeof hello) return Error{Errc::protocol, "the peer's connection parameters are cut short"};
  if (hello.refusal == Refusal::wrong_port) {
    return Error{Errc::unreachable, "another port of the peer answered for that address; set arp_ignore=1 there"};
  }
  if (hello.refusal == Refusal::secret) return different_secrets();
  if (hello.refusal == Refusal::not_taken) {
    return Error{Errc::peer_lost, "the context there that was to take the link has closed, or does not poll"};
  }
  if (hello.refusal != Refusal::none) {
    return Error{Errc::no_resources,
                 "the listener cannot take a link on that port; its log says why, often a low `ulimit -l`"};
  }
  if (hello.credits < min_window || hello.credits > max_window || hello.reads == 0 || hello.mtu == 0 ||
      hello.mtu > largest_mtu || hello.service_level > no_service_level) {
    return Error{Errc::protocol, "the peer's connection parameters are out of range"};
  }
  return hello;
}

Result<void> check_password(const Hello& hello, const method::Passwords::Word& expected) {
  static_assert(sizeof expected == crypto_verify_16_BYTES);
  return crypto_verify_16(hello.password.data(), expected.data()) == 0 ? Result<void>{} : different_secrets();
}

}  // namespace bmi::ib
