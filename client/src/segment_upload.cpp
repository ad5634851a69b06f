#include "segment_upload.hpp"

#include <set>

namespace pfs::client {
namespace {

using protocol::block_bytes;
using protocol::slot_bytes;

/// The data from `offset` in a chunk to the end of its block, or `limit` bytes of it.
Bytes data_in(const protocol::Pool::Lease& buffer, std::size_t offset, std::uint64_t limit) {
  const std::size_t within = offset % block_bytes;
  return buffer.bytes().subspan(offset / block_bytes * slot_bytes + within,
                                std::min<std::uint64_t>(block_bytes - within, limit));
}

}  // namespace

SegmentUpload::SegmentUpload(Connection& connection, rpc::ThreadIndex thread, protocol::SegmentId id, Lease::Hold hold,
                             std::uint32_t strip_bytes, std::vector<Target> targets, std::size_t copies, Keep keep)
    : connection_(connection),
      thread_(thread),
      id_(id),
      hold_(std::move(hold)),
      strip_bytes_(strip_bytes),
      stripes_(strip_bytes, targets.size() / copies),
      keep_(keep),
      has_choice_(connection.servers().size() > copies),
      columns_(targets.size() / copies) {
  std::set<std::size_t> servers;
  for (std::size_t index = 0; index < targets.size(); ++index) {
    servers.insert(targets[index].server.route->index);
    columns_[index / copies].objects.push_back({std::move(targets[index])});
  }
  servers_ = servers.size();
}

CallOptions SegmentUpload::options_for(const Target& target) const {
  return {.need = has_choice_ && !target.is_last_resort ? Need::impatient : Need::awaited, .thread = thread_};
}

std::size_t SegmentUpload::free_window() const {
  const std::size_t window = connection_.transfers().window(thread_, servers_, strip_bytes_);
  return window - std::min(window, sent_.size());
}

// ---- Filling ----

Result<Bytes> SegmentUpload::room() {
  const auto place = stripes_.place_of(bytes_);
  Column& column = columns_[place.column];
  if (!column.buffer) {
    auto buffer = connection_.caller().pool().take();
    TRY(buffer);
    column.buffer = *std::move(buffer);
  }
  return data_in(column.buffer, column.filled, place.left_in_strip);
}

void SegmentUpload::advance(std::size_t bytes) {
  const std::uint16_t index = stripes_.place_of(bytes_).column;
  Column& column = columns_[index];
  bytes_ += bytes;
  column.filled += bytes;
  if (column.filled % block_bytes != 0) return;
  close_last_block(index);
  if (column.filled == protocol::chunk_bytes) send(index);
}

void SegmentUpload::close_last_block(std::uint16_t index) {
  Column& column = columns_[index];
  const std::size_t block = (column.filled - 1) / block_bytes;
  const Bytes slot = column.buffer.bytes().first(protocol::with_checksums(column.filled)).subspan(block * slot_bytes);
  column.digest += protocol::close_slot({id_, index, column.first_block + block}, slot);
}

void SegmentUpload::send(std::uint16_t index) {
  Column& column = columns_[index];
  const rpc::SharedBuffer buffer = std::make_shared<protocol::Pool::Lease>(std::move(column.buffer));
  const ConstBytes slots = buffer->bytes().first(protocol::with_checksums(column.filled));
  for (Object& object : column.objects) {
    while (!failure_ && free_window() == 0) await_oldest();
    if (failure_) break;
    const auto& [server, placement, is_last_resort] = object.target;
    const protocol::Write request{
        {id_, placement.generation}, index, column.first_block, object.confirmed_blocks, placement.permit, {slots}};
    CallPtr call = connection_.caller().start_write(server, request, buffer, options_for(object.target));
    sent_.push_back({std::move(call), &object, protocol::blocks_in(column.filled)});
  }
  if (keep_ == Keep::bytes) column.kept.push_back(buffer);
  column.first_block += protocol::blocks_in(column.filled);
  column.filled = 0;
}

ConstBytes SegmentUpload::kept_bytes(std::uint64_t offset) const {
  const auto place = stripes_.place_of(offset);
  const Column& column = columns_[place.column];
  const std::size_t chunk = place.offset / protocol::chunk_bytes;
  return data_in(chunk < column.kept.size() ? *column.kept[chunk] : column.buffer, place.offset % protocol::chunk_bytes,
                 std::min(place.left_in_strip, bytes_ - offset));
}

// ---- Sealing ----

void SegmentUpload::close() {
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const std::size_t filled = columns_[index].filled;
    if (filled % block_bytes != 0) close_last_block(static_cast<std::uint16_t>(index));
    if (filled > 0) send(static_cast<std::uint16_t>(index));
  }
  stage_ = Stage::closed;
}

void SegmentUpload::send_seals() {
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const std::uint64_t data_bytes = stripes_.share_of(index, bytes_);
    if (data_bytes == 0) continue;
    for (Object& object : columns_[index].objects) {
      const protocol::Seal request{{id_, object.target.placement.generation}, data_bytes, columns_[index].digest};
      sent_.push_back(
          {connection_.caller().start(object.target.server, request, options_for(object.target)), &object, 0});
    }
  }
  stage_ = Stage::sealing;
}

void SegmentUpload::await_oldest() {
  const Sent sent = std::move(sent_.front());
  sent_.pop_front();
  const auto done = connection_.caller().await<protocol::Write>(sent.call);  // A seal's reply is as empty.
  if (done) {
    sent.object->confirmed_blocks += sent.blocks;
    return;
  }
  const Target& target = sent.object->target;
  const bool has_waited = done.error().code == Errc::unreachable && options_for(target).need == Need::awaited;
  failure_ = {done.error(), target.server.name(), has_waited || target.is_last_resort};
  sent_.clear();
}

void SegmentUpload::poll() {
  while (!sent_.empty() && sent_.front().call->is_settled()) await_oldest();
  if (!sent_.empty() || failure_) return;
  if (stage_ == Stage::sealing) stage_ = Stage::sealed;
  if (stage_ == Stage::closed) send_seals();
}

void SegmentUpload::wait() {
  for (poll(); !sent_.empty(); poll()) await_oldest();
}

}  // namespace pfs::client
