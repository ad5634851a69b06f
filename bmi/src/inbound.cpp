#include "inbound.hpp"

#include "engine.hpp"

namespace bmi::core {
namespace {

Error withdrawn(const Channel& channel) { return base::fail(Errc::cancelled, "{} cancelled the send", channel.name()); }

}  // namespace

void Inbound::post(Op& receive) {
  Early* const first = matcher.first_early(receive.tag);
  if (first == nullptr) [[likely]] {
    matcher.post(receive);
    receive.state = Op::State::posted;
    return;
  }
  meet(receive, *first);
}

void Inbound::meet(Op& receive, Early& message) {
  receive.queue.unlink();  // If it was parked.
  if (!message.transfer) {
    if (!message.inherited) channel_.free_credit(channel_.eager_budget, cost_of(message.size));
    deliver(receive, message.data);
  } else if (message.inherited) {
    channel_.engine.operations.fail(
        receive, base::fail(Errc::peer_lost, "a message from {} was lost with its last connection", channel_.name()));
  } else {
    accept(receive, *message.transfer, message.size);
  }
  matcher.drop(message);
}

bool Inbound::try_leftover(Op& receive) {
  const Early* const first = matcher.first_early(receive.tag);
  if (receive.kind != Op::Kind::receive || first == nullptr || first->transfer) return false;
  post(receive);
  return true;
}

void Inbound::cancel(Op& receive, Error why) {
  if (receive.state == Op::State::receiving) return abandon(receive, std::move(why));
  if (receive.state == Op::State::posted) matcher.unpost(receive);
  channel_.engine.operations.fail(receive, std::move(why));
}

// ---- Eager messages ----

bool Inbound::on_eager(Tag tag, ConstBytes data) {
  if (!channel_.eager_budget.charge(cost_of(data.size()))) return false;
  if (Op* const receive = matcher.take_receive(tag)) [[likely]] {
    channel_.free_credit(channel_.eager_budget, cost_of(data.size()));
    deliver(*receive, data);
  } else {
    hold(tag, data);
  }
  return true;
}

void Inbound::hold(Tag tag, ConstBytes data) {
  matcher.hold(tag, data);
  if (tag == wire::echo_request || channel_.eager_budget.return_due()) channel_.mark_dirty();
}

void Inbound::deliver(Op& receive, ConstBytes data) {
  if (data.size() > receive.memory.size()) [[unlikely]] {
    return fail_as_too_long(receive, data.size());
  }
  receive.memory.store(0, data);
  receive.size = data.size();
  channel_.engine.operations.complete_unlinked(receive);
}

void Inbound::fail_as_too_long(Op& receive, std::size_t size) {
  channel_.engine.operations.fail(
      receive, base::fail(Errc::truncated, "a message of {} bytes from {} does not fit a receive of {}", size,
                          channel_.name(), receive.memory.size()));
}

// ---- Offers ----

bool Inbound::on_offer(Tag tag, const wire::Offer& offer) {
  if (!channel_.offer_budget.charge(1) || offer.size > max_message_bytes || transfers_.contains(offer.transfer)) {
    return false;
  }
  channel_.mark_dirty();
  if (Op* const receive = matcher.take_receive(tag)) {
    accept(*receive, offer.transfer, offer.size);
  } else {
    Early& held = matcher.hold(tag, {});
    held.transfer = offer.transfer;
    held.size = offer.size;
    transfers_.emplace(offer.transfer, &held);
  }
  return true;
}

void Inbound::accept(Op& receive, std::uint64_t transfer, std::uint64_t size) {
  channel_.free_credit(channel_.offer_budget, 1);
  if (size > receive.memory.size()) {
    finish(transfer, wire::Outcome::truncated);
    return fail_as_too_long(receive, size);
  }
  receive.state = Op::State::receiving;
  receive.size = size;
  receive.transfer = {.id = transfer};
  transfers_[transfer] = &receive;
  asking_.push_back(receive);
  channel_.begin_transfer(receive);
  channel_.mark_dirty();
  settle(receive);
}

void Inbound::on_withdraw(std::uint64_t transfer) {
  const auto found = transfers_.find(transfer);
  if (found == transfers_.end()) return;
  if (Op* const* const receive = std::get_if<Op*>(&found->second)) return abandon(**receive, withdrawn(channel_));
  matcher.drop(*std::get<Early*>(found->second));
  transfers_.erase(found);
  channel_.free_credit(channel_.offer_budget, 1);
}

void Inbound::abandon(Op& receive, Error why) {
  if (receive.error) return;
  receive.error = std::move(why);
  receive.queue.unlink();
  channel_.start_grace(receive);
  settle(receive);
}

void Inbound::settle(Op& receive) {
  const bool whole = receive.transfer.moved == receive.size;
  if (receive.transfer.pieces > 0 || !(whole || receive.error)) return;
  if (whole) receive.error.reset();
  finish(receive.transfer.id, whole ? wire::Outcome::received : wire::Outcome::abandoned);
  channel_.engine.operations.complete(receive);
}

void Inbound::finish(std::uint64_t transfer, wire::Outcome outcome) {
  transfers_.erase(transfer);
  channel_.send_record(wire::RecordKind::finish, transfer, wire::bytes_of(outcome));
}

// ---- Pieces ----

void Inbound::ask() {
  while (!asking_.empty()) {
    Link* const link = channel_.link_with_room();
    if (link == nullptr) return;
    ask_piece(asking_.front(), *link);
  }
}

void Inbound::ask_piece(Op& receive, Link& link) const {
  Op::Transfer& transfer = receive.transfer;
  Range wanted{transfer.asked, receive.size - transfer.asked};
  if (!transfer.again.empty()) wanted = transfer.again.back();
  const Scatter::Run run = receive.memory.cut(wanted.offset, std::min(wanted.size, link.pieces.window.piece_bytes()));

  AskedPiece& piece = link.pieces.asked.emplace_back();
  piece.id = link.pieces.next_id++;
  piece.op = &receive;
  piece.range = {wanted.offset, run.size};
  piece.asked_at = channel_.engine.now();
  ++transfer.pieces;
  link.pieces.window.on_asked(run.size);

  if (transfer.again.empty()) {
    transfer.asked += run.size;
  } else if (run.size < wanted.size) {
    transfer.again.back() = {wanted.offset + run.size, wanted.size - run.size};
  } else {
    transfer.again.pop_back();
  }
  if (transfer.again.empty() && transfer.asked == receive.size) receive.queue.unlink();

  const bool written = link.info().inbound == method::Bulk::sender_writes;
  std::optional<WireSegments> pinned;
  if (link.info().inbound != method::Bulk::frames) {
    pinned = pin_run(link, piece, run, written ? method::Access::peer_writes : method::Access::read_target);
  }
  if (pinned) piece.bulk = link.info().inbound;
  const wire::Ask ask{wire::FrameKind::ask, static_cast<std::uint8_t>(piece.bulk), piece.id, transfer.id,
                      wanted.offset,        static_cast<std::uint32_t>(run.size)};
  link.queue(wire::bytes_of(ask), pinned && written ? bytes_of(*pinned) : ConstBytes{});
}

bool Inbound::on_part(Link& link, wire::FrameKind kind, const wire::Part& part, ConstBytes rest) {
  AskedPiece* const piece = find_piece(link.pieces.asked, part.piece);
  if (piece == nullptr || piece->answered() || part.size > piece->range.size - piece->covered) return false;
  if ((part.size == 0) != (kind == wire::FrameKind::refused)) return false;
  if (kind == wire::FrameKind::refused) {
    piece->refused = piece->spoiled = true;
  } else if (kind == wire::FrameKind::data) {
    if (rest.size() != part.size) return false;
    if (piece->op != nullptr) piece->op->memory.store(piece->range.offset + piece->covered, rest);
    link.rail().bytes_copied += part.size;
  } else if (kind == wire::FrameKind::exposed) {
    const std::size_t before = piece->remote.size();
    const bool too_many = before > piece->range.size / wire::min_segment_bytes + 2;
    if (piece->bulk != method::Bulk::receiver_reads || too_many || !parse_segments(rest, part.size, piece->remote)) {
      return false;
    }
    piece->reads.push_back({piece->covered, part.size, piece->remote.size() - before});
    piece->exposed = true;
  } else if (piece->bulk != method::Bulk::sender_writes) {
    return false;
  }
  piece->covered += part.size;
  return true;
}

void Inbound::start_reads(Link& link, AskedPiece& piece) {
  std::span<const method::RemoteSegment> remote(piece.remote.data(), piece.remote.size());
  for (const auto& read : piece.reads) {
    if (piece.op == nullptr || piece.op->error) {
      piece.spoiled = true;
      break;
    }
    const LocalSegments into = slice(piece.local, read.offset, read.size);
    link.transport().read(method::RequestId{piece.id}, {into.data(), into.size()}, remote.first(read.segments));
    ++piece.requests;
    remote = remote.subspan(read.segments);
  }
  piece.reads.clear();
  piece.remote.clear();
}

void Inbound::retire(Link& link, AskedPiece& piece) {
  unpin_all(link, piece);
  if (piece.exposed) link.queue(wire::bytes_of(wire::Part{wire::FrameKind::released, piece.id, 0}));
  link.pieces.window.on_answered(piece.range.size, channel_.engine.now() - piece.asked_at);
  link.rail().bytes_received += piece.covered;
  Op* const receive = std::exchange(piece.op, nullptr);
  if (receive == nullptr) return;
  --receive->transfer.pieces;
  if (!piece.spoiled) {
    receive->transfer.moved += piece.range.size;
    receive->transfer.stalled_since = never;
  } else if (piece.refused && !receive->error) {
    return abandon(*receive, withdrawn(channel_));
  } else if (!receive->error) {
    ask_again(*receive, piece.range);
  }
  settle(*receive);
}

void Inbound::ask_again(Op& receive, Range range) {
  receive.transfer.again.push_back(range);
  receive.queue.unlink();
  asking_.push_front(receive);
}

void Inbound::advance(Link& link) {
  const auto done = [](const AskedPiece& piece) { return piece.answered() && piece.requests == 0; };
  for (AskedPiece& piece : link.pieces.asked) {
    if (!piece.reads.empty()) start_reads(link, piece);
    if (done(piece)) {
      retire(link, piece);
    } else if (Op* const receive = piece.op; receive != nullptr && receive->error) {
      try_detach(link, piece, piece.bulk == method::Bulk::sender_writes);
      settle(*receive);
    }
  }
  std::erase_if(link.pieces.asked, done);
}

void Inbound::on_link_lost(Link& link) {
  const auto now = channel_.engine.attentive_now();
  for (const AskedPiece& piece : link.pieces.asked) {
    if (piece.op == nullptr) continue;
    Op& receive = *piece.op;
    Op::Transfer& transfer = receive.transfer;
    --transfer.pieces;
    transfer.stalled_since = std::min(transfer.stalled_since, now);
    if (receive.error) {
      settle(receive);
    } else if (now - transfer.stalled_since > channel_.engine.options.timeout) {
      abandon(receive, base::fail(Errc::unreachable, "links to {} open, but bulk data does not cross them; on {}: {}",
                                  channel_.name(), link.name(), link.cause()->message));
    } else {
      ask_again(receive, piece.range);
    }
  }
}

void Inbound::trim() {
  matcher.trim();
  if (transfers_.empty()) transfers_ = decltype(transfers_)();
}

}  // namespace bmi::core
