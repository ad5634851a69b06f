// One request of a send queue, from its posting to its completion.
#pragma once

#include "model/adapter/memory.hpp"

namespace model {

struct Request {
  std::uint64_t id = 0;
  std::uint64_t sequence = 0;  ///< Its place in the queue pair's life, from 1.
  ibv_wr_opcode opcode = IBV_WR_SEND;
  unsigned flags = 0;
  std::optional<std::uint32_t> immediate;
  std::uint64_t size = 0;
  std::vector<ibv_sge> local;  ///< Empty if it is inline.
  std::vector<std::byte> inline_data;

  ibv_sge remote{};  ///< Of a READ or a WRITE.

  // Of a datagram.
  ibv_ah_attr path{};
  std::uint32_t remote_number = 0;
  std::uint32_t remote_qkey = 0;

  // Its bytes land in `parts` steps. They start at `first_part`, and go backwards and round.
  std::uint64_t parts = 1;
  std::uint64_t first_part = 0;
  std::uint64_t parts_landed = 0;

  /// A failure waits here until all earlier requests have completed.
  ibv_wc_status status = IBV_WC_SUCCESS;

  [[nodiscard]] bool has(unsigned flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool is_read() const { return opcode == IBV_WR_RDMA_READ; }
  [[nodiscard]] bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
  [[nodiscard]] Memory::Use local_use() const { return is_read() ? Memory::Use::local_write : Memory::Use::local_read; }
};

}  // namespace model
