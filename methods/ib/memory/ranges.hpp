// Ranges of this process's addresses, and sets of them.
#pragma once

#include <algorithm>
#include <base/pages.hpp>
#include <bmi/types.hpp>
#include <map>

namespace bmi::ib {

/// Data with this alignment shares no cache line. Processors fetch lines of 64 bytes in pairs, or have lines of 128.
inline constexpr std::size_t unshared_bytes = 128;

using base::page_bytes;

struct Range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  static Range of(ConstBytes bytes) {
    const auto begin = reinterpret_cast<std::uintptr_t>(bytes.data());
    return {begin, begin + bytes.size()};
  }

  [[nodiscard]] std::size_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return begin >= end; }
  [[nodiscard]] bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  [[nodiscard]] Range hull(Range other) const {
    return empty() ? other : Range{std::min(begin, other.begin), std::max(end, other.end)};
  }
  [[nodiscard]] Range pages() const { return {begin & ~(page_bytes() - 1), ((end - 1) | (page_bytes() - 1)) + 1}; }
  /// Leaves out the pages that it only partly covers.
  [[nodiscard]] Range whole_pages() const {
    return {(begin + page_bytes() - 1) & ~(page_bytes() - 1), end & ~(page_bytes() - 1)};
  }
  [[nodiscard]] Range overlap(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }

  friend bool operator==(Range, Range) = default;
};

/// Ranges that touch merge. A change that runs out of memory leaves the set as it was.
class RangeSet {
 public:
  void add(Range range) {
    Ends::node_type node = make_node();
    auto next = ends_.upper_bound(range.end);
    while (next != ends_.begin() && std::prev(next)->second >= range.begin) {
      --next;
      range = range.hull({next->first, next->second});
      next = ends_.erase(next);
    }
    insert(std::move(node), range);
  }

  void remove(Range range) {
    Ends::node_type spare = make_node();
    add(range);
    Ends::node_type node = ends_.extract(std::prev(ends_.upper_bound(range.begin)));
    const Range around{node.key(), node.mapped()};
    if (around.begin < range.begin) insert(std::move(node), {around.begin, range.begin});
    if (range.end < around.end) insert(std::move(spare), {range.end, around.end});
  }

  [[nodiscard]] bool covers(Range range) const {
    const auto after = ends_.upper_bound(range.begin);
    return after != ends_.begin() && std::prev(after)->second >= range.end;
  }

  [[nodiscard]] bool overlaps(Range range) const {
    const auto after = ends_.lower_bound(range.end);
    return after != ends_.begin() && std::prev(after)->second > range.begin;
  }

 private:
  using Ends = std::map<std::uintptr_t, std::uintptr_t>;

  static Ends::node_type make_node() {
    Ends one{{0, 0}};
    return one.extract(one.begin());
  }

  void insert(Ends::node_type node, Range range) {
    node.key() = range.begin;
    node.mapped() = range.end;
    ends_.insert(std::move(node));
  }

  Ends ends_;  ///< By beginning.
};

}  // namespace bmi::ib
