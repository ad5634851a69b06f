// Opening and closing files. An open always asks the keeper, and makes the kernel walk the path again if what that has
// cached of it is out of date.
#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

/// Each try follows another host's making or removing of the name.
constexpr int max_creations = 16;

bool may_read(const fuse_file_info& info) { return (info.flags & O_ACCMODE) != O_WRONLY; }
bool may_write(const fuse_file_info& info) { return (info.flags & O_ACCMODE) != O_RDONLY; }

/// Whether the kernel has judged the caller's rights, and would judge the file's end and age, as the keeper would.
bool matches(const InodeCache::Known& told, const Entry& entry, bool has_gathered) {
  if (!has_same_rights(told.status.attributes, entry.attributes)) return false;
  if (has_gathered ? entry.size > told.status.size : entry.size != told.status.size) return false;
  return told.is_outdated || told.status.changed == entry.changed;
}

// Only the owner's bits, or else those that hold whichever groups the caller is in.
bool surely_allows(const Entry& entry, const fuse_ctx& caller, const fuse_file_info& info) {
  const Attributes& attributes = entry.attributes;
  std::uint32_t rights = attributes.mode & (attributes.mode >> 3U);
  if (caller.gid == attributes.group) rights = attributes.mode >> 3U;
  if (caller.uid == attributes.user) rights = attributes.mode >> 6U;
  const bool writes = may_write(info) || (info.flags & O_TRUNC) != 0;
  const std::uint32_t needed = (may_read(info) ? S_IROTH : 0U) | (writes ? S_IWOTH : 0U);
  const bool is_plain = (attributes.mode & (S_ISUID | S_ISGID)) == 0;
  return entry.kind == Kind::file && is_plain && (caller.uid == 0 || (rights & needed) == needed);
}

// The kernel splits a cached write at a page, which would let another host's append come in between.
template <class Answer>
Result<void> hand_out(const Call& call, File opened, fuse_file_info& info, Instant asked, const Answer& answer) {
  call.mount.settle_attributes(opened.last_stat().id);
  const bool will_read = may_read(info) && opened.last_size() > 0;
  const bool is_direct = may_write(info) && (info.flags & O_APPEND) != 0;
  const auto added =
      call.mount.files.add(std::move(opened), {will_read, may_read(info), may_write(info), is_direct}, asked);
  TRY(added);
  info.fh = static_cast<std::uint64_t>(added->handle);
  info.keep_cache = added->may_keep_pages;
  info.direct_io = is_direct;
  if (!call.request.reply(answer)) call.mount.files.remove(added->handle);
  return {};
}

/// Nothing if the kernel must first ask for the names again.
std::optional<Way> way_to_check(const Call& call, const std::optional<Retries::Retry>& retry) {
  InodeCache& cache = call.mount.cache;
  if (!retry && cache.has_wrong_way(call.inode, Clock::now())) return std::nullopt;
  if (!retry) return cache.way_to(call.inode, Clock::now(), Doubts::ignore);
  const bool has_found_file = retry->opened && retry->reached == call.inode;  // It may have several names.
  const FileId end = has_found_file ? retry->directory : call.inode;
  Way way = cache.way_to(end, Clock::now(), Doubts::ignore, retry->start).value_or(Way{end});
  if (has_found_file) way.path += "/" + retry->last_name;
  way.only = call.inode;
  return way;
}

Result<File> open_by_id(Mount& mount, FileId file, const std::optional<Way>& way, bool will_read) {
  auto opened = mount.inodes.open(file, way, mount.opening(file, will_read));
  const bool is_data_damaged = !opened && opened.error().code == Errc::damaged && will_read;
  return is_data_damaged ? mount.inodes.open(file, way, mount.opening(file, false)) : std::move(opened);
}

/// Another host has made the name since the kernel looked. The kernel takes what we give for new, and so checks no
/// rights and cuts nothing. Errc::not_found if the name has gone again.
Result<NewName> open_rival(const Call& call, std::string_view name, const fuse_file_info& info) {
  Mount& mount = call.mount;
  auto found = mount.inodes.look({call.inode}, name);
  TRY(found);
  if (!found->entry) return bare_refusal(Errc::not_found);
  const bool is_sticky = !found->directory || (found->directory->attributes.mode & S_ISVTX) != 0;
  const bool is_foreign = found->entry->attributes.user != call.request.caller().uid;
  if (!surely_allows(*found->entry, call.request.caller(), info) || (is_sticky && is_foreign)) {
    return bare_refusal(Errc::changed);
  }
  auto opened = mount.inodes.open(found->entry->id, std::nullopt,
                                  {mount.cache.shown(call.inode) + "/" + std::string(name), cache_time});
  if (!opened) return opened.error().code == Errc::changed ? bare_refusal(Errc::not_found) : opened.error();
  if ((info.flags & O_TRUNC) != 0) TRY(opened->truncate(0));
  auto entry = opened->stat();
  TRY(entry);
  return NewName{std::move(found->directory), *std::move(entry), false, *std::move(opened)};
}

}  // namespace

Result<void> check_way(const Call& call, const std::optional<Retries::Retry>& retry) {
  const auto way = way_to_check(call, retry);
  if (!way) return bare_refusal(Errc::changed);
  if (way->path.empty()) return {};
  const auto found = call.mount.inodes.stat(*way);
  if (!found && found.error().code == Errc::changed) call.mount.cache.doubt_way_to(call.inode);
  TRY(found);
  return {};
}

Result<OpenFilePtr> open_file_of(const Call& call) {
  if (OpenFilePtr file = call.mount.files.find(call.inode)) return file;
  return Error{Errc::cancelled, "it has been closed"};
}

Result<void> open_file(const Call& call, fuse_file_info* info) {
  Mount& mount = call.mount;
  const auto answer = [&](fuse_req_t request) { return fuse_reply_open(request, info); };
  auto retry = mount.retries.take(call.request.caller().pid);
  const bool is_retry = retry && retry->excuses(call.inode);
  if (is_retry && retry->opened && retry->reached == call.inode) {
    return hand_out(call, *std::move(retry->opened), *info, Instant{}, answer);
  }

  const Instant asked = Clock::now();
  const auto way = is_retry ? Way{call.inode} : way_to_check(call, retry);
  if (!way) return bare_refusal(Errc::changed);
  const OpenFilePtr shared = mount.files.find(call.inode);
  const bool had_gathered = shared && shared->has_gathered();
  auto opened = open_by_id(mount, call.inode, way->path.empty() ? std::nullopt : way, may_read(*info));
  if (!opened && opened.error().code == Errc::changed) mount.cache.doubt_way_to(call.inode);
  TRY(opened);
  const auto told = mount.cache.find(call.inode);
  if (!told || !matches(*told, opened->last_stat(), had_gathered || mount.cache.has_changed_since(call.inode, asked))) {
    const bool has_just_walked = retry && retry->reached == call.inode && told &&
                                 has_same_rights(told->status.attributes, opened->last_stat().attributes);
    if (!is_retry && !has_just_walked && !way->path.empty()) return bare_refusal(Errc::changed);
    mount.drop_attributes(call.inode);
  }
  return hand_out(call, *std::move(opened), *info, asked, answer);
}

Result<void> create_file(const Call& call, const char* name, mode_t mode, fuse_file_info* info) {
  if (is_too_long(name)) return call.request.end(ENAMETOOLONG);
  Mount& mount = call.mount;
  TRY(mount.files.check_room());
  // The lookup has just checked the way, and put it in doubt if it was wrong.
  const auto retry = mount.retries.take(call.request.caller().pid);
  if (!mount.cache.way_to(call.inode, Clock::now())) TRY(check_way(call, retry));
  const auto inode = describe_new(call, Kind::file, mode);
  TRY(inode);
  for (int tries = 0; tries < max_creations; ++tries) {
    const Instant asked = expect_name(call, name);
    auto made = mount.inodes.create(call.inode, name, *inode, {mount.cache.shown(call.inode) + "/" + name, cache_time});
    if (!made && made.error().code == Errc::exists && (info->flags & O_EXCL) == 0) {
      made = open_rival(call, name, *info);
      if (!made && made.error().code == Errc::not_found) continue;
    }
    TRY(made);
    const fuse_entry_param entry = announce(call, name, *made, asked);
    return hand_out(call, *std::move(made->file), *info, asked,
                    [&](fuse_req_t request) { return fuse_reply_create(request, &entry, info); });
  }
  return bare_refusal(Errc::changed);
}

// Any close by a process ends all its POSIX locks on the file.
Result<void> close_descriptor(const Call& call, fuse_file_info* info) {
  const auto file = open_file_of(call);
  TRY(file);
  const auto synced = (*file)->close(handle_in(info));
  const auto unlocked = (*file)->unlock(handle_in(info), LockOwner{info->lock_owner}, {LockFamily::fcntl});
  call.mount.lock_waits.note_release(call.inode);
  TRY(synced);
  TRY(unlocked);
  return call.request.end(0);
}

Result<void> release_file(const Call& call, fuse_file_info* info) {
  call.mount.files.remove(handle_in(info));
  call.mount.lock_waits.note_release(call.inode);
  return call.request.end(0);
}

}  // namespace pfs::mount
