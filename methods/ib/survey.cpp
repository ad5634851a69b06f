#include "ib/survey.hpp"

#include <fmt/format.h>

#include <base/fail.hpp>
#include <base/text.hpp>

#include "ib/method.hpp"
#include "ib/topology/plan.hpp"

namespace bmi::ib {
namespace {

std::string fabric_name(Fabric fabric) {
  if (fabric == Fabric::infiniband) return "InfiniBand";
  if (fabric == Fabric::other) return "other";
  return fabric == Fabric::roce ? "Ethernet (RoCE)" : "Ethernet (iWARP)";
}

std::string format_guid(std::uint64_t guid) {
  const auto part = [&](unsigned shift) { return guid >> shift & 0xffffU; };
  return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", part(48), part(32), part(16), part(0));
}

std::string or_none(std::string text) { return text.empty() ? "none" : std::move(text); }

std::vector<Fact> port_facts(const Port& port) {
  return {{"state", port.state},
          {"physical_state", port.physical_state},
          {"link_layer", fabric_name(port.fabric)},
          {"speed", fmt::format("{} Gbit/s", port.gigabits)},
          {"interfaces", or_none(fmt::format("{}", fmt::join(port.interfaces, " ")))},
          {"addresses", or_none(describe_addresses(port))},
          {"numa_node", port.numa_node < 0 ? "unknown" : std::to_string(port.numa_node)},
          {"guid", format_guid(port.port_guid != 0 ? port.port_guid : port.node_guid)}};
}

/// Makes all that a link needs, short of a peer, and adds the limits that show on the way.
Result<void> try_port(const Port& port, const PinPolicy& policy, std::vector<Fact>& facts) {
  const auto device = Host::instance().open(port);
  TRY(device);
  const auto attributes = (*device)->query(port.number);
  TRY(attributes);
  const DeviceLimits& limits = (*device)->limits();
  facts.push_back({"mtu", std::to_string(128U << attributes->active_mtu)});
  facts.push_back({"largest_request", base::format_size(attributes->max_msg_sz)});
  facts.push_back(
      {"scatter_entries", fmt::format("{} to write, {} to read", limits.write_entries, limits.read_entries)});
  facts.push_back({"read_depth", std::to_string(limits.reads)});

  const auto adapter = Adapter::open(*device, policy);
  TRY(adapter);
  const auto group = (*adapter)->admit();
  TRY(group);
  facts.push_back({"shared_receive_queue", (*group)->shape().shares_receives ? "yes" : "no"});
  ibv_qp_init_attr wanted = (*group)->queue_pair_attributes(limits);
  TRY((*device)->create_queue_pair(wanted));
  facts.push_back({"inline_bytes", std::to_string(wanted.cap.max_inline_data)});
  return {};
}

RailSurvey survey_port(Port port, const Selector& selector, const PinPolicy& policy) {
  RailSurvey rail{.device = port.name, .facts = port_facts(port), .gigabits = port.gigabits};
  if (port.fabric != Fabric::other) {
    const auto tried = try_port(port, policy, rail.facts);
    if (!tried) port.fault = tried.error().message;
  }
  if (!selector.selects(port)) {
    rail.reason = "`devices` leaves it out";
  } else if (auto why = why_unusable(port)) {
    rail.reason = std::move(*why);
  } else {
    rail.chosen = true;
    const std::string use = port.addresses.empty()
                                ? "it has no IP address, so it joins once a peer has been reached another way"
                                : "used for peers that it reaches from " + describe_addresses(port);
    rail.reason = fmt::format("{}; {}", selector.is_inclusive() ? "`devices` selects it" : "it is active", use);
  }
  return rail;
}

std::string describe_cache(const PinPolicy& policy) {
  const std::string otherwise = ", so ordinary memory is registered for each transfer";
  if (policy.fork_safety == ForkSafety::none) {
    return fmt::format("off, so large messages are copied ({})", describe(policy.fork_safety));
  }
  if (policy.fork_safety == ForkSafety::by_rdma_core)
    return fmt::format("off{} ({})", otherwise, describe(policy.fork_safety));
  if (!policy.watch) return "off by `registration_cache`" + otherwise;
  const auto why = Host::instance().cache().why_not_watching();
  return why ? fmt::format("cannot watch memory{} ({})", otherwise, why->message) : "watches memory with userfaultfd";
}

}  // namespace

MethodSurvey survey(Options options) {
  options.log = nullptr;  // The survey says it all.
  MethodSurvey found;
  if (const auto opened = IbMethod::open(options); !opened) found.error = opened.error();
  const auto scanned = Host::instance().scan();
  if (!scanned) {
    found.error = scanned.error();
    return found;
  }
  const PortList& ports = *scanned;
  if (ports->empty()) return found;

  const PinPolicy policy = pin_policy(options);
  found.pin_limit_bytes = policy.limit_bytes;
  found.facts = {{"locked_memory_limit", describe_locked_memory_limit()},
                 {"pin_limit", base::format_size(policy.limit_bytes)},
                 {"registration_cache", describe_cache(policy)}};
  const auto parsed = Selector::parse(options.devices);
  const Selector selector = parsed ? *parsed : Selector();
  if (const auto items = selector.unmatched(*ports); !items.empty()) {
    found.facts.push_back({"unmatched_devices", fmt::format("{}", fmt::join(items, " "))});
  }
  for (const Port& port : *ports) found.rails.push_back(survey_port(port, selector, policy));
  return found;
}

}  // namespace bmi::ib
