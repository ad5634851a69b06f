// One end of a case: a context under test, which carries out commands and checks every byte that it receives.
// The same class runs on both hosts. A check that fails ends the Catch2 case of the process that it is in.
#pragma once

#include "conformance/harness.hpp"
#include "conformance/two_hosts/command.hpp"

namespace conformance::two_hosts {

class Actor {
 public:
  /// `cluster` owns the context and all buffers, and is polled while a command waits.
  explicit Actor(Cluster& cluster) : cluster_(cluster) {}

  Reply execute(const Command& command);

 private:
  struct Operation {
    OpId id;
    Data* memory;  ///< Its buffers, and the guard bytes around them.
  };

  struct Posted {
    Verb verb;
    Messages messages;
    std::vector<Operation> operations{};
  };

  [[nodiscard]] std::string open(const Settings& settings);
  [[nodiscard]] std::size_t post(Verb verb, const Messages& messages);
  [[nodiscard]] OpId post_one(Verb verb, Tag tag, const std::vector<bmi::Bytes>& pieces);
  [[nodiscard]] Reply await(const Posted& posted);
  static void require_blank(const Posted& posted);
  void require_arrivals(const Messages& messages);
  void require_healthy();
  [[nodiscard]] std::uint64_t poll_once();
  [[nodiscard]] Node& node();

  Cluster& cluster_;
  Node* node_ = nullptr;
  std::optional<PeerId> peer_;  ///< A listener learns it from the first arrival.
  std::vector<Posted> batches_;
};

}  // namespace conformance::two_hosts
