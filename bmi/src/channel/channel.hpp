// The reliable, ordered conversation with one peer, over whatever links it has. It owns the parts
// that do the work, routes operations and frames to them, and gives each its turn in the pump.
#pragma once

#include "bulk/rendezvous.hpp"
#include "channel/echo.hpp"
#include "channel/lifecycle.hpp"
#include "channel/liveness.hpp"
#include "group/placement.hpp"

namespace bmi::core {

class Channel;

/// What channels tell, and ask, the part that knows their peers.
class ChannelEvents {
 public:
  virtual void on_unexpected(Channel& channel, Tag tag, ConstBytes data) = 0;
  virtual void on_addresses(Channel& channel, std::string_view advertisement) = 0;
  virtual void on_links_wanted(const Channel& channel) = 0;
  virtual void on_watched_message(const Channel& channel) = 0;
  /// Must be safe to repeat if it runs out of memory.
  virtual void on_failed(Channel& channel) = 0;
  /// Why the attempts to reach the peer again have failed, if there are any.
  [[nodiscard]] virtual std::string explain_dials(const Channel& channel) const = 0;
  /// Whether the peer's host has refused them. True too if nobody dials it.
  [[nodiscard]] virtual bool are_dials_refused(const Channel& channel) const = 0;

 protected:
  ~ChannelEvents() = default;
};

struct OwingTag;
using OwingHook = TaggedHook<OwingTag>;

/// The lists that channels put themselves on.
struct ChannelLists {
  WorkList<Channel> dirty;
  TaggedList<Channel, OwingTag> owing;  ///< These owe an acknowledgement, but not urgently.
};

/// What the handshakes have settled about the two ends.
struct ChannelEnds {
  const wire::Token peer_identity;
  const std::uint64_t epoch;     ///< Tells this channel from earlier ones with the same peer.
  std::uint64_t peer_epoch = 0;  ///< 0 until a handshake has ended.
  bool same_host = false;
};

class Channel final : public LinkOwner,
                      public ChannelControl,
                      public WorkHook,
                      public OwingHook,
                      public std::enable_shared_from_this<Channel> {
 public:
  Channel(Runtime& runtime, ChannelLists& lists, ChannelEvents& events, const ChannelEnds& settled);

  // ---- Operations ----

  /// Takes a caller's `op`. The first send of a round leaves at once; later ones share frames.
  void post(Op& op);
  /// These do what post() would, in the common case: the channel is steady, and the operation has one buffer
  /// and needs nothing that is not at hand. Otherwise they return null and change nothing. `runtime` is the
  /// channel's own: the caller has it one load sooner.
  [[nodiscard]] inline Op* try_post_receive(Runtime& runtime, PeerId peer, Tag tag, Bytes room, const PostOptions& how);
  template <Op::Kind kind>
  [[nodiscard]] Op* try_post_send(Runtime& runtime, PeerId peer, Tag tag, ConstBytes data, const PostOptions& how);
  /// Takes `op`, and leaves any sending to the pump.
  void submit(Op& op);
  void cancel(Op& op, Error why) override;
  void end_exposure(Op& exposure) override { rendezvous_.exposures().end(exposure, std::nullopt); }
  /// Cancels the operations that were posted with the id `only`, or all.
  void cancel_all(std::optional<PeerId> only, const Error& why);
  void force(Op& op) override;
  [[gnu::cold, gnu::noinline]] void abort_post(Op& op) noexcept override;
  [[nodiscard]] std::string describe_wait(const Op& op) const override;
  [[nodiscard]] bool has_operations() const;
  /// Nothing would be lost if the peer turned out to have restarted.
  [[nodiscard]] bool is_quiet() const { return !has_operations() && stream_.are_messages_delivered(); }
  /// The caller has taken an unexpected message of `size` bytes.
  void on_arrival_taken(std::size_t size);

  // ---- Links ----

  /// `link` has ended its handshake.
  void add_link(Link& link);
  [[nodiscard]] const LinkSet& links() const { return links_; }
  [[nodiscard]] bool is_up() const { return links_.carrier() != nullptr; }
  [[nodiscard]] bool wants_every_rail() const { return rendezvous_.transfers().wants_every_rail(); }
  [[nodiscard]] const Liveness& liveness() const { return liveness_; }

  // ---- Turns ----

  void mark_dirty() override;
  /// Does all that was put off until the methods may be called.
  void pump();
  void tick();
  void acknowledge_now();
  void send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body) override;

  // ---- The end ----

  /// Delivers what was sent, says goodbye and ends, within `timeout`.
  void close();
  /// Keeps the first cause. Operations end at the next pump, after the links are destroyed.
  [[gnu::noinline]] void fail(Error cause);
  [[gnu::cold, gnu::noinline]] void on_out_of_memory() noexcept override;
  [[nodiscard]] bool has_failed() const override { return life_.has_failed(); }
  [[nodiscard]] const Lifecycle& life() const { return life_; }

  [[nodiscard]] const std::string& name() const override { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }
  [[nodiscard]] const Stream& stream() const { return stream_; }
  /// It outlasts the channel's end, with the messages that are still to be received.
  [[nodiscard]] Receiver& receiver() { return receiver_; }

  void check_invariants() const;

  ChannelEnds ends;
  std::vector<PeerId> peers;  ///< The ids that the caller knows it by. Arrivals name the first.
  std::size_t place_in_table = 0;
  Assignment assignment;  ///< In a group, if the group's addresses lead the peer to this context.

 private:
  /// An eager message, and the receive that waits for it.
  struct Prediction {
    [[nodiscard]] std::size_t record_bytes() const { return sizeof(wire::RecordHeader) + message.size(); }

    Op* receive = nullptr;  ///< Null if the record is anything else.
    ConstBytes message;
  };

  void on_frame(Link& link, ConstBytes frame) override;
  void on_room(Link& link) override;
  void on_done(Link& link, method::RequestId request, bool whole) override;
  void on_closed(Link& link) noexcept override;
  void want_links() override { events_.on_links_wanted(*this); }
  void on_watched_message() override { events_.on_watched_message(*this); }

  /// on_frame() with nothing assumed.
  [[gnu::noinline]] void on_any_frame(Link& link, ConstBytes frame);
  /// The records of a frame that goes straight on from the last.
  [[gnu::noinline]] void on_next_records(Link& link, ConstBytes records);
  /// Looks at the first of `records`, and changes nothing.
  [[nodiscard]] Prediction predict(ConstBytes records);
  void take(const Prediction& predicted);
  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_stream_frame(Link& link, wire::FrameKind kind, ConstBytes frame);
  [[nodiscard, gnu::noinline]] bool on_records(std::uint64_t offset, ConstBytes records);
  [[nodiscard, gnu::noinline]] bool on_control_record(const wire::RecordHeader& header, ConstBytes body);
  void note_heard(Link& link, std::size_t size);
  /// Asks for a pump if what has come calls for one.
  [[gnu::noinline]] void after_frame();
  [[gnu::cold, gnu::noinline]] void reject(const Link& link, wire::FrameKind kind, std::size_t size);

  /// What the short ways take for granted.
  [[nodiscard]] bool is_steady() const;
  [[nodiscard]] Op& acquire_plain(Operations& operations, Op::Kind kind, PeerId peer, Tag tag, const PostOptions& how);
  void send_now();
  /// As send_now(), but it fails the channel if memory runs out.
  [[gnu::noinline]] void send_batch() noexcept;
  void move_traffic();
  void advance_stream();
  void choose_carrier();
  void remove_link(Link& link);
  [[gnu::noinline]] void fail_if_peer_left();

  /// Oldest first, within each tag.
  [[nodiscard]] std::vector<Op*> operations();
  /// Ends `op`, wherever it stands. No link may hold a piece of it.
  void end(Op& op, Error why);
  void end_operations();
  void trim();

  Runtime& runtime_;
  ChannelLists& lists_;
  ChannelEvents& events_;
  std::uint64_t sent_in_round_ = 0;  ///< The last round in which a send left at once.
  /// Only ever true while is_steady(). Whatever could change that calls mark_dirty(), which clears it.
  bool steady_ = false;

  Stream stream_;
  Credits credits_;
  LinkSet links_;
  Lifecycle life_{runtime_, *this, links_, stream_};
  Rendezvous rendezvous_{runtime_, *this, credits_};
  Sender sender_{runtime_.operations, stream_, credits_, links_, rendezvous_.sender()};
  Receiver receiver_{runtime_.operations, *this, credits_, rendezvous_.receiver()};
  Echo echo_{runtime_.operations, *this, sender_, receiver_};
  Liveness liveness_{runtime_, *this, links_, stream_};
  std::string name_;
};

inline Op& Channel::acquire_plain(Operations& operations, Op::Kind kind, PeerId peer, Tag tag, const PostOptions& how) {
  Op& op = operations.acquire_plain();
  op.kind = kind;
  op.peer = peer;
  op.tag = tag;
  op.user = how.user;
  op.holder = this;
  return op;
}

Op* Channel::try_post_receive(Runtime& runtime, PeerId peer, Tag tag, Bytes room, const PostOptions& how) {
  if (!steady_ || how.deadline != never || !receiver_.matcher().is_clear() || !runtime.operations.has_free()) {
    return nullptr;
  }
  Op& receive = acquire_plain(runtime.operations, Op::Kind::receive, peer, tag, how);
  receive.memory.assign(room);
  receiver_.post_clear(receive);
  return &receive;
}

template <Op::Kind kind>
Op* Channel::try_post_send(Runtime& runtime, PeerId peer, Tag tag, ConstBytes data, const PostOptions& how) {
  constexpr auto record = kind == Op::Kind::send ? wire::RecordKind::eager : wire::RecordKind::unexpected;
  auto& budget = credits_.of<record>();
  Operations& operations = runtime.operations;
  if (!steady_ || data.size() > links_.small_bytes() || !operations.has_free()) return nullptr;
  if (!budget.covers(cost_of(data.size())) || !stream_.can_append_small(data.size())) return nullptr;
  budget.spend(cost_of(data.size()));
  Op& send = acquire_plain(operations, kind, peer, tag, how);
  send.size = data.size();

  const std::uint64_t round = runtime.clock.round();
  const bool is_first = std::exchange(sent_in_round_, round) != round;
  try {
    if (is_first && stream_.unsent() == 0 && stream_.try_send_small(*links_.carrier(), record, tag, data)) {
      runtime_.operations.complete_plain(send);
      return &send;
    }
  } catch (const std::bad_alloc&) {
    abort_post(send);
    return &send;
  }
  stream_.append_small(record, tag, data);
  sender_.add_leaving(send);
  if (how.deadline != never) runtime_.operations.set_deadline(send, how.deadline);
  if (!is_first && stream_.unsent() < links_.batch_bytes()) {
    lists_.dirty.add(*this);
  } else {
    send_batch();
  }
  return &send;
}

}  // namespace bmi::core
