#include "tree.hpp"

#include <protocol/envelope.hpp>
#include <protocol/rules.hpp>
#include <protocol/stripes.hpp>

namespace pfs::server {
namespace {

using protocol::Found;
using protocol::root_id;

constexpr std::string_view root_key = "root";

Found parse_entry(const Record& record) {
  if (record.state == Record::State::absent) return {Errc::not_found};
  Found found;
  auto fields = protocol::record_of(found.entry);
  protocol::Decoder decoder(protocol::bytes_of(record.value));
  const bool sound = decoder.get(fields) && decoder.is_done() && protocol::is_consistent(found.entry);
  return sound ? found : Found{Errc::damaged};
}

bool is_striped(const Entry& entry) { return !entry.storage.layout.servers.empty(); }
bool has_contents(const Entry& entry) { return entry.storage.bytes > 0 && !is_striped(entry); }

/// Why `fresh` cannot take the place of `old`, if it cannot.
Errc clash(Kind fresh, Kind old) {
  if ((fresh == Kind::directory) == (old == Kind::directory)) return Errc::ok;
  return old == Kind::directory ? Errc::is_directory : Errc::not_directory;
}

}  // namespace

// ---- Records ----

Tree::Slot Tree::load(Table table, std::string key) {
  const Record record = records_.get(table, key);
  return {record.state != Record::State::unknown, table, std::move(key), parse_entry(record)};
}

void Tree::store(const Slot& slot, const Entry& entry) {
  records_.put(slot.table, slot.key, protocol::text_of(protocol::encode(protocol::record_of(entry))));
}

// A directory has a record with no name, which says that it exists to a request that knows only its id. It holds
// the key of the directory's entry, so that the way to all below is not lost with that entry.
void Tree::add_data(std::string_view key, const Entry& entry) {
  if (entry.kind == Kind::directory) records_.put(Table::entries, key_of(entry.id), key);
  if (has_contents(entry)) records_.put_contents(entry.id, protocol::text_of(entry.contents));
  if (is_striped(entry)) records_.put(Table::striped, key_of(entry.id), "");
}

Errc Tree::may_drop(const Entry& entry) {
  if (entry.kind != Kind::directory) return Errc::ok;
  bool is_empty = true;
  const auto coverage = records_.scan(Table::entries, key_of(entry.id), {"\0", 1}, [&](auto /*key*/, auto& /*record*/) {
    is_empty = false;
    return false;
  });
  if (!is_empty) return Errc::not_empty;
  return coverage == Records::Coverage::whole ? Errc::ok : Errc::damaged;
}

void Tree::drop_data(const Entry& entry) {
  if (entry.kind == Kind::directory) records_.erase(Table::entries, key_of(entry.id));
  if (has_contents(entry)) records_.erase_contents(entry.id, entry.storage.bytes);
  if (!is_striped(entry)) return;
  records_.erase(Table::striped, key_of(entry.id));
  const auto holders = protocol::holders_of(entry.storage);
  garbage_.push_back({entry.id, {holders.begin(), holders.end()}});
}

void Tree::make_root(const Attributes& attributes) {
  const Entry root{.kind = Kind::directory, .id = root_id, .attributes = attributes};
  add_data("", root);
  store({.table = Table::meta, .key = std::string(root_key)}, root);
}

void Tree::insert(FileId directory, const Entry& entry) {
  const Slot slot{.key = key_of(directory) + entry.name};
  add_data(slot.key, entry);
  store(slot, entry);
}

void Tree::insert_damaged(FileId directory, std::string_view name) {
  records_.put(Table::entries, key_of(directory).append(name), "");
}

// ---- Finding ----

Errc Tree::enter(Path directory) {
  const bool is_below =
      !entered_path_.empty() && directory.start == entered_start_ && protocol::is_within(directory.text, entered_path_);
  FileId id = is_below ? entered_id_ : directory.start;
  if (!is_below && id != root_id) {
    const Record::State state = records_.get(Table::entries, key_of(id)).state;
    if (state == Record::State::absent) return Errc::not_found;
    if (state == Record::State::unknown) return Errc::damaged;
  }
  const std::size_t known_bytes = is_below && entered_path_ != "/" ? entered_path_.size() : 0;
  for (std::string_view rest = directory.text.substr(known_bytes); rest.size() > 1;) {
    const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
    const Found step = load(Table::entries, key_of(id).append(name)).found;
    if (step.outcome != Errc::ok) return step.outcome;
    if (step.entry.kind != Kind::directory) return Errc::not_directory;
    id = step.entry.id;
    rest.remove_prefix(1 + name.size());
  }
  entered_path_ = directory.text;
  entered_start_ = directory.start;
  entered_id_ = id;
  return Errc::ok;
}

Tree::Slot Tree::find(Path path) {
  if (path.text == "/") {
    // Any other directory's entry is in its parent, which its id does not tell.
    return path.start == root_id ? load(Table::meta, std::string(root_key)) : Slot{.found = {Errc::invalid_argument}};
  }
  if (const Errc refused = enter({path.start, protocol::parent_of(path.text)}); refused != Errc::ok) {
    return {.found = {refused}};
  }
  return load(Table::entries, key_of(entered_id_).append(protocol::name_of(path.text)));
}

Tree::Slot Tree::find_only(Path path, FileId only) {
  Slot slot = find(path);
  const bool is_another = slot.found.outcome == Errc::ok && only != FileId{} && slot.found.entry.id != only;
  return is_another ? Slot{.found = {Errc::changed}} : slot;
}

// This visits every directory, which is slow, and only happens for a damaged record.
std::optional<FileId> Tree::damaged_directory_at(const Slot& slot) {
  if (slot.found.outcome != Errc::damaged || !slot.is_writable) return std::nullopt;
  if (slot.table == Table::meta) return root_id;
  std::optional<FileId> found;
  for (std::uint64_t next = 1, last = 0; !found && next > last;) {
    last = next;
    records_.scan(Table::entries, "", key_of(next), [&](std::string_view key, const Record& record) {
      if (key.size() == sizeof(FileId) && record.value == slot.key) found = id_in(key);
      next = static_cast<std::uint64_t>(id_in(key)) + 1;
      return false;
    });
  }
  return found;
}

// Contents that are missing or wrong go out as they are. The reader checks them, and names the file.
void Tree::add_contents(Entry& entry) {
  if (has_contents(entry)) entry.contents = records_.contents(entry.id, entry.storage.bytes);
}

Found Tree::look(Path path, bool with_contents) {
  Found found = find(path).found;
  if (with_contents) add_contents(found.entry);
  return found;
}

protocol::List::Reply Tree::list(const protocol::List& request) {
  if (const Errc refused = enter({request.directory, request.path}); refused != Errc::ok) return {refused};
  if (request.only != FileId{} && request.only != entered_id_) return {Errc::changed};
  protocol::List::Reply reply;
  std::size_t bytes = 0;
  const auto add = [&](std::string_view key, const Record& record) {
    Found found = parse_entry(record);
    found.entry.name = key.substr(sizeof(FileId));
    if (request.with_contents) add_contents(found.entry);
    bytes += protocol::size_of(found);
    reply.more = bytes > protocol::max_list_bytes || reply.found.size() == protocol::max_items;
    if (!reply.more) reply.found.push_back(std::move(found));
    return !reply.more;
  };
  const auto coverage = records_.scan(Table::entries, key_of(entered_id_), request.after + '\0', add);
  reply.has_gap = coverage == Records::Coverage::has_gap;
  return reply;
}

Errc Tree::takes_file(Path path) {
  const Slot slot = find(path);
  if (slot.found.outcome == Errc::ok) return clash(Kind::file, slot.found.entry.kind);
  return slot.is_writable ? Errc::ok : slot.found.outcome;
}

Tree::Use Tree::use_of(FileId file) {
  switch (records_.get(Table::striped, key_of(file)).state) {
    case Record::State::absent: return Use::unused;
    case Record::State::unknown: return Use::unknown;
    default: return Use::used;
  }
}

// ---- Edits ----

Errc Tree::put(Path path, Entry& entry, IfTaken if_taken) {
  const Slot slot = find(path);
  const auto& [outcome, old] = slot.found;
  if (!slot.is_writable) return outcome;
  if (outcome != Errc::not_found && if_taken == IfTaken::fail) return outcome == Errc::ok ? Errc::exists : outcome;
  if (const auto directory = damaged_directory_at(slot)) {  // Only its attributes are lost.
    if (entry.kind != Kind::directory) return Errc::is_directory;
    entry.id = *directory;
  }
  if (outcome == Errc::ok) {
    if (const Errc refused = clash(entry.kind, old.kind); refused != Errc::ok) return refused;
    if (entry.kind == Kind::directory) {
      entry.id = old.id;
      if (if_taken == IfTaken::replace) store(slot, entry);
      return Errc::ok;
    }
    if (if_taken == IfTaken::keep_mode && entry.kind == Kind::file && old.kind == Kind::file) {
      entry.attributes.mode = old.attributes.mode & 0777U;
      entry.attributes.user = old.attributes.user;
      entry.attributes.group = old.attributes.group;
    }
    drop_data(old);
  }
  add_data(slot.key, entry);
  store(slot, entry);
  return Errc::ok;
}

Errc Tree::remove(Path path, FileId only) {
  if (path.text == "/") return Errc::is_root;
  Slot slot = find_only(path, only);
  auto& [outcome, old] = slot.found;
  // A damaged record can be removed. If it was a file's, its data stays, since nothing says which that is.
  const bool is_removable = outcome == Errc::ok || (outcome == Errc::damaged && slot.is_writable && only == FileId{});
  if (!is_removable) return outcome;
  if (const auto directory = damaged_directory_at(slot)) old = {.kind = Kind::directory, .id = *directory};
  if (const Errc refused = may_drop(old); refused != Errc::ok) return refused;
  drop_data(old);
  records_.erase(slot.table, slot.key);
  return Errc::ok;
}

Errc Tree::rename(Path from, std::string_view to) {
  if (from.text == "/" || to == "/") return Errc::is_root;
  const Slot source = find(from);
  if (source.found.outcome != Errc::ok || from.text == to) return source.found.outcome;
  const Slot target = find({from.start, to});
  const auto& [outcome, old] = target.found;
  if (!target.is_writable || outcome == Errc::damaged) return outcome;
  if (protocol::is_within(to, from.text)) return Errc::loop;
  if (outcome == Errc::ok) {
    if (const Errc refused = clash(source.found.entry.kind, old.kind); refused != Errc::ok) return refused;
    if (const Errc refused = may_drop(old); refused != Errc::ok) return refused;
    drop_data(old);
  }
  records_.erase(source.table, source.key);
  store(target, source.found.entry);
  if (source.found.entry.kind == Kind::directory) add_data(target.key, source.found.entry);
  return Errc::ok;
}

Errc Tree::set_attributes(Path path, FileId only, const Attributes& attributes) {
  Slot slot = find_only(path, only);
  if (slot.found.outcome != Errc::ok) return slot.found.outcome;
  slot.found.entry.attributes = attributes;
  store(slot, slot.found.entry);
  return Errc::ok;
}

Errc Tree::mark_damaged(Path path, FileId only, bool is_damaged) {
  Slot slot = find_only(path, only);
  if (slot.found.outcome != Errc::ok) return slot.found.outcome;
  if (slot.found.entry.kind != Kind::file) return Errc::invalid_argument;
  slot.found.entry.known_damaged = is_damaged;
  store(slot, slot.found.entry);
  return Errc::ok;
}

}  // namespace pfs::server
