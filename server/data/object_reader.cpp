#include "object_reader.hpp"

#include <protocol/fail.hpp>

namespace pfs::server {
namespace {

using protocol::block_bytes;
using protocol::checksum_bytes;
using protocol::ObjectRange;

/// Reads the slots from `first` up to `end` into the front of `room`.
Result<Bytes> read_slots(File& object, const ObjectRange& range, std::uint64_t first, std::uint64_t end, Bytes room) {
  const Bytes slots =
      room.first(protocol::with_checksums(std::min(range.object_bytes, end * block_bytes) - first * block_bytes));
  TRY(object.read(first * protocol::slot_bytes, slots));
  return slots;
}

}  // namespace

bool is_readable(const ObjectRange& range, std::uint64_t max_blocks) {
  return range.bytes > 0 && protocol::blocks_in(range.object_bytes) <= protocol::max_object_blocks &&
         range.offset < range.object_bytes && range.bytes <= range.object_bytes - range.offset &&
         range.blocks() <= max_blocks;
}

// A first block that is cut is read alone, so that only its own bytes have to move up.
Result<protocol::Read::Reply> read_range(File& object, const ObjectRange& range, Bytes room) {
  protocol::Read::Reply reply;
  std::uint64_t block = range.first_block();
  const std::uint64_t end_block = block + range.blocks();
  std::size_t filled = 0;
  if (const std::size_t before = range.offset % block_bytes; before > 0) {
    const auto slot = read_slots(object, range, block, block + 1, room);
    TRY(slot);
    reply.before = protocol::crc32c(slot->first(before));
    filled = slot->size() - before;
    std::memmove(room.data(), &room[before], filled);
    ++block;
  }
  if (block < end_block) {
    const auto slots = read_slots(object, range, block, end_block, room.subspan(filled));
    TRY(slots);
    filled += slots->size();
  }
  if (const std::size_t after = std::min(range.object_bytes, end_block * block_bytes) - range.end(); after > 0) {
    const Bytes tail = room.first(filled).last(after + checksum_bytes);
    reply.after = protocol::crc32c(tail.first(after));
    std::memmove(tail.data(), &tail[after], checksum_bytes);
    filled -= after;
  }
  reply.slots.bytes = room.first(filled);
  return reply;
}

bool suits_direct_read(const ObjectRange& range, ConstBytes room) {
  return range.bytes >= protocol::chunk_bytes / 2 && range.offset % block_bytes == 0 &&
         (range.bytes % block_bytes == 0 || range.end() == range.object_bytes) &&
         room.size() >= protocol::with_checksums(protocol::chunk_bytes) + 3 * direct_page_bytes;
}

Result<protocol::Read::Reply> read_pages(File& object, const ObjectRange& range, Bytes room) {
  const std::uint64_t start = range.first_block() * protocol::slot_bytes;
  const std::size_t before = start % direct_page_bytes;
  const std::size_t unaligned = -reinterpret_cast<std::uintptr_t>(room.data()) % direct_page_bytes;
  const Bytes pages = room.subspan(unaligned, before + protocol::with_checksums(range.bytes));
  TRY(object.read(start - before, pages));
  protocol::Read::Reply reply;
  reply.slots.bytes = pages.subspan(before);
  return reply;
}

Result<void> check_range(File& object, const ObjectRange& range, const std::function<void(ConstBytes)>& use) {
  std::vector<std::byte> room(protocol::slot_bytes);

  for (std::uint64_t offset = range.offset; offset < range.end();) {
    const std::uint64_t block = offset / block_bytes;
    const auto slot = read_slots(object, range, block, block + 1, room);
    TRY(slot);
    if (!protocol::check_slot({range.object.segment, range.column, block}, *slot)) {
      return fail(Errc::damaged, "checksum mismatch in block {} of object {} on its disk", block,
                  to_string(range.object));
    }
    const std::uint64_t end = std::min(range.end(), (block + 1) * block_bytes);
    use(slot->subspan(offset % block_bytes, end - offset));
    offset = end;
  }
  return {};
}

}  // namespace pfs::server
