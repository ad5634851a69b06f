// A RoCE port's table of GIDs, which tells which of the host's IP addresses lead through the port.
//
// Names of interfaces do not tell that. Containers share the table, and each may call its interface the same.
#pragma once

#include <filesystem>
#include <span>

#include "ib/topology/port.hpp"

namespace bmi::ib {

/// Reads one as sysfs or `ip` prints it. None for all zeros, which is an empty entry.
[[nodiscard]] std::optional<Gid> parse_gid(const std::string& text);

class GidTable {
 public:
  /// Reads the entries up to the first long gap. `port` is the port's folder in sysfs.
  explicit GidTable(std::filesystem::path port);
  void read_rest();

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool holds(const base::InterfaceAddress& address) const;
  [[nodiscard]] bool names(const std::string& interface) const;

  /// Gives `port` its interfaces, those of `addresses` that are its own, and its link-local GID.
  void describe(std::span<const base::InterfaceAddress> addresses, Port& port) const;

 private:
  struct Entry {
    unsigned index;
    Gid gid;
    std::string interface;

    [[nodiscard]] bool is(const base::InterfaceAddress& address) const;
  };

  /// Whether the entry is in use.
  bool read_entry(unsigned index);
  [[nodiscard]] bool is_routable(const Entry& entry) const;

  std::filesystem::path folder_;
  std::vector<Entry> entries_;
  unsigned next_index_ = 0;
};

}  // namespace bmi::ib
