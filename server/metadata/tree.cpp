#include "tree.hpp"

#include <protocol/envelope.hpp>
#include <protocol/rules.hpp>

namespace pfs::server {
namespace {

using protocol::bytes_of;
using protocol::crc32c;
using protocol::Found;

constexpr FileId root_id{1};

Found parse_record(std::string_view key, std::string_view value) {
  Found found;
  std::uint32_t checksum = 0;
  auto record = protocol::record_of(found.entry);
  protocol::Decoder decoder(bytes_of(value));
  const bool sound = decoder.get(checksum) && checksum == crc32c(bytes_of(value.substr(4)), crc32c(bytes_of(key))) &&
                     decoder.get(record) && decoder.is_done() && protocol::is_consistent(found.entry);
  if (!sound) found = {Errc::damaged};
  found.entry.name = key.substr(sizeof(FileId));
  return found;
}

bool is_striped(const Entry& entry) { return !entry.storage.layout.servers.empty(); }
bool has_contents(const Entry& entry) { return entry.storage.bytes > 0 && !is_striped(entry); }

/// Why `fresh` cannot take the place of `old`, if it cannot.
Errc clash(Kind fresh, Kind old) {
  if ((fresh == Kind::directory) == (old == Kind::directory)) return Errc::ok;
  return old == Kind::directory ? Errc::is_directory : Errc::not_directory;
}

}  // namespace

std::string key_of(std::uint64_t number) {
  boost::endian::native_to_big_inplace(number);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

void Tree::make_root() {
  const Time now = protocol::time_now();
  store(key_of(0), {.kind = Kind::directory, .id = root_id, .attributes = {0755, 0, 0, now, now}});
}

Found Tree::load(std::string_view key) {
  const auto value = transaction_.get(Table::entries, key);
  return value ? parse_record(key, *value) : Found{Errc::not_found};
}

void Tree::store(std::string_view key, const Entry& entry) {
  auto value = protocol::encode(std::tuple(std::uint32_t{}, protocol::record_of(entry)));
  protocol::encode(crc32c(std::span(value).subspan(4), crc32c(bytes_of(key))), value);
  transaction_.put(Table::entries, key, protocol::text_of(value));
}

Tree::Slot Tree::find(std::string_view path) {
  if (path == "/") return {key_of(0), load(key_of(0))};
  if (const std::string_view directory = protocol::parent_of(path); directory != last_directory_) {
    const bool is_below = last_directory_.size() > 1 && protocol::is_within(directory, last_directory_);
    FileId id = is_below ? last_directory_id_ : root_id;
    for (std::string_view rest = directory.substr(is_below ? last_directory_.size() : 0); rest.size() > 1;) {
      const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
      const Found step = load(key_of(id).append(name));
      if (step.outcome != Errc::ok) return {{}, {step.outcome}};
      if (step.entry.kind != Kind::directory) return {{}, {Errc::not_directory}};
      id = step.entry.id;
      rest.remove_prefix(1 + name.size());
    }
    last_directory_ = directory;
    last_directory_id_ = id;
  }
  std::string key = key_of(last_directory_id_).append(protocol::name_of(path));
  Found found = load(key);
  return {std::move(key), std::move(found)};
}

// Contents that are missing or wrong go out as they are. The reader checks them, and names the file.
void Tree::add_contents(Entry& entry) {
  if (!has_contents(entry)) return;
  const auto contents =
      bytes_of(transaction_.get(Table::contents, key_of(entry.id)).value_or("").substr(0, max_inline_bytes));
  entry.contents.assign(contents.begin(), contents.end());
}

Found Tree::look(std::string_view path, bool with_contents) {
  Found found = find(path).found;
  if (with_contents) add_contents(found.entry);
  return found;
}

protocol::List::Reply Tree::list(const protocol::List& request) {
  const Found directory = find(request.path).found;
  if (directory.outcome != Errc::ok) return {directory.outcome};
  if (directory.entry.kind != Kind::directory) return {Errc::not_directory};
  protocol::List::Reply reply;
  std::size_t bytes = 0;
  const std::string prefix = key_of(directory.entry.id);
  transaction_.scan(Table::entries, prefix + request.after + '\0', [&](std::string_view key, std::string_view value) {
    if (!key.starts_with(prefix)) return false;
    Found found = parse_record(key, value);
    if (request.with_contents) add_contents(found.entry);
    bytes += protocol::size_of(found);
    reply.more = bytes > protocol::max_list_bytes || reply.found.size() == protocol::max_items;
    if (!reply.more) reply.found.push_back(std::move(found));
    return !reply.more;
  });
  return reply;
}

Errc Tree::takes_file(std::string_view path) {
  const auto [key, old] = find(path);
  if (old.outcome == Errc::ok) return clash(Kind::file, old.entry.kind);
  return !key.empty() && old.outcome == Errc::not_found ? Errc::ok : old.outcome;
}

bool Tree::has_striped(FileId file) { return transaction_.get(Table::striped, key_of(file)).has_value(); }

bool Tree::is_empty(FileId directory) {
  const std::string prefix = key_of(directory);
  bool empty = true;
  transaction_.scan(Table::entries, prefix, [&](std::string_view key, std::string_view /*value*/) {
    empty = !key.starts_with(prefix);
    return false;
  });
  return empty;
}

void Tree::drop_data(const Entry& entry) {
  if (has_contents(entry)) transaction_.erase(Table::contents, key_of(entry.id));
  if (!is_striped(entry)) return;
  transaction_.erase(Table::striped, key_of(entry.id));
  // A short file reaches only the first of its servers.
  const Layout& layout = entry.storage.layout;
  garbage_.push_back({entry.id, layout.servers});
  garbage_.back().servers.resize(
      std::min<std::uint64_t>(layout.servers.size(), (entry.storage.bytes - 1) / layout.strip_bytes + 1));
}

Errc Tree::put(std::string_view path, Entry entry, IfTaken if_taken) {
  const auto [key, old] = find(path);
  if (key.empty() || old.outcome == Errc::damaged) return old.outcome;
  if (old.outcome == Errc::ok) {
    if (if_taken == IfTaken::fail) return Errc::exists;
    if (const Errc refused = clash(entry.kind, old.entry.kind); refused != Errc::ok) return refused;
    if (entry.kind == Kind::directory) {
      if (if_taken == IfTaken::keep_mode) return Errc::ok;
      entry.id = old.entry.id;
    } else if (if_taken == IfTaken::keep_mode && entry.kind == Kind::file && old.entry.kind == Kind::file) {
      entry.attributes.mode = old.entry.attributes.mode & 0777U;
      entry.attributes.user = old.entry.attributes.user;
      entry.attributes.group = old.entry.attributes.group;
    }
    drop_data(old.entry);
  }
  if (has_contents(entry)) transaction_.put(Table::contents, key_of(entry.id), protocol::text_of(entry.contents));
  if (is_striped(entry)) transaction_.put(Table::striped, key_of(entry.id), "");
  store(key, entry);
  return Errc::ok;
}

Errc Tree::remove(std::string_view path) {
  if (path == "/") return Errc::is_root;
  const auto [key, old] = find(path);
  if (key.empty() || old.outcome == Errc::not_found) return old.outcome;  // A damaged record can be removed.
  if (old.entry.kind == Kind::directory && !is_empty(old.entry.id)) return Errc::not_empty;
  drop_data(old.entry);
  transaction_.erase(Table::entries, key);
  return Errc::ok;
}

Errc Tree::rename(std::string_view from, std::string_view to) {
  if (from == "/" || to == "/") return Errc::is_root;
  const auto [from_key, moved] = find(from);
  if (moved.outcome != Errc::ok || from == to) return moved.outcome;
  const auto [to_key, old] = find(to);
  if (to_key.empty() || old.outcome == Errc::damaged) return old.outcome;
  if (protocol::is_within(to, from)) return Errc::loop;
  if (old.outcome == Errc::ok) {
    if (const Errc refused = clash(moved.entry.kind, old.entry.kind); refused != Errc::ok) return refused;
    if (old.entry.kind == Kind::directory && !is_empty(old.entry.id)) return Errc::not_empty;
    drop_data(old.entry);
  }
  transaction_.erase(Table::entries, from_key);
  store(to_key, moved.entry);
  return Errc::ok;
}

}  // namespace pfs::server
