#include "runtime/operations.hpp"

#include <base/check.hpp>

namespace bmi::core {
namespace {

// An id is a generation above a slot. The generation starts at 1, and 43 bits do not run out.
constexpr std::uint64_t one_generation = max_pending_operations;

[[gnu::noinline]] void hand_over_error(Op& op, Completion& completion) {
  completion.error = std::exchange(op.error, std::nullopt);
  if (completion.error) completion.size = 0;
}

void check_place(const Op& op) {
  using enum Op::State;
  const bool is_idle = op.state == free || op.state == done;
  BMI_CHECK((op.holder == nullptr) == (is_idle || op.state == parked));
  BMI_CHECK(op.in_transfer.is_linked() == (op.state == offered || op.state == receiving));
  BMI_CHECK(op.state == receiving || op.queue.is_linked() == (op.state == parked || op.state == queued || op.state == posted));
  BMI_CHECK(!is_idle || !op.is_linked());
  BMI_CHECK(op.state != free || (!op.error && !op.internal));
}

}  // namespace

bool Operations::grow() {
  const std::size_t first = chunks_.size() * chunk_slots;
  if (first == max_pending_operations) return false;
  auto& chunk = *chunks_.emplace_back(std::make_unique<std::array<Op, chunk_slots>>());
  for (std::size_t index = chunk_slots; index-- > 0;) {
    chunk[index].id = OpId{one_generation + first + index};
    free_.push_front(chunk[index]);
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
  op.internal = false;
  op.error.reset();
  release(op);
}

void Operations::release(Op& op) {
  op.id = OpId{static_cast<std::uint64_t>(op.id) + one_generation};
  op.state = Op::State::free;
  op.memory.clear();
  free_.push_front(op);
  --count_;
}

std::size_t Operations::collect(std::span<Completion> completions) {
  std::size_t count = 0;
  for (; count < completions.size() && !done_.empty(); ++count) {
    Op& op = done_.front();
    done_.pop_front();
    Completion& completion = completions[count];
    completion.op = op.id;
    completion.user = op.user;
    completion.size = op.size;
    if (op.error || completion.error) [[unlikely]] {
      hand_over_error(op, completion);
    }
    release(op);
  }
  return count;
}

void Operations::check_invariants() const {
  std::size_t in_use = 0;
  std::size_t to_collect = 0;
  for (const auto& chunk : chunks_) {
    for (const Op& op : *chunk) {
      check_place(op);
      if (op.state != Op::State::free) ++in_use;
      if (op.state == Op::State::done && !op.internal) ++to_collect;
    }
  }
  BMI_CHECK(in_use == count_ && to_collect == done_.size());
  BMI_CHECK(in_use + free_.size() == chunks_.size() * chunk_slots);
}

}  // namespace bmi::core
