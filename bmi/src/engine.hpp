// What stands behind a Context: it owns the parts, and gives each its turn.
//
// A round polls the methods, whose events only change the core's own state and mark what is dirty;
// then it pumps, which is where the core calls the methods and destroys what has failed.
#pragma once

#include <base/fail.hpp>

#include "admission.hpp"
#include "peers.hpp"
#include "wait_set.hpp"

namespace bmi::core {

using base::out_of_memory;

class Engine final : private method::Acceptor {
 public:
  /// Takes `settings` as they are: the environment has been applied.
  static Result<std::unique_ptr<Engine>> open(Options settings, Platform& platform);
  Engine(Options settings, Credentials own, Platform& platform);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Drops every link with no goodbye. Call close() first.
  ~Engine();

  // ---- For Context ----

  /// `Memory` is one span of bytes, or a list of them.
  template <class Memory>
  Result<OpId> post(Op::Kind kind, PeerId id, Tag tag, Memory memory, const PostOptions& how);
  void cancel(OpId id);
  void cancel(Op& op, Error why);
  void release(PeerId id);
  [[nodiscard]] std::size_t test(std::span<Completion> completions);
  [[nodiscard]] std::size_t wait(std::span<Completion> completions, Clock::duration limit);
  [[nodiscard]] bool arm();
  void pump() {
    if (!dirty_links_.empty() || !dirty_channels_.empty() || diallers.next() <= attentive_now()) pump_all();
  }
  void read_clock();
  [[nodiscard]] Counters counters();
  [[nodiscard]] std::vector<PendingOperation> pending() const;

  /// close() is begin_close(), then rounds until is_drained(), then end_close().
  Result<void> close(Clock::duration limit = Clock::duration::max());
  void begin_close();
  [[nodiscard]] bool is_closing() const { return closing_; }
  [[nodiscard]] bool is_drained() const { return channels_.empty(); }
  Result<void> end_close();

  // ---- For the parts ----

  /// As of the start of this round.
  [[nodiscard]] Clock::time_point now() const { return now_; }
  /// Stands still while the caller does not poll, so that our own absence is held against no peer.
  [[nodiscard]] Clock::time_point attentive_now() const { return now_ - absence_; }
  [[nodiscard]] Clock::duration tick_interval() const { return tick_interval_; }
  [[nodiscard]] std::uint64_t round() const { return round_; }
  [[nodiscard]] const std::string& advertisement() const { return advertisement_; }

  Result<Link*> dial(OpenMethod& method, method::Route route);
  void on_handshake_done(Link& link);
  Channel& add_channel(std::shared_ptr<Channel> channel);
  void on_channel_failed(Channel& channel, bool undelivered, bool had_operations);
  /// The channel has no links or operations left. This may destroy it.
  void retire(Channel& channel);
  /// Keeps word of completed sends that may not have arrived, for close() to report.
  void note_loss(const Error& loss);

  // ---- When memory runs out: the work in hand fails, and the rest goes on ----

  /// Runs `step`, which works on `channel`, or on no one channel if that is null.
  template <class Step>
  void guard(Channel* channel, Step step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      on_shortage(channel);
    }
  }
  /// Runs `step`, which must not be left half done, and so must be safe to repeat.
  template <class Step>
  void insist(Step step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      reserve_.reset();
      step();
    }
  }
  [[gnu::cold]] void on_shortage(Channel* channel) noexcept;
  [[gnu::cold]] void on_shortage(Link& link) noexcept;
  [[gnu::cold]] void on_shortage(Op& op) noexcept;

  void mark_dirty(Link& link) {
    if (!link.dirty.is_linked()) dirty_links_.push_back(link);
  }
  void mark_dirty(Channel& channel) { dirty_channels_.push_back(channel); }
  void mark_owing(Channel& channel) { owing_channels_.push_back(channel); }

  template <class... Args>
  void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (options.log) options.log(level, fmt::format(format, std::forward<Args>(args)...));
  }

  const Options options;
  const Credentials credentials;
  Methods methods;
  WaitSet wait_set{methods, *this};
  Operations operations;
  Timers<Dialler> diallers;
  Admission admission{*this};
  Peers peers{*this};
  std::vector<std::byte> scratch;
  unsigned forks = 0;       ///< How many forks led to the process that owns it.
  bool fails_fast = false;  ///< See ClassicPolicy::fail_fast().

 private:
  using LinkList = List<Link, &Link::all>;

  method::LinkEvents& accept(std::unique_ptr<method::Link> transport) override;
  [[nodiscard]] method::Passwords passwords(const Address& local) const override {
    return credentials.passwords(local);
  }
  [[nodiscard, gnu::noinline]] Error refuse_post(Peer* peer) const;
  void place(Op& op, Peer& peer);
  [[gnu::noinline]] void park(Op& op, Peer& peer);
  [[nodiscard]] std::string describe_wait(const Op& op) const;
  void drop_oldest_stranger();
  void destroy(Link& link);
  void destroy_all();
  void refill_reserve();

  [[gnu::noinline]] void pump_all();
  bool run_round();
  /// As run_round(), but spares the clock if little time can have passed and `polls` bring news.
  void run_quick_round(int polls);
  [[gnu::noinline]] bool run_timers();
  [[gnu::noinline]] void await_news(Clock::duration limit);
  void expire(Op& op);
  void tick();
  void acknowledge_all();
  [[nodiscard]] bool spin(Clock::time_point until);
  /// Returns whether anything happened.
  bool sleep(Clock::time_point until);
  [[nodiscard]] bool has_news() const { return operations.has_completions() || peers.has_news(); }
  [[nodiscard]] Clock::time_point next_timer() const;

  Platform& platform_;
  /// Never touched. Freed when memory runs out, so that there is some to clean up with.
  std::unique_ptr<std::byte[]> reserve_;
  LinkList links_;      ///< Owns them.
  LinkList strangers_;  ///< Accepted, and still in their handshake; oldest first. Owns them.
  std::size_t stranger_count_ = 0;
  List<Link, &Link::dirty> dirty_links_;
  List<Channel, &Channel::all> channels_;
  std::map<const Channel*, std::shared_ptr<Channel>> channel_owners_;
  List<Channel, &Channel::dirty> dirty_channels_;
  List<Channel, &Channel::owing> owing_channels_;
  std::string advertisement_;
  std::size_t rested_channels_ = 0;  ///< Since the heap was last trimmed.

  std::uint64_t round_ = 1;
  Clock::time_point now_;
  Clock::time_point coarse_now_;
  int unclocked_polls_ = 0;  ///< How many more may pass before the clock is read.
  Clock::duration absence_{};
  Clock::duration tick_interval_;
  Clock::time_point next_scan_;
  Clock::time_point next_acknowledgement_;
  Clock::time_point next_tick_;
  Clock::time_point next_advertisement_;
  SpinPolicy spin_policy_;

  bool closing_ = false;
  std::optional<Error> first_loss_;
  std::size_t losses_ = 0;
  std::size_t unsent_at_close_ = 0;
};

template <class Memory>
Result<OpId> Engine::post(Op::Kind kind, PeerId id, Tag tag, Memory memory, const PostOptions& how) {
  Peer* const peer = peers.find(id);
  if (peer == nullptr || closing_ || peer->unreported_loss || operations.count() == max_pending_operations)
      [[unlikely]] {
    return refuse_post(peer);
  }
  Op* op = nullptr;
  try {
    op = operations.acquire();
    op->kind = kind;
    op->peer = id;
    op->tag = tag;
    op->user = how.user;
    if constexpr (std::is_convertible_v<Memory, ConstBytes>) {
      op->memory.assign(memory);
    } else {
      op->memory.assign_list(memory);
    }
    if (how.deadline != never) operations.deadlines.set(*op, how.deadline);
    place(*op, *peer);
  } catch (const std::bad_alloc&) {
    if (op == nullptr) return out_of_memory();
    on_shortage(*op);
  }
  return op->id;
}

}  // namespace bmi::core
