#include "wire/handshake.hpp"

#include <sodium.h>
#include <sys/stat.h>

#include <base/fail.hpp>
#include <base/text.hpp>
#include <base/user_files.hpp>
#include <bit>
#include <boost/endian/conversion.hpp>
#include <cstdio>
#include <memory>

namespace bmi::core {
namespace {

constexpr std::size_t max_secret_bytes = std::size_t{1} << 20U;

/// At most `limit` bytes.
Result<std::string> read_file(const std::string& path, std::size_t limit) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string text(limit, '\0');
  if (file) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) return base::fail_errno(errno, "{}", base::printable(path));
  return text;
}

template <class Digest>
Digest digest_of(std::string_view text) {
  Digest digest;
  crypto_generichash(digest.data(), digest.size(), reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                     nullptr, 0);
  return digest;
}

Result<wire::Mac> read_key(const std::string& path) {
  const auto secret = read_file(path, max_secret_bytes + 1);
  if (!secret) return base::fail(Errc::invalid_argument, "cannot read the secret {}", secret.error().message);
  if (secret->empty() || secret->size() > max_secret_bytes) {
    return base::fail(Errc::invalid_argument, "the secret {} is {}; fill it with 32 random bytes",
                      base::printable(path), secret->empty() ? "empty" : "larger than 1 MiB");
  }
  // Editors add a byte-order mark or a line end to a secret that is pasted in.
  std::string_view text = *secret;
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  return digest_of<wire::Mac>(text.empty() ? *secret : text);
}

}  // namespace

std::string without_zone(Address address) {
  address.host = address.host.substr(0, address.host.find('%'));
  return to_string(address);
}

method::DiallerId dialler_id(const wire::Token& identity) {
  return method::DiallerId{boost::endian::load_little_u64(identity.data())};
}

method::DiallerId dialler_id_in(ConstBytes hello) {
  static_assert(method::Dispatcher::naming_bytes == offsetof(wire::Greeting, identity) + sizeof(method::DiallerId));
  wire::Greeting greeting{};
  base::copy_bytes(reinterpret_cast<std::byte*>(&greeting),
                   hello.first(std::min(hello.size(), method::Dispatcher::naming_bytes)));
  return dialler_id(greeting.identity);
}

Result<Credentials> Credentials::create(const std::string& secret_file) {
  if (sodium_init() < 0) return Error{Errc::system, "libsodium cannot start"};
  Credentials credentials;
  randombytes_buf(credentials.identity.data(), credentials.identity.size());

  const auto boot = read_file("/proc/sys/kernel/random/boot_id", 64);
  struct stat network{};
  const bool known = boot && stat("/proc/thread-self/ns/net", &network) == 0;
  credentials.host = known ? digest_of<wire::Token>(*boot + std::to_string(network.st_ino)) : credentials.identity;

  if (secret_file.empty()) return credentials;
  const auto key = read_key(secret_file);
  TRY(key);
  credentials.key = *key;
  credentials.secret_file = secret_file;
  return credentials;
}

Credentials Credentials::with_new_identity() const {
  Credentials other = *this;
  randombytes_buf(other.identity.data(), other.identity.size());
  return other;
}

Error Credentials::refusal(std::string_view why) const {
  return base::fail(Errc::authentication, "{}; {}", why, base::secret_advice(secret_file));
}

method::Passwords Credentials::passwords(const Address& listener) const {
  if (!key) return {};
  // No greeting starts with this word, so the digest is no handshake's MAC.
  const std::string text = "passwords " + without_zone(listener);
  wire::Mac digest;
  crypto_generichash(digest.data(), digest.size(), reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                     key->data(), key->size());
  return std::bit_cast<method::Passwords>(digest);
}

Handshake::Handshake(const Credentials& credentials, Role role) : credentials_(credentials), role_(role) {
  ours_.kind = role == Role::dialler ? wire::FrameKind::hello : wire::FrameKind::challenge;
  ours_.has_secret = credentials.key.has_value();
  ours_.identity = credentials.identity;
  ours_.features = 0;
  randombytes_buf(ours_.nonce.data(), ours_.nonce.size());
}

Result<void> Handshake::read_greeting(ConstBytes frame) {
  std::memcpy(static_cast<void*>(&theirs_), frame.data(), std::min(frame.size(), sizeof theirs_));
  const auto expected = role_ == Role::dialler ? wire::FrameKind::challenge : wire::FrameKind::hello;
  if (frame.size() < offsetof(wire::Greeting, has_secret) || theirs_.kind != expected || theirs_.magic != ours_.magic) {
    return Error{Errc::protocol, "the other end does not speak libbmi's protocol"};
  }
  if (theirs_.version != wire::version) {
    return base::fail(Errc::version, "the other end speaks wire protocol {} and this one {}; upgrade the older",
                      theirs_.version.value(), wire::version);
  }
  if (frame.size() != sizeof theirs_) return Error{Errc::protocol, "the other end sent a malformed greeting"};
  if (theirs_.has_secret != ours_.has_secret) {
    return credentials_.refusal(ours_.has_secret != 0 ? "this end has a secret and the other has none"
                                                      : "the other end has a secret and this one has none");
  }
  return {};
}

// The kind in `head` tells the two roles apart, so a proof cannot be reflected as a welcome.
wire::Mac Handshake::sign(wire::Voucher head, ConstBytes text) const {
  head.mac = {};
  const wire::Mac key = credentials_.key.value_or(wire::Mac{});
  const bool dialler = role_ == Role::dialler;
  crypto_generichash_state state;
  crypto_generichash_init(&state, key.data(), key.size(), head.mac.size());
  for (const ConstBytes part : {wire::bytes_of(dialler ? ours_ : theirs_), wire::bytes_of(dialler ? theirs_ : ours_),
                                wire::bytes_of(head), text}) {
    crypto_generichash_update(&state, reinterpret_cast<const unsigned char*>(part.data()), part.size());
  }
  crypto_generichash_final(&state, head.mac.data(), head.mac.size());
  return head.mac;
}

std::vector<std::byte> Handshake::vouch(const Voucher& voucher) const {
  wire::Voucher head{};
  head.kind = role_ == Role::dialler ? wire::FrameKind::proof : wire::FrameKind::welcome;
  head.verdict = voucher.verdict;
  const ConstBytes text = std::as_bytes(std::span(voucher.text));
  // A stranger gets the verdict alone: a signature would let it test guesses at the secret.
  if (voucher.verdict != wire::Verdict::wrong_secret) {
    head.introduction_only = voucher.introduction_only;
    head.host = credentials_.host;
    head.epoch = voucher.epoch;
    head.peer_epoch = voucher.peer_epoch;
    head.mac = sign(head, text);
  }
  std::vector<std::byte> frame(sizeof head + text.size());
  std::ranges::copy(text, std::ranges::copy(wire::bytes_of(head), frame.begin()).out);
  return frame;
}

Result<Voucher> Handshake::read_voucher(ConstBytes frame) const {
  wire::Voucher head{};
  const auto expected = role_ == Role::dialler ? wire::FrameKind::welcome : wire::FrameKind::proof;
  if (!wire::take(frame, head) || head.kind != expected || frame.size() > wire::max_address_text_bytes) {
    return Error{Errc::protocol, "the other end sent a malformed handshake"};
  }
  Voucher voucher{head.verdict,
                  head.introduction_only != 0,
                  head.host == credentials_.host,
                  head.epoch,
                  head.peer_epoch,
                  {reinterpret_cast<const char*>(frame.data()), frame.size()}};
  if (crypto_verify_32(head.mac.data(), sign(head, std::as_bytes(std::span(voucher.text))).data()) != 0) {
    if (!credentials_.key) return Error{Errc::protocol, "the handshake was damaged on its way"};
    return credentials_.refusal("the two ends hold different secrets");
  }
  return voucher;
}

std::uint64_t Handshake::link_token() const {
  return boost::endian::load_little_u64((role_ == Role::dialler ? theirs_ : ours_).nonce.data());
}

}  // namespace bmi::core
