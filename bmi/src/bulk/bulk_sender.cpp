#include "bulk/bulk_sender.hpp"

#include "bulk/denial.hpp"

namespace bmi::core {
namespace {

/// Whether the receiver may yet get the whole message from what has been served.
bool may_arrive(const Op& send) { return send.transfer.moved >= send.size; }

void count_served(Link& link, ServedPiece& piece, std::size_t size) {
  piece.covered += size;
  piece.op->transfer.moved += size;
  link.rail().bytes_sent += size;
}

/// Adds the piece that `ask` names, as yet of no operation. Null if the peer has broken the protocol.
ServedPiece* add_piece(LinkPieces& pieces, const wire::Ask& ask, ConstBytes segments) {
  // A piece outlives the receiver's end of it until its write completes here, hence the slack.
  auto& served = pieces.served;
  if (served.size() >= 4 * wire::max_pieces_per_link || find_piece(served, ask.piece) != nullptr) return nullptr;
  ServedPiece piece;
  piece.id = ask.piece;
  piece.bulk = static_cast<method::Bulk>(ask.bulk);
  piece.range = {ask.offset, ask.size};
  if (piece.bulk != method::Bulk::frames && piece.bulk != pieces.link->info().outbound) return nullptr;
  if (ask.size == 0 || ask.size > method::max_request_bytes) return nullptr;
  const std::size_t named_bytes = piece.bulk == method::Bulk::sender_writes ? piece.range.size : 0;
  if (!parse_segments(segments, named_bytes, piece.remote)) return nullptr;
  return &served.emplace_back(std::move(piece));
}

void attach(ServedPiece& piece, Op& source) {
  piece.op = &source;
  ++source.transfer.pieces;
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
  // If some bytes were never served, the receiver cannot have them all, and its word would add nothing.
  send.transfer.finished = send.size > 0 && !may_arrive(send);
  channel_.send_record(wire::RecordKind::withdraw, send.transfer.id, {});
  transfers_.start_grace(send);
  transfers_.settle_outbound(send);
}

void BulkSender::give_up(Op& send) {
  const bool had_word = std::exchange(send.transfer.finished, true);
  if (!had_word) send.error->message += "; the peer may have received it even so";
  transfers_.settle_outbound(send);
}

Op* BulkSender::find_offered(std::uint64_t transfer) const {
  Op* const send = runtime_.operations.find(OpId{transfer});
  const bool ours = send != nullptr && send->state == Op::State::offered && send->holder == &channel_;
  return ours && send->kind != Op::Kind::exposure && !send->transfer.finished ? send : nullptr;
}

Error BulkSender::failure_of(const Op& send, wire::Outcome outcome) const {
  const std::string& peer = channel_.name();
  if (send.kind == Op::Kind::put) return denied(send, outcome, peer);
  if (outcome == wire::Outcome::discarded) return base::fail(Errc::cancelled, "{} discarded the message", peer);
  if (outcome != wire::Outcome::truncated) return base::fail(Errc::cancelled, "{} gave up the receive", peer);
  return base::fail(Errc::truncated, "a message of {} bytes does not fit the receive that {} posted", send.size, peer);
}

bool BulkSender::on_finish(std::uint64_t transfer, wire::Outcome outcome) {
  Op* const send = find_offered(transfer);
  if (send == nullptr) return true;
  if (outcome == wire::Outcome::received) {
    if (!may_arrive(*send)) return false;
    send->error.reset();
  } else if (outcome == wire::Outcome::truncated || !send->error) {
    send->error = failure_of(*send, outcome);
  }
  send->transfer.finished = true;
  if (send->transfer.pieces > 0) transfers_.start_grace(*send);
  transfers_.settle_outbound(*send);
  return true;
}

// ---- Pieces ----

bool BulkSender::on_ask(LinkPieces& pieces, const wire::Ask& ask, ConstBytes rest) {
  Op* const send = find_offered(ask.transfer);
  if (send != nullptr && !Range{ask.offset, ask.size}.lies_within(send->size)) return false;
  ServedPiece* const piece = add_piece(pieces, ask, rest);
  if (piece == nullptr) return false;
  if (send != nullptr) attach(*piece, *send);
  return true;
}

bool BulkSender::on_get(LinkPieces& pieces, const wire::Get& get, ConstBytes rest) {
  ServedPiece* const piece = add_piece(pieces, get.ask, rest);
  if (piece == nullptr) return false;
  const Exposures::Grant grant = exposures_.check(get.ask.transfer, get.key, piece->range, Access::read);
  if (grant.exposure == nullptr) {
    piece->refusal = grant.refusal;
  } else {
    attach(*piece, *grant.exposure);
    transfers_.count(piece->range.size);
  }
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
      link.queue(wire::bytes_of(wire::Part{wire::FrameKind::refused, piece.id, 0}), wire::bytes_of(piece.refusal));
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
  transfers_.settle_outbound(*send);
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
      transfers_.settle_outbound(*send);
    }
  }
  std::erase_if(pieces.served, is_done);
}

void BulkSender::on_link_lost(LinkPieces& pieces) {
  for (ServedPiece& piece : pieces.served) detach(piece);
}

}  // namespace bmi::core
