#include "lock_table.hpp"

#include <algorithm>

namespace pfs::mount {

std::optional<HeldLock> LockTable::find_obstacle(LockOwner owner, const Lock& wanted) const {
  const auto found = std::ranges::find_if(
      locks_, [&](const HeldLock& held) { return held.owner != owner && held.lock.excludes(wanted); });
  return found != locks_.end() ? std::optional(*found) : std::nullopt;
}

bool LockTable::has(LockOwner owner, const Lock& range, std::optional<LockMode> mode) const {
  return std::ranges::any_of(locks_, [&](const HeldLock& held) {
    return held.owner == owner && held.lock.overlaps(range) && held.lock.mode == mode.value_or(held.lock.mode);
  });
}

std::vector<Lock> LockTable::sum() const {
  std::vector<Lock> sorted(locks_.size());
  std::ranges::transform(locks_, sorted.begin(), &HeldLock::lock);
  std::ranges::sort(sorted);
  std::vector<Lock> joined;
  for (const Lock& lock : sorted) {
    Lock* const last = joined.empty() ? nullptr : &joined.back();
    if (last != nullptr && last->family == lock.family && last->mode == lock.mode && last->end >= lock.start) {
      last->end = std::max(last->end, lock.end);
    } else {
      joined.push_back(lock);
    }
  }
  return joined;
}

void LockTable::add(HeldLock added) {
  remove(added.owner, added.lock);
  Lock& lock = added.lock;
  std::erase_if(locks_, [&](const HeldLock& held) {
    const bool is_alike = held.owner == added.owner && held.lock.family == lock.family && held.lock.mode == lock.mode;
    if (!is_alike || (held.lock.end != lock.start && held.lock.start != lock.end)) return false;
    lock.start = std::min(lock.start, held.lock.start);
    lock.end = std::max(lock.end, held.lock.end);
    return true;
  });
  locks_.push_back(added);
}

bool LockTable::remove(LockOwner owner, const Lock& range) {
  std::vector<HeldLock> ends;
  const auto removed = std::erase_if(locks_, [&](const HeldLock& held) {
    if (held.owner != owner || !held.lock.overlaps(range)) return false;
    if (held.lock.start < range.start) ends.emplace_back(held).lock.end = range.start;
    if (held.lock.end > range.end) ends.emplace_back(held).lock.start = range.end;
    return true;
  });
  locks_.insert(locks_.end(), ends.begin(), ends.end());
  return removed > 0;
}

bool LockTable::remove(HandleId handle) {
  return std::erase_if(locks_, [&](const HeldLock& held) { return held.handle == handle; }) > 0;
}

}  // namespace pfs::mount
