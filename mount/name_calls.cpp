// Looking names up, making and removing them, and listing them.
#include <linux/fs.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

/// Each try follows another host's replacement of the name.
constexpr int max_lookups = 16;
constexpr std::size_t names_per_page = 1024;
/// The least that a name takes in an answer that gives its attributes too.
constexpr std::size_t least_entry_bytes = 160;
/// "." and ".." have the first offsets.
constexpr std::uint64_t dot_names = 2;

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

Result<void> make(const Call& call, std::string_view name, const NewInode& inode) {
  if (is_too_long(name)) return call.request.end(ENAMETOOLONG);
  const Instant asked = expect_name(call, name);
  const auto made = call.mount.inodes.make(call.inode, name, inode);
  TRY(made);
  const fuse_entry_param entry = announce(call, name, *made, asked);
  call.request.reply(fuse_reply_entry, &entry);
  return {};
}

// The way to the directory is checked too, as the kernel may have taken it from its cache.
Result<std::optional<Entry>> find_entry(const Call& call, std::string_view name, Instant asked) {
  Mount& mount = call.mount;
  const bool is_retry = mount.retries.is_expected(call.request.caller().pid);
  if (mount.new_directories.surely_lacks(call.inode, name, asked)) return {std::nullopt};
  const Way itself{call.inode};
  const Way way = is_retry ? itself : mount.cache.way_to(call.inode, asked).value_or(itself);
  auto found = mount.inodes.look(way, name);
  if (!found && found.error().code == Errc::changed) {
    mount.cache.doubt_way_to(call.inode);
    if (way.path.empty()) return {std::nullopt};  // The directory itself has gone.
  }
  TRY(found);
  return std::move(found->entry);
}

Result<void> list(const Call& call, std::size_t size, off_t offset, HandleId handle, bool gives_attributes) {
  Mount& mount = call.mount;
  const auto directory = mount.find_directory(handle);
  if (!directory) return call.request.end(EBADF);
  const std::scoped_lock lock(directory->mutex);
  DirectoryReader& reader = directory->reader;
  const auto start = static_cast<std::uint64_t>(offset);
  if (start == 0) reader.rewind();
  // The kernel believes the attributes that it is given, though this host may have changed them since.
  const bool is_overtaken = gives_attributes && reader.asked() && mount.cache.has_changed_since(*reader.asked());
  if (is_overtaken || (gives_attributes && reader.asked() && seconds_left(*reader.asked()) == 0)) reader.expire();
  TRY(reader.prepare(mount.inodes, start - std::min(start, dot_names),
                     is_overtaken ? size / least_entry_bytes : names_per_page));

  std::vector<char> room(size);
  const Instant asked = reader.asked().value_or(Instant{});
  call.request.reply([&](fuse_req_t request) {
    std::span<char> left(room);
    const auto add = [&](const Entry& entry, std::uint64_t next, bool is_described) {
      const auto put = [&](std::span<char> into, const fuse_entry_param& given) {
        const auto after = static_cast<off_t>(next);
        return gives_attributes
                   ? fuse_add_direntry_plus(request, into.data(), into.size(), entry.name.c_str(), &given, after)
                   : fuse_add_direntry(request, into.data(), into.size(), entry.name.c_str(), &given.attr, after);
      };
      fuse_entry_param given{};
      if (put({}, given) > left.size()) return false;
      // Programs pass over a name whose number is 0.
      given.attr.st_ino = static_cast<ino_t>(entry.id != FileId{} ? entry.id : call.inode);
      given.attr.st_mode = entry.id != FileId{} ? type_bits_of(entry.kind) : 0;
      if (is_described) given = to_entry_param(entry, asked, mount.cache.tell(call.inode, entry.name, entry, asked));
      left = left.subspan(put(left, given));
      return true;
    };
    if (start < 1) add({".", Kind::directory, call.inode}, 1, false);
    if (start < 2) add({"..", Kind::directory, mount.cache.directory_of(call.inode)}, 2, false);
    reader.give([&](const Entry& entry, std::uint64_t next) {
      return add(entry, next + dot_names,
                 gives_attributes && entry.id != FileId{} && !mount.lacks_writes(entry, asked));
    });
    return fuse_reply_buf(request, room.data(), size - left.size());
  });
  return {};
}

}  // namespace

// ---- Looking ----

Result<void> look_up(const Call& call, const char* name) {
  if (is_too_long(name)) return call.request.end(ENAMETOOLONG);
  Mount& mount = call.mount;
  const pid_t thread = call.request.caller().pid;
  for (int tries = 0; tries < max_lookups; ++tries) {
    Instant asked = Clock::now();
    auto found = find_entry(call, name, asked);
    TRY(found);
    if (!*found) {
      mount.retries.take(thread);
      mount.cache.note_absence(call.inode, name);
      return call.request.end(ENOENT);
    }
    Result<Entry> entry = **std::move(found);
    if (entry->kind == Kind::file && mount.retries.is_expected(thread)) {
      auto opened =
          mount.inodes.open(entry->id, std::nullopt, {mount.cache.shown(call.inode) + "/" + name, cache_time});
      if (!opened && opened.error().code == Errc::changed) continue;
      TRY(opened);
      entry = opened->last_stat();
      mount.retries.keep(thread, *std::move(opened));
    }
    if (mount.lacks_writes(*entry, asked)) entry = mount.stat(entry->id, asked);
    if (!entry && entry.error().code == Errc::not_found) continue;
    TRY(entry);
    const fuse_entry_param given = to_entry_param(*entry, asked, mount.cache.tell(call.inode, name, *entry, asked));
    call.request.reply(fuse_reply_entry, &given);
    return {};
  }
  return bare_refusal(Errc::changed);
}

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
  const Way way = call.mount.cache.way_to(source, asked).value_or(Way{source, "", source});
  const auto made = call.mount.inodes.link(call.inode, name, way);
  const Errc outcome = made ? Errc::ok : made.error().code;
  if (!way.path.empty() && (outcome == Errc::not_found || outcome == Errc::not_directory || outcome == Errc::changed)) {
    call.mount.cache.doubt_way_to(source);
    return call.request.end(ESTALE);
  }
  TRY(made);
  const fuse_entry_param entry = announce(call, name, *made, asked);
  call.request.reply(fuse_reply_entry, &entry);
  return {};
}

// ---- Removing and renaming ----

Result<void> remove_name(const Call& call, const char* name) {
  const auto directories = call.mount.inodes.remove(way_in(call.mount, call.inode, name));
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
  const auto directory = directory_status(mount, to.start);
  TRY(directory);
  const bool is_guarded = (directory->attributes.mode & S_ISVTX) != 0 && call.request.caller().uid != 0 &&
                          call.request.caller().uid != directory->attributes.user;
  if (!is_guarded) to.only = {};
  if (is_guarded && to.only == FileId{} && flags == 0) {
    const auto target = mount.inodes.look({to.start}, new_name);
    TRY(target);
    if (target->entry && target->entry->attributes.user != call.request.caller().uid) return call.request.end(EPERM);
    if (target->entry) to.only = target->entry->id;
  }
  mount.new_directories.expect(to.start, new_name);
  const bool must_be_free = flags != 0 || (is_guarded && to.only == FileId{});
  const auto directories = mount.inodes.rename(from, to, must_be_free ? IfTaken::fail : IfTaken::replace);
  if (!directories && directories.error().code == Errc::exists && flags == 0) return call.request.end(ESTALE);
  TRY(directories);
  for (const Entry& changed : *directories) mount.note_changed(changed);
  mount.cache.note_rename(call.inode, name, to.start, new_name, Clock::now());
  return call.request.end(0);
}

// ---- Listing ----

Result<void> open_directory(const Call& call, fuse_file_info* info) {
  Mount& mount = call.mount;
  const auto way = mount.cache.way_to(call.inode, Clock::now());
  if (!mount.retries.take(call.request.caller().pid) && way && !way->path.empty()) {
    const auto found = mount.inodes.stat(*way);
    if (!found && found.error().code == Errc::changed) {
      mount.cache.doubt_way_to(call.inode);
      mount.retries.expect(call.request.caller().pid, call.inode);
    }
    TRY(found);
  }
  const HandleId handle = mount.add_directory(call.inode);
  info->fh = static_cast<std::uint64_t>(handle);
  if (!call.request.reply(fuse_reply_open, info)) mount.remove_directory(handle);
  return {};
}

Result<void> read_names(const Call& call, std::size_t size, off_t offset, fuse_file_info* info) {
  return list(call, size, offset, handle_in(info), false);
}

Result<void> read_entries(const Call& call, std::size_t size, off_t offset, fuse_file_info* info) {
  return list(call, size, offset, handle_in(info), true);
}

Result<void> release_directory(const Call& call, fuse_file_info* info) {
  call.mount.remove_directory(handle_in(info));
  return call.request.end(0);
}

}  // namespace pfs::mount
