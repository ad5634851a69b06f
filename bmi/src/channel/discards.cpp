#include "channel/discards.hpp"

namespace bmi::core {

std::uint64_t Discards::count_of(std::uint64_t tag) const {
  const auto after = runs_.upper_bound(tag);
  if (after == runs_.begin()) return 0;
  const Run& run = std::prev(after)->second;
  return tag <= run.last ? run.count : 0;
}

void Discards::add(Tag tag) {
  const auto number = static_cast<std::uint64_t>(tag);
  set(number, count_of(number) + 1);
}

void Discards::remove(Tag tag) {
  const auto number = static_cast<std::uint64_t>(tag);
  set(number, count_of(number) - 1);
}

// A caller's tag is below 2^63, so the one after it exists.
void Discards::set(std::uint64_t tag, std::uint64_t count) {
  split_at(tag);
  split_at(tag + 1);
  if (count == 0) {
    runs_.erase(tag);
    return;
  }
  runs_.insert_or_assign(tag, Run{tag, count});
  join_at(tag + 1);
  join_at(tag);
}

void Discards::split_at(std::uint64_t tag) {
  const auto after = runs_.lower_bound(tag);
  if (after == runs_.begin()) return;
  Run& before = std::prev(after)->second;
  if (before.last < tag) return;
  runs_.emplace_hint(after, tag, before);
  before.last = tag - 1;
}

void Discards::join_at(std::uint64_t tag) {
  const auto run = runs_.find(tag);
  if (run == runs_.end() || run == runs_.begin()) return;
  Run& before = std::prev(run)->second;
  if (before.last + 1 != tag || before.count != run->second.count) return;
  before.last = run->second.last;
  runs_.erase(run);
}

}  // namespace bmi::core
