#include "ib/connect/datagram_queue.hpp"

#include <sys/mman.h>

#include <base/fail.hpp>
#include <bit>
#include <thread>

namespace bmi::ib {
namespace {

/// What arrives starts with the packet's global route header.
constexpr std::size_t slot_bytes = 128;
static_assert(sizeof(ibv_grh) + sizeof(Datagram) <= slot_bytes);
/// A datagram that overran its receive would stop the queue pair, and anyone can send one. So what does not fit a slot
/// goes on into this much, which all receives share.
constexpr std::size_t overflow_bytes = 4096;
/// Enough for the clients of a large job to knock at once. Those that find no room knock again.
constexpr std::size_t most_slots = 256;
constexpr std::chrono::milliseconds leaving_limit{20};

}  // namespace

DatagramQueue::~DatagramQueue() {
  const auto limit = Clock::now() + leaving_limit;
  const auto is_busy = [](const auto& handle) { return handle != nullptr; };
  while (running_ && !device_->is_dead() && std::ranges::any_of(sending_, is_busy) && Clock::now() < limit) {
    std::this_thread::yield();
    take_send_completions();
  }
}

Result<void> DatagramQueue::open(const PinPolicy& policy) {
  const std::size_t wanted_bytes = std::min(most_slots * slot_bytes, policy.limit_bytes / 256);
  auto memory = base::Pages::map(Range{0, std::max(wanted_bytes, overflow_bytes) + overflow_bytes}.pages().size());
  TRY(memory);
  memory_ = std::move(*memory);
  madvise(memory_.bytes().data(), memory_.bytes().size(), MADV_DONTFORK);  // Or each fork would copy them.
  auto lease = device_->cache().reserve(*device_, memory_.bytes(), {.local_write = true}, policy);
  TRY(lease);
  lease_ = std::move(*lease);
  const std::size_t slots = std::min(
      {(memory_.bytes().size() - overflow_bytes) / slot_bytes, most_slots, std::size_t{device_->limits().queue_depth}});
  sending_.resize(slots / 4);
  receives_ = slots - sending_.size();

  const auto cannot = [&] {
    return base::fail_errno(errno, "cannot make a datagram queue pair on {} (it counts against ulimit -l, which is {})",
                            device_->name(), describe_locked_memory_limit());
  };
  ibv_context* const context = device_->context();
  channel_.reset(ibv_create_comp_channel(context));
  if (!channel_) return cannot();
  make_non_blocking(channel_->fd);
  channel_mark_.emplace(channel_->fd);
  received_.reset(ibv_create_cq(context, static_cast<int>(receives_), nullptr, channel_.get(), device_->next_vector()));
  if (!received_) return cannot();
  sent_.reset(ibv_create_cq(context, static_cast<int>(sending_.size()), nullptr, nullptr, 0));
  if (!sent_) return cannot();
  ibv_qp_init_attr wanted{.send_cq = sent_.get(),
                          .recv_cq = received_.get(),
                          .cap = {.max_send_wr = static_cast<std::uint32_t>(sending_.size()),
                                  .max_recv_wr = static_cast<std::uint32_t>(receives_),
                                  .max_send_sge = 1,
                                  .max_recv_sge = 2},
                          .qp_type = IBV_QPT_UD,
                          .sq_sig_all = 1};
  pair_.reset(ibv_create_qp(device_->domain(), &wanted));
  if (!pair_) return cannot();
  ibv_req_notify_cq(received_.get(), 0);
  return {};
}

Result<void> DatagramQueue::start(std::uint16_t partition_index) {
  const auto move = [&](ibv_qp_state state, int mask) -> Result<void> {
    ibv_qp_attr next{.qp_state = state, .qkey = datagram_key, .pkey_index = partition_index, .port_num = port_};
    const int error = ibv_modify_qp(pair_.get(), &next, IBV_QP_STATE | mask);
    if (error != 0) return base::fail_errno(error, "cannot start the datagram queue pair on {}", device_->name());
    return {};
  };
  running_ = false;
  if (pair_->state != IBV_QPS_RESET) TRY(move(IBV_QPS_RESET, 0));
  for (ibv_cq* queue : {received_.get(), sent_.get()}) {
    for (ibv_wc dropped; ibv_poll_cq(queue, 1, &dropped) > 0;) continue;
  }
  std::ranges::fill(sending_, nullptr);

  TRY(move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
  TRY(move(IBV_QPS_RTR, 0));
  TRY(move(IBV_QPS_RTS, IBV_QP_SQ_PSN));
  running_ = true;
  for (std::size_t index = 0; index < receives_; ++index) post_receive(index);
  return {};
}

ibv_sge DatagramQueue::slot(std::size_t index) const {
  return {Range::of(memory_.bytes()).begin + index * slot_bytes, slot_bytes, lease_.keys().local};
}

// ---- Sending ----

void DatagramQueue::send(std::shared_ptr<const AddressHandle> handle, std::uint32_t queue_pair,
                         const Datagram& datagram) noexcept {
  take_send_completions();
  const auto free = std::ranges::find_if(sending_, [](const auto& held) { return held == nullptr; });
  if (!running_ || free == sending_.end()) return;
  const auto index = static_cast<std::size_t>(free - sending_.begin());
  std::memcpy(&memory_.bytes()[(receives_ + index) * slot_bytes], &datagram, sizeof datagram);
  ibv_sge entry = slot(receives_ + index);
  entry.length = sizeof datagram;
  ibv_send_wr request{.wr_id = index, .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
  request.wr.ud = {handle->get(), queue_pair, datagram_key};
  *free = std::move(handle);
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(pair_.get(), &request, &refused);
  if (error != 0) device_->note_refusal(error_of_post(error));
  running_ = error == 0;
}

void DatagramQueue::take_send_completions() {
  for (ibv_wc completion; ibv_poll_cq(sent_.get(), 1, &completion) > 0;) {
    sending_[completion.wr_id] = nullptr;
    if (completion.status != IBV_WC_SUCCESS) running_ = false;
  }
}

// ---- Receiving ----

void DatagramQueue::post_receive(std::size_t index) {
  const ibv_sge overflow{Range::of(memory_.bytes()).end - overflow_bytes, overflow_bytes, lease_.keys().local};
  std::array<ibv_sge, 2> entries{slot(index), overflow};
  ibv_recv_wr request{.wr_id = index, .sg_list = entries.data(), .num_sge = entries.size()};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(pair_.get(), &request, &refused) != 0) running_ = false;
}

void DatagramQueue::read_event() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &unused) != 0) return;
  ibv_ack_cq_events(queue, 1);
  ibv_req_notify_cq(queue, 0);
}

std::optional<DatagramQueue::Arrival> DatagramQueue::receive() {
  take_send_completions();
  // All that came before the last request for an event fits in this many. What comes later raises one.
  for (std::size_t count = 0; running_ && count < receives_; ++count) {
    ibv_wc completion;
    if (ibv_poll_cq(received_.get(), 1, &completion) <= 0) break;
    running_ = completion.status == IBV_WC_SUCCESS;
    if (!running_) break;

    const ConstBytes bytes =
        memory_.bytes().subspan(completion.wr_id * slot_bytes, std::min<std::size_t>(completion.byte_len, slot_bytes));
    ibv_grh route{};
    std::optional<Datagram> datagram;
    if ((completion.wc_flags & IBV_WC_GRH) != 0 && bytes.size() >= sizeof route) {
      std::memcpy(&route, bytes.data(), sizeof route);
      datagram = Datagram::parse(bytes.subspan(sizeof route));
    }
    post_receive(completion.wr_id);
    if (!datagram) continue;
    const DatagramPeer from{std::bit_cast<Gid>(route.sgid), Lid{completion.slid}, completion.src_qp};
    return Arrival{*datagram, from, std::bit_cast<Gid>(route.dgid)};
  }
  return std::nullopt;
}

}  // namespace bmi::ib
