#include "transport/raw_peer.hpp"

#include <netinet/tcp.h>
#include <sys/resource.h>

#include <base/ip.hpp>
#include <filesystem>

#include "tcp/wire.hpp"

namespace conformance {

namespace wire = bmi::wire;

base::Descriptor connect_socket(const std::string& addresses) {
  const bmi::Address address = must(bmi::parse_addresses(addresses)).front();
  const auto target = base::SocketAddress::parse(address.host, *address.port).value();
  base::Descriptor made(socket(target.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(made.get(), target.get(), target.length()) != 0) throw std::system_error(errno, std::generic_category());
  return made;
}

std::size_t open_descriptors() {
  return static_cast<std::size_t>(std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd")));
}

void allow_many_descriptors() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

RawPeer::RawPeer(Cluster& cluster, const Node& listener, const std::string& secret_file)
    : dialled(listener.address()),
      credentials(must(bmi::core::Credentials::create(secret_file))),
      cluster_(cluster),
      socket_(connect_socket(dialled)) {}

void RawPeer::send_bytes(bmi::ConstBytes bytes) {
  const bool cut = bytes.size() > budget - bytes_sent;
  if (cut) bytes = bytes.first(budget - bytes_sent);
  bytes_sent += bytes.size();
  cluster_.run_until([&] {
    const ssize_t sent = send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return errno != EAGAIN;
    bytes = bytes.subspan(static_cast<std::size_t>(sent));
    return bytes.empty();
  });
  if (cut) throw Cut{};
}

void RawPeer::send_frame(bmi::ConstBytes head, bmi::ConstBytes body) {
  send_bytes(wire::bytes_of(bmi::tcp::UnitHeader::of(bmi::tcp::UnitKind::frame, head.size() + body.size())));
  send_bytes(head);
  send_bytes(body);
}

void RawPeer::send_record(wire::RecordKind kind, std::uint64_t word, bmi::ConstBytes body) {
  const wire::RecordHeader header{word,
                                  static_cast<std::uint32_t>(body.size() << 8U) | static_cast<std::uint8_t>(kind)};
  for (const bmi::ConstBytes part : {wire::bytes_of(header), body}) {
    send_frame(wire::bytes_of(wire::StreamHeader{wire::FrameKind::stream, 0, stream_offset_, 0}), part);
    stream_offset_ += part.size();
  }
}

bool RawPeer::read_exactly(bmi::Bytes room) {
  cluster_.run_until([&] {
    if (room.empty()) return true;
    const ssize_t got = recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT);
    if (got <= 0) return got == 0 || errno != EAGAIN;
    room = room.subspan(static_cast<std::size_t>(got));
    return room.empty();
  });
  return room.empty();
}

std::optional<Data> RawPeer::next_frame() {
  for (bmi::tcp::UnitHeader header; read_exactly(std::as_writable_bytes(std::span(&header, 1)));) {
    Data frame(header.size());
    if (!read_exactly(frame)) break;
    if (header.kind() == bmi::tcp::UnitKind::frame) return frame;
  }
  return std::nullopt;
}

Data RawPeer::next_frame_of(wire::FrameKind kind) {
  for (;;) {
    Data frame = next_frame().value();
    if (frame.front() == static_cast<std::byte>(kind)) return frame;
  }
}

void RawPeer::wait_for_close() {
  while (next_frame()) {
  }
}

void RawPeer::greet() {
  send_frame(handshake.greeting());
  must(handshake.read_greeting(next_frame_of(wire::FrameKind::challenge)));
}

void RawPeer::join() {
  greet();
  send_frame(proof());
  if (must(handshake.read_voucher(next_frame_of(wire::FrameKind::welcome))).verdict != wire::Verdict::accepted) {
    throw std::runtime_error("the listener turned the peer away");
  }
}

}  // namespace conformance
