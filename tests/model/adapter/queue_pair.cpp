#include "model/adapter/queue_pair.hpp"

#include "model/adapter/transitions.hpp"

namespace model {
namespace {

constexpr std::uint32_t max_24_bits = 0xffffff;
constexpr std::uint32_t privileged_qkeys = 0x80000000;

ibv_wc_opcode completion_opcode(const Request& request) {
  if (request.is_send()) return IBV_WC_SEND;
  return request.is_read() ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
}

/// Only four fields of a failed completion are defined, so the others mislead.
ibv_wc failed_entry(std::uint64_t id, ibv_wc_status status, std::uint32_t number) {
  return {.wr_id = id, .status = status, .opcode = IBV_WC_BIND_MW, .byte_len = 0xdeadbeef, .qp_num = number};
}

}  // namespace

int post_receives(ReceiveQueue& queue, ibv_recv_wr* first, ibv_recv_wr** refused, Violations& violations) {
  for (ibv_recv_wr* receive = first; receive != nullptr; receive = receive->next) {
    const auto count = static_cast<std::uint32_t>(receive->num_sge);
    if (count > queue.max_entries) {
      *refused = receive;
      return violations.refuse(EINVAL, "a receive has {} entries, and its queue takes {}", count, queue.max_entries);
    }
    if (queue.slots_taken == queue.depth) {
      *refused = receive;
      return violations.refuse(ENOMEM, "a receive queue of {} is full", queue.depth);
    }
    ++queue.slots_taken;
    queue.waiting.push_back({receive->wr_id, {receive->sg_list, receive->sg_list + count}});
  }
  return 0;
}

QueuePair::QueuePair(Hardware& hardware, ibv_pd& domain, const ibv_qp_init_attr& granted, Charge charge)
    : ibv_qp{.context = domain.context,
             .qp_context = granted.qp_context,
             .pd = &domain,
             .send_cq = granted.send_cq,
             .recv_cq = granted.recv_cq,
             .srq = granted.srq,
             .qp_type = granted.qp_type},
      hardware_(hardware),
      charge_(std::move(charge)),
      attributes_{.cap = granted.cap},
      signals_all_(granted.sq_sig_all != 0),
      own_receives_{granted.cap.max_recv_wr, granted.cap.max_recv_sge} {
  qp_num = hca().next_queue_pair++;
  hca().queue_pairs[qp_num] = this;
}

QueuePair::~QueuePair() {
  discard_work();
  hca().queue_pairs.erase(qp_num);
  Context::of(context).events.erase_if([&](const ibv_async_event& event) { return event.element.qp == this; });
}

// ---- States ----

bool QueuePair::can_receive() const {
  return attributes_.qp_state == IBV_QPS_RTR || attributes_.qp_state == IBV_QPS_RTS;
}

int QueuePair::modify(const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_state from = attributes_.qp_state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : from;
  // The program cannot know of an error that the adapter has only just met.
  if (from == IBV_QPS_ERR && state != IBV_QPS_ERR && to != IBV_QPS_ERR && to != IBV_QPS_RESET) return EINVAL;
  // Harmless, and what a program that stops a queue pair in any state will do.
  if (from == IBV_QPS_RESET && to == IBV_QPS_ERR) return EINVAL;
  if (to == IBV_QPS_INIT && was_reset_ && hca().provider->starts_only_once) return EINVAL;
  auto fault = fault_in_transition(qp_type, from, to, mask);
  if (!fault) fault = fault_in(wanted, mask);
  if (fault) {
    return hardware_.violations.refuse(EINVAL, "ibv_modify_qp from {} to {}: {}", name_of(from), name_of(to), *fault);
  }
  adopt(wanted, mask);
  if (to == IBV_QPS_ERR) enter_error_state();
  if (to == IBV_QPS_RESET) {
    discard_work();
    on_stopped();
    attributes_ = {.cap = attributes_.cap};
    was_reset_ = true;
  }
  state = attributes_.qp_state = to;
  return 0;
}

std::optional<std::string> QueuePair::fault_in(const ibv_qp_attr& wanted, int mask) const {
  const auto given = [&](int bit) { return (mask & bit) != 0; };
  const Port* const on = hca().port(given(IBV_QP_PORT) ? wanted.port_num : attributes_.port_num);
  if (on == nullptr) return given(IBV_QP_PORT) ? std::optional("the HCA has no such port") : std::nullopt;

  struct Limit {
    int bit;
    const char* name;
    std::int64_t value;
    std::int64_t most;
  };
  const Provider& provider = *hca().provider;
  for (const auto& [bit, name, value, most] : std::initializer_list<Limit>{
           {IBV_QP_PKEY_INDEX, "pkey_index", wanted.pkey_index, std::ssize(on->pkeys) - 1},
           {IBV_QP_QKEY, "qkey", wanted.qkey, privileged_qkeys - 1},
           {IBV_QP_ACCESS_FLAGS, "qp_access_flags", wanted.qp_access_flags, 2 * IBV_ACCESS_REMOTE_ATOMIC - 1},
           {IBV_QP_PATH_MTU, "path_mtu", wanted.path_mtu, on->mtu},
           {IBV_QP_DEST_QPN, "dest_qp_num", wanted.dest_qp_num, max_24_bits},
           {IBV_QP_RQ_PSN, "rq_psn", wanted.rq_psn, max_24_bits},
           {IBV_QP_SQ_PSN, "sq_psn", wanted.sq_psn, max_24_bits},
           {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", wanted.max_dest_rd_atomic, provider.max_reads_in},
           {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", wanted.max_rd_atomic, provider.max_reads_out},
           {IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", wanted.min_rnr_timer, 31},
           {IBV_QP_TIMEOUT, "timeout", wanted.timeout, 31},
           {IBV_QP_RETRY_CNT, "retry_cnt", wanted.retry_cnt, 7},
           {IBV_QP_RNR_RETRY, "rnr_retry", wanted.rnr_retry, 7}}) {
    if (given(bit) && value > most) return fmt::format("{} is {}, and may be at most {}", name, value, most);
  }
  if (given(IBV_QP_PATH_MTU) && wanted.path_mtu < IBV_MTU_256) return "path_mtu is not set";
  if (!given(IBV_QP_AV)) return std::nullopt;
  if (wanted.ah_attr.port_num != on->number) return "the path starts at another port than the queue pair's";
  return on->fault_in(wanted.ah_attr);
}

void QueuePair::adopt(const ibv_qp_attr& wanted, int mask) {
  const auto take = [&](int bit, auto field) {
    if ((mask & bit) != 0) attributes_.*field = wanted.*field;
  };
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  if ((mask & IBV_QP_RQ_PSN) != 0) expected_psn = wanted.rq_psn;
  if ((mask & IBV_QP_SQ_PSN) != 0) send_psn = wanted.sq_psn;
}

void QueuePair::raise(ibv_event_type type) {
  Context::of(context).events.push({.element = {.qp = this}, .event_type = type});
}

void QueuePair::enter_error_state() {
  if (attributes_.qp_state == IBV_QPS_ERR) return;
  attributes_.qp_state = IBV_QPS_ERR;
  hardware_.scheduler.cancel(this);
  on_stopped();
  hardware_.scheduler.after(hardware_.scheduler.lag(), this, [this] {
    flush();
    if (srq != nullptr) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  });
}

void QueuePair::fail() {
  enter_error_state();
  raise(IBV_EVENT_QP_FATAL);
}

void QueuePair::flush_later() {
  hardware_.scheduler.after(hardware_.scheduler.lag(), this, [this] { flush(); });
}

void QueuePair::flush() {
  while (!requests.empty()) {
    requests.front().status = IBV_WC_WR_FLUSH_ERR;
    complete_request();
  }
  while (landing || (srq == nullptr && claim_receive())) complete_receive({.status = IBV_WC_WR_FLUSH_ERR});
}

// A shared receive that a message had begun to fill is lost for good, and its slot with it.
void QueuePair::discard_work() {
  hardware_.scheduler.cancel(this);
  static_cast<CompletionQueue*>(send_cq)->erase_completions_of(*this);
  static_cast<CompletionQueue*>(recv_cq)->erase_completions_of(*this);
  requests.clear();
  landing.reset();
  own_receives_.waiting.clear();
  own_receives_.slots_taken = 0;
  requests_freed_ = requests_posted_;
  address_handles_.clear();
}

// ---- The send queue ----

int QueuePair::post_send(ibv_send_wr* first, ibv_send_wr** refused) {
  ++hardware_.counters.doorbells;
  int error = 0;
  for (ibv_send_wr* request = first; request != nullptr && error == 0; request = request->next) {
    if (const auto fault = fault_in(*request)) {
      error = hardware_.violations.refuse(EINVAL, "ibv_post_send: {}", *fault);
    } else if (requests_posted_ - requests_freed_ == attributes_.cap.max_send_wr) {
      error = hardware_.violations.refuse(ENOMEM, "a send queue of {} is full", attributes_.cap.max_send_wr);
    } else {
      enqueue(*request);
    }
    if (error != 0) *refused = request;
  }
  if (attributes_.qp_state == IBV_QPS_ERR) {
    flush_later();
  } else {
    ring_doorbell();
  }
  return error;
}

std::optional<std::string> QueuePair::fault_in(const ibv_send_wr& request) const {
  const ibv_qp_state now = attributes_.qp_state;
  if (now != IBV_QPS_RTS && now != IBV_QPS_ERR) return fmt::format("the queue pair is in {}", name_of(now));
  const bool is_send = request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
  const bool is_read = request.opcode == IBV_WR_RDMA_READ;
  if (!is_send && (qp_type != IBV_QPT_RC || (!is_read && request.opcode != IBV_WR_RDMA_WRITE))) {
    return fmt::format("opcode {} is not for this type, or is not modelled", static_cast<int>(request.opcode));
  }
  const auto count = static_cast<std::uint32_t>(request.num_sge);
  if (count > attributes_.cap.max_send_sge || (is_read && request.num_sge > hca().provider->max_read_entries)) {
    return fmt::format("{} entries are too many", request.num_sge);
  }
  const Entries entries(request.sg_list, count);
  if ((request.send_flags & IBV_SEND_INLINE) != 0) {
    if (is_read) return "a READ cannot be inline";
    if (total_bytes(entries) > attributes_.cap.max_inline_data) {
      return fmt::format("{} bytes are inline, and {} fit", total_bytes(entries), attributes_.cap.max_inline_data);
    }
  } else if (std::ranges::count(entries, 0U, &ibv_sge::length) > 0) {
    return "an entry has length 0, which to some HCAs means 2 GiB";
  }
  if (is_read && now == IBV_QPS_RTS && attributes_.max_rd_atomic == 0) return "a READ with max_rd_atomic 0";
  if (qp_type == IBV_QPT_UD && request.wr.ud.ah->pd != pd) return "the address handle is of another domain";
  return std::nullopt;
}

Entries QueuePair::entries_of(const ibv_send_wr& request) const {
  const bool is_rdma = request.opcode == IBV_WR_RDMA_READ || request.opcode == IBV_WR_RDMA_WRITE;
  const bool takes_first = hca().provider->always_reads_first_entry && is_rdma && request.sg_list != nullptr &&
                           (request.send_flags & IBV_SEND_INLINE) == 0;
  return {request.sg_list, static_cast<std::size_t>(std::max(request.num_sge, takes_first ? 1 : 0))};
}

void QueuePair::enqueue(const ibv_send_wr& posted) {
  const Entries entries = entries_of(posted);
  Request request{.id = posted.wr_id,
                  .sequence = ++requests_posted_,
                  .opcode = posted.opcode,
                  .flags = posted.send_flags,
                  .size = total_bytes(entries)};
  if (posted.opcode == IBV_WR_SEND_WITH_IMM) request.immediate = posted.imm_data;
  for (const ibv_sge& entry : entries) {
    if (request.has(IBV_SEND_INLINE)) {
      const auto* const bytes = reinterpret_cast<const std::byte*>(entry.addr);
      request.inline_data.insert(request.inline_data.end(), bytes, bytes + entry.length);
    } else {
      request.local.push_back(entry);
    }
  }
  if (qp_type == IBV_QPT_UD) {
    request.path = static_cast<const AddressHandle*>(posted.wr.ud.ah)->path;
    request.remote_number = posted.wr.ud.remote_qpn;
    const bool uses_own_qkey = posted.wr.ud.remote_qkey >= privileged_qkeys;
    request.remote_qkey = uses_own_qkey ? attributes_.qkey : posted.wr.ud.remote_qkey;
    address_handles_[request.sequence] = posted.wr.ud.ah;
  } else if (!request.is_send()) {
    request.remote = {posted.wr.rdma.remote_addr, static_cast<std::uint32_t>(request.size), posted.wr.rdma.rkey};
  }
  if (hardware_.scheduler.is_seeded()) {
    request.parts = 1 + hardware_.scheduler.draw(3);
    request.first_part = hardware_.scheduler.draw(request.parts);
  }
  count(request);
  requests.push_back(std::move(request));
}

void QueuePair::count(const Request& request) {
  Counters& counters = hardware_.counters;
  record.bytes_posted += request.size;
  if (qp_type == IBV_QPT_UD) {
    ++counters.datagrams;
  } else if (request.is_send()) {
    ++counters.sends;
    counters.largest_send_bytes = std::max(counters.largest_send_bytes, request.size);
  } else if (request.is_read()) {
    ++counters.reads;
  } else {
    ++counters.writes;
  }
}

void QueuePair::complete_request() {
  const Request request = std::move(requests.front());
  requests.pop_front();
  auto& queue = *static_cast<CompletionQueue*>(send_cq);
  if (request.status != IBV_WC_SUCCESS) {
    queue.add({failed_entry(request.id, request.status, qp_num), this, request.sequence});
    enter_error_state();
  } else if (signals_all_ || request.has(IBV_SEND_SIGNALED)) {
    const ibv_wc entry{.wr_id = request.id,
                       .opcode = completion_opcode(request),
                       .byte_len = request.is_read() ? request.remote.length : 0,
                       .qp_num = qp_num};
    queue.add({entry, this, request.sequence});
  }
}

void QueuePair::free_slots(const Completion& completion) {
  if (completion.requests_ended == 0) {
    --receives().slots_taken;
    return;
  }
  requests_freed_ = completion.requests_ended;
  address_handles_.erase(address_handles_.begin(), address_handles_.upper_bound(requests_freed_));
}

bool QueuePair::uses(const ibv_ah& address) const {
  return std::ranges::any_of(address_handles_, [&](const auto& entry) { return entry.second == &address; });
}

// ---- The receive queue ----

ReceiveQueue& QueuePair::receives() {
  return srq != nullptr ? static_cast<SharedReceiveQueue*>(srq)->receives : own_receives_;
}

int QueuePair::post_receive(ibv_recv_wr* first, ibv_recv_wr** refused) {
  if (srq != nullptr || attributes_.qp_state == IBV_QPS_RESET) {
    *refused = first;
    return hardware_.violations.refuse(EINVAL, "ibv_post_recv on a queue pair that is in RESET, or has a shared queue");
  }
  if (attributes_.qp_state == IBV_QPS_ERR) flush_later();
  return post_receives(own_receives_, first, refused, hardware_.violations);
}

bool QueuePair::claim_receive() {
  if (landing) return true;
  std::deque<Receive>& waiting = receives().waiting;
  if (waiting.empty()) return false;
  landing = std::move(waiting.front());
  waiting.pop_front();
  return true;
}

void QueuePair::complete_receive(ibv_wc entry, bool solicited) {
  const bool failed = entry.status != IBV_WC_SUCCESS;
  entry.wr_id = std::exchange(landing, std::nullopt)->id;
  entry.opcode = IBV_WC_RECV;
  entry.qp_num = qp_num;
  if (failed) entry = failed_entry(entry.wr_id, entry.status, qp_num);
  static_cast<CompletionQueue*>(recv_cq)->add({entry, this}, solicited);
  if (failed) enter_error_state();
}

}  // namespace model
