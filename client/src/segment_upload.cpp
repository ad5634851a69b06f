#include "segment_upload.hpp"

namespace pfs::client {
namespace {

using protocol::block_bytes;
using protocol::slot_bytes;

Bytes slots_in(const protocol::Pool::Lease& buffer) { return buffer.bytes().subspan(protocol::Write::slots_offset); }

/// The data from `offset` in a chunk to the end of its block, or `limit` bytes of it.
Bytes data_in(const protocol::Pool::Lease& buffer, std::size_t offset, std::uint64_t limit) {
  const std::size_t within = offset % block_bytes;
  return slots_in(buffer).subspan(offset / block_bytes * slot_bytes + within,
                                  std::min<std::uint64_t>(block_bytes - within, limit));
}

}  // namespace

SegmentUpload::SegmentUpload(Connection& connection, protocol::SegmentId id, Lease::Hold hold,
                             std::uint32_t strip_bytes, std::vector<Column> columns, Keep keep)
    : connection_(connection),
      id_(id),
      hold_(std::move(hold)),
      strip_bytes_(strip_bytes),
      stripes_(strip_bytes, columns.size()),
      keep_(keep),
      has_choice_(connection.servers().size() > 1) {
  objects_.reserve(columns.size());
  for (Column& column : columns) objects_.push_back({std::move(column)});
}

Need SegmentUpload::need_for(const Column& column) const {
  return has_choice_ && !column.is_last_resort ? Need::impatient : Need::awaited;
}

std::size_t SegmentUpload::free_window() const {
  const std::size_t window = connection_.window(objects_.size(), strip_bytes_);
  return window - std::min(window, sent_.size());
}

// ---- Filling ----

Result<Bytes> SegmentUpload::room() {
  const auto place = stripes_.place_of(bytes_);
  Object& object = objects_[place.column];
  if (!object.buffer) {
    auto buffer = connection_.caller().pool().take();
    TRY(buffer);
    object.buffer = *std::move(buffer);
  }
  return data_in(object.buffer, object.filled, place.left_in_strip);
}

void SegmentUpload::advance(std::size_t bytes) {
  const std::uint16_t index = stripes_.place_of(bytes_).column;
  Object& object = objects_[index];
  bytes_ += bytes;
  object.filled += bytes;
  if (object.filled % block_bytes != 0) return;
  close_last_block(index);
  if (object.filled == protocol::chunk_bytes) send(index);
}

void SegmentUpload::close_last_block(std::uint16_t index) {
  Object& object = objects_[index];
  const std::size_t block = (object.filled - 1) / block_bytes;
  const Bytes slot = slots_in(object.buffer).first(protocol::with_checksums(object.filled)).subspan(block * slot_bytes);
  object.digest += protocol::close_slot({id_, index, object.first_block + block}, slot);
}

void SegmentUpload::send(std::uint16_t index) {
  while (!failure_ && free_window() == 0) await_oldest();
  Object& object = objects_[index];
  const std::uint64_t blocks = protocol::blocks_in(object.filled);
  CallPtr call;
  if (failure_) {
    call = std::make_shared<rpc::Call>();  // It only holds the bytes.
    call->body_buffer = std::move(object.buffer);
  } else {
    const protocol::Placement& placement = object.column.placement;
    const ConstBytes slots = slots_in(object.buffer).first(protocol::with_checksums(object.filled));
    const protocol::Write request{
        {id_, placement.generation}, index, object.first_block, object.confirmed_blocks, placement.permit, {slots}};
    const std::size_t size = protocol::encode(request, object.buffer.bytes());
    call = connection_.caller().start(object.column.server, request.op, std::move(object.buffer), size,
                                      {need_for(object.column)});
    sent_.push_back({call, index, blocks});
  }
  if (keep_ == Keep::bytes) object.kept.push_back(std::move(call));
  object.first_block += blocks;
  object.filled = 0;
}

ConstBytes SegmentUpload::kept_bytes(std::uint64_t offset) const {
  const auto place = stripes_.place_of(offset);
  const Object& object = objects_[place.column];
  const std::size_t chunk = place.offset / protocol::chunk_bytes;
  return data_in(chunk < object.kept.size() ? object.kept[chunk]->body_buffer : object.buffer,
                 place.offset % protocol::chunk_bytes, std::min(place.left_in_strip, bytes_ - offset));
}

// ---- Sealing ----

void SegmentUpload::close() {
  for (std::size_t index = 0; index < objects_.size(); ++index) {
    const std::size_t filled = objects_[index].filled;
    if (filled % block_bytes != 0) close_last_block(static_cast<std::uint16_t>(index));
    if (filled > 0) send(static_cast<std::uint16_t>(index));
  }
  stage_ = Stage::closed;
}

void SegmentUpload::send_seals() {
  for (std::size_t index = 0; index < objects_.size(); ++index) {
    const Object& object = objects_[index];
    const protocol::Seal request{
        {id_, object.column.placement.generation}, stripes_.share_of(index, bytes_), object.digest};
    if (request.data_bytes == 0) continue;
    sent_.push_back({connection_.caller().start(object.column.server, request, {need_for(object.column)}),
                     static_cast<std::uint16_t>(index), 0});
  }
  stage_ = Stage::sealing;
}

void SegmentUpload::await_oldest() {
  const Sent sent = std::move(sent_.front());
  sent_.pop_front();
  Object& object = objects_[sent.column];
  const auto done = connection_.caller().await<protocol::Write>(sent.call);  // A seal's reply is as empty.
  if (done) {
    object.confirmed_blocks += sent.blocks;
    return;
  }
  const bool has_waited = done.error().code == Errc::unreachable && need_for(object.column) == Need::awaited;
  failure_ = {done.error(), object.column.server.name(), has_waited || object.column.is_last_resort};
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
