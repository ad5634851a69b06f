// The DirectPorts of one context. Each is made when it is first listened on or dialled from, and lasts as long as its
// HCA can be used.
#pragma once

#include "ib/connect/direct_port.hpp"
#include "ib/connect/ports.hpp"

namespace bmi::ib {

class DirectPorts {
 public:
  DirectPorts(const Options& options, Ports& ports, const EventSources& sources)
      : options_(options), ports_(ports), sources_(sources) {}

  [[nodiscard]] std::span<const std::shared_ptr<DirectPort>> all() const { return open_; }
  /// Null if it has not been made.
  [[nodiscard]] std::shared_ptr<DirectPort> find(const Port& port, Partition partition) const;
  /// `port` has a fabric address.
  Result<std::shared_ptr<DirectPort>> get(const Port& port, Partition partition);
  /// Catches up with the ports.
  void follow();

 private:
  const Options& options_;
  Ports& ports_;
  const EventSources& sources_;
  std::vector<std::shared_ptr<DirectPort>> open_;
};

}  // namespace bmi::ib
