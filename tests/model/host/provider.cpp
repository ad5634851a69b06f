#include "model/host/provider.hpp"

#include <algorithm>
#include <bit>

namespace model {
namespace {

constexpr std::uint32_t entry_bytes = 16;
constexpr std::uint32_t inline_header_bytes = 4;
constexpr std::uint32_t block_bytes = 64;

constexpr std::uint32_t round_up(std::uint32_t value, std::uint32_t step) { return (value + step - 1) / step * step; }

// A request is whole blocks, and whatever its headers leave of them may be inline.
// An RC request has room for the headers of a memory window's bind.
std::optional<RequestLayout> lay_out_mlx5(ibv_qp_type type, const ibv_qp_cap& asked) {
  constexpr std::uint32_t max_bytes = 1024;
  const std::uint32_t headers = type == IBV_QPT_RC ? 192 : 64;
  const std::uint32_t inlined = asked.max_inline_data == 0 ? 0 : inline_header_bytes + asked.max_inline_data;
  const std::uint32_t body = std::max({inlined, asked.max_send_sge * entry_bytes, entry_bytes});
  const std::uint32_t bytes = round_up(headers + body, block_bytes);
  if (bytes > max_bytes) return std::nullopt;
  return RequestLayout{bytes, bytes - headers - inline_header_bytes};
}

// A request is a power of two, and inline data has a header in each block.
std::optional<RequestLayout> lay_out_mlx4(ibv_qp_type type, const ibv_qp_cap& asked) {
  constexpr std::uint32_t max_bytes = 1024;
  const std::uint32_t headers = type == IBV_QPT_RC ? 32 : 64;
  const std::uint32_t least = std::bit_ceil(std::max(headers + asked.max_send_sge * entry_bytes, block_bytes));
  for (std::uint32_t bytes = least; bytes <= max_bytes; bytes *= 2) {
    const std::uint32_t blocks = round_up(bytes - headers, block_bytes) / block_bytes;
    const std::uint32_t inline_bytes = bytes - headers - blocks * inline_header_bytes;
    if (inline_bytes >= asked.max_inline_data) return RequestLayout{bytes, inline_bytes};
  }
  return std::nullopt;
}

template <std::uint32_t request_bytes, std::uint32_t max_inline_bytes>
std::optional<RequestLayout> lay_out_fixed(ibv_qp_type /*type*/, const ibv_qp_cap& asked) {
  if (asked.max_inline_data > max_inline_bytes) return std::nullopt;
  return RequestLayout{request_bytes, asked.max_inline_data};
}

}  // namespace

const Provider mlx5{.vendor_id = 0x02c9,
                    .part_id = 4129,
                    .max_requests = 32768,
                    .max_entries = 30,
                    .max_read_entries = 30,
                    .max_completions = 4194303,
                    .max_shared_receives = 32767,
                    .max_reads_in = 16,
                    .max_reads_out = 16,
                    .max_message_bytes = 1U << 30U,
                    .completion_vectors = 63,
                    .ece_options = 0x30000002,
                    .lay_out = lay_out_mlx5};

const Provider mlx4{.vendor_id = 0x02c9,
                    .part_id = 4099,
                    .max_requests = 16351,
                    .max_entries = 32,
                    .max_read_entries = 30,
                    .max_completions = 4194303,
                    .max_shared_receives = 16383,
                    .max_reads_in = 16,
                    .max_reads_out = 128,
                    .max_message_bytes = 1U << 30U,
                    .completion_vectors = 16,
                    .lay_out = lay_out_mlx4};

const Provider irdma{.vendor_id = 0x8086,
                     .part_id = 0x1592,
                     .max_requests = 4063,
                     .max_entries = 13,
                     .max_read_entries = 13,
                     .max_completions = 1048574,
                     .max_reads_in = 127,
                     .max_reads_out = 255,
                     .max_message_bytes = 2147483647,
                     .completion_vectors = 4,
                     .always_reads_first_entry = true,
                     .starts_only_once = true,
                     .lay_out = lay_out_fixed<256, 101>};

const Provider efa{.vendor_id = 0x1d0f,
                   .part_id = 0xefa1,
                   .node_type = IBV_NODE_UNSPECIFIED,
                   .max_requests = 4096,
                   .max_entries = 2,
                   .max_read_entries = 1,
                   .max_completions = 1048576,
                   .max_message_bytes = 8928,
                   .completion_vectors = 1,
                   .lay_out = lay_out_fixed<64, 32>};

}  // namespace model
