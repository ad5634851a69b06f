// An index of registrations, by HCA, rights and address.
#pragma once

#include "ib/memory/registrar.hpp"

namespace bmi::ib {

/// `Item` has a coverage(). Of two items with the same HCA and rights, neither may contain the other. Each find gives
/// null if there is no such item.
template <class Item>
class Shelves {
 public:
  void add(Item& item) { shelves_[key_of(item.coverage())].emplace(item.coverage().pages.begin, &item); }

  void remove(const Item& item) {
    const auto shelf = shelves_.find(key_of(item.coverage()));
    shelf->second.erase(item.coverage().pages.begin);
    if (shelf->second.empty()) shelves_.erase(shelf);
  }

  /// One that a transfer which needs `wanted` may use.
  [[nodiscard]] Item* find(const Coverage& wanted) const {
    for (auto shelf = shelves_.lower_bound({wanted.registrar, {}}); shelf != shelves_.end(); ++shelf) {
      const auto& [registrar, rights] = shelf->first;
      if (registrar != wanted.registrar) break;
      Item* const item = serves(rights, wanted.rights) ? containing(shelf->second, wanted.pages) : nullptr;
      if (item != nullptr) return item;
    }
    return nullptr;
  }

  // The next two find what stands in the way of adding `added`.

  [[nodiscard]] Item* find_around(const Coverage& added) const {
    const auto shelf = shelves_.find(key_of(added));
    return shelf != shelves_.end() ? containing(shelf->second, added.pages) : nullptr;
  }

  [[nodiscard]] Item* find_inside(const Coverage& added) const {
    const auto shelf = shelves_.find(key_of(added));
    if (shelf == shelves_.end()) return nullptr;
    const auto first = shelf->second.lower_bound(added.pages.begin);
    const bool is_inside = first != shelf->second.end() && added.pages.contains(first->second->coverage().pages);
    return is_inside ? first->second : nullptr;
  }

  [[nodiscard]] Item* find_overlapping(Range pages) const {
    for (const auto& [key, shelf] : shelves_) {
      const auto after = shelf.lower_bound(pages.end);
      if (after == shelf.begin()) continue;
      Item* const item = std::prev(after)->second;
      if (item->coverage().pages.end > pages.begin) return item;
    }
    return nullptr;
  }

  [[nodiscard]] Item* find_any(const Registrar& registrar) const {
    for (const auto& [key, shelf] : shelves_) {
      if (key.first == &registrar && !shelf.empty()) return shelf.begin()->second;
    }
    return nullptr;
  }

 private:
  /// By first page. None contains another, so they are in order of last page too.
  using Shelf = std::map<std::uintptr_t, Item*>;
  using Key = std::pair<const Registrar*, Rights>;

  static Key key_of(const Coverage& coverage) { return {coverage.registrar, coverage.rights}; }

  /// A key that goes to a peer allows no more than was asked for.
  static bool serves(Rights held, Rights wanted) {
    if (wanted.remote_read || wanted.remote_write) return held == wanted;
    return held.local_write || !wanted.local_write;
  }

  static Item* containing(const Shelf& shelf, Range pages) {
    const auto after = shelf.upper_bound(pages.begin);
    if (after == shelf.begin()) return nullptr;
    Item* const item = std::prev(after)->second;
    return item->coverage().pages.contains(pages) ? item : nullptr;
  }

  std::map<Key, Shelf> shelves_;
};

}  // namespace bmi::ib
