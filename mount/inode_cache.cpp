#include "inode_cache.hpp"

#include <algorithm>
#include <cstring>

namespace pfs::mount {
namespace {

/// The kernel drops a name after cache_time, but an open may be held up on its way from there to us.
constexpr Clock::duration name_lifetime = 5 * cache_time;

std::string name_key(FileId directory, std::string_view name) {
  return std::string(reinterpret_cast<const char*>(&directory), sizeof directory).append(name);
}

FileId directory_in(std::string_view key) {
  FileId directory{};
  std::memcpy(&directory, key.data(), sizeof directory);
  return directory;
}

std::string step_in(std::string_view key) { return "/" + std::string(key.substr(sizeof(FileId))); }

bool is_within(Clock::duration span, Instant then, Instant now) { return then != Instant{} && now - then < span; }

}  // namespace

Status status_of(const Entry& entry) {
  return {entry.id,    entry.kind, entry.attributes,    entry.changed,
          entry.links, entry.size, entry.storage.bytes, entry.device_number};
}

// ---- Records ----

InodeCache::Record* InodeCache::peek(FileId inode) {
  const auto found = by_id_.find(inode);
  return found != by_id_.end() ? &*found->second : nullptr;
}

InodeCache::Record& InodeCache::touch(FileId inode) {
  if (const auto found = by_id_.find(inode); found != by_id_.end()) {
    records_.splice(records_.begin(), records_, found->second);
    return records_.front();
  }
  if (records_.size() == capacity_) {
    Record& oldest = records_.back();
    if (!oldest.key.empty()) last_forgotten_name_ = std::max(last_forgotten_name_, oldest.named_at);
    unname(oldest);
    by_id_.erase(oldest.status.id);
    records_.pop_back();
  }
  std::list<Record> fresh{Record{{inode}}};
  by_id_.emplace(inode, fresh.begin());
  records_.splice(records_.begin(), fresh);
  return records_.front();
}

InodeCache::Record* InodeCache::named(const std::string& key) {
  const auto found = by_name_.find(key);
  return found != by_name_.end() ? found->second : nullptr;
}

void InodeCache::unname(Record& record) {
  if (named(record.key) == &record) by_name_.erase(record.key);
  record.key.clear();
}

// An inode that had the name before keeps it, so that an open which is on its way to that one finds out.
void InodeCache::set_name(Record& record, std::string key) {
  unname(record);
  record.key = std::move(key);
  record.is_doubted = false;
  by_name_.erase(record.key);
  by_name_.emplace(record.key, &record);
}

void InodeCache::set_status(Record& record, const Entry& entry, Instant asked) {
  // After a change by this host, the kernel itself passes over the answers that were under way.
  const bool follows_closely = record.told_at > record.changed_at && asked - record.told_at < cache_time;
  if (follows_closely && entry.changed != record.status.changed) record.has_conflict = true;
  record.told_at = std::max(record.told_at, asked);
  if (asked < std::max(record.asked, record.expired_at)) return;
  const bool is_overtaken = asked < record.changed_at;
  const std::uint64_t size = is_overtaken ? std::max(record.status.size, entry.size) : entry.size;
  record.status = status_of(entry);
  record.status.size = size;
  record.asked = asked;
  record.bare_at = entry.extended_attributes == 0 ? asked : Instant{};
  record.powerless_at = record.bare_at;
}

// ---- What the kernel is told ----

void InodeCache::tell(const Entry& entry, Instant asked) {
  const std::scoped_lock lock(mutex_);
  set_status(touch(entry.id), entry, asked);
}

bool InodeCache::tell(FileId directory, std::string_view name, const Entry& entry, Instant asked) {
  const std::scoped_lock lock(mutex_);
  Record& record = touch(entry.id);
  set_status(record, entry, asked);
  std::string key = name_key(directory, name);
  // The kernel has one name for a directory, and moves it. A file may have several.
  const bool has_another = !record.key.empty() && record.key != key && is_within(name_lifetime, record.named_at, asked);
  if (has_another && entry.kind != Kind::directory) {
    by_name_.erase(key);
    return false;
  }
  set_name(record, std::move(key));
  record.named_at = std::max(record.named_at, asked);
  return entry.kind == Kind::file || entry.kind == Kind::directory;  // The kernel follows or opens the others unasked.
}

bool InodeCache::note_absence(FileId directory, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  return by_name_.erase(name_key(directory, name)) > 0;
}

std::optional<InodeCache::Known> InodeCache::find(FileId inode) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  if (record == nullptr || record->asked == Instant{}) return std::nullopt;
  return Known{record->status, record->asked, record->asked < record->changed_at};
}

std::optional<Status> InodeCache::last_status(FileId inode) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  if (record == nullptr || record->status.changed == Time{}) return std::nullopt;
  Status last = record->status;
  if (record->is_removed) last.links = 0;
  return last;
}

FileId InodeCache::find(FileId directory, std::string_view name, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = named(name_key(directory, name));
  return record != nullptr && is_within(name_lifetime, record->named_at, now) ? record->status.id : FileId{};
}

bool InodeCache::take_conflict(FileId inode) {
  const std::scoped_lock lock(mutex_);
  Record* const record = peek(inode);
  return record != nullptr && std::exchange(record->has_conflict, false);
}

FileId InodeCache::directory_of(FileId inode) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  return record != nullptr && !record->key.empty() ? directory_in(record->key) : inode;
}

// ---- Ways ----

// Renames by other hosts can leave the names here in a circle, which the limit on depth ends.
std::optional<Way> InodeCache::way_to(FileId inode, Instant now, Doubts doubts, FileId top) {
  const std::scoped_lock lock(mutex_);
  std::vector<const Record*> steps;
  std::size_t bytes = max_name_bytes + 1;  // It leaves room for one more name.
  FileId start = inode;
  while (start != Inodes::root && start != top && steps.size() < max_depth - 1 &&
         bytes < max_path_bytes - max_name_bytes) {
    const Record* const record = peek(start);
    if (record == nullptr && is_within(cache_time, last_forgotten_name_, now)) return std::nullopt;
    if (record == nullptr || record->key.empty() || !is_within(name_lifetime, record->named_at, now)) break;
    if (record->is_doubted && !is_within(2 * cache_time, record->named_at, now)) break;
    if (record->is_doubted && doubts == Doubts::heed) return std::nullopt;
    steps.push_back(&touch(start));
    bytes += 1 + record->key.size() - sizeof(FileId);
    start = directory_in(record->key);
  }
  Way way{start, {}, inode};
  std::for_each(steps.rbegin(), steps.rend(), [&](const Record* step) { way.path += step_in(step->key); });
  return way;
}

void InodeCache::doubt_way_to(FileId inode) {
  const std::scoped_lock lock(mutex_);
  for (Record* record = peek(inode); record != nullptr && !record->key.empty() && !record->is_doubted;) {
    record->is_doubted = true;
    record = peek(directory_in(record->key));
  }
}

void InodeCache::note_wrong_way(FileId inode, Instant now) {
  const std::scoped_lock lock(mutex_);
  touch(inode).misled_at = now;
}

bool InodeCache::has_wrong_way(FileId inode, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  return record != nullptr && is_within(cache_time, record->misled_at, now);
}

std::string InodeCache::shown(FileId inode) {
  constexpr std::size_t most_bytes = 512;
  const std::scoped_lock lock(mutex_);
  std::string path;
  while (inode != Inodes::root) {
    const Record* const record = peek(inode);
    if (record == nullptr || record->key.empty() || path.size() > most_bytes) return "/..." + path;
    path.insert(0, step_in(record->key));
    inode = directory_in(record->key);
  }
  return path;
}

// ---- What this host has done ----

void InodeCache::note_removal(FileId directory, std::string_view name, Instant now) {
  const std::scoped_lock lock(mutex_);
  last_change_ = now;
  Record* const record = named(name_key(directory, name));
  if (record == nullptr) return;
  unname(*record);
  record->changed_at = now;
  record->is_removed = true;
}

void InodeCache::note_rename(FileId directory, std::string_view name, FileId new_directory, std::string_view new_name,
                             Instant now) {
  note_removal(new_directory, new_name, now);
  const std::scoped_lock lock(mutex_);
  Record* const record = named(name_key(directory, name));
  if (record == nullptr) return;
  set_name(*record, name_key(new_directory, new_name));
  record->changed_at = now;
}

void InodeCache::note_write(FileId file, std::uint64_t end, Instant now) {
  const std::scoped_lock lock(mutex_);
  Record& record = touch(file);
  record.status.size = std::max(record.status.size, end);
  last_change_ = record.changed_at = now;
}

void InodeCache::note_change(FileId inode, Instant now) { note_write(inode, 0, now); }

void InodeCache::expire(FileId inode, Instant now) {
  const std::scoped_lock lock(mutex_);
  Record& record = touch(inode);
  record.asked = record.bare_at = record.powerless_at = {};
  record.expired_at = now;
  last_change_ = record.changed_at = now;
}

bool InodeCache::has_changed_since(FileId inode, Instant asked) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  return record != nullptr && asked < record->changed_at;
}

bool InodeCache::has_heard_since(FileId inode, Instant asked) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  return record != nullptr && asked < record->asked;
}

bool InodeCache::has_changed_since(Instant asked) {
  const std::scoped_lock lock(mutex_);
  return asked < last_change_;
}

// ---- Extended attributes, and pages ----

void InodeCache::note_extended(FileId inode, std::span<const ExtendedAttribute> all, Instant asked) {
  const std::scoped_lock lock(mutex_);
  Record& record = touch(inode);
  if (asked < std::max(record.asked, record.expired_at)) return;
  const bool has_capabilities = std::ranges::count(all, capabilities_name, &ExtendedAttribute::name) > 0;
  record.bare_at = all.empty() ? asked : Instant{};
  record.powerless_at = has_capabilities ? Instant{} : asked;
}

bool InodeCache::lacks_extended(FileId inode, std::string_view name, Instant now) {
  const std::scoped_lock lock(mutex_);
  const Record* const record = peek(inode);
  return record != nullptr &&
         is_within(cache_time, name == capabilities_name ? record->powerless_at : record->bare_at, now);
}

std::optional<std::uint64_t> InodeCache::exchange_pages(FileId file, std::optional<std::uint64_t> version) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(touch(file).pages, version);
}

}  // namespace pfs::mount
