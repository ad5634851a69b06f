#include "ib/memory/shard.hpp"

namespace bmi::ib {

// ---- Hits ----

Hold* CacheShard::lease(const Coverage& wanted) {
  const std::scoped_lock lock(mutex_);
  Hold* const hold = shelves_.find(wanted);
  if (hold != nullptr) add_lease(*hold);
  return hold;
}

void CacheShard::add_lease(Hold& hold) {
  if (hold.leases == 0) {
    idle_.erase(idle_.iterator_to(hold));
    add_to_leased(hold);
  }
  ++hold.leases;
}

void CacheShard::add_to_leased(Hold& hold) {
  leased_.push_back(hold);
  leased_bytes_ += hold.coverage().pages.size();
}

void CacheShard::remove_from_leased(Hold& hold) {
  leased_.erase(leased_.iterator_to(hold));
  leased_bytes_ -= hold.coverage().pages.size();
}

void CacheShard::count_hit(Hold& hold, Range pages) {
  hits_.fetch_add(1, std::memory_order_relaxed);
  hold.requested_bytes.fetch_add(pages.size(), std::memory_order_relaxed);
}

bool CacheShard::try_release(Hold& hold) {
  // The clock orders the uses of all shards, where a counter would be a line that they all write.
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  if (hold.leases == 1 && !hold.shelved) return false;
  --hold.leases;
  if (hold.leases > 0) return true;
  hold.idle_since = now;
  remove_from_leased(hold);
  idle_.push_back(hold);
  return true;
}

// ---- Holds that come and go ----

void CacheShard::add(Hold& hold) {
  const std::scoped_lock lock(mutex_);
  hold.leases = 1;
  add_to_leased(hold);
}

void CacheShard::add_shelved(Hold& hold) {
  const std::scoped_lock lock(mutex_);
  shelves_.add(hold);
  hold.shelved = true;
  hold.leases = 1;
  add_to_leased(hold);
}

void CacheShard::shelve(Hold& hold) {
  const std::scoped_lock lock(mutex_);
  shelves_.add(hold);
  hold.shelved = true;
}

void CacheShard::lease(Hold& hold) {
  const std::scoped_lock lock(mutex_);
  add_lease(hold);
}

bool CacheShard::unshelve(Hold& hold) {
  const std::scoped_lock lock(mutex_);
  if (hold.leases == 0) {
    take_idle(hold);
    return true;
  }
  if (hold.shelved) shelves_.remove(hold);
  hold.shelved = false;
  return false;
}

void CacheShard::remove(Hold& hold) {
  const std::scoped_lock lock(mutex_);
  remove_from_leased(hold);
}

LeasedTotal CacheShard::leased_total() {
  const std::scoped_lock lock(mutex_);
  return {.entries = leased_.size(), .bytes = leased_bytes_};
}

std::optional<Clock::time_point> CacheShard::oldest_idle_since() {
  const std::scoped_lock lock(mutex_);
  return idle_.empty() ? std::nullopt : std::optional(idle_.front().idle_since);
}

Hold* CacheShard::take_oldest_idle() {
  const std::scoped_lock lock(mutex_);
  return idle_.empty() ? nullptr : &take_idle(idle_.front());
}

Hold& CacheShard::take_idle(Hold& hold) {
  shelves_.remove(hold);
  hold.shelved = false;
  idle_.erase(idle_.iterator_to(hold));
  return hold;
}

}  // namespace bmi::ib
