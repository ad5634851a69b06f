#include "channel.hpp"

#include "engine.hpp"

namespace bmi::core {
namespace {

// Several times what a link has in flight, so that a peer that polls answers within it.
constexpr std::chrono::milliseconds cancel_grace{750};

template <wire::Packed T>
bool take_whole(ConstBytes bytes, T& value) {
  return wire::take(bytes, value) && bytes.empty();
}

}  // namespace

// ---- Operations ----

void Channel::post(Op& op) {
  submit(op);
  if (op.kind == Op::Kind::receive) return;
  if (std::exchange(round_, engine.round()) == engine.round() && stream.unsent() < batch_bytes_) return mark_dirty();
  send_now();
}

[[gnu::flatten]] void Channel::send_now() {
  if (outbound_.has_queued()) mark_dirty();
  if (!is_up()) return;
  stream.transmit(*carrier_);
  carrier_->flush();
  outbound_.complete_left();
}

void Channel::cancel(Op& op, Error why) {
  op.kind == Op::Kind::receive ? inbound.cancel(op, std::move(why)) : outbound_.cancel(op, std::move(why));
  mark_dirty();
}

std::vector<Op*> Channel::operations() {
  std::vector<Op*> found;
  const auto add = [&](Op& op) { found.push_back(&op); };
  for (Op& op : transfers_) add(op);
  outbound_.for_each_waiting(add);
  inbound.matcher.for_each_posted(add);
  return found;
}

void Channel::cancel_all(std::optional<PeerId> only, const Error& why) {
  for (Op* op : operations()) {
    if (!only || op->peer == *only) cancel(*op, why);
  }
}

void Channel::start_grace(Op& op) {
  if (!std::exchange(op.transfer.ending, true)) engine.operations.deadlines.set(op, engine.now() + cancel_grace);
  mark_dirty();
}

void Channel::force(Op& op) {
  if (op.kind != Op::Kind::receive) outbound_.give_up(op);
  pump();  // Revokes what can be revoked.
  if (op.state == Op::State::done) return;
  const auto holds = [&](const Piece& piece) { return piece.op == &op; };
  for (Link* link : links_) {
    if (std::ranges::any_of(link->pieces.asked, holds) || std::ranges::any_of(link->pieces.served, holds)) {
      link->fail({Errc::cancelled, "closed to end an operation whose memory the peer could still reach"});
    }
  }
}

std::string Channel::describe_wait(const Op& op) const {
  if (!is_up()) return fmt::format("a link to {}, as the last one broke: {}", name(), last_loss_);
  const Op::Transfer& transfer = op.transfer;
  switch (op.state) {
    case Op::State::posted: return fmt::format("a message from {}", name());
    case Op::State::leaving: return fmt::format("room on {}", carrier_->name());
    case Op::State::queued:
      if (!stream.has_room()) return fmt::format("{} to acknowledge {} bytes", name(), stream.unacknowledged());
      return fmt::format("credit: {} has yet to take earlier messages", name());
    default: break;
  }
  if (transfer.ending) return fmt::format("{} to let go of its memory, as it is ending", name());
  if (op.state == Op::State::offered && transfer.moved == 0) return fmt::format("{} to post a receive", name());
  return fmt::format("its transfer with {}: {} of {} bytes, {} pieces under way", name(),
                     std::min(transfer.moved, op.size), op.size, transfer.pieces);
}

// ---- Frames in ----

void Channel::on_frame(Link& link, ConstBytes frame) {
  const auto kind = frame.empty() ? wire::FrameKind{} : static_cast<wire::FrameKind>(frame[0]);
  const bool of_stream = kind == wire::FrameKind::stream || kind == wire::FrameKind::goodbye;
  if (!(of_stream ? on_stream_frame(link, kind, frame) : on_piece_frame(link, kind, frame))) {
    reject(link, kind, frame.size());
  }
}

void Channel::reject(const Link& link, wire::FrameKind kind, std::size_t size) {
  fail(base::fail(Errc::protocol, "{} broke the wire protocol with a frame of kind {} and {} bytes on {}", name(),
                  static_cast<int>(kind), size, link.name()));
}

bool Channel::on_stream_frame(Link& link, wire::FrameKind kind, ConstBytes frame) {
  wire::StreamHeader header;
  if (!wire::take(frame, header) || !stream.acknowledge(header.received)) return false;
  if (kind == wire::FrameKind::goodbye) {
    peer_end_ = header.offset;
  } else if (!frame.empty()) {
    heard_on_ = &link;
    link.rail().bytes_received += frame.size();
    // Bytes that come twice mean that an acknowledgement was lost with a link.
    must_acknowledge_ = must_acknowledge_ || header.offset < stream.received();
    const auto deliver = [this](const wire::RecordHeader& record, ConstBytes body) { return on_record(record, body); };
    if (!stream.receive(header.offset, frame, deliver)) return false;
    if (!owing.is_linked()) engine.mark_owing(*this);
  }
  must_acknowledge_ = must_acknowledge_ || header.acknowledge_now != 0 || stream.owed() >= Stream::acknowledge_bytes;
  if (must_acknowledge_ || outbound_.has_queued() || is_closing()) mark_dirty();
  if (peer_end_) end_if_peer_closed();
  return true;
}

bool Channel::on_piece_frame(Link& link, wire::FrameKind kind, ConstBytes frame) {
  mark_dirty();
  if (kind == wire::FrameKind::ask) {
    wire::Ask ask;
    return wire::take(frame, ask) && outbound_.on_ask(link, ask, frame);
  }
  wire::Part part;
  if (!wire::take(frame, part)) return false;
  switch (kind) {
    case wire::FrameKind::data:
    case wire::FrameKind::written:
    case wire::FrameKind::exposed:
    case wire::FrameKind::refused: return inbound.on_part(link, kind, part, frame);
    case wire::FrameKind::released: return Outbound::on_released(link, part.piece);
    default: return false;
  }
}

bool Channel::on_record(const wire::RecordHeader& header, ConstBytes body) {
  if (header.kind() == wire::RecordKind::eager) [[likely]] {
    return inbound.on_eager(Tag{header.word.value()}, body);
  }
  mark_dirty();
  return on_control_record(header, body);
}

bool Channel::on_control_record(const wire::RecordHeader& header, ConstBytes body) {
  const std::uint64_t word = header.word;
  switch (header.kind()) {
    case wire::RecordKind::unexpected:
      if (!unexpected_budget.charge(cost_of(body.size())) || Tag{word} > max_tag) return false;
      engine.peers.add_arrival(*this, Tag{word}, body);
      return true;
    case wire::RecordKind::offer: {
      wire::Offer offer;
      return take_whole(body, offer) && inbound.on_offer(Tag{word}, offer);
    }
    case wire::RecordKind::finish: {
      wire::Outcome outcome{};
      return take_whole(body, outcome) && outbound_.on_finish(word, outcome);
    }
    case wire::RecordKind::withdraw: inbound.on_withdraw(word); return true;
    case wire::RecordKind::credit: {
      wire::Credit credit;
      return take_whole(body, credit) && eager_budget.refund(credit.eager) &&
             unexpected_budget.refund(credit.unexpected) && offer_budget.refund(credit.offers);
    }
    case wire::RecordKind::link_closed:
      for (Link* link : links_) {
        if (link->token() == word) link->fail({Errc::unreachable, "the peer gave the link up"});
      }
      return true;
    case wire::RecordKind::addresses: {
      const std::string text(reinterpret_cast<const char*>(body.data()), body.size());
      engine.peers.on_advertised(*this, read_advertisement(text, same_host));
      return true;
    }
    default: return false;
  }
}

// ---- Frames out ----

void Channel::mark_dirty() {
  if (!dirty.is_linked() && all.is_linked()) engine.mark_dirty(*this);
}

void Channel::acknowledge_now() {
  if (stream.owed() == 0) return;
  must_acknowledge_ = true;
  mark_dirty();
}

void Channel::send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body) {
  if (cause_ || said_goodbye_) return;
  stream.append(kind, word, body);
  mark_dirty();
}

void Channel::return_credits() {
  if (!eager_budget.return_due() && !unexpected_budget.return_due() && !offer_budget.return_due()) return;
  const wire::Credit credit{eager_budget.take_freed(), unexpected_budget.take_freed(), offer_budget.take_freed()};
  send_record(wire::RecordKind::credit, 0, wire::bytes_of(credit));
}

void Channel::transmit() {
  for (;;) {
    outbound_.admit();
    if (stream.unsent() == 0) return;
    stream.transmit(*carrier_);
    if (stream.unsent() > 0) return;
  }
}

void Channel::advance_stream() {
  const std::uint64_t sent = stream.sent();
  transmit();
  const Link* stuck = stream.unsent() > 0 ? carrier_ : nullptr;
  if (must_acknowledge_) {
    Link& back = heard_on_ != nullptr ? *heard_on_ : *carrier_;
    must_acknowledge_ = !stream.send_acknowledgement(back);
    if (must_acknowledge_ && stuck == nullptr) stuck = &back;
  }
  if (stream.sent() != sent) stuck = nullptr;
  if (stuck != stuck_on_) [[unlikely]] {
    if (std::exchange(stuck_on_, stuck) != nullptr) mark_dirty();
  }
}

void Channel::pump() {
  if (cause_) return end_operations();
  if (is_up()) {
    if (!is_closing()) echo_.advance(*this);
    for (Link* link : links_) {
      if (!link->pieces.asked.empty() && !link->cause()) inbound.advance(*link);
    }
    inbound.ask();
    return_credits();
    advance_stream();  // Before bulk data, which would fill the link.
    for (Link* link : links_) {
      if (link->cause()) continue;
      if (!link->pieces.served.empty()) outbound_.advance(*link);
      link->flush();
    }
    outbound_.complete_left();
    if (echo_.step_ended() && !is_closing()) mark_dirty();
  }
  if (stream.overflowed()) fail(base::fail(Errc::protocol, "{} keeps sending, and acknowledges nothing", name()));
  if (is_closing()) advance_close();
}

Link* Channel::link_with_room() const {
  Link* best = nullptr;
  for (Link* link : links_) {
    const Pieces& pieces = link->pieces;
    if (link->cause() || link->method().rank != carrier_->method().rank) continue;
    if (link == stuck_on_) continue;  // Asks, and the reads that they bring, would go on overtaking the stream.
    if (!pieces.window.has_room() || pieces.asked.size() == wire::max_pieces_per_link) continue;
    if (best == nullptr || pieces.window.fill() < best->pieces.window.fill()) best = link;
  }
  return best;
}

void Channel::begin_transfer(Op& op) {
  transfers_.push_back(op);
  const bool wanted = wants_every_rail();
  bulk_bytes_ += op.size;
  if (!wanted && wants_every_rail()) engine.peers.rouse_diallers(*this);
}

}  // namespace bmi::core
