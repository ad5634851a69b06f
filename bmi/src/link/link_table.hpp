// Owns every link of a context, and destroys those that have failed.
#pragma once

#include "link/link.hpp"

namespace bmi::core {

class LinkTable {
 public:
  explicit LinkTable(Runtime& runtime) : runtime_(runtime), dirty_(runtime.work) {}
  LinkTable(const LinkTable&) = delete;
  LinkTable& operator=(const LinkTable&) = delete;
  ~LinkTable() { clear(); }

  Result<Link*> dial(OpenMethod& method, const method::Route& route, std::unique_ptr<LinkOwner> owner);
  Link& accept(OpenMethod& method, std::unique_ptr<method::Link> transport, std::unique_ptr<LinkOwner> owner);

  /// Gives one dirty link its turn. False if there is none.
  bool pump_one();
  /// Drops every link, and tells no owner.
  void clear() { links_.clear_and_dispose(std::default_delete<Link>()); }

  [[nodiscard]] auto begin() { return links_.begin(); }
  [[nodiscard]] auto end() { return links_.end(); }

  void check_invariants() const;

 private:
  Runtime& runtime_;
  WorkList<Link> dirty_;
  List<Link, &Link::in_table> links_;
};

}  // namespace bmi::core
