#include "link/link.hpp"

#include <base/check.hpp>

namespace bmi::core {
namespace {

// The parts of every piece that a peer may ask for fit many times over, if it reads at all.
constexpr std::size_t max_outbox_bytes = std::size_t{2} << 20U;

}  // namespace

Link::Link(Runtime& runtime, WorkList<Link>& dirty, OpenMethod& method, Role role,
           std::unique_ptr<LinkOwner> first_owner)
    : owner_(first_owner.get()),
      method_(method),
      role_(role),
      runtime_(runtime),
      dirty_(dirty),
      first_owner_(std::move(first_owner)),
      created_at_(runtime.clock.attentive_now()) {}

void Link::adopt(std::unique_ptr<method::Link> transport) {
  transport_ = std::move(transport);
  info_ = &transport_->info();
  method_.touch();
}

void Link::identify(std::uint64_t token, RailCounters& rail) {
  token_ = token;
  rail_ = &rail;
}

void Link::join(LinkOwner& channel) {
  BMI_CHECK(stage_ != Stage::joined && rail_ != nullptr);
  stage_ = Stage::joined;
  owner_ = &channel;
  heard_ = false;
  dirty_.add(*this);  // The first owner is still running, so it is freed at the link's next turn.
}

// ---- Sending ----

bool Link::try_send_bulk(ConstBytes head, ConstBytes body) {
  if (is_full_for_bulk() || !drain_outbox()) return false;
  full_for_bulk_ = !transport().send_bulk(head, body);
  return !full_for_bulk_;
}

void Link::queue(ConstBytes head, ConstBytes body) {
  const wire::U32 size = static_cast<std::uint32_t>(head.size() + body.size());
  for (const ConstBytes part : {wire::bytes_of(size), head, body}) {
    outbox_.insert(outbox_.end(), part.begin(), part.end());
  }
  if (outbox_.size() > max_outbox_bytes) fail({Errc::protocol, "the peer keeps asking, and reads no answer"});
  if (!has_joined()) dirty_.add(*this);
}

bool Link::drain_outbox() {
  ConstBytes rest = outbox_;
  while (!full_ && !rest.empty()) {
    ConstBytes frames = rest;
    wire::U32 size = 0;
    full_ = !wire::take(frames, size) || !transport().send(frames.first(size), {});
    if (!full_) rest = frames.subspan(size);
  }
  outbox_.erase(outbox_.begin(), outbox_.end() - static_cast<std::ptrdiff_t>(rest.size()));
  return !full_;
}

void Link::flush() {
  if (!outbox_.empty()) drain_outbox();
  if (!unflushed_) return;
  unflushed_ = false;
  transport_->flush();
  method_.touch();
}

void Link::flush_handshake() noexcept {
  if (has_joined()) first_owner_.reset();
  try {
    flush();
  } catch (const std::bad_alloc&) {
    on_out_of_memory();
  }
}

void Link::trim() {
  if (outbox_.empty()) outbox_.shrink_to_fit();
}

// ---- The end ----

void Link::fail(Error cause) {
  if (cause_) return;
  cause_ = std::move(cause);
  dirty_.add(*this);
}

void Link::on_out_of_memory() noexcept {
  runtime_.reserve.release();
  fail(out_of_memory());
  owner_->on_out_of_memory();
}

void Link::close() {
  BMI_CHECK(has_failed());
  close_transport();
  owner_->on_closed(*this);
  if (watcher_ != nullptr) watcher_->on_link_down(*this);
}

void Link::close_transport() {
  static const method::LinkInfo unknown;
  try {
    last_info_ = std::make_unique<method::LinkInfo>(info());
    info_ = last_info_.get();
  } catch (const std::bad_alloc&) {
    info_ = &unknown;
  }
  // A handshake that ends short of a channel says nothing against the path, and the peer waits for the close.
  const Errc why = has_joined() ? cause_->code : Errc::cancelled;
  method_.method->retire(std::move(transport_), why);
  method_.touch();
}

// ---- The method's events ----

void Link::on_open() {
  if (stage_ == Stage::connecting) stage_ = Stage::handshaking;
  owner_->on_open(*this);
}

void Link::on_frame(ConstBytes frame) {
  if (cause_) return;
  heard_ = true;
  owner_->on_frame(*this, frame);
}

void Link::on_room() {
  full_ = false;
  full_for_bulk_ = false;
  if (!has_joined()) dirty_.add(*this);
  owner_->on_room(*this);
}

void Link::on_done(method::RequestId request, bool whole) { owner_->on_done(*this, request, whole); }

void Link::on_failed(Error cause) { fail(owner_->explain(std::move(cause))); }

}  // namespace bmi::core
