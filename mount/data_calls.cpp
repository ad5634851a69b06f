// Reading and writing open files.
#include <linux/falloc.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

// The kernel does this itself, but not for a handle that goes past its cache.
Result<void> drop_privileges(const Call& call) {
  Mount& mount = call.mount;
  if (call.request.caller().uid == 0) return {};
  const auto known = mount.cache.find(call.inode);
  const auto entry = known ? Entry{.attributes = known->status.attributes} : mount.inodes.stat(call.inode);
  TRY(entry);
  if (!known) mount.cache.tell(*entry, Clock::now());
  const std::uint32_t mode = entry->attributes.mode;
  const std::uint32_t lost = mode & (S_ISUID | ((mode & S_IXGRP) != 0 ? S_ISGID : 0U));
  if (lost == 0) return {};
  TRY(mount.inodes.set_attributes(call.inode, {.mode = mode & ~lost}));
  mount.cache.expire(call.inode, Clock::now());
  mount.drop_attributes(call.inode);
  return {};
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
  if (appends) TRY(drop_privileges(call));
  TRY((*file)->write(handle_in(info), appends ? std::nullopt : std::optional(start),
                     std::as_bytes(std::span(data, size))));
  call.mount.cache.note_write(call.inode, start + size, Clock::now());
  call.mount.files.note_use(call.inode);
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
