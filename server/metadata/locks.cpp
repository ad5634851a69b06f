#include "locks.hpp"

namespace pfs::server {
namespace {

constexpr std::size_t lock_rows_per_sweep = 256;

std::string lock_key(FileId file, protocol::HeldId holder) { return key_of(file) + key_of(holder); }

protocol::HeldId holder_in(std::string_view key) { return number_in<protocol::HeldId>(key.substr(sizeof(FileId))); }

Lock to_lock(const stored::Lock& lock) { return {lock.family, lock.mode, lock.start, lock.end}; }

/// Tells quickly whether a lock excludes any of many, which may overlap each other.
class LockIndex {
 public:
  explicit LockIndex(std::span<const Lock> locks) {
    for (const Lock& lock : locks) {
      reach_of(lock.family, LockMode::exclusive).push_back({lock.start, lock.end});
      if (lock.mode == LockMode::exclusive) reach_of(lock.family, LockMode::shared).push_back({lock.start, lock.end});
    }
    for (std::vector<Reach>& reaches : reaches_) {
      std::ranges::sort(reaches, {}, &Reach::start);
      std::uint64_t furthest = 0;
      for (Reach& reach : reaches) furthest = reach.end = std::max(reach.end, furthest);
    }
  }

  bool excludes(const Lock& lock) {
    const std::vector<Reach>& reaches = reach_of(lock.family, lock.mode);
    const auto after = std::ranges::lower_bound(reaches, lock.end, {}, &Reach::start);
    return after != reaches.begin() && std::prev(after)->end > lock.start;
  }

 private:
  /// The furthest `end` of the locks that begin at or before `start`.
  struct Reach {
    std::uint64_t start;
    std::uint64_t end;
  };

  /// Of the locks that would exclude one of this kind.
  std::vector<Reach>& reach_of(LockFamily family, LockMode mode) {
    return reaches_.at((family == LockFamily::flock ? 2U : 0U) + (mode == LockMode::exclusive ? 1U : 0U));
  }

  std::array<std::vector<Reach>, 4> reaches_;
};

}  // namespace

Errc Locks::check(FileId file, protocol::HeldId holder) {
  if (holder == protocol::HeldId{}) return Errc::ok;
  return records_.get(Table::locks, lock_key(file, holder)).state == Record::State::sound ? Errc::ok : Errc::lock_lost;
}

// A row that is damaged is lost to its holder too, who hears so from check().
Locks::Survey Locks::survey(FileId file, protocol::HeldId holder, std::span<const Lock> wanted) {
  Survey found;
  LockIndex index(wanted);
  const auto coverage = records_.scan(Table::locks, key_of(file), "", [&](std::string_view key, const Record& record) {
    const auto row = stored::parse<stored::Locks>(record);
    if (!row || holder_in(key) == holder) return true;
    const auto obstacle =
        std::ranges::find_if(row->locks, [&](const Lock& lock) { return index.excludes(lock); }, to_lock);
    const bool is_kept = is_kept_(row->session, holder_in(key), row->serial);
    if (is_kept) ++found.others;
    if (obstacle == row->locks.end()) return true;
    if (is_kept) found.obstacle = {Errc::ok, to_lock(*obstacle)};
    if (!is_kept) found.abandoned.emplace_back(key);
    return !is_kept;
  });
  if (coverage == Records::Coverage::has_gap) found.obstacle = {Errc::damaged};
  return found;
}

stored::Loaded<Lock> Locks::find_obstacle(FileId file, protocol::HeldId holder, std::span<const Lock> wanted) {
  return survey(file, holder, wanted).obstacle;
}

Errc Locks::set(FileId file, protocol::HeldId holder, std::span<const Lock> wanted, protocol::RequestId request) {
  const std::string key = lock_key(file, holder);
  if (wanted.empty()) {
    records_.drop_key(Table::locks, key);
    return Errc::ok;
  }
  const Survey found = survey(file, holder, wanted);
  if (found.obstacle.outcome != Errc::not_found) return found.obstacle ? Errc::locked : found.obstacle.outcome;
  if (found.others >= max_lock_holders) return Errc::limit;
  for (const std::string& abandoned : found.abandoned) records_.erase(Table::locks, abandoned);
  stored::Locks row{request.session, request.serial};
  row.locks.reserve(wanted.size());
  for (const Lock& lock : wanted) row.locks.push_back({lock.family, lock.mode, lock.start, lock.end});
  stored::save(records_, Table::locks, key, row);
  return Errc::ok;
}

std::string Locks::sweep(std::string_view cursor) {
  const std::vector<std::string> keys = records_.keys(Table::locks, "", cursor, lock_rows_per_sweep);
  for (const std::string& key : keys) {
    const auto row = stored::load<stored::Locks>(records_, Table::locks, key);
    if (!row || !is_kept_(row->session, holder_in(key), row->serial)) records_.drop_key(Table::locks, key);
  }
  return keys.size() == lock_rows_per_sweep ? keys.back() + '\0' : "";
}

}  // namespace pfs::server
