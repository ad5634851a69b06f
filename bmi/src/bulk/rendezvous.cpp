#include "bulk/rendezvous.hpp"

#include <base/check.hpp>

namespace bmi::core {

void Rendezvous::cancel(Op& op, Error why) {
  if (op.kind == Op::Kind::receive) {
    receiver_.abandon(op, std::move(why));
  } else {
    sender_.cancel(op, std::move(why));
  }
}

void Rendezvous::fail_links_holding(const Op& op) {
  const auto holds = [&](const Piece& piece) { return piece.op == &op; };
  for (LinkPieces& pieces : links_) {
    if (std::ranges::any_of(pieces.asked, holds) || std::ranges::any_of(pieces.served, holds)) {
      pieces.link->fail({Errc::cancelled, "closed to end an operation whose memory the peer could still reach"});
    }
  }
}

// ---- Links ----

LinkPieces& Rendezvous::pieces_of(const Link& link) {
  const auto found = std::ranges::find(links_, &link, &LinkPieces::link);
  BMI_CHECK(found != links_.end());
  return *found;
}

bool Rendezvous::remove_link(const Link& link) {
  // Out of the list first, so that nothing points to the link even if memory runs out below.
  LinkPieces pieces = std::move(pieces_of(link));
  std::erase_if(links_, [&](const LinkPieces& each) { return each.link == &link; });
  receiver_.on_link_lost(pieces);
  sender_.on_link_lost(pieces);
  return !pieces.empty();
}

bool Rendezvous::on_frame(const Link& link, wire::FrameKind kind, ConstBytes frame) {
  LinkPieces& pieces = pieces_of(link);
  if (kind == wire::FrameKind::ask) {
    wire::Ask ask;
    return wire::take(frame, ask) && sender_.on_ask(pieces, ask, frame);
  }
  wire::Part part;
  if (!wire::take(frame, part)) return false;
  switch (part.kind) {
    case wire::FrameKind::data:
    case wire::FrameKind::written:
    case wire::FrameKind::exposed:
    case wire::FrameKind::refused: return BulkReceiver::on_part(pieces, part, frame);
    case wire::FrameKind::released: return BulkSender::on_released(pieces, part.piece);
    default: return false;
  }
}

void Rendezvous::on_done(const Link& link, method::RequestId request, bool whole) {
  LinkPieces& pieces = pieces_of(link);
  const auto bits = static_cast<std::uint64_t>(request);
  const auto id = static_cast<std::uint32_t>(bits);
  if ((bits & write_request_bit) != 0) {
    --find_piece(pieces.served, id)->requests;
  } else {
    AskedPiece& piece = *find_piece(pieces.asked, id);
    --piece.requests;
    piece.spoiled = piece.spoiled || !whole;
  }
}

// ---- In the pump ----

LinkPieces* Rendezvous::choose_link(unsigned rank, const Link* avoided) {
  LinkPieces* best = nullptr;
  for (LinkPieces& pieces : links_) {
    if (pieces.link->has_failed() || pieces.link->method().rank != rank || pieces.link == avoided) continue;
    if (!pieces.window.has_room() || pieces.asked.size() == wire::max_pieces_per_link) continue;
    if (best == nullptr || pieces.window.fill() < best->window.fill()) best = &pieces;
  }
  return best;
}

void Rendezvous::advance_receives(const Link& carrier, const Link* avoided) {
  for (LinkPieces& pieces : links_) {
    if (!pieces.asked.empty() && !pieces.link->has_failed()) receiver_.advance(pieces);
  }
  while (receiver_.has_more_to_ask()) {
    LinkPieces* const pieces = choose_link(carrier.method().rank, avoided);
    if (pieces == nullptr) return;
    receiver_.ask(*pieces);
  }
}

void Rendezvous::advance_sends(const Link& link) {
  LinkPieces& pieces = pieces_of(link);
  if (!pieces.served.empty()) sender_.advance(pieces);
}

void Rendezvous::trim() {
  receiver_.trim();
  for (LinkPieces& pieces : links_) {
    if (!pieces.empty()) continue;
    pieces.asked.shrink_to_fit();
    pieces.served.shrink_to_fit();
  }
}

void Rendezvous::check_invariants() const {
  receiver_.check_invariants();
  // Each operation counts the pieces that point to it, and ends only at 0. So a wrong count frees memory too early.
  std::size_t attached = 0;
  const auto check_piece = [&](const Piece& piece, Op::State state) {
    BMI_CHECK(piece.covered <= piece.range.size);
    BMI_CHECK(piece.op != nullptr || piece.local.empty());
    if (piece.op == nullptr) return;
    BMI_CHECK(piece.op->state == state && piece.op->transfer.pieces > 0);
    BMI_CHECK(piece.range.offset + piece.range.size <= piece.op->size);
    ++attached;
  };
  for (const LinkPieces& pieces : links_) {
    std::size_t in_flight = 0;
    for (const AskedPiece& piece : pieces.asked) {
      check_piece(piece, Op::State::receiving);
      in_flight += piece.range.size;
    }
    for (const ServedPiece& piece : pieces.served) check_piece(piece, Op::State::offered);
    BMI_CHECK(in_flight == pieces.window.in_flight() && pieces.asked.size() <= wire::max_pieces_per_link);
  }
  std::size_t counted = 0;
  for (const Op& op : transfers_) counted += op.transfer.pieces;
  BMI_CHECK(counted == attached);
}

}  // namespace bmi::core
