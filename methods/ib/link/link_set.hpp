// The links of one context, and the work that they leave for its poll.
#pragma once

#include "ib/link/link.hpp"

namespace bmi::ib {

class LinkSet {
 public:
  using AdapterList = std::span<const std::shared_ptr<Adapter>>;

  [[nodiscard]] LinkLists& lists() { return lists_; }
  [[nodiscard]] auto& active() { return lists_.active; }

  // ---- The steps of a poll, in order ----

  /// Calls send_owed_credits() once they have waited for a few polls.
  void count_poll() {
    if (lists_.owing_credits.empty()) return;
    if (lists_.polls_until_notes == 0) return visit_owing_links();
    --lists_.polls_until_notes;
  }
  /// Sends the credits that earlier polls held back, and that no frame has carried since.
  void send_owed_credits() {
    if (!lists_.owing_credits.empty()) visit_owing_links();
  }
  /// Follows each batch of completions: posts receives, grants credits, and flushes what had no room.
  void finish_batch() {
    if (!lists_.completed.empty()) visit_completed_links();
  }
  [[nodiscard]] bool has_failure_to_report() const { return !lists_.failed.empty(); }
  /// Whether the ports should be read before the next failure is reported. True once for each time that is so.
  [[nodiscard]] bool take_ports_need_scan() { return std::exchange(lists_.ports_need_scan, false); }
  void report_next_failure();
  /// Whether a link waits for a buffer of a pool that now has one.
  [[nodiscard]] bool has_buffer_to_offer() const { return !lists_.awaiting_buffer.empty() && is_a_buffer_free(); }
  [[gnu::noinline]] void offer_buffers();

  /// For the end of a poll. The links that had completions have been checked by then. All links, and their sums
  /// against `adapters`, are checked once in as many polls as there are links, so a quiet crowd slows no poll.
  void check_invariants(AdapterList adapters);

 private:
  [[gnu::noinline]] void visit_owing_links();
  [[gnu::noinline]] void visit_completed_links();
  [[nodiscard, gnu::noinline]] bool is_a_buffer_free() const;
  /// Returns how many there are.
  std::size_t check_all_links(AdapterList adapters) const;

  LinkLists lists_;
  std::size_t polls_until_full_check_ = 0;
};

}  // namespace bmi::ib
