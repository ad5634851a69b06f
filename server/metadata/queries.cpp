#include "queries.hpp"

#include <protocol/rules.hpp>
#include <server/exchange.hpp>

#include "members.hpp"

namespace pfs::server {
namespace {

constexpr std::size_t max_counted = 100'000;

std::uint64_t count_rows(Records& records, Table table) {
  std::uint64_t count = 0;
  records.scan(table, "", "", [&](auto /*key*/, auto& /*record*/) { return ++count < max_counted; });
  return count;
}

}  // namespace

Result<protocol::Look::Reply> query(Round& round, const protocol::Look& request) {
  const auto is_target = [](const std::string& path) { return path.empty() || protocol::is_path(path); };
  if (request.paths.empty() || request.paths.size() > protocol::max_items ||
      !std::ranges::all_of(request.paths, is_target)) {
    return malformed();
  }
  protocol::Look::Reply reply;
  std::size_t bytes = 0;
  for (const std::string& path : request.paths) {
    protocol::Found found = round.tree.look(request.start, path, request.with_contents);
    bytes += protocol::size_of(found);
    if (bytes > protocol::max_list_bytes) break;
    reply.found.push_back(std::move(found));
  }
  return reply;
}

Result<protocol::List::Reply> query(Round& round, const protocol::List& request) {
  if (!protocol::is_valid(request.directory) || request.after.size() > max_name_bytes || request.most == 0 ||
      request.most > protocol::max_items)
    return malformed();
  return round.tree.list(request);
}

Result<protocol::Map::Reply> query(Round& round, const protocol::Map& request) {
  if (request.offset > request.end || request.end > max_file_bytes) return malformed();
  if (request.name && !protocol::is_valid(*request.name)) return malformed();
  if (request.name && round.tree.find(request.name->start, request.name->path, request.file).outcome != Errc::ok) {
    return protocol::Map::Reply{Errc::changed};
  }
  if (const Errc lost = round.locks.check(request.file, request.locker); lost != Errc::ok)
    return protocol::Map::Reply{lost};
  LoadedInode inode = round.inodes.load(request.file);
  if (!inode) return protocol::Map::Reply{inode.outcome};
  if (inode->kind != Kind::file) return protocol::Map::Reply{Errc::invalid_argument};
  if (inode->awaits_migration) return protocol::Map::Reply{inode->known_damaged ? Errc::damaged : Errc::busy};
  return round.data.map(request.file, std::move(inode.value), request.offset, request.end);
}

Result<protocol::Peek::Reply> query(Round& round, const protocol::Peek& request) { return round.data.peek(request); }

Result<protocol::GetExtendedAttributes::Reply> query(Round& round, const protocol::GetExtendedAttributes& request) {
  if (!protocol::is_valid(request.target)) return malformed();
  const Tree::Slot slot = round.tree.find(request.target);
  if (slot.outcome != Errc::ok) return protocol::GetExtendedAttributes::Reply{slot.outcome};
  return round.inodes.extended_attributes(slot.entry.file);
}

Result<protocol::FindLock::Reply> query(Round& round, const protocol::FindLock& request) {
  if (!protocol::is_valid(request.wanted)) return malformed();
  const auto obstacle = round.locks.find_obstacle(request.file, request.holder, {&request.wanted, 1});
  if (obstacle) return protocol::FindLock::Reply{Errc::ok, obstacle.value};
  return protocol::FindLock::Reply{obstacle.outcome == Errc::not_found ? Errc::ok : obstacle.outcome};
}

Result<protocol::Audit::Reply> query(Round& round, const protocol::Audit& request) {
  if (request.cursor.size() > max_key_bytes) return malformed();
  auto cursor = round.records.audit(request.cursor);
  TRY(cursor);
  return protocol::Audit::Reply{*std::move(cursor)};
}

Result<protocol::Summary::Reply> query(Round& round, const protocol::Summary& /*request*/) {
  protocol::Summary::Reply reply;
  round.records.scan(Table::drafts, "", "", [&](std::string_view key, const Record& record) {
    if (!stored::parse<stored::Draft>(record)->left_at) return true;
    reply.unfinished_bytes += round.inodes.load_named(number_in<FileId>(key))->segment_bytes;
    return ++reply.unfinished_files < max_counted;
  });
  reply.garbage_objects = count_rows(round.records, Table::garbage);
  reply.damaged_files = count_rows(round.records, Table::damaged_files);
  reply.unchecked_losses = unchecked_losses(round.records);
  return reply;
}

}  // namespace pfs::server
