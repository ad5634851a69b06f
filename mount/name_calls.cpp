// Making, removing and renaming names.
#include <linux/fs.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

constexpr int max_takings = 16;

/// With `only` set to what the kernel has checked the caller's rights against.
Way way_in(Mount& mount, FileId directory, std::string_view name) {
  return {directory, "/" + std::string(name), mount.cache.find(directory, name, Clock::now())};
}

Result<Status> directory_status(Mount& mount, FileId directory) {
  if (const auto known = mount.cache.find(directory); known && seconds_left(known->asked) > 0) return known->status;
  const auto entry = mount.inodes.stat(directory);
  TRY(entry);
  return status_of(*entry);
}

/// Whether the caller may take only its own names out of the directory.
Result<bool> is_guarded(const Call& call, FileId directory) {
  const auto status = directory_status(call.mount, directory);
  TRY(status);
  const uid_t user = call.request.caller().uid;
  return (status->attributes.mode & S_ISVTX) != 0 && user != 0 && user != status->attributes.user;
}

using Directories = Result<std::vector<Entry>>;

// The kernel walks again only once, so after that we follow a name that other hosts keep replacing.
Directories take_name(const Call& call, Way way, const std::function<Directories(const Way&)>& step) {
  Mount& mount = call.mount;
  const auto known = mount.cache.last_status(way.only);
  const bool may_follow =
      mount.retries.take_change(call.request.caller().pid) && known && known->kind != Kind::directory;
  for (int tries = 1;; ++tries) {
    Directories outcome = step(way);
    if (outcome || outcome.error().code != Errc::changed || !may_follow || tries == max_takings) return outcome;
    const auto entry = mount.inodes.stat({way.start, way.path});
    TRY(entry);
    const auto is_own_only = is_guarded(call, call.inode);
    TRY(is_own_only);
    if (*is_own_only || entry->kind == Kind::directory) return outcome;
    way.only = entry->id;
  }
}

Result<void> make(const Call& call, std::string_view name, const NewInode& inode) {
  if (is_too_long(name)) return call.request.end(ENAMETOOLONG);
  const Instant asked = expect_name(call, name);
  const auto made = call.mount.inodes.make(call.inode, name, inode);
  TRY(made);
  const fuse_entry_param entry = announce(call, name, *made, asked);
  call.request.reply(fuse_reply_entry, &entry);
  return {};
}

}  // namespace

// ---- Making ----

Result<NewInode> describe_new(const Call& call, Kind kind, mode_t mode) {
  const auto directory = directory_status(call.mount, call.inode);
  TRY(directory);
  NewInode inode{kind, mode & 07777U, call.request.caller().uid, call.request.caller().gid};
  if ((directory->attributes.mode & S_ISGID) == 0) return inode;
  inode.group = directory->attributes.group;
  if (kind == Kind::directory) inode.mode |= S_ISGID;
  return inode;
}

Instant expect_name(const Call& call, std::string_view name) {
  call.mount.new_directories.expect(call.inode, name);
  return Clock::now();
}

fuse_entry_param announce(const Call& call, std::string_view name, const NewName& made, Instant asked) {
  if (made.entry.kind == Kind::directory) call.mount.new_directories.note_made(made.entry.id);
  if (made.is_delegated) call.mount.new_directories.note_delegation(call.inode, asked);
  if (made.directory) call.mount.note_changed(*made.directory);
  call.mount.note_changed(made.entry);
  const Instant now = Clock::now();
  return to_entry_param(made.entry, now, call.mount.cache.tell(call.inode, name, made.entry, now));
}

Result<void> make_node(const Call& call, const char* name, mode_t mode, dev_t device) {
  const auto kind = kind_in(mode);
  if (!kind) return call.request.end(EINVAL);
  auto inode = describe_new(call, *kind, mode);
  TRY(inode);
  if (kind == Kind::character_device || kind == Kind::block_device) inode->device_number = device;
  return make(call, name, *inode);
}

Result<void> make_directory(const Call& call, const char* name, mode_t mode) {
  return make_node(call, name, mode | S_IFDIR, 0);
}

Result<void> make_link(const Call& call, const char* name, const char* target) {
  auto inode = describe_new(call, Kind::link, 0777);
  TRY(inode);
  inode->link_target = target;
  return make(call, name, *inode);
}

Result<void> make_hard_link(const Call& call, const char* name, fuse_ino_t existing) {
  if (is_too_long(name)) return call.request.end(ENAMETOOLONG);
  if (const OpenFilePtr file = call.mount.files.find(FileId{existing})) file->commit();
  const Instant asked = expect_name(call, name);
  const FileId source{existing};
  const Way itself{source, "", source};
  const bool is_retry = call.mount.retries.take_change(call.request.caller().pid);
  const Way way = is_retry ? itself : call.mount.cache.way_to(source, asked, Doubts::ignore).value_or(itself);
  const auto made = call.mount.inodes.link(call.inode, name, way);
  const Errc outcome = made ? Errc::ok : made.error().code;
  if (!way.path.empty() && (outcome == Errc::not_found || outcome == Errc::not_directory || outcome == Errc::changed)) {
    call.mount.cache.doubt_way_to(source);
    return bare_refusal(Errc::changed);
  }
  TRY(made);
  const fuse_entry_param entry = announce(call, name, *made, asked);
  call.request.reply(fuse_reply_entry, &entry);
  return {};
}

// ---- Removing and renaming ----

Result<void> remove_name(const Call& call, const char* name) {
  const auto directories = take_name(call, way_in(call.mount, call.inode, name),
                                     [&](const Way& way) { return call.mount.inodes.remove(way); });
  TRY(directories);
  for (const Entry& directory : *directories) call.mount.note_changed(directory);
  call.mount.cache.note_removal(call.inode, name, Clock::now());
  return call.request.end(0);
}

Result<void> rename(const Call& call, const char* name, fuse_ino_t new_directory, const char* new_name,
                    unsigned flags) {
  if ((flags & ~unsigned{RENAME_NOREPLACE}) != 0) return call.request.end(EINVAL);
  if (is_too_long(new_name)) return call.request.end(ENAMETOOLONG);
  Mount& mount = call.mount;
  const Way from = way_in(mount, call.inode, name);
  Way to = way_in(mount, FileId{new_directory}, new_name);
  // A file that is written and then renamed into place must not be seen there without its data.
  if (const OpenFilePtr file = mount.files.find(from.only)) file->commit();
  // What it replaces matters to the caller's rights only in a sticky directory. Elsewhere two hosts may race.
  const auto is_own_only = is_guarded(call, to.start);
  TRY(is_own_only);
  if (!*is_own_only) to.only = {};
  if (*is_own_only && to.only == FileId{} && flags == 0) {
    const auto target = mount.inodes.look({to.start}, new_name);
    TRY(target);
    if (target->entry && target->entry->attributes.user != call.request.caller().uid) return call.request.end(EPERM);
    if (target->entry) to.only = target->entry->id;
  }
  mount.new_directories.expect(to.start, new_name);
  const bool must_be_free = flags != 0 || (*is_own_only && to.only == FileId{});
  const auto directories = take_name(call, from, [&](const Way& way) {
    return mount.inodes.rename(way, to, must_be_free ? IfTaken::fail : IfTaken::replace);
  });
  if (!directories && directories.error().code == Errc::exists && flags == 0) return bare_refusal(Errc::changed);
  TRY(directories);
  for (const Entry& changed : *directories) mount.note_changed(changed);
  mount.cache.note_rename(call.inode, name, to.start, new_name, Clock::now());
  return call.request.end(0);
}

}  // namespace pfs::mount
