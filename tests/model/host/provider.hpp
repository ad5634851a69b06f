// The limits and habits of each kind of adapter. docs/model.md says where they come from.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

namespace model {

/// How a provider lays out one request of a send queue.
struct RequestLayout {
  std::uint32_t bytes = 0;
  std::uint32_t inline_bytes = 0;  ///< May be more than was asked for.
};

struct Provider {
  std::uint32_t vendor_id = 0;
  std::uint32_t part_id = 0;
  ibv_node_type node_type = IBV_NODE_CA;
  int max_requests = 0;
  int max_entries = 0;
  int max_read_entries = 0;
  int max_completions = 0;
  int max_shared_receives = 0;  ///< 0 if it has no shared receive queues.
  int max_reads_in = 0;         ///< 0 if it has no reliable connections.
  int max_reads_out = 0;
  std::uint32_t max_message_bytes = 0;
  int completion_vectors = 0;
  std::uint32_t ece_options = 0;  ///< 0 if it has no ECE.
  /// A READ or WRITE takes sg_list[0] whenever the pointer is set, even if num_sge is 0.
  bool always_reads_first_entry = false;
  /// A queue pair that has been reset is refused INIT.
  bool starts_only_once = false;
  /// Empty if the provider refuses that much.
  std::optional<RequestLayout> (*lay_out)(ibv_qp_type type, const ibv_qp_cap& asked) = nullptr;
};

extern const Provider mlx5;
extern const Provider mlx4;
extern const Provider irdma;
extern const Provider efa;

}  // namespace model
