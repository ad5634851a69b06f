// Looking a name up. The way to its directory is checked too, as the kernel may have taken that from its cache.
#include <protocol/fail.hpp>

#include "callers.hpp"
#include "calls.hpp"

namespace pfs::mount {
namespace {

/// Each try follows another host's replacement of the name.
constexpr int max_lookups = 16;

struct Sought {
  std::optional<Entry> entry{};
  bool is_elsewhere = false;  ///< It is missing here, but the path by which the kernel may have come may lead to it.
};

// A name that is there is given even on a wrong way, since an open of it finds that out.
Result<Sought> find_entry(const Call& call, std::string_view name, Instant asked, FileId top) {
  Mount& mount = call.mount;
  if (mount.new_directories.surely_lacks(call.inode, name, asked)) return Sought{};
  const Way way = mount.cache.way_to(call.inode, asked, Doubts::ignore, top).value_or(Way{call.inode});
  auto found = mount.inodes.look(way, name);
  if (found) return Sought{std::move(found->entry)};
  if (found.error().code != Errc::changed) return found.error();
  mount.cache.doubt_way_to(call.inode);
  found = mount.inodes.look({call.inode}, name);
  if (found && found->entry) {
    mount.cache.note_wrong_way(found->entry->id, asked);
    return Sought{std::move(found->entry)};
  }
  if (!found && found.error().code != Errc::changed) return found.error();
  const bool may_be_cached = !mount.cache.way_to(call.inode, asked, Doubts::heed, top);
  const Way whole{way.start, way.path + "/" + std::string(name)};
  return Sought{std::nullopt, may_be_cached && (!found || mount.inodes.stat(whole))};
}

// If the kernel knew the name, it takes any refusal as a reason to forget that and to ask again. ESTALE is kept for
// where it is needed, because mkdir and its like do not walk again after a lookup's.
Result<void> report_absence(const Call& call, std::string_view name, bool is_elsewhere,
                            std::optional<Retries::Retry> retry) {
  const bool was_known = call.mount.cache.note_absence(call.inode, name);
  if (is_elsewhere && !was_known) return bare_refusal(Errc::changed);
  if (retry) {
    retry->is_sure = retry->is_sure && was_known;
    retry->last_name = name;
    retry->opened.reset();
    retry->reached = {};
    call.mount.retries.put(call.request.caller().pid, *std::move(retry));
  }
  return call.request.end(ENOENT);
}

// The kernel may give an open up where it meets other rights than on its first walk.
Retries::Retry lead_to(const Call& call, const Entry& entry, Retries::Retry retry) {
  const auto before = entry.kind == Kind::file ? retry.status : call.mount.cache.last_status(entry.id);
  const bool is_allowed =
      call.request.caller().uid == 0 || (before && has_same_rights(before->attributes, entry.attributes));
  const bool is_alike =
      entry.kind == Kind::directory || (before && before->kind == Kind::file && entry.kind == Kind::file);
  retry.is_sure = retry.is_sure && (entry.kind == Kind::link || (is_allowed && is_alike));
  if (!retry.is_sure && is_allowed && entry.kind == Kind::file)
    retry.is_sure = is_opening_file(call.request.caller().pid);
  retry.reached = entry.id;
  retry.directory = call.inode;
  return retry;
}

}  // namespace

Result<void> look_up(const Call& call, const char* name) {
  if (is_too_long(name)) return call.request.end(ENAMETOOLONG);
  Mount& mount = call.mount;
  const pid_t thread = call.request.caller().pid;
  auto retry = mount.retries.take(thread);
  if (retry && !retry->last_name.empty() && retry->last_name != name) retry.reset();
  if (retry && retry->start == FileId{}) retry->start = call.inode;
  for (int tries = 0; tries < max_lookups; ++tries) {
    Instant asked = Clock::now();
    auto found = find_entry(call, name, asked, retry ? retry->start : FileId{});
    TRY(found);
    if (!found->entry) return report_absence(call, name, found->is_elsewhere, std::move(retry));
    Result<Entry> entry = *std::move(found->entry);
    if (retry && entry->kind == Kind::file) {
      auto opened =
          mount.inodes.open(entry->id, std::nullopt, {mount.cache.shown(call.inode) + "/" + name, cache_time});
      if (!opened && opened.error().code == Errc::changed) continue;
      TRY(opened);
      entry = opened->last_stat();
      retry->opened.emplace(*std::move(opened));
      retry->last_name = name;
    }
    if (mount.lacks_writes(*entry, asked)) entry = mount.stat(entry->id, asked);
    if (!entry && entry.error().code == Errc::not_found) continue;
    TRY(entry);
    if (retry) mount.retries.put(thread, lead_to(call, *entry, *std::move(retry)));
    const fuse_entry_param given = to_entry_param(*entry, asked, mount.cache.tell(call.inode, name, *entry, asked));
    call.request.reply(fuse_reply_entry, &given);
    return {};
  }
  return bare_refusal(Errc::changed);
}

}  // namespace pfs::mount
