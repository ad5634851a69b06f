// What the engine gives up when memory runs out. A step that was cut short may have left its link
// or its channel half changed, so that much is ended, which also frees memory.
#include "engine.hpp"

namespace bmi::core {
namespace {

/// Above the size at which malloc maps a block by itself, and so returns it to the system.
constexpr std::size_t reserve_bytes = std::size_t{512} << 10U;

}  // namespace

void Engine::refill_reserve() {
  if (!reserve_) reserve_.reset(new (std::nothrow) std::byte[reserve_bytes]);
}

void Engine::on_shortage(Channel* channel) noexcept {
  reserve_.reset();
  if (channel != nullptr) {
    for (Link* link : channel->links()) link->fail(out_of_memory());
    try {
      channel->fail(out_of_memory());
    } catch (const std::bad_alloc&) {
      if (losses_++ == 0) first_loss_ = out_of_memory();  // Its peers have not heard.
    }
    return;
  }
  const bool in_a_poll = std::ranges::any_of(methods, &OpenMethod::interrupted);
  for (LinkList* list : {&links_, &strangers_}) {
    for (Link& link : *list) {
      if (!in_a_poll || link.method().interrupted) link.fail(out_of_memory());
    }
  }
  for (OpenMethod& open : methods) open.interrupted = false;
  if (in_a_poll) return;  // The channels redial, and lose nothing.
  peers.fail_parked(out_of_memory());
  for (Channel& each : channels_) on_shortage(&each);
}

void Engine::on_shortage(Link& link) noexcept {
  reserve_.reset();
  link.fail(out_of_memory());
  if (link.channel() != nullptr) on_shortage(link.channel());
}

void Engine::on_shortage(Op& op) noexcept {
  Channel* const channel = op.channel;
  if (channel != nullptr) channel->end(op, out_of_memory());
  if (op.state != Op::State::done) operations.fail(op, out_of_memory());
  on_shortage(channel);
}

}  // namespace bmi::core
