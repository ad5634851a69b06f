#include <protocol/envelope.hpp>
#include <protocol/rules.hpp>

namespace pfs::protocol {
namespace {

// Every version starts its messages with these four bytes and its number, and follows them with a
// CRC32C of the rest of the header.
constexpr std::uint32_t magic = 0x21736670;  // "pfs!"
constexpr std::size_t preamble_bytes = 10;

void close_header(Bytes header) { encode(std::tuple(magic, version, crc32c(header.subspan(preamble_bytes))), header); }

/// The header's checksum, if the message is of our version.
Result<std::uint32_t> open_preamble(Decoder& decoder, std::string_view sender, std::string_view receiver) {
  std::tuple<std::uint32_t, std::uint16_t, std::uint32_t> preamble;
  const auto& [their_magic, their_version, checksum] = preamble;
  if (!decoder.get(preamble) || their_magic != magic) {
    return fail(Errc::protocol, "the {} does not speak the pfs protocol", sender);
  }
  if (their_version == version) return checksum;
  return fail(Errc::version, "the {} speaks version {} of the pfs protocol, and the {} version {}; upgrade the older",
              sender, their_version, receiver, version);
}

/// Slots carry checksums of their own.
std::uint32_t checksum_of_body(Op op, ConstBytes body) {
  return crc32c(op == Op::write ? body.first(std::min(body.size(), Write::slots_offset)) : body);
}

std::uint32_t checksum_of_reply(Op op, ConstBytes body) {
  return crc32c(op == Op::read ? body.first(std::min(body.size(), Read::Reply::slots_offset)) : body);
}

std::size_t attached_bytes(Op op, std::size_t body_bytes) {
  if (body_bytes <= max_attached_bytes) return body_bytes;
  return op == Op::write ? Write::slots_offset : 0;
}

Error damaged_in_transit(std::string_view what) { return fail(Errc::damaged, "{} was damaged in transit", what); }

}  // namespace

Body split_body(Op op, ConstBytes whole) {
  const std::size_t attached = attached_bytes(op, whole.size());
  return {whole.first(attached), whole.subspan(attached)};
}

std::vector<std::byte> encode_request(Header header, const Body& body) {
  header.body_bytes = static_cast<std::uint32_t>(body.attached.size() + body.pulled.size());
  header.body_checksum = checksum_of_body(header.op, body.attached.empty() ? body.pulled : body.attached);
  std::vector<std::byte> message = encode(std::tuple(magic, version, std::uint32_t{}, Header::fields(header)));
  close_header(message);
  message.insert(message.end(), body.attached.begin(), body.attached.end());
  if (!header.is_attached()) message.resize(message.size() + sizeof(bmi::Token));
  return message;
}

Result<Request> decode_request(ConstBytes message) {
  Decoder decoder(message);
  const auto checksum = open_preamble(decoder, "client", "server");
  TRY(checksum);
  Header header;
  Tail rest;
  if (!decoder.get(header) || !decoder.get(rest) ||
      crc32c(message.first(message.size() - rest.bytes.size()).subspan(preamble_bytes)) != *checksum) {
    return damaged_in_transit("a request");
  }
  if (!is_operation(header.op)) {
    return fail(Errc::version, "the server does not know request {}; upgrade it", static_cast<int>(header.op));
  }
  const std::size_t attached = attached_bytes(header.op, header.body_bytes);
  const std::size_t token_bytes = header.is_attached() ? 0 : sizeof(bmi::Token);
  if (header.body_bytes > buffer_bytes || rest.bytes.size() != attached + token_bytes ||
      (!header.server.empty() && !is_server_name(header.server))) {
    return Error{Errc::protocol, "the request's header is malformed"};
  }
  Request request{std::move(header), rest.bytes.first(attached), {}};
  std::ranges::copy(rest.bytes.subspan(attached), request.token.bytes.begin());
  return request;
}

// No checksum covers it: libbmi denies a token that is damaged, and the request is then repeated.
void set_token(Bytes message, const bmi::Token& token) {
  std::ranges::copy(token.bytes, message.last(sizeof token).begin());
}

void mark_as_repeat(Bytes message) {
  auto request = decode_request(message);
  if (!request) return;
  request->header.is_repeat = true;
  close_header(message.first(preamble_bytes + encode(request->header, message.subspan(preamble_bytes))));
}

Result<void> check_body(const Header& header, ConstBytes body) {
  if (body.size() == header.body_bytes && checksum_of_body(header.op, body) == header.body_checksum) return {};
  return damaged_in_transit("a request");
}

namespace {

std::size_t close_reply_with(Errc code, std::uint32_t body_checksum, std::size_t body_bytes, Bytes room) {
  const Bytes header = room.first(reply_header_bytes);
  std::ranges::fill(header, std::byte{});
  encode(std::tuple(code, static_cast<std::uint32_t>(body_bytes), body_checksum), header.subspan(preamble_bytes));
  close_header(header);
  return reply_header_bytes + body_bytes;
}

}  // namespace

std::size_t encode_failure(const Error& error, Bytes room) {
  const ConstBytes text = bytes_of(std::string_view(error.message).substr(0, small_reply_bytes - reply_header_bytes));
  std::ranges::copy(text, room.subspan(reply_header_bytes).begin());
  return close_reply_with(error.code, crc32c(text), text.size(), room);
}

std::size_t close_reply(Op op, std::size_t body_bytes, Bytes room) {
  if (reply_header_bytes + body_bytes > std::min(room.size(), reply_room(op))) {
    return encode_failure(fail(Errc::limit, "a reply of {} bytes is too long to send", body_bytes), room);
  }
  const std::uint32_t checksum = checksum_of_reply(op, room.subspan(reply_header_bytes, body_bytes));
  return close_reply_with(Errc::ok, checksum, body_bytes, room);
}

Result<ConstBytes> open_reply(Op op, ConstBytes message) {
  Decoder decoder(message);
  const auto checksum = open_preamble(decoder, "server", "client");
  TRY(checksum);
  std::tuple<Errc, std::uint32_t, std::uint32_t> header;
  const auto& [code, body_bytes, body_checksum] = header;
  if (message.size() < reply_header_bytes || !decoder.get(header) ||
      crc32c(message.first(reply_header_bytes).subspan(preamble_bytes)) != *checksum) {
    return damaged_in_transit("its reply");
  }
  const ConstBytes body = message.subspan(reply_header_bytes);
  const std::uint32_t found_checksum = code == Errc::ok ? checksum_of_reply(op, body) : crc32c(body);
  if (body.size() != body_bytes || found_checksum != body_checksum) return damaged_in_transit("its reply");
  if (code == Errc::ok) return body;
  return Error{known(code), std::string(text_of(body))};
}

std::optional<Error> failure_in(ConstBytes message) {
  if (message.size() > preamble_bytes && message[preamble_bytes] == std::byte{}) return std::nullopt;
  const auto opened = open_reply(Op::hello, message);
  return opened ? std::nullopt : std::optional(opened.error());
}

}  // namespace pfs::protocol
