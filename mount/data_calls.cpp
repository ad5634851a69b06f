// Reading and writing open files.
#include <linux/falloc.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

std::uint32_t set_ids_in(std::uint32_t mode) { return mode & (S_ISUID | ((mode & S_IXGRP) != 0 ? S_ISGID : 0U)); }

// The kernel does this itself, but not for a handle that goes past its cache.
Result<void> drop_privileges(const Call& call) {
  Mount& mount = call.mount;
  Instant asked;
  const auto known = mount.cache.find(call.inode);
  const bool is_fresh = known && seconds_left(known->asked) > 0 && set_ids_in(known->status.attributes.mode) == 0;
  const auto entry = is_fresh ? Entry{.attributes = known->status.attributes} : mount.stat(call.inode, asked);
  TRY(entry);
  if (!is_fresh) {
    mount.drop_attributes(call.inode);  // Or the cache would know better than the kernel.
    mount.cache.tell(*entry, Clock::now());
  }
  const auto extended = all_extended(call, capabilities_name);
  TRY(extended);
  const bool has_capabilities = std::ranges::count(*extended, capabilities_name, &ExtendedAttribute::name) > 0;
  const std::uint32_t mode = entry->attributes.mode;
  const std::uint32_t set_ids = set_ids_in(mode);
  const bool loses_ids = set_ids != 0 && call.request.caller().uid != 0;
  if (!loses_ids && !has_capabilities) return {};
  if (loses_ids) TRY(mount.inodes.set_attributes(call.inode, {.mode = mode & ~set_ids}));
  const auto removed =
      has_capabilities ? mount.inodes.remove_extended_attribute(call.inode, capabilities_name) : Entry{};
  mount.drop_attributes(call.inode);
  return removed || removed.error().code == Errc::no_attribute ? Result<void>() : removed.error();
}

}  // namespace

Result<void> read_data(const Call& call, std::size_t size, off_t offset, fuse_file_info* info) {
  const auto file = open_file_of(call);
  TRY(file);
  thread_local std::vector<std::byte> room;
  if (room.size() < size) room.resize(size);
  const auto count = (*file)->read(handle_in(info), static_cast<std::uint64_t>(offset), std::span(room).first(size));
  TRY(count);
  call.request.reply(fuse_reply_buf, reinterpret_cast<const char*>(room.data()), *count);
  call.mount.files.note_use(call.inode);
  return {};
}

Result<void> write_data(const Call& call, const char* data, std::size_t size, off_t offset, fuse_file_info* info) {
  const auto file = open_file_of(call);
  TRY(file);
  const auto start = static_cast<std::uint64_t>(offset);
  const bool appends = (info->flags & O_APPEND) != 0 && info->writepage == 0;
  const bool is_direct = info->writepage == 0 && (*file)->is_direct(handle_in(info));
  if (is_direct) TRY(drop_privileges(call));
  TRY((*file)->write(handle_in(info), appends ? std::nullopt : std::optional(start),
                     std::as_bytes(std::span(data, size))));
  call.mount.cache.note_write(call.inode, start + size, Clock::now());
  call.mount.files.note_use(call.inode);
  // The kernel follows any other synchronous write with an fsync.
  if (is_direct && (info->flags & O_DSYNC) != 0) TRY((*file)->sync(handle_in(info)));
  call.request.reply(fuse_reply_write, size);
  return {};
}

Result<void> sync_data(const Call& call, int /*data_only*/, fuse_file_info* info) {
  const auto file = open_file_of(call);
  TRY(file);
  TRY((*file)->sync(handle_in(info)));
  return call.request.end(0);
}

// No write goes to room that was there before, so there is nothing to reserve.
Result<void> allocate(const Call& call, int mode, off_t offset, off_t size, fuse_file_info* info) {
  constexpr int clearing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
  if ((mode & ~(clearing | FALLOC_FL_KEEP_SIZE)) != 0) return call.request.end(EOPNOTSUPP);
  const auto file = open_file_of(call);
  TRY(file);
  const auto start = static_cast<std::uint64_t>(offset);
  const auto bytes = static_cast<std::uint64_t>(size);
  const auto change = [&](File& writer) -> Result<void> {
    if ((mode & clearing) != 0) TRY(writer.punch_hole(start, bytes));
    return (mode & FALLOC_FL_KEEP_SIZE) != 0 ? Result<void>() : writer.grow(start + bytes);
  };
  TRY((*file)->edit(handle_in(info), change));
  call.mount.cache.expire(call.inode, Clock::now());
  return call.request.end(0);
}

Result<void> seek(const Call& call, off_t offset, int whence, fuse_file_info* info) {
  if (whence != SEEK_DATA && whence != SEEK_HOLE) return call.request.end(EINVAL);
  const auto file = open_file_of(call);
  TRY(file);
  const auto found =
      (*file)->seek(handle_in(info), static_cast<std::uint64_t>(offset), whence == SEEK_DATA ? Seek::data : Seek::hole);
  TRY(found);
  call.mount.files.note_use(call.inode);
  if (*found == UINT64_MAX) return call.request.end(ENXIO);
  call.request.reply(fuse_reply_lseek, static_cast<off_t>(*found));
  return {};
}

}  // namespace pfs::mount
