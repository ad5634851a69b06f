// The reliable, ordered conversation with one peer, over whatever links it has. It owns the parts
// that do the work, routes operations and frames to them, and gives each its turn in the pump.
#pragma once

#include "bulk/rendezvous.hpp"
#include "channel/echo.hpp"
#include "channel/lifecycle.hpp"
#include "channel/liveness.hpp"

namespace bmi::core {

class Channel;

/// What channels tell, and ask, the part that knows their peers.
class ChannelEvents {
 public:
  virtual void on_unexpected(Channel& channel, Tag tag, ConstBytes data) = 0;
  virtual void on_addresses(Channel& channel, std::string_view advertisement) = 0;
  virtual void on_links_wanted(const Channel& channel) = 0;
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
  /// Takes `op`, and leaves any sending to the pump.
  void submit(Op& op);
  void cancel(Op& op, Error why) override;
  /// Cancels the operations that were posted with the id `only`, or all.
  void cancel_all(std::optional<PeerId> only, const Error& why);
  void force(Op& op) override;
  void abort_post(Op& op) noexcept override;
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
  [[gnu::cold]] void on_out_of_memory() noexcept override;
  [[nodiscard]] bool has_failed() const override { return life_.has_failed(); }
  [[nodiscard]] const Lifecycle& life() const { return life_; }

  [[nodiscard]] const std::string& name() const override { return name_; }
  void set_name(const std::string& name) { name_ = name; }
  [[nodiscard]] const Stream& stream() const { return stream_; }
  /// It outlasts the channel's end, with the messages that are still to be received.
  [[nodiscard]] Receiver& receiver() { return receiver_; }

  void check_invariants() const;

  ChannelEnds ends;
  std::vector<PeerId> peers;  ///< The ids that the caller knows it by. Arrivals name the first.

 private:
  void on_frame(Link& link, ConstBytes frame) override;
  void on_room(Link& link) override;
  void on_done(Link& link, method::RequestId request, bool whole) override;
  void on_closed(Link& link) noexcept override;
  void want_links() override { events_.on_links_wanted(*this); }

  // Each returns false if the peer has broken the protocol.
  [[nodiscard]] bool on_stream_frame(Link& link, ConstBytes frame);
  [[nodiscard, gnu::noinline]] bool on_other_frame(Link& link, wire::FrameKind kind, ConstBytes frame);
  [[nodiscard]] bool on_record(const wire::RecordHeader& header, ConstBytes body);
  [[nodiscard, gnu::noinline]] bool on_control_record(const wire::RecordHeader& header, ConstBytes body);
  void after_stream_header(const wire::StreamHeader& header);
  [[gnu::noinline]] void reject(const Link& link, wire::FrameKind kind, std::size_t size);

  [[gnu::noinline]] void send_now();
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

  Stream stream_;
  Credits credits_;
  LinkSet links_;
  Lifecycle life_{runtime_, *this, links_, stream_};
  Rendezvous rendezvous_{runtime_, *this};
  Sender sender_{runtime_.operations, stream_, credits_, links_, rendezvous_.sender()};
  Receiver receiver_{runtime_.operations, *this, credits_, rendezvous_.receiver()};
  Echo echo_{runtime_.operations, *this, sender_, receiver_};
  Liveness liveness_{runtime_, *this, links_, stream_};
  std::string name_;
};

}  // namespace bmi::core
