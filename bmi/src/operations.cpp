#include "operations.hpp"

namespace bmi::core {
namespace {

// An id is a generation above a slot. The generation starts at 1, and 43 bits do not run out.
constexpr std::uint64_t one_generation = max_pending_operations;

}  // namespace

bool Operations::grow() {
  const std::size_t first = chunks_.size() * chunk_slots;
  if (first == max_pending_operations) return false;
  if (free_.capacity() < first + chunk_slots) free_.reserve(2 * first + chunk_slots);
  auto& chunk = *chunks_.emplace_back(std::make_unique<std::array<Op, chunk_slots>>());
  for (std::size_t index = chunk_slots; index-- > 0;) {
    chunk[index].id = OpId{one_generation + first + index};
    free_.push_back(&chunk[index]);
  }
  return true;
}

Op* Operations::find(OpId id) const {
  const std::size_t slot = static_cast<std::uint64_t>(id) % one_generation;
  if (slot / chunk_slots >= chunks_.size()) return nullptr;
  Op& op = (*chunks_[slot / chunk_slots])[slot % chunk_slots];
  return op.id == id && op.state != Op::State::free ? &op : nullptr;
}

void Operations::recycle(Op& op) {
  op.id = OpId{static_cast<std::uint64_t>(op.id) + one_generation};
  op.state = Op::State::free;
  op.internal = false;
  op.error.reset();
  op.memory.trim();
  free_.push_back(&op);
}

std::size_t Operations::collect(std::span<Completion> completions) {
  std::size_t count = 0;
  for (; count < completions.size() && !done_.empty(); ++count) {
    Op& op = done_.front();
    done_.pop_front();
    Completion& completion = completions[count];
    completion.op = op.id;
    completion.user = op.user;
    completion.size = op.error ? 0 : op.size;
    completion.error = std::move(op.error);
    recycle(op);
  }
  return count;
}

}  // namespace bmi::core
