// What stands behind a Context: it owns the parts, and takes the caller's requests to them.
#pragma once

#include "api/event_loop.hpp"
#include "connect/connector.hpp"

namespace bmi::core {

class Engine final {
 public:
  /// Takes `options` as they are: the environment has been applied.
  static Result<std::unique_ptr<Engine>> open(Options options, Platform& platform);
  /// The same for a group. If it listens, the caller must start its thread, or poll its listener.
  static Result<std::vector<std::unique_ptr<Engine>>> open_group(Options options, std::size_t count,
                                                                 Platform& platform);
  /// Reads only what never changes, so any thread may call it.
  [[nodiscard]] Result<std::unique_ptr<Engine>> open_sibling(LogSink log, Platform& platform) const;
  Engine(Options options, Credentials credentials, Platform& platform, Membership membership);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Drops every link with no goodbye. Call close() first.
  ~Engine();

  /// The short way for one buffer, as in Channel. After null, call post(), which checks more.
  template <Op::Kind kind, class Byte>
  [[nodiscard]] Op* try_post(PeerId id, Tag tag, std::span<Byte> memory, const PostOptions& how) {
    Channel* const channel = peers_.find_route(id);
    if (channel == nullptr) return nullptr;
    if constexpr (kind == Op::Kind::receive) {
      return channel->try_post_receive(runtime_, id, tag, memory, how);
    } else {
      return channel->try_post_send<kind>(runtime_, id, tag, memory, how);
    }
  }
  /// `Memory` is one span of bytes, or a list of them.
  template <class Memory>
  Result<OpId> post(Op::Kind kind, PeerId id, Tag tag, Memory memory, const PostOptions& how,
                    const Op::OneSided* one_sided = nullptr);
  Result<Exposure> expose(PeerId id, std::span<const ConstBytes> list, Access access, const PostOptions& how);
  /// `kind` is get or put.
  Result<OpId> post_one_sided(Op::Kind kind, PeerId id, const Token& token, std::uint64_t offset,
                              std::span<const ConstBytes> list, const PostOptions& how);
  void end_exposure(OpId id);
  Result<void> discard(PeerId id, Tag tag);
  [[nodiscard]] std::optional<std::size_t> probe(PeerId id, Tag tag);
  void cancel(OpId id);
  void release(PeerId id);
  [[nodiscard]] std::size_t test(std::span<Completion> completions);
  [[nodiscard]] std::size_t wait(std::span<Completion> completions, Clock::duration limit);
  [[nodiscard]] std::vector<Address> addresses();
  [[nodiscard]] Counters counters();
  [[nodiscard]] std::vector<PendingOperation> pending() const;

  /// close() is begin_close(), then rounds until is_drained(), then end_close().
  Result<void> close(Clock::duration limit = Clock::duration::max());
  void begin_close();
  [[nodiscard]] bool is_closing() const { return runtime_.closing; }
  [[nodiscard]] bool is_drained() const { return channels_.empty(); }
  Result<void> end_close();

  [[nodiscard]] Runtime& runtime() { return runtime_; }
  [[nodiscard]] Methods& methods() { return methods_; }
  [[nodiscard]] Resolver& resolver() { return resolver_; }
  [[nodiscard]] Peers& peers() { return peers_; }
  [[nodiscard]] Admission& admission() { return admission_; }
  [[nodiscard]] Group* group() const { return membership_.group(); }
  [[nodiscard]] EventLoop& loop() { return loop_; }

  unsigned forks = 0;  ///< How many forks led to the process that owns it.

 private:
  Result<void> start(Platform& platform);
  [[nodiscard, gnu::noinline]] Error refuse_post(Peer* peer) const;
  void place(Op& op, PeerEntry& peer);
  [[gnu::noinline]] void park(Op& op, PeerEntry& peer);
  [[gnu::cold, gnu::noinline]] void abort_post(Op& op) noexcept;
  [[nodiscard]] std::size_t collect(std::span<Completion> completions);
  [[nodiscard, gnu::noinline]] std::size_t poll_and_collect(std::span<Completion> completions);
  void destroy_all();

  // Some are handed a part that is built after them, and only keep the reference.
  Runtime runtime_;
  const Credentials credentials_;
  Membership membership_;
  Methods methods_;
  Resolver resolver_;
  Listeners listeners_{runtime_.options, methods_, resolver_};
  OuterAddresses outer_addresses_{resolver_};
  AddressIndex by_address_;
  LinkTable links_{runtime_};
  Timers<Dialler> diallers_;
  Arrivals arrivals_;
  Connector connector_{credentials_, methods_, links_, channels_, peers_, membership_};
  Peers peers_{runtime_, methods_, {methods_, resolver_, by_address_, connector_, diallers_}, arrivals_};
  ChannelTable channels_{runtime_, peers_};
  Admission admission_{runtime_, credentials_, methods_, outer_addresses_, links_, channels_, peers_};
  EventLoop loop_{
      {runtime_, methods_, listeners_, links_, channels_, diallers_, arrivals_, peers_, admission_, membership_}};

  std::size_t unsent_at_close_ = 0;
};

template <class Memory>
Result<OpId> Engine::post(Op::Kind kind, PeerId id, Tag tag, Memory memory, const PostOptions& how,
                          const Op::OneSided* one_sided) {
  Operations& operations = runtime_.operations;
  PeerEntry* const peer = peers_.find(id);
  if (peer == nullptr || runtime_.closing || peer->unreported_loss || operations.count() == max_pending_operations)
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
    if (one_sided != nullptr) op->one_sided = *one_sided;
    if constexpr (std::is_convertible_v<Memory, ConstBytes>) {
      op->memory.assign(memory);
    } else {
      op->memory.assign_list(memory);
    }
    op->plain = op->memory.whole().has_value();
    if (how.deadline != never) operations.set_deadline(*op, how.deadline);
    place(*op, *peer);
  } catch (const std::bad_alloc&) {
    if (op == nullptr) return out_of_memory();
    abort_post(*op);
  }
  return op->id;
}

}  // namespace bmi::core
