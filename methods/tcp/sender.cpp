#include "tcp/sender.hpp"

#include <sys/socket.h>

#include <boost/container/static_vector.hpp>
#include <cerrno>
#include <cstdint>

namespace bmi::tcp {
namespace {

/// One call takes no more, so that the link's input is not left waiting behind it.
constexpr std::size_t flush_bytes = std::size_t{1} << 20U;
/// The same where each segment takes a call.
constexpr int flush_segments = 64;

using Gather = boost::container::static_vector<iovec, 128>;

template <class T>
ConstBytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

iovec to_iovec(ConstBytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

/// The bytes sent. A failure other than a full socket goes to `error`.
std::size_t send_some(int socket, Gather& gather, int& error, int flags = 0) {
  msghdr message{};
  message.msg_iov = gather.data();
  message.msg_iovlen = gather.size();
  const ssize_t sent = gather.size() == 1 ? send(socket, gather[0].iov_base, gather[0].iov_len, flags | MSG_NOSIGNAL)
                                          : sendmsg(socket, &message, flags | MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) error = errno;
  return static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
}

}  // namespace

Sender::~Sender() {
  for (const Chunk& chunk : chunks_) detached_bytes_ -= chunk.copy.size();
}

void Sender::keep_segments_apart(std::size_t segment_bytes) {
  segment_bytes_ = segment_bytes;
  unit_frame_bytes_ = 0;
}

void Sender::stage(ConstBytes bytes) {
  if (bytes.empty()) return;
  staged_.append(bytes);
  if (chunks_.empty() || chunks_.back().data != nullptr) chunks_.emplace_back();
  chunks_.back().size += bytes.size();
}

void Sender::add_frame(int socket, ConstBytes head, ConstBytes body) {
  const auto header = UnitHeader::of(UnitKind::frame, head.size() + body.size());
  std::size_t sent = 0;
  if (empty() && body.size() >= direct_bytes && error_ == 0 && segment_bytes_ == 0) {
    Gather gather{to_iovec(bytes_of(header)), to_iovec(head), to_iovec(body)};
    sent = send_some(socket, gather, error_);
  }
  for (const ConstBytes part : {bytes_of(header), head, body}) {
    stage(part.subspan(std::min(sent, part.size())));
    sent -= std::min(sent, part.size());
  }
}

void Sender::send_unit(int socket, ConstBytes unit) {
  Gather gather{to_iovec(unit)};
  const std::size_t sent = error_ == 0 ? send_some(socket, gather, error_) : 0;
  stage(unit.subspan(sent));
}

void Sender::add_probe() { stage(bytes_of(UnitHeader::of(UnitKind::probe, 0))); }

void Sender::add_write(method::RequestId request, std::span<const method::LocalSegment> from,
                       std::span<const method::RemoteSegment> into) {
  auto source = from.begin();
  std::size_t used = 0;
  for (const auto& target : into) {
    stage(bytes_of(UnitHeader::of(UnitKind::write, target.size)));
    stage(bytes_of(WriteTarget{target.key, target.address}));
    for (std::size_t left = target.size; left > 0;) {
      const std::size_t size = std::min(left, source->bytes.size() - used);
      chunks_.push_back({.data = &source->bytes[used], .size = size, .region = source->region});
      left -= size;
      used += size;
      if (used < source->bytes.size()) continue;
      ++source;
      used = 0;
    }
  }
  chunks_.back().ends = request;
}

bool Sender::detach(method::RegionId region) {
  for (Chunk& chunk : chunks_) {
    if (chunk.data == nullptr || chunk.region != region || !chunk.copy.empty()) continue;
    if (detached_bytes_ + chunk.size > max_detached_bytes) return false;
    chunk.copy.assign(chunk.data, chunk.data + chunk.size);
    chunk.data = chunk.copy.data();
    detached_bytes_ += chunk.size;
  }
  return true;
}

int Sender::flush(int socket) {
  if (empty() || error_ != 0) return error_;
  if (segment_bytes_ == 0) {
    send_front(socket, SIZE_MAX, 0);
    return error_;
  }
  for (int count = 0; count < flush_segments && !empty(); ++count) {
    const std::size_t sent = send_front(socket, segment_bytes_, MSG_EOR);
    if (sent == 0) break;
  }
  return error_;
}

std::size_t Sender::send_front(int socket, std::size_t most_bytes, int flags) {
  Gather gather;
  std::size_t staged_at = staged_sent_;
  std::size_t total = 0;
  for (const Chunk& chunk : chunks_) {
    if (gather.size() == Gather::capacity() || total == most_bytes) break;
    if (chunk.data != nullptr && total >= flush_bytes) break;
    const std::size_t size = std::min(chunk.size, most_bytes - total);
    gather.push_back(to_iovec({chunk.data != nullptr ? chunk.data : &staged_.bytes()[staged_at], size}));
    if (chunk.data == nullptr) staged_at += size;
    total += size;
  }
  const std::size_t sent = send_some(socket, gather, error_, flags);
  consume(sent);
  return sent;
}

void Sender::consume(std::size_t sent) {
  auto chunk = chunks_.begin();
  while (sent > 0) {
    const std::size_t size = std::min(sent, chunk->size);
    if (chunk->data != nullptr) {
      chunk->data += size;
    } else {
      staged_sent_ += size;
    }
    sent -= size;
    chunk->size -= size;
    if (chunk->size > 0) break;
    if (chunk->ends) finished.push_back(*chunk->ends);
    detached_bytes_ -= chunk->copy.size();
    ++chunk;
  }
  chunks_.erase(chunks_.begin(), chunk);
  if (2 * staged_sent_ < staged_.size()) return;
  staged_.drop_front(std::exchange(staged_sent_, 0));
}

void Sender::trim() {
  if (!empty()) return;
  chunks_.shrink_to_fit();
  staged_.trim();
}

}  // namespace bmi::tcp
