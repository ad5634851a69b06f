// Listing directories.
#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

constexpr std::size_t names_per_page = 1024;
/// The least that a name takes in an answer that gives its attributes too.
constexpr std::size_t least_entry_bytes = 160;
/// "." and ".." have the first offsets.
constexpr std::uint64_t dot_names = 2;

// The kernel believes what a listing gives, though it may have heard better since the page was fetched.
bool is_current(Mount& mount, const Entry& entry, Instant asked) {
  const OpenFilePtr file = entry.kind == Kind::file ? mount.files.find(entry.id) : nullptr;
  if (file && entry.version < file->version()) return false;
  return !mount.cache.has_heard_since(entry.id, asked) && !mount.lacks_writes(entry, asked);
}

Result<void> list(const Call& call, std::size_t size, off_t offset, HandleId handle, bool gives_attributes) {
  Mount& mount = call.mount;
  const auto directory = mount.find_directory(handle);
  if (!directory) return call.request.end(EBADF);
  const std::scoped_lock lock(directory->mutex);
  DirectoryReader& reader = directory->reader;
  const auto start = static_cast<std::uint64_t>(offset);
  if (start == 0) reader.rewind();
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
      return add(entry, next + dot_names, gives_attributes && entry.id != FileId{} && is_current(mount, entry, asked));
    });
    return fuse_reply_buf(request, room.data(), size - left.size());
  });
  return {};
}

}  // namespace

Result<void> open_directory(const Call& call, fuse_file_info* info) {
  Mount& mount = call.mount;
  const auto retry = mount.retries.take(call.request.caller().pid);
  if (!retry || !retry->excuses(call.inode)) TRY(check_way(call, retry));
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
