#include "outbound.hpp"

#include "engine.hpp"

namespace bmi::core {
namespace {

/// Whether the receiver may yet get the whole message from what has been served.
bool may_arrive(const Op& send) { return send.transfer.moved >= send.size; }

void count_served(Link& link, ServedPiece& piece, std::size_t size) {
  piece.covered += size;
  piece.op->transfer.moved += size;
  link.rail().bytes_sent += size;
}

}  // namespace

void Outbound::post(Op& send) {
  send.size = send.memory.size();
  send.state = Op::State::queued;
  if (has_queued() || !try_admit(send)) queued_.push_back(send);
}

bool Outbound::try_admit(Op& send) {
  Stream& stream = channel_.stream;
  if (!channel_.is_up() || !stream.has_room()) return false;
  const bool unexpected = send.kind == Op::Kind::unexpected;
  if (unexpected) {
    if (!channel_.unexpected_budget.covers(cost_of(send.size))) return false;
    stream.append_message(wire::RecordKind::unexpected, send.tag, send.memory);
    channel_.unexpected_budget.spend(cost_of(send.size));
  } else if (send.size <= channel_.eager_bytes() && channel_.eager_budget.covers(cost_of(send.size))) {
    stream.append_message(wire::RecordKind::eager, send.tag, send.memory);
    channel_.eager_budget.spend(cost_of(send.size));
  } else {
    return try_offer(send);
  }
  send.state = Op::State::leaving;
  send.stream_end = stream.end();
  send.queue.unlink();
  leaving_.push_back(send);
  return true;
}

bool Outbound::try_offer(Op& send) {
  if (!channel_.offer_budget.covers(1)) return false;
  send.transfer = {.id = static_cast<std::uint64_t>(send.id)};
  channel_.stream.append(wire::RecordKind::offer, static_cast<std::uint64_t>(send.tag),
                         wire::bytes_of(wire::Offer{send.transfer.id, send.size}));
  channel_.offer_budget.spend(1);
  channel_.begin_transfer(send);
  send.state = Op::State::offered;
  send.queue.unlink();
  return true;
}

void Outbound::admit() {
  while (!held_back_.empty() && try_admit(held_back_.front())) {
  }
  while (!queued_.empty()) {
    Op& send = queued_.front();
    const bool unexpected = send.kind == Op::Kind::unexpected;
    if ((!unexpected || held_back_.empty()) && try_admit(send)) continue;
    if (!unexpected || !channel_.is_up() || !channel_.stream.has_room()) return;
    send.queue.unlink();
    held_back_.push_back(send);
  }
}

void Outbound::complete_left() {
  Operations& operations = channel_.engine.operations;
  for (const std::uint64_t left = channel_.stream.left(); !leaving_.empty() && leaving_.front().stream_end <= left;) {
    Op& send = leaving_.front();
    leaving_.pop_front();
    operations.complete_unlinked(send);
  }
}

void Outbound::withdraw_from_line(Op& send) {
  if (send.state == Op::State::leaving) leaving_.erase(leaving_.iterator_to(send));
}

void Outbound::cancel(Op& send, Error why) {
  Operations& operations = channel_.engine.operations;
  withdraw_from_line(send);
  if (send.state == Op::State::leaving) return operations.complete(send);  // Its copy is past recall.
  if (send.state != Op::State::offered) return operations.fail(send, std::move(why));
  if (send.error || send.transfer.finished) return;
  send.error = std::move(why);
  send.transfer.finished = send.size > 0 && !may_arrive(send);
  channel_.send_record(wire::RecordKind::withdraw, send.transfer.id);
  channel_.start_grace(send);
  settle(send);
}

void Outbound::give_up(Op& send) {
  if (!std::exchange(send.transfer.finished, true)) send.error->message += "; the peer may have received it even so";
  settle(send);
}

Op* Outbound::find_offered(std::uint64_t transfer) const {
  Op* const send = channel_.engine.operations.find(OpId{transfer});
  const bool ours = send != nullptr && send->channel == &channel_ && send->state == Op::State::offered;
  return ours && !send->transfer.finished ? send : nullptr;
}

bool Outbound::on_finish(std::uint64_t transfer, wire::Outcome outcome) {
  Op* const send = find_offered(transfer);
  if (send == nullptr) return true;
  if (outcome == wire::Outcome::received) {
    if (!may_arrive(*send)) return false;
    send->error.reset();
  } else if (outcome == wire::Outcome::truncated) {
    send->error = base::fail(Errc::truncated, "a message of {} bytes does not fit the receive that {} posted",
                             send->size, channel_.name());
  } else if (!send->error) {
    send->error = base::fail(Errc::cancelled, "{} gave up the receive", channel_.name());
  }
  send->transfer.finished = true;
  if (send->transfer.pieces > 0) channel_.start_grace(*send);
  settle(*send);
  return true;
}

void Outbound::settle(Op& send) {
  if (send.transfer.finished && send.transfer.pieces == 0) channel_.engine.operations.complete(send);
}

// ---- Pieces ----

bool Outbound::on_ask(Link& link, const wire::Ask& ask, ConstBytes rest) {
  // A piece outlives the receiver's end of it until its write completes here, hence the slack.
  auto& served = link.pieces.served;
  if (served.size() >= 4 * wire::max_pieces_per_link || find_piece(served, ask.piece) != nullptr) return false;
  ServedPiece piece;
  piece.id = ask.piece;
  piece.bulk = static_cast<method::Bulk>(ask.bulk);
  piece.range = {ask.offset, ask.size};
  if (piece.bulk != method::Bulk::frames && piece.bulk != link.info().outbound) return false;
  if (ask.size == 0 || ask.size > method::max_request_bytes) return false;
  if (!parse_segments(rest, piece.bulk == method::Bulk::sender_writes ? piece.range.size : 0, piece.remote))
    return false;
  Op* const send = find_offered(ask.transfer);
  if (send != nullptr && (ask.offset > send->size || ask.size > send->size - ask.offset)) return false;
  piece.op = send;
  served.push_back(std::move(piece));
  if (send != nullptr) ++send->transfer.pieces;
  return true;
}

bool Outbound::on_released(Link& link, std::uint32_t id) {
  ServedPiece* const piece = find_piece(link.pieces.served, id);
  if (piece == nullptr || !piece->exposed || !piece->answered()) return false;
  piece->released = true;
  return true;
}

bool Outbound::serve_copy(Link& link, ServedPiece& piece) {
  const std::size_t size = std::min(piece.copy_to - piece.covered, link.info().frame_bytes - sizeof(wire::Part));
  const wire::Part part{wire::FrameKind::data, piece.id, static_cast<std::uint32_t>(size)};
  const ConstBytes data = piece.op->memory.gather(piece.range.offset + piece.covered, size, channel_.engine.scratch);
  if (!link.try_send(wire::bytes_of(part), data)) return false;
  link.rail().bytes_copied += size;
  count_served(link, piece, size);
  return true;
}

void Outbound::serve_run(Link& link, ServedPiece& piece) {
  if (piece.bulk == method::Bulk::frames) {
    piece.copy_to = piece.range.size;
    return;
  }
  const Scatter::Run run = piece.op->memory.cut(piece.range.offset + piece.covered, piece.range.size - piece.covered);
  const bool writing = piece.bulk == method::Bulk::sender_writes;
  const auto pinned = pin_run(link, piece, run, writing ? method::Access::write_source : method::Access::peer_reads);
  if (!pinned) {
    piece.copy_to = piece.covered + run.size;
    return;
  }
  const wire::Part part{writing ? wire::FrameKind::written : wire::FrameKind::exposed, piece.id,
                        static_cast<std::uint32_t>(run.size)};
  if (writing) {
    const RemoteSegments into = slice(piece.remote, piece.covered, run.size);
    link.transport().write(method::RequestId{write_request_bit | piece.id},
                           std::span(piece.local.data(), piece.local.size()).last(pinned->size()),
                           {into.data(), into.size()});
    ++piece.requests;
  } else {
    piece.exposed = true;
  }
  link.queue(wire::bytes_of(part), writing ? ConstBytes{} : bytes_of(*pinned));
  // Offered to the link now, so that it follows this write and not the last of the batch.
  link.drain_outbox();
  count_served(link, piece, run.size);
}

void Outbound::serve(Link& link, ServedPiece& piece) {
  while (!piece.answered()) {
    if (piece.op == nullptr || piece.op->error || piece.op->transfer.finished) {
      piece.refused = true;
      link.queue(wire::bytes_of(wire::Part{wire::FrameKind::refused, piece.id, 0}));
    } else if (!link.full() && piece.covered >= piece.copy_to) {
      serve_run(link, piece);
    } else if (link.full() || !serve_copy(link, piece)) {
      return;
    }
  }
}

void Outbound::let_go(ServedPiece& piece) {
  if (Op* const send = std::exchange(piece.op, nullptr)) {
    --send->transfer.pieces;
    settle(*send);
  }
}

void Outbound::advance(Link& link) {
  const auto done = [](const ServedPiece& piece) {
    return piece.answered() && piece.requests == 0 && piece.released == piece.exposed;
  };
  for (ServedPiece& piece : link.pieces.served) {
    serve(link, piece);
    if (done(piece)) {
      unpin_all(link, piece);
      let_go(piece);
    } else if (Op* const send = piece.op; send != nullptr && send->transfer.finished) {
      try_detach(link, piece, piece.exposed);
      settle(*send);
    }
  }
  std::erase_if(link.pieces.served, done);
}

void Outbound::on_link_lost(Link& link) {
  for (ServedPiece& piece : link.pieces.served) let_go(piece);
}

}  // namespace bmi::core
