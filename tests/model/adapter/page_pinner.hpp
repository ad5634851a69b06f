// Holds on to pages as an HCA does, and reaches them whatever is later mapped at their address.
// They are io_uring's registered buffers, which the kernel pins in the same way, and bytes cross a pipe.
#pragma once

#include <linux/io_uring.h>
#include <unistd.h>

#include <base/descriptor.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace model {

[[nodiscard]] inline std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

class PagePinner {
 public:
  using Slot = std::uint16_t;

  /// Null if io_uring is missing or forbidden. Its rings stay mapped until the process ends.
  [[nodiscard]] static std::unique_ptr<PagePinner> open();

  /// Empty if the memory is read-only or a file's, or exceeds the real locked-memory limit.
  [[nodiscard]] std::optional<Slot> pin(void* start, std::size_t size);
  void unpin(Slot slot);

  /// `address` is where the bytes were when they were pinned.
  void read(Slot slot, const std::byte* address, std::span<std::byte> into);
  void write(Slot slot, const std::byte* address, std::span<const std::byte> from);

 private:
  [[nodiscard]] bool set_buffer(Slot slot, void* start, std::size_t size);
  void run(std::uint8_t opcode, int descriptor, Slot slot, const std::byte* address, std::size_t size);
  [[nodiscard]] std::uint32_t& ring_word(std::uint32_t offset) const;

  base::Descriptor ring_;
  base::Descriptor pipe_out_;
  base::Descriptor pipe_in_;
  std::size_t pipe_bytes_ = 0;
  io_uring_params layout_{};
  std::byte* rings_ = nullptr;
  io_uring_sqe* request_ = nullptr;
  std::vector<Slot> free_slots_;
};

}  // namespace model
