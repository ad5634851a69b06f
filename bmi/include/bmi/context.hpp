// The message layer: post operations, then collect their completions with test() or wait().
#pragma once

#include <bmi/address.hpp>
#include <bmi/counters.hpp>
#include <bmi/one_sided.hpp>
#include <bmi/options.hpp>
#include <bmi/result.hpp>
#include <bmi/types.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bmi {

namespace core {
class ClassicPolicy;
class Engine;
}  // namespace core

struct PostOptions {
  std::uint64_t user = 0;  ///< Comes back in the Completion.
  /// The operation is cancelled then, and ends with Errc::timed_out.
  Clock::time_point deadline = Clock::time_point::max();
};

struct Completion {
  OpId op{};
  std::uint64_t user = 0;
  std::size_t size = 0;  ///< Bytes sent, received or exposed; 0 after an error.
  std::optional<Error> error;
  PeerId peer{};
  Tag tag{};  ///< 0 for a get, a put or an exposure.
  /// Read it only after an error. If a receive had met its message, which is then gone, this is the size of that
  /// message: the room that was needed, after Errc::truncated. Otherwise it is 0.
  std::size_t needed = 0;
};

/// An unexpected message or, after the last one from a peer, word that the peer has gone.
struct Arrival {
  PeerId peer{};
  Tag tag{};
  std::vector<std::byte> data;
  std::optional<Error> departure;  ///< Why it has gone. If set, this is no message.
};

struct PendingOperation {
  OpId op{};
  PeerId peer{};
  Tag tag{};
  std::string waiting_for;  ///< In words, for a person.
};

/// One thread's door to the network. One thread at a time may use it; only wake() and open_sibling() are safe from
/// others. Nothing moves between calls. In a forked child posts fail and waits return at once; the
/// parent's traffic is not disturbed.
///
/// If memory runs out while messages move, the operations of the peers concerned fail with
/// Errc::no_resources, and so does any call that returns a Result. Only addresses(), counters() and
/// pending(), which return a bare list, may throw std::bad_alloc.
class BMI_EXPORT Context {
 public:
  static Result<Context> open(Options options = {});
  /// Opens `count` contexts, one for each thread, behind one set of addresses. Each new peer goes to the context that
  /// has the fewest, and so do all its later links. So poll each, or close it. A thread of the group's own
  /// listens until the last is closed.
  static Result<std::vector<Context>> open_group(Options options, std::size_t count);
  /// Opens a context for another thread, with the options and the secret that this one got, whatever has since become
  /// of the environment and the secret's file. It listens nowhere, and has a `log` of its own.
  [[nodiscard]] Result<Context> open_sibling(LogSink log = {}) const;

  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  /// Calls close(), and drops its report.
  ~Context();

  /// Where this context listens, with "*" and port 0 filled in.
  [[nodiscard]] std::vector<Address> addresses() const;

  /// Names a peer, and waits for nothing. Host names are resolved in the background. The first post connects, and keeps
  /// trying for `timeout`. The same text gives the same id. After the peer is lost, the next post resolves and connects
  /// again. If the peer dials us, messages that come before the name server's answer may carry another id. Its later
  /// ones then keep that id, and both ids lead to it.
  Result<PeerId> lookup(std::string_view addresses);
  /// The text that was looked up or, for a peer that dialled us, the address it came from.
  [[nodiscard]] Result<std::string> peer_name(PeerId peer) const;
  /// Whether some link to the peer is open now. One with none is not yet lost: it has `timeout` to return.
  [[nodiscard]] bool is_linked(PeerId peer) const;
  /// Cancels the peer's operations, delivers what was sent, disconnects, and ends the id. Its arrivals
  /// that are under way are still handed out, with no departure after them. A peer that dialled us
  /// needs no release: its id ends once its departure is taken, or up to `timeout` later if messages
  /// from it are still unreceived.
  void release(PeerId peer);

  // A post never blocks. It borrows the data, but not the list, until its completion is collected,
  // even after cancel(). Sends meet receives by peer and tag, in posting order.

  /// A small send completes once it has left, and libbmi delivers it for as long as the peer lives;
  /// close() reports any that it could not. A large send completes when the receiver has it all.
  Result<OpId> post_send(PeerId peer, Tag tag, ConstBytes data, PostOptions options = {});
  Result<OpId> post_send_list(PeerId peer, Tag tag, std::span<const ConstBytes> list, PostOptions options = {});

  /// A message longer than `room` is dropped, and fails the receive with Errc::truncated.
  Result<OpId> post_receive(PeerId peer, Tag tag, Bytes room, PostOptions options = {});
  Result<OpId> post_receive_list(PeerId peer, Tag tag, std::span<const Bytes> list, PostOptions options = {});

  /// Needs no receive: the peer gets it from take_arrival(). At most `max_unexpected_bytes`.
  Result<OpId> post_unexpected(PeerId peer, Tag tag, ConstBytes data, PostOptions options = {});
  Result<OpId> post_unexpected_list(PeerId peer, Tag tag, std::span<const ConstBytes> list, PostOptions options = {});

  /// Drops the next message from `peer` with `tag`, now or when it comes, ahead of any receive: the late reply to a
  /// call that timed out, unless Completion::needed shows that the receive had met it. It lapses if the peer is lost,
  /// and does nothing from then until the next post. Discards of one peer's tags in a row take no more memory than one.
  Result<void> discard(PeerId peer, Tag tag);
  /// The size of the message that a receive would meet now, if test() or wait() has brought one in. If there is none,
  /// the peer's next message that finds no receive ends a wait. It does not connect, or tell that the peer is lost.
  [[nodiscard]] std::optional<std::size_t> probe(PeerId peer, Tag tag);

  // One-sided access. The owner of the memory takes no part beyond test() or wait(). Gets and puts keep no order, among
  // themselves or with messages: wait for one's completion before what depends on it.

  /// Lets `peer`, and no other, get from `memory` or put into it. That lasts until end_exposure(), cancel(), the
  /// deadline, or the loss of the peer. The memory is borrowed until the completion is collected.
  Result<Exposure> expose(PeerId peer, Bytes memory, Access access, PostOptions options = {});
  Result<Exposure> expose_list(PeerId peer, std::span<const Bytes> list, Access access, PostOptions options = {});
  /// For reading only.
  Result<Exposure> expose(PeerId peer, ConstBytes memory, PostOptions options = {});
  Result<Exposure> expose_list(PeerId peer, std::span<const ConstBytes> list, PostOptions options = {});
  /// As cancel(), but the exposure completes with no error. Gets and puts that are not yet whole fail.
  void end_exposure(const Exposure& exposure);

  /// Fills `room` from the peer's exposed memory, from `offset` on. Errc::denied if that was not given to us. An empty
  /// get asks the peer nothing.
  Result<OpId> post_get(PeerId peer, const Token& token, std::uint64_t offset, Bytes room, PostOptions options = {});
  Result<OpId> post_get_list(PeerId peer, const Token& token, std::uint64_t offset, std::span<const Bytes> list,
                             PostOptions options = {});
  /// Writes `data` there, and completes when all of it has landed. After an error, any of it may land until a later put
  /// succeeds or the exposure completes.
  Result<OpId> post_put(PeerId peer, const Token& token, std::uint64_t offset, ConstBytes data,
                        PostOptions options = {});
  Result<OpId> post_put_list(PeerId peer, const Token& token, std::uint64_t offset, std::span<const ConstBytes> list,
                             PostOptions options = {});

  /// Makes the operation end within about a second, with Errc::cancelled or its real result. If it
  /// had met its other half, that fails too. A stale id is ignored.
  void cancel(OpId op);

  /// Makes progress without sleeping, fills `completions` from the front, and returns how many.
  [[nodiscard]] std::size_t test(std::span<Completion> completions);
  /// As test(), but sleeps until there is a completion or a new arrival, wake() is called, or
  /// `limit` passes. Arrivals left untaken by earlier calls do not end it.
  [[nodiscard]] std::size_t wait(std::span<Completion> completions, std::chrono::nanoseconds limit);
  /// The oldest arrival that test() or wait() has brought in. Leaving them holds their senders back.
  [[nodiscard]] std::optional<Arrival> take_arrival();

  /// Sends now what earlier posts left to share a frame. test() and wait() do this too.
  void flush();
  /// Ends the current wait(), or else the next. Safe from any thread and from a signal handler.
  void wake() const;

  /// For a caller's own event loop: when arm() returns true, sleep until descriptor() is readable.
  /// Either way, call test() next.
  [[nodiscard]] bool arm();
  [[nodiscard]] int descriptor() const;

  [[nodiscard]] Counters counters() const;
  [[nodiscard]] std::vector<PendingOperation> pending() const;

  /// Cancels what is pending, then makes progress until peers have acknowledged every completed
  /// send, for at most `timeout` or `limit`, whichever is less. The error names those that did not.
  /// Afterwards posts fail, and test() still hands out the last completions.
  Result<void> close(std::chrono::nanoseconds limit = std::chrono::nanoseconds::max());

 private:
  friend class core::ClassicPolicy;
  explicit Context(std::unique_ptr<core::Engine> engine);
  std::unique_ptr<core::Engine> engine_;
};

}  // namespace bmi
