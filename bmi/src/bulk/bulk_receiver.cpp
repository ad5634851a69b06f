#include "bulk/bulk_receiver.hpp"

#include <base/check.hpp>

#include "bulk/denial.hpp"

namespace bmi::core {
namespace {

/// The first bytes that are still to be asked for. Lost pieces come before new ones.
Range next_wanted(const Op& receive) {
  const Op::Transfer& transfer = receive.transfer;
  return transfer.again.empty() ? Range{transfer.asked, receive.size - transfer.asked} : transfer.again.back();
}

std::uint64_t unasked_bytes(const Op& receive) {
  std::uint64_t bytes = receive.size - receive.transfer.asked;
  for (const Range& lost : receive.transfer.again) bytes += lost.size;
  return bytes;
}

/// Takes `size` bytes off the front of next_wanted().
void note_asked(Op::Transfer& transfer, std::size_t size) {
  if (transfer.again.empty()) {
    transfer.asked += size;
  } else if (Range& lost = transfer.again.back(); size < lost.size) {
    lost = {lost.offset + size, lost.size - size};
  } else {
    transfer.again.pop_back();
  }
}

/// Where a byte of a transfer lands.
struct Place {
  const Scatter& memory;
  std::uint64_t offset;
};

Place place_of(const Op& receive, std::uint64_t offset) {
  const Op* const exposure = receive.transfer.target;
  if (exposure == nullptr) return {receive.memory, offset};
  return {exposure->memory, receive.one_sided.offset + offset};
}

void queue_ask(Link& link, const Op& receive, const AskedPiece& piece, ConstBytes segments) {
  wire::Ask ask{wire::FrameKind::ask, static_cast<std::uint8_t>(piece.bulk),       piece.id, receive.transfer.id,
                piece.range.offset,   static_cast<std::uint32_t>(piece.range.size)};
  if (receive.kind != Op::Kind::get) return link.queue(wire::bytes_of(ask), segments);
  ask.kind = wire::FrameKind::get;
  ask.transfer = receive.one_sided.exposure;
  ask.offset += receive.one_sided.offset;
  const wire::Get get{ask, receive.one_sided.key};
  link.queue(wire::bytes_of(get), segments);
}

}  // namespace

void fail_too_short(Operations& operations, Op& receive, std::size_t size, const std::string& sender) {
  Error why = base::fail(Errc::truncated, "a message of {} bytes from {} does not fit a receive of {}", size, sender,
                         receive.memory.size());
  receive.needed = size;
  operations.fail(receive, std::move(why));
}

Error BulkReceiver::withdrawn() const { return base::fail(Errc::cancelled, "{} cancelled the send", channel_.name()); }

// ---- Transfers ----

void BulkReceiver::accept(Op& receive, std::uint64_t transfer, std::uint64_t size) {
  if (size > receive.memory.size()) {
    finish(transfer, wire::Outcome::truncated);
    return fail_too_short(runtime_.operations, receive, size, channel_.name());
  }
  receive.transfer = {.id = transfer};
  by_transfer_[transfer] = &receive;
  start(receive, size);
}

void BulkReceiver::accept_put(Op& receive, std::uint64_t transfer, Op& exposure, Range range) {
  receive.one_sided.offset = range.offset;
  receive.transfer = {.id = transfer, .target = &exposure};
  by_transfer_[transfer] = &receive;
  start(receive, range.size);
}

Op* BulkReceiver::take_ended_put() {
  if (ended_puts_.empty()) return nullptr;
  Op& put = ended_puts_.front();
  ended_puts_.pop_front();
  return &put;
}

void BulkReceiver::start_get(Op& get) {
  get.transfer = {};
  start(get, get.memory.size());
}

void BulkReceiver::start(Op& receive, std::uint64_t size) {
  receive.state = Op::State::receiving;
  receive.size = size;
  asking_.push_back(receive);
  unasked_bytes_ += size;
  transfers_.add(receive);
  channel_.mark_dirty();
  settle(receive);  // An empty message is whole already.
}

void BulkReceiver::on_withdraw(std::uint64_t transfer) {
  const auto found = by_transfer_.find(transfer);
  if (found != by_transfer_.end()) abandon(*found->second, withdrawn());
}

void BulkReceiver::abandon(Op& receive, Error why) {
  if (receive.error) return;
  receive.error = std::move(why);
  if (receive.transfer.target != nullptr) ++abandoned_puts_;
  receive.queue.unlink();
  unasked_bytes_ -= unasked_bytes(receive);
  transfers_.start_grace(receive);
  settle(receive);
}

void BulkReceiver::settle(Op& receive) {
  const bool whole = receive.transfer.moved == receive.size;
  if (receive.transfer.pieces > 0 || !(whole || receive.error)) return;
  const bool is_put = receive.transfer.target != nullptr;
  if (is_put && receive.error) --abandoned_puts_;
  if (whole) receive.error.reset();
  if (receive.kind == Op::Kind::receive) {
    const bool is_denied = is_put && receive.transfer.target->transfer.finished;
    const wire::Outcome failure = is_denied ? wire::Outcome::not_exposed : wire::Outcome::abandoned;
    finish(receive.transfer.id, whole ? wire::Outcome::received : failure);
    if (!whole) receive.needed = receive.size;
  }
  runtime_.operations.complete(receive);
  if (!is_put) return;
  ended_puts_.push_back(receive);
  channel_.mark_dirty();
}

void BulkReceiver::finish(std::uint64_t transfer, wire::Outcome outcome) {
  by_transfer_.erase(transfer);
  channel_.send_record(wire::RecordKind::finish, transfer, wire::bytes_of(outcome));
}

// ---- Pieces ----

Demand BulkReceiver::demand() const {
  const Range wanted = next_wanted(*asking_.begin());
  return {.next_bytes = wanted.size, .total_bytes = unasked_bytes_, .starts_message = wanted.offset == 0};
}

void BulkReceiver::ask(LinkPieces& pieces, std::size_t bytes) {
  Link& link = *pieces.link;
  LinkGroup& group = *pieces.group;
  Op& receive = asking_.front();
  Op::Transfer& transfer = receive.transfer;
  const Range wanted = next_wanted(receive);
  const Place place = place_of(receive, wanted.offset);
  const Scatter::Run run = place.memory.cut(place.offset, std::min(wanted.size, bytes));

  AskedPiece& piece = pieces.asked.emplace_back();
  piece.id = pieces.next_id++;
  piece.op = &receive;
  piece.range = {wanted.offset, run.size};
  piece.asked_at = runtime_.clock.now();
  piece.mark = group.meter.on_asked(piece.asked_at, group.window.in_flight() == 0);
  ++transfer.pieces;
  group.window.on_asked(run.size);
  pieces.asked_bytes += run.size;
  unasked_bytes_ -= run.size;
  note_asked(transfer, run.size);
  if (transfer.again.empty() && transfer.asked == receive.size) receive.queue.unlink();

  const bool written = link.info().inbound == method::Bulk::sender_writes;
  std::optional<WireSegments> pinned;
  if (link.info().inbound != method::Bulk::frames) {
    pinned = pin_run(runtime_, pieces, piece, run, written ? method::Access::peer_writes : method::Access::read_target);
  }
  if (pinned) piece.bulk = link.info().inbound;
  queue_ask(link, receive, piece, pinned && written ? bytes_of(*pinned) : ConstBytes{});
}

bool BulkReceiver::on_part(LinkPieces& pieces, const wire::Part& part, ConstBytes rest) {
  AskedPiece* const piece = find_piece(pieces.asked, part.piece);
  if (piece == nullptr || piece->is_answered() || part.size > piece->range.size - piece->covered) return false;
  if ((part.size == 0) != (part.kind == wire::FrameKind::refused)) return false;
  if (part.kind == wire::FrameKind::refused) {
    if (!wire::take_whole(rest, piece->refusal)) return false;
    piece->refused = true;
    piece->spoiled = true;
  } else if (part.kind == wire::FrameKind::data) {
    if (rest.size() != part.size) return false;
    if (piece->op != nullptr) {
      const Place place = place_of(*piece->op, piece->range.offset + piece->covered);
      place.memory.store(place.offset, rest);
    }
    pieces.link->rail().bytes_copied += part.size;
  } else if (part.kind == wire::FrameKind::exposed) {
    const std::size_t before = piece->remote.size();
    const bool too_many = before > piece->range.size / wire::min_segment_bytes + 2;
    if (piece->bulk != method::Bulk::receiver_reads || too_many) return false;
    if (!parse_segments(rest, part.size, piece->remote)) return false;
    piece->reads.push_back({piece->covered, part.size, piece->remote.size() - before});
    piece->exposed = true;
  } else if (piece->bulk != method::Bulk::sender_writes) {
    return false;
  }
  piece->covered += part.size;
  return true;
}

void BulkReceiver::start_reads(LinkPieces& pieces) {
  for (AskedPiece& piece : pieces.asked) {
    if (piece.reads.empty()) continue;
    // A frame may have to wait for all reads ahead of it, and the peer exposes nothing more until it has the asks.
    pieces.link->drain_outbox();
    std::span<const method::RemoteSegment> remote(piece.remote.data(), piece.remote.size());
    for (const auto& read : piece.reads) {
      const LocalSegments into = slice(piece.local, read.offset, read.size);
      pieces.link->transport().read(method::RequestId{piece.id}, {into.data(), into.size()},
                                    remote.first(read.segments));
      ++piece.requests;
      remote = remote.subspan(read.segments);
    }
    piece.reads.clear();
    piece.remote.clear();
  }
}

void BulkReceiver::retire(LinkPieces& pieces, AskedPiece& piece) {
  Link& link = *pieces.link;
  unpin_all(link, piece);
  if (piece.exposed) link.queue(wire::bytes_of(wire::Part{wire::FrameKind::released, piece.id, 0}));
  LinkGroup& group = *pieces.group;
  const Clock::time_point now = runtime_.clock.now();
  group.window.on_answered(piece.range.size, now - piece.asked_at, group.links);
  pieces.asked_bytes -= piece.range.size;
  // Each of the group's other links is partway through one piece at most.
  const std::size_t begun_bytes =
      std::min(group.window.in_flight() - pieces.asked_bytes, (group.links - 1) * piece.range.size);
  if (!piece.spoiled) group.meter.on_landed(piece.mark, {piece.range.size, piece.asked_at, now, begun_bytes});
  link.rail().bytes_received += piece.covered;
  Op* const receive = std::exchange(piece.op, nullptr);
  if (receive == nullptr) return;
  --receive->transfer.pieces;
  if (!piece.spoiled) {
    receive->transfer.moved += piece.range.size;
    receive->transfer.stalled_since = never;
  } else if (piece.refused && !receive->error) {
    const bool is_get = receive->kind == Op::Kind::get;
    return abandon(*receive, is_get ? denied(*receive, piece.refusal, channel_.name()) : withdrawn());
  } else if (!receive->error) {
    ask_again(*receive, piece.range);
  }
  settle(*receive);
}

void BulkReceiver::ask_again(Op& receive, Range range) {
  receive.transfer.again.push_back(range);
  unasked_bytes_ += range.size;
  receive.queue.unlink();
  asking_.push_front(receive);
}

void BulkReceiver::advance(LinkPieces& pieces) {
  for (AskedPiece& piece : pieces.asked) {
    if (!piece.reads.empty() && (piece.op == nullptr || piece.op->error)) {
      piece.spoiled = true;
      piece.reads.clear();
      piece.remote.clear();
    }
    if (piece.is_done()) {
      retire(pieces, piece);
    } else if (Op* const receive = piece.op; receive != nullptr && receive->error) {
      try_detach(*pieces.link, piece, piece.bulk == method::Bulk::sender_writes);
      settle(*receive);
    }
  }
  std::erase_if(pieces.asked, [](const AskedPiece& piece) { return piece.is_done(); });
}

void BulkReceiver::on_link_lost(LinkPieces& pieces) {
  const auto now = runtime_.clock.attentive_now();
  for (const AskedPiece& piece : pieces.asked) {
    if (piece.op == nullptr) continue;
    Op& receive = *piece.op;
    Op::Transfer& transfer = receive.transfer;
    --transfer.pieces;
    transfer.stalled_since = std::min(transfer.stalled_since, now);
    if (receive.error) {
      settle(receive);
    } else if (now - transfer.stalled_since > runtime_.options.timeout) {
      abandon(receive, base::fail(Errc::unreachable, "links to {} open, but bulk data does not cross them; on {}: {}",
                                  channel_.name(), pieces.link->name(), pieces.link->cause().message));
    } else {
      ask_again(receive, piece.range);
    }
  }
}

void BulkReceiver::trim() {
  if (by_transfer_.empty()) by_transfer_ = decltype(by_transfer_)();
}

void BulkReceiver::check_invariants() const {
  std::uint64_t unasked = 0;
  std::size_t offered = 0;
  std::size_t abandoned_puts = 0;
  for (const Op& receive : transfers_) {
    if (receive.state != Op::State::receiving) continue;
    const Op::Transfer& transfer = receive.transfer;
    if (receive.kind == Op::Kind::receive) {
      BMI_CHECK(is_receiving(transfer.id) && by_transfer_.at(transfer.id) == &receive);
      ++offered;
    }
    if (transfer.target != nullptr && receive.error) ++abandoned_puts;
    BMI_CHECK(transfer.moved <= transfer.asked && transfer.asked <= receive.size);
    const bool wants_more = !receive.error && (transfer.asked < receive.size || !transfer.again.empty());
    BMI_CHECK(receive.queue.is_linked() == wants_more);
    BMI_CHECK(wants_more || transfer.pieces > 0);  // Otherwise nothing would ever complete it.
    if (wants_more) unasked += unasked_bytes(receive);
  }
  BMI_CHECK(unasked == unasked_bytes_ && offered == by_transfer_.size() && abandoned_puts == abandoned_puts_);
}

}  // namespace bmi::core
