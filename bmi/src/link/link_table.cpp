#include "link/link_table.hpp"

#include <base/check.hpp>

namespace bmi::core {

Result<Link*> LinkTable::dial(OpenMethod& method, const method::Route& route, std::unique_ptr<LinkOwner> owner) {
  auto link = std::make_unique<Link>(runtime_, dirty_, method, Role::dialler, std::move(owner));
  auto transport = method.method->connect(route, *link);
  TRY(transport);
  link->adopt(std::move(*transport));
  links_.push_back(*link);
  return link.release();
}

Link& LinkTable::accept(OpenMethod& method, std::unique_ptr<method::Link> transport, std::unique_ptr<LinkOwner> owner) {
  auto link = std::make_unique<Link>(runtime_, dirty_, method, Role::listener, std::move(owner));
  link->adopt(std::move(transport));
  links_.push_back(*link);
  return *link.release();
}

bool LinkTable::pump_one() {
  Link* const link = dirty_.take();
  if (link == nullptr) return false;
  if (link->has_failed()) {
    const std::unique_ptr<Link> doomed(link);
    doomed->close();
  } else {
    link->flush_handshake();
  }
  return true;
}

void LinkTable::check_invariants() const {
  for (const Link& link : links_) {
    const bool is_dirty = link.WorkHook::is_linked();
    BMI_CHECK(!is_dirty || runtime_.work.is_raised());
    BMI_CHECK(!link.has_failed() || is_dirty);
  }
}

}  // namespace bmi::core
