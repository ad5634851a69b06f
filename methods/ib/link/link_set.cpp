#include "ib/link/link_set.hpp"

namespace bmi::ib {

void LinkSet::visit_owing_links() {
  auto next = lists_.owing_credits.begin();
  while (next != lists_.owing_credits.end()) {
    const bool settled = next->send_owed_credits();
    if (settled) {
      next = lists_.owing_credits.erase(next);
    } else {
      ++next;
    }
  }
}

[[gnu::flatten]] void LinkSet::visit_completed_links() {
  // Every link's grant comes first, so that a shared queue's receives are posted in one chain.
  for (IbLink& link : lists_.completed) link.grant_credits();
  // Each link leaves the list before its turn, so that the list is whole if that runs out of memory.
  while (!lists_.completed.empty()) {
    IbLink& link = lists_.completed.front();
    lists_.completed.pop_front();
    link.finish_batch();
    if constexpr (base::checks_every_round) {
      AdapterUsage unused;
      link.check_invariants(unused);
    }
  }
}

void LinkSet::report_next_failure() {
  lists_.failed.front().report_failure();
  // That has polled the link's whole group, so other links may have had completions.
  finish_batch();
}

bool LinkSet::is_a_buffer_free() const {
  for (const IbLink& link : lists_.awaiting_buffer) {
    if (link.adapter().pool().has_free()) return true;
  }
  return false;
}

void LinkSet::offer_buffers() {
  while (!lists_.awaiting_buffer.empty()) {
    IbLink& link = lists_.awaiting_buffer.front();
    lists_.awaiting_buffer.pop_front();
    link.offer_room();
  }
}

void LinkSet::check_invariants(AdapterList adapters) {
  BMI_CHECK(lists_.completed.empty());
  BMI_CHECK(lists_.failed.empty());
  if (polls_until_full_check_ > 1) {
    --polls_until_full_check_;
    return;
  }
  polls_until_full_check_ = check_all_links(adapters);
}

// The adapter of an HCA that has gone leaves `adapters` before its links are destroyed. Those links have failed, and
// are passed over.
std::size_t LinkSet::check_all_links(AdapterList adapters) const {
  std::size_t count = 0;
  for (const auto& adapter : adapters) {
    AdapterUsage usage;
    for (const auto* list : {&lists_.active, &lists_.retired}) {
      for (const IbLink& link : *list) {
        if (&link.adapter() != adapter.get()) continue;
        link.check_invariants(usage);
        ++count;
      }
    }
    adapter->check_invariants(usage);
  }
  return count;
}

}  // namespace bmi::ib
