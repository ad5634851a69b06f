#include "model/adapter/page_pinner.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <base/check.hpp>

namespace model {
namespace {

constexpr PagePinner::Slot slot_count = 16384;  // The kernel's limit.

}  // namespace

std::unique_ptr<PagePinner> PagePinner::open() {
  auto pinner = std::make_unique<PagePinner>();
  pinner->ring_ = base::Descriptor(static_cast<int>(syscall(SYS_io_uring_setup, 1, &pinner->layout_)));
  const int ring = pinner->ring_.get();
  const std::vector<iovec> empty(slot_count);
  if (syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, empty.data(), empty.size()) != 0) return nullptr;
  for (Slot slot = 0; slot < slot_count; ++slot) pinner->free_slots_.push_back(slot);

  // With one entry, both rings fit one page.
  const auto map = [&](off_t offset) {
    void* const start = mmap(nullptr, page_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, ring, offset);
    BMI_CHECK(start != MAP_FAILED);
    return start;
  };
  pinner->rings_ = static_cast<std::byte*>(map(IORING_OFF_SQ_RING));
  pinner->request_ = static_cast<io_uring_sqe*>(map(IORING_OFF_SQES));

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return nullptr;
  pinner->pipe_out_ = base::Descriptor(ends[0]);
  pinner->pipe_in_ = base::Descriptor(ends[1]);
  pinner->pipe_bytes_ = static_cast<std::size_t>(fcntl(ends[0], F_GETPIPE_SZ));
  return pinner;
}

std::optional<PagePinner::Slot> PagePinner::pin(void* start, std::size_t size) {
  if (free_slots_.empty() || !set_buffer(free_slots_.back(), start, size)) return std::nullopt;
  const Slot slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void PagePinner::unpin(Slot slot) {
  const bool emptied = set_buffer(slot, nullptr, 0);
  BMI_CHECK(emptied);
  free_slots_.push_back(slot);
}

bool PagePinner::set_buffer(Slot slot, void* start, std::size_t size) {
  const iovec buffer{start, size};
  const io_uring_rsrc_update2 update{.offset = slot, .data = reinterpret_cast<std::uintptr_t>(&buffer), .nr = 1};
  return syscall(SYS_io_uring_register, ring_.get(), IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof update) == 1;
}

void PagePinner::read(Slot slot, const std::byte* address, std::span<std::byte> into) {
  for (std::size_t done = 0; done < into.size(); done += pipe_bytes_) {
    const std::size_t size = std::min(into.size() - done, pipe_bytes_);
    run(IORING_OP_WRITE_FIXED, pipe_in_.get(), slot, address + done, size);
    const ssize_t moved = ::read(pipe_out_.get(), &into[done], size);
    BMI_CHECK(moved == static_cast<ssize_t>(size));
  }
}

void PagePinner::write(Slot slot, const std::byte* address, std::span<const std::byte> from) {
  for (std::size_t done = 0; done < from.size(); done += pipe_bytes_) {
    const std::size_t size = std::min(from.size() - done, pipe_bytes_);
    const ssize_t moved = ::write(pipe_in_.get(), &from[done], size);
    BMI_CHECK(moved == static_cast<ssize_t>(size));
    run(IORING_OP_READ_FIXED, pipe_out_.get(), slot, address + done, size);
  }
}

std::uint32_t& PagePinner::ring_word(std::uint32_t offset) const {
  return *reinterpret_cast<std::uint32_t*>(rings_ + offset);
}

void PagePinner::run(std::uint8_t opcode, int descriptor, Slot slot, const std::byte* address, std::size_t size) {
  *request_ = {};
  request_->opcode = opcode;
  request_->fd = descriptor;
  request_->addr = reinterpret_cast<std::uintptr_t>(address);
  request_->len = static_cast<std::uint32_t>(size);
  request_->buf_index = slot;
  ++std::atomic_ref(ring_word(layout_.sq_off.tail));

  const std::uint32_t head = ring_word(layout_.cq_off.head);
  for (unsigned to_submit = 1; std::atomic_ref(ring_word(layout_.cq_off.tail)) == head; to_submit = 0) {
    const long status = syscall(SYS_io_uring_enter, ring_.get(), to_submit, 1, IORING_ENTER_GETEVENTS, nullptr, 0);
    BMI_CHECK(status >= 0 || errno == EINTR);
  }
  const auto* const results = reinterpret_cast<const io_uring_cqe*>(rings_ + layout_.cq_off.cqes);
  BMI_CHECK(results[head % layout_.cq_entries].res == static_cast<int>(size));
  ++std::atomic_ref(ring_word(layout_.cq_off.head));
}

}  // namespace model
