// How requests and replies travel. A request is an unexpected message: a header, then the body if that is small. For a
// larger body it carries a token, with which the server pulls that once it has room. The reply is a send with the
// request's tag.
#pragma once

#include <bmi/one_sided.hpp>
#include <chrono>
#include <protocol/fail.hpp>
#include <protocol/replies.hpp>

namespace pfs::protocol {

inline constexpr std::uint16_t version = 5;

/// What lists may add up to, leaving room for a message's other fields.
inline constexpr std::size_t max_list_bytes = buffer_bytes - 1024;
inline constexpr std::size_t max_attached_bytes = std::size_t{8} << 10U;
/// Padded, so that the data after it starts on a cache line.
inline constexpr std::size_t reply_header_bytes = 64;
/// A client has at most this many requests in each lane of one server, and one hello besides.
inline constexpr std::size_t max_open_requests = 64;
/// A client repeats a request for at most this long, and the keeper remembers a change for four times that.
inline constexpr std::chrono::minutes longest_retry{30};

struct RequestId {
  SessionId session{};
  Serial serial{};
  static auto fields(auto& m) { return std::tie(m.session, m.serial); }
};

struct Header {
  Op op{};
  RequestId id;
  FileSystemId file_system{};  ///< None while the client does not know it.
  std::string server;          ///< Whom the client means to reach. Empty: anyone.
  FolderId folder{};           ///< The data folder that the keeper lists for that server, if it lists one.
  bool is_repeat = false;      ///< The server may have had this request before.
  std::uint32_t body_bytes = 0;
  std::uint32_t body_checksum = 0;

  [[nodiscard]] bool is_attached() const { return body_bytes <= max_attached_bytes; }
  static auto fields(auto& m) {
    return std::tie(m.op, m.id, m.file_system, m.server, m.folder, m.is_repeat, m.body_bytes, m.body_checksum);
  }
};

/// A body, in the two parts that it travels in.
struct Body {
  ConstBytes attached;  ///< All of a small one, the head of a large write, and nothing of any other.
  ConstBytes pulled;
};

struct Request {
  Header header;
  ConstBytes attached;
  bmi::Token token;  ///< For the rest of the body, if there is any.
};

[[nodiscard]] Body split_body(Op op, ConstBytes whole);
/// The unexpected message for `body`. This fills in the header's size and checksum.
[[nodiscard]] std::vector<std::byte> encode_request(Header header, const Body& body);
Result<Request> decode_request(ConstBytes message);
// These two change what encode_request() has made.
void mark_as_repeat(Bytes message);
/// Only if the body has a part to be pulled.
void set_token(Bytes message, const bmi::Token& token);
/// `body` is the whole.
Result<void> check_body(const Header& header, ConstBytes body);

/// These three write a reply to the front of `room`, and return its size.
std::size_t encode_failure(const Error& error, Bytes room);
/// The body must already be in place, after the header.
std::size_t close_reply(Op op, std::size_t body_bytes, Bytes room);
template <class Message>
std::size_t encode_reply(const Result<typename Message::Reply>& reply, Bytes room) {
  if (!reply) return encode_failure(reply.error(), room);
  return close_reply(Message::op, encode(*reply, room.subspan(reply_header_bytes)), room);
}

/// As open_reply(), but a reply that claims success is not examined.
[[nodiscard]] std::optional<Error> failure_in(ConstBytes message);
/// The body of a reply, or the error that the server sent.
Result<ConstBytes> open_reply(Op op, ConstBytes message);

/// The reply may point into `message`.
template <class Message>
Result<typename Message::Reply> decode_reply(ConstBytes message) {
  const auto body = open_reply(Message::op, message);
  TRY(body);
  auto reply = decode_message<typename Message::Reply>(*body);
  if constexpr (requires { is_valid(*reply); }) {
    if (reply && !is_valid(*reply)) reply.reset();
  }
  if (!reply) return Error{Errc::protocol, "its reply is malformed"};
  return *std::move(reply);
}

}  // namespace pfs::protocol
