#include "bulk/bulk_sender.hpp"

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

// ---- Transfers ----

void BulkSender::on_offered(Op& send) {
  send.transfer = {.id = offer_for(send).transfer};
  send.state = Op::State::offered;
  send.queue.unlink();
  transfers_.add(send);
}

void BulkSender::cancel(Op& send, Error why) {
  if (send.error || send.transfer.finished) return;
  send.error = std::move(why);
  // If some bytes were never served, the receiver cannot have the message, and its word would add nothing.
  send.transfer.finished = send.size > 0 && !may_arrive(send);
  channel_.send_record(wire::RecordKind::withdraw, send.transfer.id, {});
  transfers_.start_grace(send);
  settle(send);
}

void BulkSender::give_up(Op& send) {
  const bool had_word = std::exchange(send.transfer.finished, true);
  if (!had_word) send.error->message += "; the peer may have received it even so";
  settle(send);
}

Op* BulkSender::find_offered(std::uint64_t transfer) const {
  Op* const send = runtime_.operations.find(OpId{transfer});
  const bool ours = send != nullptr && send->state == Op::State::offered && send->holder == &channel_;
  return ours && !send->transfer.finished ? send : nullptr;
}

bool BulkSender::on_finish(std::uint64_t transfer, wire::Outcome outcome) {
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
  if (send->transfer.pieces > 0) transfers_.start_grace(*send);
  settle(*send);
  return true;
}

void BulkSender::settle(Op& send) {
  if (send.transfer.finished && send.transfer.pieces == 0) runtime_.operations.complete(send);
}

// ---- Pieces ----

bool BulkSender::on_ask(LinkPieces& pieces, const wire::Ask& ask, ConstBytes rest) {
  // A piece outlives the receiver's end of it until its write completes here, hence the slack.
  auto& served = pieces.served;
  if (served.size() >= 4 * wire::max_pieces_per_link || find_piece(served, ask.piece) != nullptr) return false;
  ServedPiece piece;
  piece.id = ask.piece;
  piece.bulk = static_cast<method::Bulk>(ask.bulk);
  piece.range = {ask.offset, ask.size};
  if (piece.bulk != method::Bulk::frames && piece.bulk != pieces.link->info().outbound) return false;
  if (ask.size == 0 || ask.size > method::max_request_bytes) return false;
  const std::size_t named_bytes = piece.bulk == method::Bulk::sender_writes ? piece.range.size : 0;
  if (!parse_segments(rest, named_bytes, piece.remote)) return false;
  Op* const send = find_offered(ask.transfer);
  if (send != nullptr && (ask.offset > send->size || ask.size > send->size - ask.offset)) return false;
  piece.op = send;
  served.push_back(std::move(piece));
  if (send != nullptr) ++send->transfer.pieces;
  return true;
}

bool BulkSender::on_released(LinkPieces& pieces, std::uint32_t id) {
  ServedPiece* const piece = find_piece(pieces.served, id);
  if (piece == nullptr || !piece->exposed || !piece->is_answered()) return false;
  piece->released = true;
  return true;
}

bool BulkSender::serve_copy(Link& link, ServedPiece& piece) {
  const std::size_t size = std::min(piece.copy_to - piece.covered, link.info().frame_bytes - sizeof(wire::Part));
  const wire::Part part{wire::FrameKind::data, piece.id, static_cast<std::uint32_t>(size)};
  const ConstBytes data = piece.op->memory.gather(piece.range.offset + piece.covered, size, runtime_.scratch);
  if (!link.try_send_bulk(wire::bytes_of(part), data)) return false;
  link.rail().bytes_copied += size;
  count_served(link, piece, size);
  return true;
}

void BulkSender::serve_run(LinkPieces& pieces, ServedPiece& piece) {
  Link& link = *pieces.link;
  if (piece.bulk == method::Bulk::frames || (link.info().frames_can_win && pieces.copy_policy.should_copy())) {
    piece.copy_to = piece.range.size;
    return;
  }
  const Scatter::Run run = piece.op->memory.cut(piece.range.offset + piece.covered, piece.range.size - piece.covered);
  const bool writing = piece.bulk == method::Bulk::sender_writes;
  const auto pinned =
      pin_run(runtime_, pieces, piece, run, writing ? method::Access::write_source : method::Access::peer_reads);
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
  pieces.copy_policy.on_not_copied(run.size);
}

void BulkSender::serve(LinkPieces& pieces, ServedPiece& piece) {
  Link& link = *pieces.link;
  while (!piece.is_answered()) {
    if (piece.op == nullptr || piece.op->error || piece.op->transfer.finished) {
      piece.refused = true;
      link.queue(wire::bytes_of(wire::Part{wire::FrameKind::refused, piece.id, 0}));
      return;
    }
    if (link.is_full_for_bulk()) return;
    if (piece.covered >= piece.copy_to) {
      serve_run(pieces, piece);
    } else if (!serve_copy(link, piece)) {
      return;
    }
  }
}

void BulkSender::detach(ServedPiece& piece) {
  Op* const send = std::exchange(piece.op, nullptr);
  if (send == nullptr) return;
  --send->transfer.pieces;
  settle(*send);
}

void BulkSender::advance(LinkPieces& pieces) {
  const Link& link = *pieces.link;
  if (!link.info().frames_can_win || link.is_full_for_bulk()) return serve_all(pieces);
  const Clock::time_point now = runtime_.clock.now();
  if (!pieces.copy_policy.on_room(now)) {
    for (ServedPiece& piece : pieces.served) piece.copy_to = 0;
  }
  const std::uint64_t copied_before = link.rail().bytes_copied;
  serve_all(pieces);
  // A receiver that is busy with earlier pieces says nothing about how well frames flow.
  const bool is_reading = std::ranges::any_of(pieces.served, &Piece::exposed);
  if (link.is_full_for_bulk() && !is_reading) pieces.copy_policy.on_full(now, link.rail().bytes_copied - copied_before);
}

void BulkSender::serve_all(LinkPieces& pieces) {
  const auto is_done = [](const ServedPiece& piece) {
    return piece.is_answered() && piece.requests == 0 && piece.released == piece.exposed;
  };
  for (ServedPiece& piece : pieces.served) {
    serve(pieces, piece);
    if (is_done(piece)) {
      unpin_all(*pieces.link, piece);
      detach(piece);
    } else if (Op* const send = piece.op; send != nullptr && send->transfer.finished) {
      try_detach(*pieces.link, piece, piece.exposed);
      settle(*send);
    }
  }
  std::erase_if(pieces.served, is_done);
}

void BulkSender::on_link_lost(LinkPieces& pieces) {
  for (ServedPiece& piece : pieces.served) detach(piece);
}

}  // namespace bmi::core
