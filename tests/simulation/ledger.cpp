#include "simulation/ledger.hpp"

#include <sanitizer/asan_interface.h>

#include <cstring>

#include "support/pattern.hpp"

namespace sim {
namespace {

constexpr int retired_byte = 0xee;

}  // namespace

Memory::Memory(World& world, std::size_t size)
    : bytes_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {
  // Cut from the back, so that no two pieces merge.
  const std::size_t most = world.percent(75) ? size : std::max(size >> world.below(8), std::size_t{1});
  for (Bytes rest(bytes_.get(), size); !rest.empty();) {
    const std::size_t drawn = most == size ? size : world.between(1, world.percent(30) ? 600 : most);
    const std::size_t taken = std::min(rest.size(), drawn);
    pieces_.push_back(rest.last(taken));
    rest = rest.first(rest.size() - taken);
  }
}

void Memory::store(ConstBytes message) {
  for (const Bytes piece : pieces_) {
    std::ranges::copy(message.first(piece.size()), piece.begin());
    message = message.subspan(piece.size());
  }
}

ConstBytes Memory::load(std::size_t size, std::vector<std::byte>& scratch) const {
  require(size <= size_, "a receive of {} bytes reports {}", size_, size);
  if (pieces_.size() == 1) return whole().first(size);
  scratch.clear();
  for (const Bytes piece : pieces_) scratch.insert(scratch.end(), piece.begin(), piece.end());
  return ConstBytes(scratch).first(size);
}

void Memory::retire() {
  std::memset(bytes_.get(), retired_byte, size_);
  ASAN_POISON_MEMORY_REGION(bytes_.get(), size_);
}

bool Memory::was_touched_since() const {
  ASAN_UNPOISON_MEMORY_REGION(bytes_.get(), size_);
  return bytes_[0] != std::byte{retired_byte} || std::memcmp(bytes_.get(), bytes_.get() + 1, size_ - 1) != 0;
}

Message& Ledger::compose(const Lane& lane, Memory& into) {
  Message& message = messages_.emplace_back(Message{messages_.size(), lane, into.whole().size()});
  scratch_.resize(message.size);
  std::memcpy(scratch_.data(), &message.id, sizeof message.id);
  test::fill(Bytes(scratch_).subspan(sizeof message.id), message.id);
  into.store(scratch_);
  return message;
}

void Ledger::on_send_ended(Message& message, const bmi::Completion& completion) {
  message.sent = !completion.error;
  message.failed = !message.sent;
  if (message.sent) return require(completion.size == message.size, "send {} reports the wrong size", message.id);
  const bmi::Error& error = *completion.error;
  const bool called_off = error.code == bmi::Errc::cancelled || error.code == bmi::Errc::timed_out;
  message.may_arrive_even_so = !called_off || error.message.find("even so") != std::string::npos;
  require(!message.received || message.may_arrive_even_so, "message {} was received, but its send says: {}", message.id,
          error.message);
}

Message& Ledger::on_received(std::size_t host, bmi::Tag tag, const Turn& turn, ConstBytes data) {
  std::uint64_t id = messages_.size();
  if (data.size() >= sizeof id) std::memcpy(&id, data.data(), sizeof id);
  require(id < messages_.size(), "host {} received {} bytes that nobody sent", host, data.size());
  Message& message = messages_[id];
  require(message.lane.to == host && message.lane.tag == tag, "message {} went astray", id);
  require(data.size() == message.size && test::holds(data.subspan(sizeof id), id), "message {} was damaged", id);
  require(!std::exchange(message.received, true), "message {} was delivered twice", id);
  require(!message.failed || message.may_arrive_even_so, "message {} arrived after its send was called off", id);
  ids_by_turn_[{message.lane, turn.life, turn.peer}][turn.number] = id;
  return message;
}

void Ledger::on_received(const Lane& lane, const Turn& turn, const Memory& memory, std::size_t size) {
  const Message& message = on_received(lane.to, lane.tag, turn, memory.load(size, scratch_));
  require(message.lane == lane, "message {} came from the wrong peer", message.id);
}

// Only its size tells which message it was, and the scenario gives few of a lane the same. Of two such, one
// that has been called off most likely never left.
void Ledger::on_dropped(const Lane& lane, std::size_t size) {
  const auto fits = [&](const Message& message) {
    return message.lane == lane && !message.received && !message.dropped && message.size == size;
  };
  auto dropped = std::ranges::find_if(messages_, [&](const Message& one) { return !one.failed && fits(one); });
  if (dropped == messages_.end()) dropped = std::ranges::find_if(messages_, fits);
  require(dropped != messages_.end(), "nobody sent the {} bytes that were dropped", size);
  dropped->dropped = true;
}

std::map<Lane, std::size_t> Ledger::outstanding() const {
  std::map<Lane, std::size_t> counts;
  for (const Message& message : messages_) {
    if (!message.received && !message.failed && !message.dropped) ++counts[message.lane];
  }
  return counts;
}

void Ledger::close() const {
  for (const auto& [line, ids] : ids_by_turn_) {
    const auto swapped =
        std::ranges::adjacent_find(ids, [](const auto& a, const auto& b) { return a.second > b.second; });
    if (swapped != ids.end()) report_violation(fmt::format("message {} overtook an earlier one", swapped->second));
  }
  for (const Memory& memory : memory_) require(!memory.was_touched_since(), "memory changed after its operation ended");
}

}  // namespace sim
