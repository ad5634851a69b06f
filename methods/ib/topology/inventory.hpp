// Finds the host's ports in sysfs, which opens no HCA: opening one takes milliseconds, and keeps it
// from being removed.
#pragma once

#include <filesystem>
#include <span>

#include "ib/topology/port.hpp"

namespace bmi::ib {

/// The HCAs that programs can open, in order. Cheap enough to ask often.
[[nodiscard]] std::vector<DeviceId> list_devices(const std::filesystem::path& sysfs);

/// Every port of those HCAs, in order of name, each with those of `addresses` that lead through it.
[[nodiscard]] std::vector<Port> list_ports(const std::filesystem::path& sysfs,
                                           std::span<const base::InterfaceAddress> addresses);

/// Whether one of the InfiniBand ports that were not active is so now. The kernel tells only those who have its HCA
/// open.
[[nodiscard]] bool has_a_port_come_up(const std::filesystem::path& sysfs, std::span<const Port> ports);

/// Whether a change to that network interface can change what list_ports() gives.
[[nodiscard]] bool concerns_a_port(const std::filesystem::path& sysfs, const std::string& interface,
                                   std::span<const Port> ports);

/// How far each NUMA node is from `node`, by number. Empty if the kernel does not say.
[[nodiscard]] std::vector<int> numa_distances(const std::filesystem::path& sysfs, unsigned node);

}  // namespace bmi::ib
