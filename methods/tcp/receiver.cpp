#include "tcp/receiver.hpp"

#include <sys/socket.h>

#include <array>
#include <base/fail.hpp>
#include <cstring>

namespace bmi::tcp {
namespace {

/// How far to read past what is known to be no bulk data, while some is expected.
constexpr std::size_t look_ahead_bytes = 512;
/// One turn reads no more, so that a flood does not hold up other links.
constexpr std::size_t turn_bytes = std::size_t{256} << 10U;

Error not_ours() { return {Errc::protocol, "the other end does not speak libbmi's protocol"}; }

/// The bytes read into `first` and then `second`; 0 if there are none yet.
Result<std::size_t> receive_some(int socket, Bytes first, Bytes second) {
  std::array<iovec, 2> scatter{{{first.data(), first.size()}, {second.data(), second.size()}}};
  msghdr message{};
  message.msg_iov = scatter.data();
  message.msg_iovlen = scatter.size();
  const ssize_t got = first.empty() ? recv(socket, second.data(), second.size(), 0) : recvmsg(socket, &message, 0);
  if (got > 0) return static_cast<std::size_t>(got);
  if (got == 0) return Error{Errc::peer_lost, "the other end closed the connection"};
  if (errno == EAGAIN || errno == EINTR) return 0;
  return base::fail_errno(errno, "cannot receive");
}

}  // namespace

void Receiver::hide(std::uint64_t key) {
  exposed_.erase(key);
  if (write_key_ == key) write_to_ = nullptr;
}

void Receiver::revoke(std::uint64_t key) {
  hide(key);
  highest_revoked_ = std::max(highest_revoked_, key);
}

Result<bool> Receiver::read(int socket, Bytes buffer, method::LinkEvents& events) {
  for (std::size_t total = 0; total < turn_bytes;) {
    const Bytes in_place = write_to_ != nullptr ? Bytes(write_to_, write_left_) : Bytes{};
    Bytes room = buffer.subspan(partial_.size());
    if (!exposed_.empty()) room = room.first(missing_ + look_ahead_bytes);
    const auto got = receive_some(socket, in_place, room);
    TRY(got);
    if (*got == 0) return total > 0;
    total += *got;

    const std::size_t placed = std::min(*got, in_place.size());
    advance_write(placed);
    std::ranges::copy(partial_.bytes(), buffer.begin());
    TRY(parse(buffer.first(partial_.size() + *got - placed), events));
    if (*got < in_place.size() + room.size()) break;
  }
  return true;
}

void Receiver::advance_write(std::size_t size) {
  write_left_ -= size;
  if (write_to_ != nullptr) write_to_ = write_left_ > 0 ? write_to_ + size : nullptr;
}

Result<void> Receiver::parse(ConstBytes bytes, method::LinkEvents& events) {
  missing_ = 0;
  while (!bytes.empty()) {
    if (write_left_ > 0) {
      const std::size_t size = std::min(write_left_, bytes.size());
      if (write_to_ != nullptr) std::memcpy(write_to_, bytes.data(), size);
      advance_write(size);
      bytes = bytes.subspan(size);
      continue;
    }
    UnitHeader header;
    if (bytes.size() < sizeof header) break;
    std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
    const bool is_write = header.kind() == UnitKind::write;
    const bool is_frame = header.kind() == UnitKind::frame && header.size() > 0 && header.size() <= max_frame_bytes;
    if (!is_write && !is_frame && !is_probe_or_test(header)) return not_ours();

    const std::size_t size = is_write ? sizeof(WriteTarget) : header.size();
    if (bytes.size() < sizeof header + size) {
      missing_ = sizeof header + size - bytes.size();
      break;
    }
    const ConstBytes body = bytes.subspan(sizeof header, size);
    bytes = bytes.subspan(sizeof header + size);
    if (is_frame) {
      events.on_frame(body);
    } else if (is_write) {
      WriteTarget target;
      std::memcpy(static_cast<void*>(&target), body.data(), sizeof target);
      TRY(start_write(header.size(), target));
    } else if (header.kind() == UnitKind::size_test) {
      std::exchange(on_size_test, nullptr)();
    }
  }
  partial_.clear();
  partial_.append(bytes);
  return {};
}

bool Receiver::is_probe_or_test(UnitHeader header) const {
  if (header.kind() == UnitKind::probe) return header.size() == 0;
  return header.kind() == UnitKind::size_test && on_size_test && header.size() <= max_frame_bytes;
}

bool Receiver::is_inside_size_test() const {
  return !partial_.empty() && static_cast<UnitKind>(partial_.bytes().front()) == UnitKind::size_test;
}

Result<void> Receiver::start_write(std::size_t size, const WriteTarget& target) {
  write_key_ = target.key;
  write_left_ = size;
  const auto region = exposed_.find(write_key_);
  if (region == exposed_.end() && write_key_ != 0 && write_key_ <= highest_revoked_) return {};
  if (region == exposed_.end() || size == 0 || target.offset > region->second.size() ||
      size > region->second.size() - target.offset) {
    return Error{Errc::protocol, "the other end wrote outside the memory exposed to it"};
  }
  write_to_ = region->second.data() + target.offset;
  return {};
}

void Receiver::trim() {
  partial_.trim();
  if (exposed_.empty()) exposed_.shrink_to_fit();
}

}  // namespace bmi::tcp
