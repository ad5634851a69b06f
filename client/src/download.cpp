#include "download.hpp"

#include <protocol/stripes.hpp>

namespace pfs::client {
namespace {

using protocol::block_bytes;
using protocol::chunk_bytes;

constexpr std::size_t min_fetch_cost = std::size_t{32} << 10U;
/// Fetching so many bytes that are not wanted costs less than another request.
constexpr std::uint64_t max_skipped_bytes = std::uint64_t{16} << 10U;
/// How far past its window it plans, so that the requests for interleaved records grow long before they go.
constexpr std::size_t slack_bytes = std::size_t{4} << 20U;
constexpr std::size_t max_open_fetches = 64;
constexpr std::size_t max_spans = 32768;

/// Where a request that starts at `offset` must end.
std::uint64_t chunk_end(std::uint64_t offset) { return offset / block_bytes * block_bytes + chunk_bytes; }

}  // namespace

std::size_t Download::Fetch::cost() const { return std::max<std::size_t>(range.bytes, min_fetch_cost); }

Download::Download(Connection& connection, MapWindow& window, std::uint64_t position)
    : connection_(connection),
      transfer_(connection.transfers().begin()),
      window_(window),
      cursor_(window.extents, position),
      piece_(cursor_.next()),
      position_(position),
      planned_(position) {
  const std::size_t servers = connection.servers().size();
  for (const protocol::Segment& segment : window.segments) {
    if (segment.columns.empty()) continue;
    const std::size_t objects = segment.columns.size() * segment.columns.front().size();
    servers_ = std::max({servers_, segment.columns.size(), std::min(objects, servers)});
    strip_bytes_ = std::max(strip_bytes_, segment.strip_bytes);
  }
}

std::string Download::culprit() const { return current_ && current_->read ? current_->read->server() : ""; }

// ---- Asking ----

Result<void> Download::send(Fetch& fetch) {
  const protocol::ObjectRange& range = fetch.range;
  if (fetch.is_inline()) {
    TRY(connection_.keeper());
    const protocol::Peek request{fetch.segment->id, static_cast<std::uint32_t>(range.offset), range.bytes};
    fetch.peek = connection_.link().start(request, {.reply_bytes = range.bytes + std::size_t{16}});
    return {};
  }
  fetch.read.emplace(chooser_, *fetch.segment, CopyRead::Purpose::read, range.column, range.offset, range.bytes);
  return {};
}

Result<void> Download::send_open() {
  for (const auto& fetch : std::exchange(open_, {})) TRY(send(*fetch));
  return {};
}

Result<void> Download::plan_span(std::uint64_t ahead_end) {
  if (!piece_ || piece_->offset > planned_) {
    const std::uint64_t end = piece_ ? std::min(piece_->offset, ahead_end) : ahead_end;
    spans_.push_back({end - planned_, nullptr, 0});
    planned_ = end;
    return {};
  }
  protocol::Segment& segment = window_.segment(piece_->segment);
  const std::uint64_t source = piece_->source + (planned_ - piece_->offset);
  protocol::ObjectRange range{.object = {segment.id}, .object_bytes = segment.bytes, .offset = source};
  std::uint64_t size = std::min(piece_->end(), ahead_end) - planned_;
  if (!segment.columns.empty()) {
    const protocol::Stripes stripes(segment.strip_bytes, segment.columns.size());
    const auto place = stripes.place_of(source);
    range = {{segment.id}, place.column, stripes.share_of(place.column, segment.bytes), place.offset};
    size = std::min(size, place.left_in_strip);
  }

  // A small read is to move about its own size, so it would rather make another request.
  const std::uint64_t skippable = std::min(max_skipped_bytes, (ahead_end - position_) / 8);
  auto open = std::ranges::find_if(open_, [&](const auto& fetch) {
    const protocol::ObjectRange& asked = fetch->range;
    return asked.object == range.object && asked.column == range.column && range.offset >= asked.end() &&
           range.offset - asked.end() <= skippable && range.offset < chunk_end(asked.offset);
  });
  if (open == open_.end()) {
    if (open_.size() == max_open_fetches) TRY(send_open());
    open = open_.insert(open_.end(), std::make_shared<Fetch>(Fetch{&segment, range}));
    in_flight_bytes_ += min_fetch_cost;
  }
  Fetch& fetch = **open;
  const std::uint64_t limit = std::min(chunk_end(fetch.range.offset), range.object_bytes);
  size = std::min(size, limit - range.offset);
  in_flight_bytes_ -= fetch.cost();
  fetch.range.bytes = static_cast<std::uint32_t>(range.offset + size - fetch.range.offset);
  in_flight_bytes_ += fetch.cost();
  spans_.push_back({size, *open, range.offset});
  ++fetch.spans;
  planned_ += size;
  while (piece_ && piece_->end() <= planned_) piece_ = cursor_.next();
  if (fetch.range.end() < limit) return {};
  open_.erase(open);
  return send(fetch);
}

Result<void> Download::plan(std::uint64_t ahead_end) {
  if (planned_ >= ahead_end || spans_.size() > max_spans / 2) return {};
  const std::size_t window_bytes =
      connection_.transfers().window(transfer_.thread(), servers_, strip_bytes_) * chunk_bytes;
  const std::size_t slack = std::min(slack_bytes, window_bytes);
  while (planned_ < ahead_end && spans_.size() < max_spans &&
         in_flight_bytes_ < window_bytes + (open_.empty() ? 0 : slack)) {
    TRY(plan_span(ahead_end));
  }
  return send_open();
}

// ---- Taking ----

Result<void> Download::receive(Fetch& fetch) {
  if (!fetch.is_inline()) {
    const auto reply = fetch.read->await_slots();
    TRY(reply);
    fetch.reply = *reply;
    return {};
  }
  auto reply = connection_.link().await<protocol::Peek>(fetch.peek);
  TRY(reply);
  if (reply->outcome != Errc::ok) {
    const char* const words = reply->outcome == Errc::damaged ? "checksum mismatch" : "data is missing";
    return Caller::blame(*fetch.peek.call()->route, fail(known(reply->outcome), "{} in the namespace", words));
  }
  if (reply->bytes.size() != fetch.range.bytes) {
    return Caller::blame(*fetch.peek.call()->route, {Errc::protocol, "its reply has the wrong length"});
  }
  fetch.peeked = std::move(reply->bytes);
  fetch.reply.emplace();
  return {};
}

// A block is checked only now, so that it is still in the cache when the caller uses it.
Result<ConstBytes> Download::checked_bytes(Fetch& fetch, std::uint64_t offset) {
  if (!fetch.reply) TRY(receive(fetch));
  const protocol::ObjectRange& range = fetch.range;
  if (fetch.is_inline()) return ConstBytes(fetch.peeked).subspan(offset - range.offset);
  const std::uint64_t block = offset / block_bytes;
  const std::uint64_t index = block - range.first_block();
  const std::uint64_t block_end = std::min((block + 1) * block_bytes, range.object_bytes);
  const std::uint64_t first = std::max(block * block_bytes, range.offset);
  const std::uint64_t end = std::min(block_end, range.end());
  const ConstBytes slot = fetch.reply->slots.bytes.subspan(first - range.offset + index * protocol::checksum_bytes,
                                                           end - first + protocol::checksum_bytes);
  const ConstBytes data = slot.first(end - first);
  if ((fetch.checked_blocks & (1U << index)) == 0) {
    std::uint32_t crc = protocol::crc32c(data, first > block * block_bytes ? fetch.reply->before : 0);
    if (end < block_end) crc = protocol::join_crcs(crc, fetch.reply->after, block_end - end);
    const std::uint32_t checksum = protocol::block_checksum({range.object.segment, range.column, block}, crc);
    if (protocol::decode<std::uint32_t>(slot.last(protocol::checksum_bytes)) != checksum) {
      fetch.reply.reset();
      fetch.checked_blocks = 0;
      fetch.read->reject(block);
      return checked_bytes(fetch, offset);
    }
    fetch.checked_blocks |= 1U << index;
  }
  return data.subspan(offset - first);
}

void Download::consume(std::uint64_t bytes) {
  Span& span = spans_.front();
  position_ += bytes;
  span.offset += bytes;
  span.size -= bytes;
  if (span.size > 0) return;
  if (span.fetch && --span.fetch->spans == 0) in_flight_bytes_ -= span.fetch->cost();
  spans_.pop_front();
}

bool Download::skip_to(std::uint64_t position) {
  if (position < position_ || position > planned_) return false;
  while (position_ < position) consume(std::min(spans_.front().size, position - position_));
  return true;
}

Result<Reader::Piece> Download::next(std::uint64_t end, std::uint64_t ahead_end) {
  current_.reset();
  TRY(plan(ahead_end));
  const Span& span = spans_.front();
  Reader::Piece piece{position_, std::min(span.size, end - position_)};
  if (span.fetch) {
    current_ = span.fetch;
    const auto data = checked_bytes(*current_, span.offset);
    TRY(data);
    piece.size = std::min<std::uint64_t>(piece.size, data->size());
    piece.data = data->first(piece.size);
  }
  consume(piece.size);
  return piece;
}

}  // namespace pfs::client
