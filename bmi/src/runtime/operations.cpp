#include "runtime/operations.hpp"

#include <atomic>
#include <base/check.hpp>

namespace bmi::core {
namespace {

bool is_free(const Op& op) { return op.state == Op::State::free; }

void check_place(const Op& op) {
  using enum Op::State;
  const bool is_idle = op.state == free || op.state == done;
  BMI_CHECK((op.holder == nullptr) == (is_idle || op.state == parked));
  BMI_CHECK(op.in_transfer.is_linked() == (op.state == offered || op.state == receiving));
  BMI_CHECK(op.state == receiving ||
            op.queue.is_linked() == (op.state == parked || op.state == queued || op.state == posted));
  BMI_CHECK(!is_idle || !op.is_linked());
  const bool has_extras = op.error || op.internal || op.is_linked() || !op.memory.whole();
  BMI_CHECK(!has_extras || (op.state != free && !op.plain));
}

}  // namespace

// Contexts start far apart, so that an id which reaches the wrong one, as it may in a group, is stale there.
Operations::Operations() {
  constexpr std::uint64_t generations_apart = std::uint64_t{1} << 30U;
  static std::atomic<std::uint64_t> contexts = 0;
  const std::uint64_t place = contexts++ % (2 * max_group_contexts);
  first_generation_ = (1 + place * generations_apart) * one_generation;
}

bool Operations::grow() {
  const std::size_t first = chunks_.size() * chunk_slots;
  if (first == max_pending_operations) return false;
  auto& chunk = *chunks_.emplace_back(std::make_unique<Chunk>());
  for (std::size_t index = chunk_slots; index-- > 0;) {
    chunk[index].id = OpId{first_generation_ + first + index};
    chunk[index].next = std::exchange(free_, &chunk[index]);
  }
  return true;
}

bool Operations::Chunk::has_rested() {
  const std::uint64_t before = std::exchange(id_sum, 0);
  for (const Op& op : *this) id_sum += static_cast<std::uint64_t>(op.id);
  return id_sum == before && std::ranges::all_of(*this, is_free);
}

void Operations::tick() {
  constexpr unsigned ticks_per_sweep = 8;
  ++ticks_;
  if (ticks_ % ticks_per_sweep != 0 || chunks_.size() <= 1 || count_ > capacity() / 4) return;
  std::size_t kept = 1;
  for (std::size_t index = 1; index < chunks_.size(); ++index) {
    if (!chunks_[index]->has_rested()) kept = index + 1;
  }
  for (; chunks_.size() > kept; chunks_.pop_back()) {
    const auto newest = static_cast<std::uint64_t>(std::ranges::max_element(*chunks_.back(), {}, &Op::id)->id);
    first_generation_ = std::max(first_generation_, newest - newest % one_generation);
  }
  // With the first slots on top, light traffic leaves the last ones alone.
  free_ = nullptr;
  for (std::size_t chunk = chunks_.size(); chunk-- > 0;) {
    for (Op& op : *chunks_[chunk]) {
      if (is_free(op)) op.next = std::exchange(free_, &op);
    }
  }
}

Op* Operations::find(OpId id) const {
  const std::size_t slot = static_cast<std::uint64_t>(id) % one_generation;
  if (slot / chunk_slots >= chunks_.size()) return nullptr;
  Op& op = (*chunks_[slot / chunk_slots])[slot % chunk_slots];
  return op.id == id && op.state != Op::State::free ? &op : nullptr;
}

void Operations::complete(Op& op) {
  op.queue.unlink();
  op.in_transfer.unlink();
  op.Timer::unlink();
  op.plain = false;
  op.state = Op::State::done;
  op.holder = nullptr;
  if (!op.internal) done_.push_back(op);
}

std::size_t Operations::collect(std::span<Completion> completions) {
  std::size_t count = 0;
  Completion* completion = completions.data();
  for (; count < completions.size(); ++completion) {
    Op* const op = done_.front();
    if (op == nullptr) break;
    if (!op->plain || completion->error) [[unlikely]] {
      return collect_any({completion, completions.size() - count}, count);
    }
    Op* const next = op->next;
    hand_over(*op, *completion);
    done_.skip_to(next);
    ++count;
    if (next == nullptr) break;
  }
  return count;
}

std::size_t Operations::collect_any(std::span<Completion> rest, std::size_t count) {
  for (Completion& completion : rest) {
    if (done_.empty()) break;
    Op& op = done_.pop_front();
    completion.error = std::exchange(op.error, std::nullopt);
    if (completion.error) op.size = 0;
    completion.needed = std::exchange(op.needed, 0);
    op.memory.clear();
    hand_over(op, completion);
    ++count;
  }
  return count;
}

void Operations::recycle(Op& op) {
  op.internal = false;
  op.error.reset();
  op.needed = 0;
  release(op);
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
  const auto length = [](const Op* op) {
    std::size_t count = 0;
    for (; op != nullptr; op = op->next) ++count;
    return count;
  };
  BMI_CHECK(in_use == count_ && to_collect == length(done_.front()));
  BMI_CHECK(in_use + length(free_) == capacity());
}

}  // namespace bmi::core
