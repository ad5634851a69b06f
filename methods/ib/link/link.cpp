#include "ib/link/link.hpp"

#include <base/fail.hpp>
#include <base/text.hpp>

namespace bmi::ib {
namespace {

/// Copying this much three times takes about as long as a rendezvous's three round trips.
constexpr std::size_t eager_bytes = std::size_t{32} << 10U;

constexpr unsigned polls_before_a_note = 32;

std::string_view advice_for(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR: return "; the peer has gone, or the path drops packets: check cables, switches and MTUs";
    case IBV_WC_REM_ACCESS_ERR: return "; the peer no longer offers that memory";
    default: return "";
  }
}

Error error_of(const ibv_wc& completion) {
  const Errc code = completion.status == IBV_WC_RETRY_EXC_ERR ? Errc::timed_out : Errc::system;
  return base::fail(code, "{} (vendor code {:#x}){}", ibv_wc_status_str(completion.status), completion.vendor_err,
                    advice_for(completion.status));
}

}  // namespace

IbLink::IbLink(LinkLists& lists, Cache::Client& cache, Clock::duration silence_limit, const LinkTerms& terms,
               LinkPort port, std::unique_ptr<Connection> connection, method::LinkInfo info)
    : lists_(lists),
      port_(std::move(port)),
      info_(std::move(info)),
      liveness_(silence_limit),
      transfers_(cache, adapter().device(), adapter().policy(), limits().iwarp),
      connection_(std::move(connection)),
      pair_(adapter(), port_.number, *this),
      flow_(pair_.sends(), adapter().budget()),
      setup_(terms, *connection_, pair_, flow_) {
  connection_->set_events(*this);
  info_.frame_bytes = FlowControl::max_frame_bytes;
  info_.eager_bytes = eager_bytes;
  // The dialler exposes its memory and the listener drives, so a server hands out no key.
  info_.inbound = terms.role == Role::dialler ? method::Bulk::sender_writes : method::Bulk::receiver_reads;
  info_.outbound = terms.role == Role::dialler ? method::Bulk::receiver_reads : method::Bulk::sender_writes;
  lists_.active.push_back(*this);
}

// A request that runs in a thread uses the queue pair, which is destroyed before the connection is.
IbLink::~IbLink() { connection_->stop_request(); }

// ---- Opening ----

void IbLink::on_path() {
  if (state_.has_failed()) return;
  const auto requested = setup_.request();
  if (!requested) fail(requested.error());
}

void IbLink::on_answer(ConstBytes hello) {
  // The first frame may have opened the link already: see on_receive().
  if (state_.has_definite_cause() || state_.was_opened()) return;
  if (setup_.role() == Role::dialler) {
    const auto confirmed = setup_.confirm(hello);
    if (!confirmed) return fail(confirmed.error());
  }
  open();
}

void IbLink::on_lost(Error cause) { fail(std::move(cause)); }

void IbLink::open() {
  state_.open();
  info_.gigabits = setup_.gigabits();
  const auto now = Clock::now();
  const bool dialled = setup_.role() == Role::dialler;
  liveness_.start(now, dialled ? limits().quirks.startup_probes : 0);
  flow_.start_idle_timer(now);
  events_->on_open();
}

// ---- Sending ----

std::byte* IbLink::reserve(std::size_t size) {
  if (!can_send()) [[unlikely]] {
    return nullptr;
  }
  return pair_.sends().can_post_at_once(size) ? pair_.sends().small_frame() : reserve_buffer();
}

std::byte* IbLink::reserve_buffer() { return flow_.reserve_frame(); }

[[gnu::flatten]] void IbLink::commit(std::size_t size) {
  if (!pair_.sends().can_post_at_once(size)) return commit_buffer(size);
  const int status = flow_.post_small_frame(size);
  if (status != 0) [[unlikely]] {
    on_post_failed(error_of_post(status));
  }
}

[[gnu::flatten]] void IbLink::commit_buffer(std::size_t size) {
  flow_.queue_frame(size);
  flush();
}

[[gnu::flatten]] bool IbLink::send(ConstBytes head, ConstBytes body) {
  const std::size_t size = head.size() + body.size();
  // A send that waits for room in the queue must take no frame: see FlowControl::has_room().
  std::byte* const bundled =
      state_.is_open() && pair_.sends().has_room() ? pair_.sends().extend_last_send(size) : nullptr;
  if (bundled != nullptr) {
    std::ranges::copy(body, std::ranges::copy(head, bundled).out);
    return true;
  }
  std::byte* const frame = can_send() ? flow_.reserve_frame() : nullptr;
  if (frame == nullptr) [[unlikely]] {
    on_send_refused();
    return false;
  }
  std::ranges::copy(head, frame);
  std::ranges::copy(body, frame + head.size());
  flow_.queue_frame(size);
  return true;
}

void IbLink::on_send_refused() {
  owes_on_room_ = true;
  // Credits and room in the send queue return with this link's own completions. A buffer may return with any link's.
  const bool lacks_only_a_buffer = can_send();
  if (lacks_only_a_buffer && !buffer_hook_.is_linked()) lists_.awaiting_buffer.push_back(*this);
}

void IbLink::offer_room() {
  if (!owes_on_room_ || !can_send()) return;
  owes_on_room_ = false;
  events_->on_room();
}

void IbLink::flush() {
  if (state_.has_failed()) return;
  const auto posted = pair_.sends().flush();
  if (!posted) [[unlikely]] {
    on_post_failed(pair_.sends().refusal());
  }
}

void IbLink::on_post_failed(int error) {
  adapter().device().note_refusal(error);
  fail(refused_request(error), LinkState::Cause::provisional);
  lists_.ports_need_scan = true;
}

bool IbLink::drained() {
  if (pair_.sends().frames_confirmed()) return true;
  // The last frames may have asked for no completion, and on iWARP theirs would not show that they arrived.
  if (!pair_.sends().probe_follows_frames()) pair_.add_probe();
  flush();
  return false;
}

void IbLink::read(method::RequestId request, std::span<const method::LocalSegment> into,
                  std::span<const method::RemoteSegment> from) {
  transfer({.opcode = IBV_WR_RDMA_READ, .id = request, .local = into, .remote = from});
}

void IbLink::write(method::RequestId request, std::span<const method::LocalSegment> from,
                   std::span<const method::RemoteSegment> into) {
  transfer({.opcode = IBV_WR_RDMA_WRITE, .id = request, .local = from, .remote = into});
}

void IbLink::transfer(const Transfers::Request& request) {
  const auto queued = transfers_.queue(request, pair_.cut_limits(request.opcode), pair_.sends());
  if (!queued) fail(queued.error());
}

// ---- Completions ----

// Most completions are of a frame that only spends a credit, and leave nothing for the end of the batch.
[[gnu::flatten]] void IbLink::on_completion(const ibv_wc& completion) {
  const bool is_frame = completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV && state_.is_open();
  if (!is_frame) return on_any_completion(completion);
  FrameBuffer& buffer = FrameBuffer::of_receive(completion.wr_id);
  const ConstBytes send(buffer.data, completion.byte_len);
  if (!flow_.try_plain_frame(send)) return on_any_completion(completion);
  liveness_.on_heard();
  pair_.receives().recycle(buffer);
  if (flow_.owes_credits() || owes_on_room_ || pair_.receives().has_staged()) mark_completed();
  events_->on_frame(send.subspan(sizeof(Header)));
}

void IbLink::mark_completed() {
  if (!completed_hook_.is_linked()) lists_.completed.push_back(*this);
}

[[gnu::flatten]] void IbLink::on_any_completion(const ibv_wc& completion) {
  mark_completed();
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  if (!succeeded) [[unlikely]] {
    on_failed_completion(completion);
  }
  const bool deliver = succeeded && state_.delivers();

  if (is_from_send_queue(completion)) {
    if (!deliver) return;
    const bool peer_answered = pair_.sends().complete(completion.wr_id, *events_);
    if (peer_answered) liveness_.on_heard();
    return;
  }
  FrameBuffer& buffer = FrameBuffer::of_receive(completion.wr_id);
  // A WRITE with immediate data uses up a receive too, and puts nothing in it.
  const std::size_t size = deliver && completion.opcode == IBV_WC_RECV ? completion.byte_len : 0;
  try {
    if (deliver) on_receive({buffer.data, size});
  } catch (const std::bad_alloc&) {
    pair_.receives().recycle(buffer);
    throw;
  }
  pair_.receives().recycle(buffer);
}

void IbLink::on_receive(ConstBytes bytes) {
  const auto frame = parse_frame(bytes);
  const bool accepted = frame && flow_.on_frame(*frame);
  if (!accepted) [[unlikely]] {
    fail(base::fail(Errc::protocol, "the peer sent {}", frame ? "more than its credit" : "a malformed frame"));
    state_.stop_delivery();
    return;
  }
  liveness_.on_heard();
  // The dialler's first frame may overtake its confirmation. If that is lost the kernel asks again, so there is no
  // rdma_notify() here: a disconnect soon after it leaves the kernel's reply pending, and rdma_destroy_id() then
  // blocks for over a minute.
  if (!state_.was_opened()) [[unlikely]] {
    if (setup_.role() == Role::dialler) return on_early_frame(frame->payload);
    open();
  }
  if (frame->header.has(Header::bundle)) {
    for (ConstBytes rest = frame->payload; !rest.empty();) events_->on_frame(take_bundled_frame(rest));
  } else if (!frame->payload.empty()) {
    events_->on_frame(frame->payload);
  }
}

// Only the listener's answer opens a dialled link, as that is where its password is checked.
void IbLink::on_early_frame(ConstBytes payload) {
  if (payload.empty()) return;
  fail({Errc::protocol, "the listener sent a frame before it had been sent one"});
  state_.stop_delivery();
}

void IbLink::on_failed_completion(const ibv_wc& completion) {
  if (completion.status != IBV_WC_WR_FLUSH_ERR) {
    fail(error_of(completion));
  } else if (!state_.has_failed()) {
    // A flushed request shows only that the queue pair has stopped. On iWARP every close by the peer looks like this.
    const bool iwarp = limits().iwarp;
    fail({iwarp ? Errc::peer_lost : Errc::unreachable, "the connection was reset"}, LinkState::Cause::provisional);
    if (!iwarp) lists_.ports_need_scan = true;
  }
  // A receive that failed may have held a frame, and then any later one would be out of order.
  if (!is_from_send_queue(completion)) state_.stop_delivery();
}

// ---- Credits ----

void IbLink::grant_credits() {
  if (!state_.has_failed()) flow_.grant();
}

void IbLink::finish_batch() {
  // Other links rely on a shared queue, so the receives that this one used are replaced even if it has failed.
  if (state_.has_failed() && !pair_.receives().is_shared()) return;
  post_receives();
  if (state_.has_failed()) return;
  // A note that is not urgent waits for a few polls, in case the core has a frame for the credits to ride on.
  if (flow_.is_note_urgent()) send_note();
  const bool owes = flow_.is_note_due() || flow_.owes_credits();
  if (owes) {
    owing_hook_.unlink();
    if (lists_.owing_credits.empty()) lists_.polls_until_notes = polls_before_a_note;
    lists_.owing_credits.push_back(*this);
  }
  flush();
  offer_room();
}

bool IbLink::send_owed_credits() {
  if (state_.has_failed()) return true;
  if (flow_.owes_credits()) {
    flow_.grant();
    post_receives();
  }
  if (flow_.is_note_due()) send_note();
  return !flow_.is_note_due() && !flow_.owes_credits();
}

void IbLink::post_receives() {
  const auto posted = pair_.receives().post();
  if (!posted) [[unlikely]] {
    fail(posted.error());
  }
}

void IbLink::send_note() {
  const bool queued = flow_.queue_note();
  if (queued) flush();
}

// ---- Time ----

void IbLink::tick(Clock::time_point now) {
  if (!state_.has_failed()) connection_->tick(now);
  if (!state_.is_open()) return;
  if (!flow_.has_received()) send_startup_probe();
  const bool returns_credits = flow_.tick(now);
  if (returns_credits) flush();
}

void IbLink::send_startup_probe() {
  const bool allowed = liveness_.take_startup_probe();
  if (!allowed) return;
  pair_.add_probe();
  flush();
}

void IbLink::check(Clock::time_point now) {
  if (!state_.is_open()) return;
  const Liveness::Verdict verdict = liveness_.check(now, pair_.group().progress());
  if (verdict == Liveness::Verdict::probe) {
    // A request that awaits an answer serves as the probe, and on rxe must not be followed by one (see quirks.hpp).
    if (!pair_.sends().awaits_answer()) pair_.add_probe();
  } else if (verdict == Liveness::Verdict::dead) {
    fail(base::fail(Errc::timed_out, "the peer's HCA has not answered {} for {}; check cables, switches and MTUs",
                    info_.device, base::format_time(liveness_.silence_limit())));
  }
}

// ---- Ending ----

void IbLink::fail(Error cause, LinkState::Cause certainty) {
  // A port that rejects a connection does not show that the listener is gone from its other ports.
  if (cause.code == Errc::refused) cause.code = Errc::peer_lost;
  if (!state_.has_failed()) lists_.failed.push_back(*this);
  state_.fail(std::move(cause), certainty);
}

void IbLink::report_failure() {
  if (pair_.exists()) pair_.group().poll_all();
  failed_hook_.unlink();
  events_->on_failed(state_.report());
}

void IbLink::retire() {
  state_.retire();
  failed_hook_.unlink();
  member_hook_.unlink();
  lists_.retired.push_back(*this);
}

std::optional<LingeringConnection> IbLink::linger(Clock::time_point until) {
  connection_->on_dead_path();
  if (!limits().quirks.linger_on_dead_path || !state_.was_opened() || connection_->has_ended()) return std::nullopt;
  flow_.detach();
  return LingeringConnection{port_.adapter, connection_->give_up_id(), pair_.give_up(), until};
}

void IbLink::check_invariants(AdapterUsage& usage) const {
  BMI_CHECK(member_hook_.is_linked());
  BMI_CHECK(failed_hook_.is_linked() == state_.awaits_report());
  BMI_CHECK(!state_.is_open() || (pair_.exists() && events_ != nullptr));
  flow_.check_invariants();
  pair_.check_invariants(usage);
  usage.share += flow_.share();
  usage.shared_promises += flow_.shared_promises();
}

}  // namespace bmi::ib
