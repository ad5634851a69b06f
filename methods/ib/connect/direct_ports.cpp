#include "ib/connect/direct_ports.hpp"

#include <base/fail.hpp>

namespace bmi::ib {

std::shared_ptr<DirectPort> DirectPorts::find(const Port& port, Partition partition) const {
  const auto found = std::ranges::find_if(open_, [&](const auto& direct) {
    return direct->device().id() == port.device && direct->number() == port.number && direct->partition() == partition;
  });
  return found != open_.end() ? *found : nullptr;
}

Result<std::shared_ptr<DirectPort>> DirectPorts::get(const Port& port, Partition partition) {
  if (auto found = find(port, partition)) return found;
  const auto adapter = ports_.adapter_for(port);
  TRY(adapter);
  auto direct = std::make_shared<DirectPort>((*adapter)->shared_device(), port, partition, options_, sources_.wakeup);
  TRY(direct->open((*adapter)->policy()));
  open_.reserve(open_.size() + 1);
  TRY(sources_.watch(direct->descriptor()));
  return open_.emplace_back(std::move(direct));
}

void DirectPorts::follow() {
  // Its connections keep one for as long as they live.
  std::erase_if(open_, [&](const auto& direct) {
    const Port* const port = ports_.find(direct->device().id(), direct->number());
    const bool has_gone =
        port == nullptr || !port->fault.empty() || !ports_.uses(direct->device()) || direct->is_broken();
    if (has_gone) {
      sources_.stop_watching(direct->descriptor());
    } else {
      direct->follow(*port);
    }
    return has_gone;
  });
}

}  // namespace bmi::ib
