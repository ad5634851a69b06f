#include "ib/queues/send_queue.hpp"

#include <base/check.hpp>
#include <base/fail.hpp>

namespace bmi::ib {

Error refused_request(int error) { return base::fail_errno(error, "the connection takes no more requests"); }

SendQueue::SendQueue(FramePool& pool, const DeviceLimits& limits)
    : pool_(pool),
      iwarp_(limits.iwarp),
      signals_large_requests_(limits.quirks.signal_large_requests),
      depth_(depth_on(limits)) {}

SendQueue::~SendQueue() {
  if (reserved_ != nullptr) pool_.give_from_send(*reserved_);
  for (Work& work : waiting_) release_buffer(work);
  for (Work& work : posted_) release_buffer(work);
}

void SendQueue::release_buffer(Work& work) {
  if (work.buffer != nullptr) pool_.give_from_send(*std::exchange(work.buffer, nullptr));
}

void SendQueue::add_send(Header header, std::size_t frame_bytes) {
  std::memcpy(reserved_->data, &header, sizeof header);
  const auto size = static_cast<std::uint32_t>(sizeof header + frame_bytes);
  waiting_.push_back({.buffer = reserved_, .remote = {.size = size}});
  reserved_ = nullptr;
  frames_end_ = end();
}

std::byte* SendQueue::extend_last_send(std::size_t frame_bytes) {
  if (frame_bytes > max_bundled_frame_bytes || waiting_.empty() || waiting_.back().buffer == nullptr) return nullptr;
  std::byte* const send = waiting_.back().buffer->data;
  std::uint32_t& size = waiting_.back().remote.size;
  Header header;
  std::memcpy(static_cast<void*>(&header), send, sizeof header);
  if (!header.has(Header::bundle)) {
    const std::size_t first_bytes = size - sizeof header;
    if (first_bytes == 0 || first_bytes > max_bundled_frame_bytes) return nullptr;
    header.flags |= Header::bundle;
    std::memcpy(send, &header, sizeof header);
    std::memmove(send + sizeof header + 1, send + sizeof header, first_bytes);
    send[sizeof header] = static_cast<std::byte>(first_bytes);
    ++size;
  }
  if (size + 1 + frame_bytes > buffer_bytes) return nullptr;
  std::byte* const place = send + size;
  *place = static_cast<std::byte>(frame_bytes);
  size += static_cast<std::uint32_t>(1 + frame_bytes);
  return place + 1;
}

void SendQueue::add_cut(ibv_wr_opcode opcode, const Cut& cut, std::optional<method::RequestId> ends) {
  add_rdma({.opcode = opcode, .remote = cut.remote, .ends = ends}, {cut.local.data(), cut.local.size()});
}

void SendQueue::add_probe(Extent local, Extent remote) {
  add_rdma({.opcode = IBV_WR_RDMA_READ, .is_probe = true, .remote = remote}, {&local, 1});
  probe_end_ = end();
}

void SendQueue::add_rdma(Work work, std::span<const Extent> local) {
  // The room for the entries comes first, so that running out of memory leaves the two lists in step.
  const std::size_t needed = entries_.size() + local.size();
  if (needed > entries_.capacity()) entries_.reserve(2 * needed);
  work.entry_count = static_cast<std::uint8_t>(local.size());
  waiting_.push_back(work);
  for (const Extent& extent : local) entries_.push_back({extent.address, extent.size, extent.key});
}

unsigned SendQueue::flags_for(const Work& work, bool ends_chain) {
  const bool is_inline = work.buffer != nullptr && work.remote.size <= inline_bytes_;
  unsignalled_holds_buffer_ |= work.buffer != nullptr && !is_inline;
  ++unsignalled_;
  // A completion is also what frees the queue's slots and the buffers of the requests before it.
  const bool frees_room = 4 * unsignalled_ >= depth_ || (ends_chain && unsignalled_holds_buffer_);
  const bool is_large = signals_large_requests_ && work.remote.size >= page_bytes();
  const bool signalled = work.ends || work.is_probe || frees_room || is_large;
  if (signalled) {
    unsignalled_ = 0;
    unsignalled_holds_buffer_ = false;
  }
  return (is_inline ? unsigned{IBV_SEND_INLINE} : 0U) | (signalled ? unsigned{IBV_SEND_SIGNALED} : 0U);
}

Result<void> SendQueue::post() {
  const std::size_t count = std::min<std::size_t>(waiting_.size(), depth_ - (next_ - oldest_));
  std::array<ibv_send_wr, max_send_depth> chain;
  std::array<ibv_sge, max_send_depth> send_entries;
  std::size_t entries_used = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Work& work = waiting_[index];
    const bool last = index + 1 == count;
    chain[index] = {.wr_id = send_queue_bit | (next_ + index),
                    .next = last ? nullptr : &chain[index + 1],
                    .sg_list = entries_.data() + entries_used,
                    .num_sge = work.entry_count,
                    .opcode = work.opcode,
                    .send_flags = flags_for(work, last)};
    chain[index].wr.rdma = {work.remote.address, work.remote.key};
    entries_used += work.entry_count;
    if (work.buffer != nullptr) {
      send_entries[index] = work.buffer->entry(work.remote.size);
      chain[index].sg_list = &send_entries[index];
      chain[index].num_sge = 1;
    }
  }
  ibv_send_wr* refused = nullptr;
  const int status = ibv_post_send(pair_, chain.data(), &refused);
  if (status != 0) refusal_ = error_of_post(status);
  for (std::size_t index = 0; index < count; ++index) {
    Work& work = posted_[next_++ % max_send_depth] = waiting_[index];
    if ((chain[index].send_flags & IBV_SEND_INLINE) != 0) release_buffer(work);
    work.is_pending = work.buffer != nullptr || work.opcode != IBV_WR_SEND;
    if (work.is_pending) ++pending_;
    const bool signalled = (chain[index].send_flags & IBV_SEND_SIGNALED) != 0;
    if (signalled && (!iwarp_ || work.opcode == IBV_WR_RDMA_READ)) answer_end_ = next_;
  }
  waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(count));
  entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(entries_used));
  if (status != 0) return refused_request(refusal_);
  return {};
}

int SendQueue::post_at_once(Header header, std::size_t frame_bytes) {
  std::memcpy(small_send_.data(), &header, sizeof header);
  small_entry_.length = static_cast<std::uint32_t>(sizeof header + frame_bytes);
  small_request_.wr_id = send_queue_bit | next_;
  small_request_.send_flags = IBV_SEND_INLINE;
  frames_end_ = ++next_;
  ++unsignalled_;
  if (4 * unsignalled_ >= depth_) [[unlikely]] {
    small_request_.send_flags |= IBV_SEND_SIGNALED;
    unsignalled_ = 0;
    if (!iwarp_) answer_end_ = next_;
  }
  ibv_send_wr* refused;
  return ibv_post_send(pair_, &small_request_, &refused);
}

bool SendQueue::complete(std::uint64_t wr_id, method::LinkEvents& events) {
  const std::uint64_t last = wr_id & ~send_queue_bit;
  if (last < oldest_ || last >= next_) return false;
  const Work& completed = posted_[last % max_send_depth];
  const bool was_read = completed.is_pending && completed.opcode == IBV_WR_RDMA_READ;
  for (std::uint64_t sequence = oldest_; pending_ > 0 && sequence <= last; ++sequence) {
    // A completion stands for all earlier requests too, except that only a READ stands for a READ (see quirks.hpp).
    Work& work = posted_[sequence % max_send_depth];
    if (!work.is_pending || (work.opcode == IBV_WR_RDMA_READ && !was_read)) continue;
    work.is_pending = false;
    --pending_;
    release_buffer(work);
    if (work.ends) events.on_done(*work.ends, true);
  }
  completed_ = std::max(completed_, last + 1);
  if (pending_ == 0) oldest_ = completed_;
  while (oldest_ < completed_ && !posted_[oldest_ % max_send_depth].is_pending) ++oldest_;
  // iWARP completes a send or a write once it has left, whether or not it arrives.
  if (iwarp_ && !was_read) return false;
  confirmed_ = std::max(confirmed_, last + 1);
  return true;
}

std::size_t SendQueue::buffers_held() const {
  std::size_t count = 0;
  if (reserved_ != nullptr) ++count;
  for (const Work& work : waiting_) {
    if (work.buffer != nullptr) ++count;
  }
  // Slots outside this range hold none. If one did, the pool's count would show it.
  for (std::uint64_t sequence = oldest_; sequence < next_; ++sequence) {
    if (posted_[sequence % max_send_depth].buffer != nullptr) ++count;
  }
  return count;
}

void SendQueue::check_invariants() const {
  BMI_CHECK(oldest_ <= next_ && next_ - oldest_ <= depth_);
  BMI_CHECK(oldest_ <= completed_ && completed_ <= next_);
  BMI_CHECK(std::ranges::count(posted_, true, &Work::is_pending) == pending_);
  BMI_CHECK(confirmed_ <= next_ && answer_end_ <= next_);
  BMI_CHECK(frames_end_ <= end() && probe_end_ <= end());
  // Or the queue could fill with requests of which none will ever complete.
  BMI_CHECK(unsignalled_ == 0 || 4 * unsignalled_ < depth_);
  std::size_t entry_count = 0;
  for (const Work& work : waiting_) entry_count += work.entry_count;
  BMI_CHECK(entry_count == entries_.size());
}

}  // namespace bmi::ib
