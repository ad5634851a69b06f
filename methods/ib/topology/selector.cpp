#include "ib/topology/selector.hpp"

#include <algorithm>
#include <base/fail.hpp>

namespace bmi::ib {
namespace {

using Item = base::DeviceList::Item;
using Name = base::DeviceList::Name;
using Subnet = base::DeviceList::Subnet;
using Guid = base::DeviceList::Guid;

bool matches_whole_port(const Item& item, const Port& port) {
  if (const auto* const guid = std::get_if<Guid>(&item.value)) {
    return *guid != Guid{0} && (*guid == Guid{port.node_guid} || *guid == Guid{port.port_guid});
  }
  const auto* const name = std::get_if<Name>(&item.value);
  return name != nullptr && name->port.value_or(port.number) == port.number && name->matches(port.hca);
}

// Only an HCA's name is a prefix here, as in NCCL_IB_HCA. So ib0 does not bring in the partition of ib0.8001.
bool matches_interface(const Item& item, const std::string& interface) {
  const auto* const name = std::get_if<Name>(&item.value);
  return name != nullptr && !name->port && name->matches_whole(interface);
}

bool matches_address(const Item& item, const Port& port, const base::InterfaceAddress& own) {
  if (const auto* const subnet = std::get_if<Subnet>(&item.value)) return subnet->contains(own.address);
  return matches_whole_port(item, port) || matches_interface(item, own.interface);
}

bool matches_any_part(const Item& item, const Port& port) {
  return matches_whole_port(item, port) ||
         std::ranges::any_of(port.interfaces, [&](const auto& name) { return matches_interface(item, name); }) ||
         std::ranges::any_of(port.addresses, [&](const auto& own) { return matches_address(item, port, own); });
}

}  // namespace

Result<Selector> Selector::parse(std::string_view text) {
  auto list = base::DeviceList::parse_devices(text);
  if (!list) return base::fail(list.error().code, "devices: {}", list.error().message);
  return Selector(*std::move(list));
}

bool Selector::selects(const Port& port, const base::InterfaceAddress& address) const {
  return list_.items.empty() || list_.excludes != std::ranges::any_of(list_.items, [&](const Item& item) {
                                  return matches_address(item, port, address);
                                });
}

bool Selector::selects(const Port& port) const {
  if (list_.excludes && !port.addresses.empty()) {
    return std::ranges::any_of(port.addresses, [&](const auto& address) { return selects(port, address); });
  }
  return list_.items.empty() || list_.excludes != std::ranges::any_of(list_.items, [&](const Item& item) {
                                  return matches_any_part(item, port);
                                });
}

bool Selector::selects(const Port& port, Partition partition) const {
  const auto is_selected = [&](const base::InterfaceAddress& own) { return selects(port, own); };
  if (selects(port) && std::ranges::all_of(port.addresses, is_selected)) return true;
  return port.fabric == Fabric::infiniband && std::ranges::any_of(port.addresses, [&](const auto& own) {
           return port.partition_for(own) == partition && is_selected(own);
         });
}

bool Selector::names(const Port& port) const {
  return !list_.excludes && std::ranges::any_of(list_.items, [&](const Item& item) {
    if (!matches_any_part(item, port)) return false;
    if (const auto* const name = std::get_if<Name>(&item.value)) {
      return name->pattern == port.hca || std::ranges::count(port.interfaces, name->pattern) > 0;
    }
    const auto* const subnet = std::get_if<Subnet>(&item.value);
    return subnet == nullptr || item.text.find('/') == std::string::npos;
  });
}

std::vector<std::string> Selector::unmatched(std::span<const Port> ports) const {
  std::vector<std::string> texts;
  for (const Item& item : list_.items) {
    if (std::ranges::none_of(ports, [&](const Port& port) { return matches_any_part(item, port); })) {
      texts.push_back(item.text);
    }
  }
  return texts;
}

}  // namespace bmi::ib
