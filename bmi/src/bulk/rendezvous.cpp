#include "bulk/rendezvous.hpp"

#include <base/check.hpp>

namespace bmi::core {
namespace {

constexpr std::size_t usual_rails = 16;

bool join_same_ports(const Link& one, const Link& other) {
  return &one.method() == &other.method() && one.info().device == other.info().device &&
         one.info().remote.host == other.info().remote.host;
}

bool has_room(const LinkPieces& pieces) {
  return pieces.group->window.has_room() && pieces.asked.size() < wire::max_pieces_per_link;
}

std::size_t unserved_bytes(const LinkPieces& pieces) {
  std::size_t bytes = 0;
  for (const ServedPiece& piece : pieces.served) bytes += piece.range.size - piece.covered;
  return bytes;
}

}  // namespace

void Rendezvous::cancel(Op& op, Error why) {
  if (op.is_inbound()) {
    receiver_.abandon(op, std::move(why));
  } else if (op.kind == Op::Kind::exposure) {
    exposures_.end(op, std::move(why));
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

void Rendezvous::make_room_for_link() {
  links_.reserve(links_.size() + 1);
  spare_group_ = std::make_shared<LinkGroup>(0);
}

void Rendezvous::add_link(Link& link) {
  const auto sibling =
      std::ranges::find_if(links_, [&](const LinkPieces& each) { return join_same_ports(*each.link, link); });
  std::shared_ptr<LinkGroup> group = std::move(spare_group_);
  if (sibling == links_.end()) {
    *group = LinkGroup(link.info().gigabits);
  } else {
    group = sibling->group;
  }
  ++group->links;
  links_.insert(sibling, {&link, std::move(group)});
}

bool Rendezvous::remove_link(const Link& link) {
  // Out of the list first, so that nothing points to the link even if memory runs out below.
  LinkPieces pieces = std::move(pieces_of(link));
  std::erase_if(links_, [&](const LinkPieces& each) { return each.link == &link; });
  --pieces.group->links;
  pieces.group->window.on_lost(pieces.asked_bytes);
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
  if (kind == wire::FrameKind::get) {
    wire::Get get;
    return wire::take(frame, get) && sender_.on_get(pieces, get, frame);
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

bool Rendezvous::try_ask(const Link& carrier, const Link* avoided) {
  const unsigned rank = carrier.method().rank;
  // A group's next piece goes to its emptiest link.
  boost::container::small_vector<LinkPieces*, usual_rails> emptiest;
  for (LinkPieces& pieces : links_) {
    if (pieces.link->has_failed() || pieces.link->method().rank != rank || pieces.link == avoided) continue;
    if (emptiest.empty() || emptiest.back()->group != pieces.group) {
      emptiest.push_back(&pieces);
    } else if (pieces.asked_bytes < emptiest.back()->asked_bytes) {
      emptiest.back() = &pieces;
    }
  }
  if (std::ranges::none_of(emptiest, [](const LinkPieces* pieces) { return has_room(*pieces); })) return false;
  if (emptiest.size() == 1) {
    receiver_.ask(*emptiest.front(), emptiest.front()->group->piece_bytes());
    return true;
  }
  boost::container::small_vector<Scheduler::Candidate, usual_rails> candidates;
  for (const LinkPieces* pieces : emptiest) {
    // The peer's carrier is nearly always ours. Its frames wait for what it writes, but not for what we read.
    const bool holds_up_offers = pieces->link == &carrier && carrier.info().inbound != method::Bulk::receiver_reads;
    candidates.push_back({pieces->group.get(), has_room(*pieces), holds_up_offers});
  }
  const auto choice = Scheduler({candidates.data(), candidates.size()}, receiver_.demand(), clock_.now()).choose();
  if (choice) receiver_.ask(*emptiest[choice->candidate], choice->bytes);
  return choice.has_value();
}

void Rendezvous::retire_landed() {
  boost::container::small_vector<Ties::Landing, usual_rails> landings;
  for (LinkPieces& pieces : links_) {
    if (pieces.asked.empty() || pieces.link->has_failed()) continue;
    const AskedPiece& oldest = pieces.asked.front();
    // A peer on our own core can answer within the round, and the piece would seem to have taken no time.
    if (oldest.is_done() && oldest.asked_at == clock_.now()) clock_.read();
    const bool is_counted = !landings.empty() && landings.back().group == pieces.group.get();
    if (oldest.is_done() && !is_counted) {
      landings.push_back({pieces.group.get(), oldest.asked_at, pieces.group->meter.bytes_per_ns()});
    }
    receiver_.advance(pieces);
  }
  if (!landings.empty()) ties_.on_landed({landings.data(), landings.size()}, clock_.now());
}

void Rendezvous::advance_receives(const Link& carrier, const Link* avoided) {
  retire_landed();
  while (receiver_.has_more_to_ask()) {
    const bool has_asked = try_ask(carrier, avoided);
    if (!has_asked) return;
  }
}

// Serving may mean copying. Behind a busy link's megabytes, a link with little to do would seem slow to the peer, and
// so be given still less. So the one with the least goes first.
void Rendezvous::move_bytes() {
  boost::container::small_vector<std::pair<std::size_t, LinkPieces*>, usual_rails> serving;
  for (LinkPieces& pieces : links_) {
    const std::size_t bytes = unserved_bytes(pieces);
    if (bytes == 0) {
      move_bytes(pieces);
    } else {
      serving.emplace_back(bytes, &pieces);
    }
  }
  std::ranges::sort(serving);
  for (const auto& [bytes, pieces] : serving) move_bytes(*pieces);
}

void Rendezvous::move_bytes(LinkPieces& pieces) {
  if (pieces.link->has_failed()) return;
  BulkReceiver::start_reads(pieces);
  if (!pieces.served.empty()) sender_.advance(pieces);
  pieces.link->flush();
}

void Rendezvous::trim() {
  receiver_.trim();
  exposures_.trim();
  for (LinkPieces& pieces : links_) {
    if (!pieces.empty()) continue;
    pieces.asked.shrink_to_fit();
    pieces.served.shrink_to_fit();
  }
}

void Rendezvous::check_invariants() const {
  receiver_.check_invariants();
  exposures_.check_invariants();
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
    BMI_CHECK(in_flight == pieces.asked_bytes && pieces.asked.size() <= wire::max_pieces_per_link);
  }
  for (std::span<const LinkPieces> rest = links_; !rest.empty();) {
    const LinkGroup& group = *rest.front().group;
    BMI_CHECK(group.links > 0 && group.links <= rest.size());
    std::size_t in_flight = 0;
    for (const LinkPieces& pieces : rest.first(group.links)) {
      BMI_CHECK(pieces.group.get() == &group);
      in_flight += pieces.asked_bytes;
    }
    BMI_CHECK(in_flight == group.window.in_flight());
    rest = rest.subspan(group.links);
  }
  std::size_t counted = 0;
  for (const Op& op : transfers_) counted += op.transfer.pieces;
  BMI_CHECK(counted == attached);
}

}  // namespace bmi::core
