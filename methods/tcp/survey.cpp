#include "tcp/survey.hpp"

#include <fmt/format.h>
#include <net/if.h>

#include <base/text.hpp>

#include "ib/topology/inventory.hpp"
#include "ib/topology/selector.hpp"

namespace bmi::tcp {
namespace {

std::string subnet_of(const base::InterfaceAddress& own) {
  return fmt::format("{}/{}", own.address.host(), own.prefix_bits);
}

std::vector<std::string> unmatched_interfaces(Rails& rails) {
  std::vector<std::string> texts;
  if (!rails.selection()) return texts;
  for (const base::DeviceList::Item& item : rails.selection()->items) {
    const auto matches = [&](const base::InterfaceAddress& own) { return item.matches(own); };
    if (std::ranges::none_of(rails.addresses(), matches)) texts.push_back(item.text);
  }
  return texts;
}

// An interface may yet come, so a list that selects none is no error.
void review_interfaces(const Options& options, Rails& rails) {
  if (!rails.selection()) return;
  std::vector<std::string> all;
  bool selects_any = false;
  for (const base::InterfaceAddress& own : rails.addresses()) {
    if (own.address.is_link_local()) continue;
    all.push_back(fmt::format("{} ({})", own.interface, subnet_of(own)));
    selects_any = selects_any || rails.selection()->selects(own);
  }
  if (!selects_any) {
    options.log(LogLevel::warning,
                base::printable(fmt::format("interfaces \"{}\" selects none for now, so tcp reaches only this host, "
                                            "which has {}",
                                            options.interfaces, fmt::join(all, ", "))));
    return;
  }
  for (const std::string& item : unmatched_interfaces(rails)) {
    options.log(LogLevel::info, fmt::format("interfaces: \"{}\" matches nothing on this host", item));
  }
}

// This is tcp's to say, since the ib method does not open on a host with no HCA, and may not be installed.
void review_devices(const Options& options, Rails& rails) {
  const auto list = base::DeviceList::parse_devices(options.devices);
  if (!list) return;
  std::vector<std::string> suspects;
  for (const base::DeviceList::Item& item : list->items) {
    const auto* const name = std::get_if<base::DeviceList::Name>(&item.value);
    if (name == nullptr || name->pattern == "*") continue;
    const auto is_named = [&](const base::InterfaceAddress& own) { return name->matches(own.interface); };
    const bool names_interface =
        if_nametoindex(name->pattern.c_str()) != 0 || std::ranges::any_of(rails.addresses(), is_named);
    if (names_interface) suspects.push_back(item.text);
  }
  if (suspects.empty()) return;
  for (const std::string& item : ib::Selector(*list).unmatched(ib::list_ports("/sys", rails.addresses()))) {
    if (std::ranges::count(suspects, item) == 0) continue;
    options.log(LogLevel::warning,
                fmt::format("devices: \"{}\" names a network interface, but no HCA's port; `devices` chooses only ib's "
                            "rails, and `interfaces` chooses tcp's",
                            item));
  }
}

RailSurvey survey_interface(const Options& options, Rails& rails, const std::string& interface) {
  std::vector<std::string> subnets;
  std::vector<std::string> selected;
  bool is_running = false;
  for (const base::InterfaceAddress& own : rails.addresses()) {
    if (own.interface != interface || own.address.is_link_local()) continue;
    subnets.push_back(subnet_of(own));
    if (rails.selects(own)) selected.push_back(subnet_of(own));
    is_running = own.running;
  }
  RailSurvey rail{interface, is_running && !selected.empty(), "", {{"state", is_running ? "up" : "down"}}};
  if (selected.empty()) {
    rail.reason = left_out_reason;
  } else if (!is_running) {
    rail.reason = "down, or no carrier";
  } else if (!rails.selection() || interface == loopback_rail) {
    rail.reason = "used where the routing table leads through it";
  } else {
    rail.reason =
        fmt::format("`interfaces` selects it; used for peers that it reaches from {}", fmt::join(selected, " "));
  }
  if (const Capacity capacity = rails.capacity_of(interface); capacity.gigabits > 0) {
    rail.gigabits = capacity.gigabits;
    const unsigned links = options.links_per_rail != 0 ? options.links_per_rail : capacity.streams;
    rail.facts.push_back({"speed", fmt::format("{:g} Gbit/s", capacity.gigabits)});
    rail.facts.push_back({"links", std::to_string(links)});
  }
  rail.facts.push_back({"addresses", fmt::format("{}", fmt::join(subnets, " "))});
  return rail;
}

}  // namespace

void review_settings(const Options& options, Rails& rails) {
  if (!options.log) return;
  review_interfaces(options, rails);
  review_devices(options, rails);
}

MethodSurvey survey_rails(const Options& options, Rails& rails) {
  MethodSurvey survey;
  if (const auto items = unmatched_interfaces(rails); !items.empty()) {
    survey.facts.push_back({"unmatched_interfaces", fmt::format("{}", fmt::join(items, " "))});
  }
  for (const base::InterfaceAddress& own : rails.addresses()) {
    const bool is_listed = std::ranges::count(survey.rails, own.interface, &RailSurvey::device) > 0;
    if (!is_listed && !own.address.is_link_local())
      survey.rails.push_back(survey_interface(options, rails, own.interface));
  }
  return survey;
}

}  // namespace bmi::tcp
