#include "model/adapter/completion_queue.hpp"

#include "model/adapter/queue_pair.hpp"

namespace model {

void CompletionQueue::add(const Completion& completion, bool solicited) {
  if (overrun_) return;
  if (std::ssize(completions_) == cqe) {
    violations_.report("a completion queue of {} entries overran", cqe);
    overrun_ = true;
    Context::of(context).events.push({.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR});
    return;
  }
  completions_.push_back(completion);
  const bool urgent = solicited || completion.entry.status != IBV_WC_SUCCESS;
  if (armed_ == Armed::no || (armed_ == Armed::for_solicited && !urgent)) return;
  armed_ = Armed::no;
  if (channel != nullptr) static_cast<CompletionChannel*>(channel)->events.push(this);
}

int CompletionQueue::poll(std::span<ibv_wc> into) {
  const std::size_t count = std::min(into.size(), completions_.size());
  for (ibv_wc& entry : into.first(count)) {
    const Completion& oldest = completions_.front();
    entry = oldest.entry;
    oldest.pair->free_slots(oldest);
    completions_.pop_front();
  }
  return static_cast<int>(count);
}

void CompletionQueue::arm(bool solicited_only) {
  armed_ = std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
}

void CompletionQueue::erase_completions_of(const QueuePair& pair) {
  std::erase_if(completions_, [&](const Completion& completion) {
    if (completion.pair != &pair) return false;
    completion.pair->free_slots(completion);
    return true;
  });
}

}  // namespace model
