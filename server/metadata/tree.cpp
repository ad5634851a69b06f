#include "tree.hpp"

#include <protocol/rules.hpp>

namespace pfs::server {
namespace {

using protocol::Found;
using protocol::root_id;

std::string entry_key(FileId directory, std::string_view name) { return key_of(directory).append(name); }

/// Why `fresh` cannot take the place of `old`, if it cannot.
Errc clash(Kind fresh, Kind old) {
  if ((fresh == Kind::directory) == (old == Kind::directory)) return Errc::ok;
  return old == Kind::directory ? Errc::is_directory : Errc::not_directory;
}

}  // namespace

void Tree::make_root(const Attributes& attributes) {
  stored::Inode root{.kind = Kind::directory, .changed = now_, .links = 2};
  set_attributes(root, attributes);
  inodes_.save(root_id, root);
}

// ---- Finding ----

// The way down needs only entries, so a directory whose inode is damaged hides nothing below it.
Errc Tree::enter(FileId start, std::string_view path) {
  const bool is_below = !entered_path_.empty() && start == entered_start_ && protocol::is_within(path, entered_path_);
  FileId id = is_below ? entered_id_ : start;
  if (!is_below && id != root_id) {
    const LoadedInode inode = inodes_.load(id);
    if (inode.outcome == Errc::not_found) return Errc::not_found;
    if (inode.is_in_gap) return Errc::damaged;
    if (inode && inode->kind != Kind::directory) return Errc::not_directory;
  }
  const std::size_t known_bytes = is_below && entered_path_ != "/" ? entered_path_.size() : 0;
  for (std::string_view rest = path.substr(known_bytes); rest.size() > 1;) {
    const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
    const auto step = stored::load<stored::Entry>(records_, Table::entries, entry_key(id, name));
    if (!step) return step.outcome;
    if (step->kind != Kind::directory) return Errc::not_directory;
    id = step->file;
    rest.remove_prefix(1 + name.size());
  }
  entered_path_ = path;
  entered_start_ = start;
  entered_id_ = id;
  return Errc::ok;
}

Tree::Slot Tree::find(FileId start, std::string_view path, FileId only) {
  Slot slot;
  if (path.empty()) {
    const LoadedInode inode = inodes_.load(start);
    slot = {inode.outcome, {start, inode->kind}};
  } else if (const Errc refused = enter(start, protocol::parent_of(path)); refused != Errc::ok) {
    return {refused};
  } else if (path == "/") {
    slot.entry = {start, Kind::directory};
  } else {
    const std::string_view name = protocol::name_of(path);
    const auto entry = stored::load<stored::Entry>(records_, Table::entries, entry_key(entered_id_, name));
    slot = {entry.outcome, entry.value, entered_id_, std::string(name), !entry.is_in_gap};
  }
  const bool is_another = slot.outcome == Errc::ok && only != FileId{} && slot.entry.file != only;
  return is_another ? Slot{Errc::changed} : slot;
}

// This visits every inode, which is slow, and only happens for a damaged entry.
void Tree::find_damaged_directory(Slot& slot) {
  if (slot.outcome != Errc::damaged || !slot.is_writable) return;
  inodes_.flush();
  records_.scan(Table::inodes, "", "", [&](std::string_view key, const Record& record) {
    const auto inode = stored::parse<stored::Inode>(record);
    if (!inode || inode->kind != Kind::directory || inode->parent != slot.directory || inode->name != slot.name)
      return true;
    slot.outcome = Errc::ok;
    slot.entry = {number_in<FileId>(key), Kind::directory};
    return false;
  });
}

// Contents that are missing or wrong go out as they are. The reader checks them, and names the file.
Found Tree::describe(const stored::Entry& entry, bool with_contents) {
  LoadedInode inode = inodes_.load_named(entry.file);
  if (!inode) return {Errc::damaged};
  Found found;
  if (with_contents) found.contents = data_.contents(entry.file, inode.value);
  found.node = to_node(entry.file, std::move(inode.value));
  return found;
}

Found Tree::look(FileId start, std::string_view path, bool with_contents) {
  const Slot slot = find(start, path);
  return slot.outcome == Errc::ok ? describe(slot.entry, with_contents) : Found{slot.outcome};
}

protocol::List::Reply Tree::list(const protocol::List& request) {
  const protocol::Target& target = request.directory;
  if (const Errc refused = enter(target.start, target.path.empty() ? "/" : target.path); refused != Errc::ok) {
    return {refused};
  }
  if (target.only != FileId{} && target.only != entered_id_) return {Errc::changed};
  protocol::List::Reply reply;
  std::size_t bytes = 0;
  const auto add = [&](std::string_view key, const Record& record) {
    const auto entry = stored::parse<stored::Entry>(record);
    Found found = entry ? describe(entry.value, request.with_contents) : Found{Errc::damaged};
    found.name = key.substr(sizeof(FileId));
    bytes += protocol::size_of(found);
    reply.more = bytes > protocol::max_list_bytes || reply.found.size() == request.most;
    if (!reply.more) reply.found.push_back(std::move(found));
    return !reply.more;
  };
  reply.has_gap =
      records_.scan(Table::entries, key_of(entered_id_), request.after + '\0', add) == Records::Coverage::has_gap;
  return reply;
}

// ---- Counting and dropping ----

// The time of modification follows only where the client asks, so that a tree keeps the times that it was copied with.
void Tree::count(FileId directory, Kind kind, int change) {
  touched_.directories.insert(directory);
  LoadedInode inode = inodes_.load(directory);
  if (!inode) return;
  inode->entries += static_cast<std::uint64_t>(change);
  if (kind == Kind::directory) inode->links += static_cast<std::uint32_t>(change);
  inode->changed = now_;
  if (stamps_) inode->modified = now_;
  inodes_.save(directory, inode.value);
}

Errc Tree::may_drop(const stored::Entry& entry) {
  if (entry.kind != Kind::directory) return Errc::ok;
  bool is_empty = true;
  const auto coverage = records_.scan(Table::entries, key_of(entry.file), "", [&](auto /*key*/, auto& /*record*/) {
    is_empty = false;
    return false;
  });
  if (!is_empty) return Errc::not_empty;
  return coverage == Records::Coverage::whole ? Errc::ok : Errc::damaged;
}

void Tree::drop(const stored::Entry& entry) {
  if (entry.kind != Kind::directory) return files_.unlink(entry.file, now_);
  inodes_.erase(entry.file, inodes_.load(entry.file));
  touched_.directories.insert(entry.file);
  entered_path_.clear();
}

// ---- Edits ----

Errc Tree::admit(Slot& slot, Kind kind, IfTaken if_taken) {
  if (slot.outcome == Errc::not_found && slot.is_writable) return Errc::ok;
  if (slot.outcome != Errc::ok && !slot.is_writable) return slot.outcome;
  if (if_taken == IfTaken::fail) return slot.outcome == Errc::ok ? Errc::exists : slot.outcome;
  find_damaged_directory(slot);
  if (slot.outcome != Errc::ok) return Errc::ok;
  if (const Errc refused = clash(kind, slot.entry.kind); refused != Errc::ok) return refused;
  return slot.is_writable || kind == Kind::directory ? Errc::ok : Errc::invalid_argument;
}

// If the old entry is damaged, its inode stays, since nothing says which that is.
void Tree::attach(const Slot& slot, stored::Entry entry) {
  if (slot.outcome == Errc::ok) drop(slot.entry);
  if (slot.outcome != Errc::not_found) count(slot.directory, slot.entry.kind, -1);
  count(slot.directory, entry.kind, 1);
  stored::save(records_, Table::entries, entry_key(slot.directory, slot.name), entry);
}

stored::Inode Tree::mend_directory(const Slot& slot, const Attributes& attributes) {
  if (slot.is_writable &&
      !stored::load<stored::Entry>(records_, Table::entries, entry_key(slot.directory, slot.name))) {
    stored::save(records_, Table::entries, entry_key(slot.directory, slot.name), slot.entry);
  }
  if (LoadedInode sound = inodes_.load(slot.entry.file)) return std::move(sound.value);
  stored::Inode inode{
      .kind = Kind::directory, .changed = now_, .links = 2, .parent = slot.directory, .name = slot.name};
  set_attributes(inode, attributes);
  records_.scan(Table::entries, key_of(slot.entry.file), "", [&](std::string_view /*key*/, const Record& record) {
    ++inode.entries;
    if (stored::parse<stored::Entry>(record)->kind == Kind::directory) ++inode.links;
    return true;
  });
  inodes_.erase(slot.entry.file, {Errc::damaged});  // With extended attributes that it no longer counts.
  inodes_.save(slot.entry.file, inode);
  return inode;
}

Errc Tree::remove(const protocol::Target& target) {
  if (target.path.size() <= 1) return target.start == root_id ? Errc::is_root : Errc::invalid_argument;
  Slot slot = find(target);
  const bool is_removable =
      slot.outcome == Errc::ok || (slot.outcome == Errc::damaged && slot.is_writable && target.only == FileId{});
  if (!is_removable) return slot.outcome;
  find_damaged_directory(slot);
  if (slot.outcome == Errc::ok) {
    if (const Errc refused = may_drop(slot.entry); refused != Errc::ok) return refused;
    drop(slot.entry);
  }
  count(slot.directory, slot.entry.kind, -1);
  records_.erase(Table::entries, entry_key(slot.directory, slot.name));
  return Errc::ok;
}

Errc Tree::may_hold(FileId directory, FileId moved) {
  for (std::set<FileId> seen; directory != root_id;) {
    if (directory == moved) return Errc::loop;
    const LoadedInode inode = inodes_.load(directory);
    if (!inode || !seen.insert(directory).second) return Errc::damaged;
    directory = inode->parent;
  }
  return Errc::ok;
}

Errc Tree::rename(const protocol::Target& from, const protocol::Rename& request) {
  if (from.path.size() <= 1 || request.to.path.size() <= 1) return Errc::is_root;
  const Slot source = find(from);
  if (source.outcome != Errc::ok) return source.outcome;
  const Slot target = find(request.to);
  if (!target.is_writable || target.outcome == Errc::damaged) return target.outcome;
  const bool replaces = target.outcome == Errc::ok;
  if (replaces && request.if_taken == IfTaken::fail) return Errc::exists;
  if (replaces && target.entry.file == source.entry.file) return Errc::ok;
  LoadedInode inode = inodes_.load(source.entry.file);
  if (!inode) return Errc::damaged;
  const bool is_directory = source.entry.kind == Kind::directory;
  if (is_directory && target.directory != source.directory) {
    if (const Errc refused = may_hold(target.directory, source.entry.file); refused != Errc::ok) return refused;
  }
  if (replaces) {
    if (const Errc refused = clash(source.entry.kind, target.entry.kind); refused != Errc::ok) return refused;
    if (const Errc refused = may_drop(target.entry); refused != Errc::ok) return refused;
  }

  inode->changed = now_;
  if (is_directory) {
    inode->parent = target.directory;
    inode->name = target.name;
    touched_.has_moved_directory = true;
    entered_path_.clear();
  }
  inodes_.save(source.entry.file, inode.value);
  count(source.directory, source.entry.kind, -1);
  records_.erase(Table::entries, entry_key(source.directory, source.name));
  attach(target, source.entry);
  return Errc::ok;
}

}  // namespace pfs::server
