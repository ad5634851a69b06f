// Attributes, extended attributes, and the file system's space.
#include <sys/xattr.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

constexpr std::uint64_t space_block_bytes = 4096;

Result<void> give_status(Request& request, const Status& status, double seconds) {
  const struct stat given = to_stat(status);
  request.reply(fuse_reply_attr, &given, seconds);
  return {};
}

AttributeChanges changes_in(const struct stat& wanted, int chosen) {
  const auto has = [&](int bit) { return (chosen & bit) != 0; };
  const auto time_of = [](const timespec& time) { return Time{time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)}; };
  AttributeChanges changes{.accessed_now = has(FUSE_SET_ATTR_ATIME_NOW), .modified_now = has(FUSE_SET_ATTR_MTIME_NOW)};
  if (has(FUSE_SET_ATTR_MODE)) changes.mode = wanted.st_mode & 07777U;
  if (has(FUSE_SET_ATTR_UID)) changes.user = wanted.st_uid;
  if (has(FUSE_SET_ATTR_GID)) changes.group = wanted.st_gid;
  if (has(FUSE_SET_ATTR_ATIME)) changes.accessed = time_of(wanted.st_atim);
  if (has(FUSE_SET_ATTR_MTIME)) changes.modified = time_of(wanted.st_mtim);
  return changes;
}

// An ACL that nothing enforces would only mislead. The kernel checks the rights for the other three spaces.
bool is_supported(std::string_view name) {
  return name.starts_with("user.") || name.starts_with("trusted.") || name.starts_with("security.");
}

/// With no room, the caller wants to know how much it needs.
Result<void> give_text(Request& request, std::string_view text, std::size_t room) {
  if (room > 0 && room < text.size()) return request.end(ERANGE);
  room == 0 ? request.reply(fuse_reply_xattr, text.size()) : request.reply(fuse_reply_buf, text.data(), text.size());
  return {};
}

Result<void> end_extended(const Call& call, const Result<Entry>& entry) {
  TRY(entry);
  call.mount.cache.expire(call.inode, Clock::now());
  return call.request.end(0);
}

}  // namespace

// ---- Attributes ----

// The kernel asks with a handle when it is about to read, and needs only the size. That is not worth a commit. It asks
// of a directory after each change in it, whose answer has told us.
Result<void> get_attributes(const Call& call, fuse_file_info* info) {
  Mount& mount = call.mount;
  const auto known = mount.cache.find(call.inode);
  if (const double seconds = known ? seconds_left(known->asked) : 0; seconds > 0) {
    if (known->status.kind == Kind::directory && !known->is_outdated)
      return give_status(call.request, known->status, seconds);
    const OpenFilePtr file = info != nullptr && known->is_outdated ? mount.files.find(call.inode) : nullptr;
    if (file && !file->has_appends()) return give_status(call.request, known->status, 0);
  }
  Instant asked;
  const auto entry = mount.stat(call.inode, asked);
  // Only a file lasts while it is open, but a program may be in a removed directory, or hold a pipe. And ESTALE would
  // spend the one second walk that an open has.
  if (!entry && entry.error().code == Errc::not_found) {
    if (const auto last = mount.cache.last_status(call.inode)) return give_status(call.request, *last, 0);
  }
  TRY(entry);
  mount.cache.tell(*entry, asked);
  // The read that this is for must not get there first. Another time makes it drop the pages itself, and nobody sees
  // that.
  if (const OpenFilePtr file = info != nullptr ? mount.files.find(call.inode) : nullptr; file && file->awaits_drop) {
    Status altered = status_of(*entry);
    altered.attributes.modified.nanoseconds ^= 1U;
    return give_status(call.request, altered, 0);
  }
  return give_status(call.request, status_of(*entry), seconds_left(asked));
}

Result<void> set_attributes(const Call& call, struct stat* wanted, int chosen, fuse_file_info* info) {
  Mount& mount = call.mount;
  std::optional<std::uint64_t> size;
  if ((chosen & FUSE_SET_ATTR_SIZE) != 0) size = wanted->st_size;
  const AttributeChanges changes = changes_in(*wanted, chosen);
  Result<Entry> entry = Entry{};
  const OpenFilePtr file = mount.files.find(call.inode);
  if (file && size) {  // It must not be made under a lock that has been lost.
    TRY(file->edit(handle_in(info), [&](File& writer) { return writer.truncate(*size); }));
    const bool sets_more = changes.mode || changes.user || changes.group || (changes.modified && !changes.modified_now);
    entry = sets_more ? mount.inodes.set_attributes(call.inode, changes) : mount.inodes.stat(call.inode);
  } else {
    if (file) file->commit();
    entry = mount.inodes.set_attributes(call.inode, changes, size);
  }
  TRY(entry);
  mount.note_changed(*entry, Pages::stay);
  return give_status(call.request, status_of(*entry), seconds_left(Clock::now()));
}

Result<void> read_link(const Call& call) {
  const auto entry = call.mount.inodes.stat(call.inode);
  TRY(entry);
  call.request.reply(fuse_reply_readlink, entry->link_target.c_str());
  return {};
}

Result<void> get_space(const Call& call) {
  const auto space = call.mount.inodes.space();
  TRY(space);
  struct statvfs given{};
  given.f_bsize = given.f_frsize = space_block_bytes;
  given.f_blocks = space->total_bytes / space_block_bytes;
  given.f_bfree = (space->total_bytes - std::min(space->total_bytes, space->used_bytes)) / space_block_bytes;
  given.f_bavail = space->available_bytes / space_block_bytes;
  given.f_files = space->total_inodes;
  given.f_ffree = given.f_favail = space->available_inodes;
  given.f_namemax = max_name_bytes;
  call.request.reply(fuse_reply_statfs, &given);
  return {};
}

// ---- Extended attributes ----

Result<std::vector<ExtendedAttribute>> all_extended(const Call& call, std::string_view wanted) {
  const Instant asked = Clock::now();
  if (call.mount.cache.lacks_extended(call.inode, wanted, asked)) return std::vector<ExtendedAttribute>();
  auto all = call.mount.inodes.extended_attributes(call.inode);
  if (all) call.mount.cache.note_extended(call.inode, *all, asked);
  return all;
}

Result<void> get_extended(const Call& call, const char* name, std::size_t size) {
  if (!is_supported(name)) return call.request.end(EOPNOTSUPP);
  const auto all = all_extended(call, name);
  TRY(all);
  const auto found = std::ranges::find(*all, name, &ExtendedAttribute::name);
  return found != all->end() ? give_text(call.request, found->value, size) : call.request.end(ENODATA);
}

Result<void> list_extended(const Call& call, std::size_t size) {
  const auto all = all_extended(call, "");
  TRY(all);
  std::string names;
  for (const ExtendedAttribute& attribute : *all) {
    const bool is_hidden = attribute.name.starts_with("trusted.") && call.request.caller().uid != 0;
    if (is_supported(attribute.name) && !is_hidden) names.append(attribute.name).push_back('\0');
  }
  return give_text(call.request, names, size);
}

Result<void> set_extended(const Call& call, const char* name, const char* value, std::size_t size, int flags) {
  if (!is_supported(name)) return call.request.end(EOPNOTSUPP);
  IfAttribute condition = IfAttribute::either;
  if ((flags & XATTR_CREATE) != 0) condition = IfAttribute::absent;
  if ((flags & XATTR_REPLACE) != 0) condition = IfAttribute::present;
  return end_extended(call, call.mount.inodes.set_extended_attribute(call.inode, {name, {value, size}}, condition));
}

Result<void> remove_extended(const Call& call, const char* name) {
  if (!is_supported(name)) return call.request.end(EOPNOTSUPP);
  return end_extended(call, call.mount.inodes.remove_extended_attribute(call.inode, name));
}

}  // namespace pfs::mount
