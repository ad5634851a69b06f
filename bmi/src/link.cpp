#include "link.hpp"

#include "engine.hpp"

namespace bmi::core {
namespace {

// The parts of every piece that a peer may ask for fit many times over, if it reads at all.
constexpr std::size_t max_outbox_bytes = std::size_t{2} << 20U;

}  // namespace

Link::Link(Engine& engine, OpenMethod& method, Role role)
    : engine_(engine),
      method_(method),
      role_(role),
      handshake_(std::make_unique<Handshake>(engine.credentials, role)),
      born_(engine.attentive_now()) {}

void Link::adopt(std::unique_ptr<method::Link> transport) {
  transport_ = std::move(transport);
  info_ = &transport_->info();
  method_.touch();
}

void Link::join(Channel& channel) {
  rail_ = &engine_.methods.rail(method_, info().device);
  token_ = handshake_->link_token();
  channel.make_room_for_link();
  channel_ = &channel;
  handshake_.reset();
  channel.add_link(*this);
}

void Link::mark_dirty() {
  if (channel_ != nullptr && !cause_) {
    channel_->mark_dirty();
  } else {
    engine_.mark_dirty(*this);
  }
}

void Link::queue(ConstBytes head, ConstBytes body) {
  const wire::U32 size = static_cast<std::uint32_t>(head.size() + body.size());
  for (const ConstBytes part : {wire::bytes_of(size), head, body})
    outbox_.insert(outbox_.end(), part.begin(), part.end());
  if (outbox_.size() > max_outbox_bytes) fail({Errc::protocol, "the peer keeps asking, and reads no answer"});
  if (channel_ == nullptr) mark_dirty();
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
  if (!std::exchange(unflushed_, false)) return;
  transport_->flush();
  method_.touch();
}

void Link::flush_handshake() noexcept {
  try {
    flush();
  } catch (const std::bad_alloc&) {
    engine_.on_shortage(*this);
  }
}

void Link::fail(Error cause) {
  if (cause_) return;
  cause_ = std::move(cause);
  mark_dirty();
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
  const Errc why = cause_ && channel() != nullptr ? cause_->code : Errc::cancelled;
  if (transport_) method_.method->retire(std::move(transport_), why);
  method_.touch();
}

void Link::note_copying(const Error& why) {
  if (std::exchange(copying_noted_, true)) return;
  engine_.log(LogLevel::info, "copying through frames on {}, which is slower: {}", name(), why.message);
}

void Link::trim() {
  if (outbox_.empty()) outbox_.shrink_to_fit();
  if (!pieces.empty()) return;
  pieces.asked.shrink_to_fit();
  pieces.served.shrink_to_fit();
}

void Link::on_open() {
  opened_ = true;
  if (role_ == Role::dialler) queue(handshake_->greeting());
}

[[gnu::flatten]] void Link::on_frame(ConstBytes frame) {
  if (cause_) return;
  try {
    if (channel_ != nullptr) [[likely]] {
      heard_ = true;
      channel_->on_frame(*this, frame);
    } else {
      engine_.admission.on_frame(*this, frame);
    }
  } catch (const std::bad_alloc&) {
    engine_.on_shortage(*this);
  }
}

void Link::on_failed(Error cause) {
  // A method that checks passwords has refused the link, or was refused.
  if (cause.code == Errc::authentication) cause = engine_.credentials.refusal(cause.message);
  fail(std::move(cause));
}

void Link::on_room() {
  full_ = false;
  mark_dirty();
}

void Link::on_done(method::RequestId request, bool whole) {
  const auto bits = static_cast<std::uint64_t>(request);
  const auto id = static_cast<std::uint32_t>(bits);
  if ((bits & write_request_bit) != 0) {
    --find_piece(pieces.served, id)->requests;
  } else {
    AskedPiece& piece = *find_piece(pieces.asked, id);
    --piece.requests;
    piece.spoiled = piece.spoiled || !whole;
  }
  mark_dirty();
}

}  // namespace bmi::core
