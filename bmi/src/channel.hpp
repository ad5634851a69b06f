// The reliable, ordered conversation with one peer, over whatever links it has.
//
// channel.cpp moves its traffic; channel_life.cpp has its links coming and going, and its end.
#pragma once

#include "budget.hpp"
#include "echo.hpp"
#include "inbound.hpp"
#include "link.hpp"
#include "outbound.hpp"
#include "stream.hpp"

namespace bmi::core {

struct Peer;

[[nodiscard]] inline std::uint32_t cost_of(std::size_t message_bytes) {
  return static_cast<std::uint32_t>(message_bytes) + wire::message_overhead_bytes;
}

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  static constexpr std::size_t max_links = 32;

  Channel(Engine& owner, const wire::Token& peer_identity, std::uint64_t own_epoch);

  // ---- Operations ----

  /// Takes `op`, and sends nothing yet.
  void submit(Op& op) {
    op.channel = this;
    op.kind == Op::Kind::receive ? inbound.post(op) : outbound_.post(op);
  }
  /// Takes a caller's `op`. The first send of a round leaves at once; later ones share frames.
  void post(Op& op);
  void cancel(Op& op, Error why);
  void cancel_all(std::optional<PeerId> only, const Error& why);
  /// Gives a transfer that is ending a short while to get the peer's word. Then force() is called.
  void start_grace(Op& op);
  void force(Op& op);
  /// Ends `op`, wherever it stands. No link may hold a piece of it.
  void end(Op& op, Error why);
  [[nodiscard]] std::string describe_wait(const Op& op) const;

  // ---- Traffic ----

  void on_frame(Link& link, ConstBytes frame);
  /// Does all that was put off until the methods may be called.
  void pump();
  void mark_dirty();
  void acknowledge_now();
  void send_record(wire::RecordKind kind, std::uint64_t word, ConstBytes body = {});

  template <class B>
  void free_credit(B& budget, std::uint32_t cost) {
    budget.free(cost);
    if (budget.return_due()) mark_dirty();
  }

  [[nodiscard]] std::size_t eager_bytes() const { return eager_bytes_; }
  /// The emptiest link of the best method, if it may ask for another piece.
  [[nodiscard]] Link* link_with_room() const;
  /// `op` is now offered or receiving.
  void begin_transfer(Op& op);
  /// Whether enough bulk data has passed for a link on every rail to be worth its cost.
  [[nodiscard]] bool wants_every_rail() const { return bulk_bytes_ >= (std::uint64_t{1} << 20U); }
  [[nodiscard]] const std::string& last_loss() const { return last_loss_; }

  // ---- Links, and the channel's life ----

  void make_room_for_link() { links_.reserve(links_.size() + 1); }
  void add_link(Link& link);
  /// The link's transport is closed.
  void remove_link(Link& link);
  [[nodiscard]] std::span<Link* const> links() const { return {links_.data(), links_.size()}; }
  [[nodiscard]] const Link* carrier() const { return carrier_; }
  [[nodiscard]] bool is_up() const { return carrier_ != nullptr; }
  /// When the peer was last within reach, while no link is up.
  [[nodiscard]] Clock::time_point down_since() const { return down_since_; }
  /// Nothing would be lost if the peer turned out to have restarted.
  [[nodiscard]] bool is_quiet() const { return !has_operations() && stream.messages_delivered(); }

  /// Returns whether it has just fallen idle, and freed its buffers.
  bool tick();
  /// Delivers what was sent, says goodbye and ends, within `timeout`.
  void close();
  [[nodiscard]] bool is_closing() const { return close_by_ != never; }
  /// Keeps the first cause. Operations end at the next pump, after the links are destroyed.
  [[gnu::noinline]] void fail(Error cause);
  [[nodiscard]] const std::optional<Error>& cause() const { return cause_; }
  [[nodiscard]] const std::string& name() const;

  Engine& engine;
  const wire::Token identity;    ///< The peer's.
  const std::uint64_t epoch;     ///< Tells this channel from earlier ones with the same peer.
  std::uint64_t peer_epoch = 0;  ///< 0 until a handshake has ended.
  bool same_host = false;
  std::vector<Peer*> peers;  ///< The ids that the caller knows it by. Arrivals name the first.

  Stream stream;
  Inbound inbound{*this};
  Budget<wire::eager_budget_bytes> eager_budget;
  Budget<wire::unexpected_budget_bytes> unexpected_budget;
  Budget<wire::offer_budget> offer_budget;

  Hook all;
  Hook dirty;
  Hook owing;  ///< Among those that owe an acknowledgement, but not urgently.

 private:
  [[nodiscard]] bool has_operations() const {
    return !transfers_.empty() || outbound_.has_waiting() || inbound.matcher.has_posted();
  }
  /// Oldest first, within each tag.
  [[nodiscard]] std::vector<Op*> operations();

  [[nodiscard]] bool on_stream_frame(Link& link, wire::FrameKind kind, ConstBytes frame);
  [[nodiscard, gnu::noinline]] bool on_piece_frame(Link& link, wire::FrameKind kind, ConstBytes frame);
  [[nodiscard]] bool on_record(const wire::RecordHeader& header, ConstBytes body);
  [[nodiscard, gnu::noinline]] bool on_control_record(const wire::RecordHeader& header, ConstBytes body);
  [[gnu::noinline]] void reject(const Link& link, wire::FrameKind kind, std::size_t size);
  [[gnu::noinline]] void send_now();
  void return_credits();
  void transmit();
  void advance_stream();

  void choose_carrier();
  void report_loss(const Link& link, bool had_work);
  [[nodiscard]] bool has_peer_hung_up() const;
  void advance_close();
  [[gnu::noinline]] void end_if_peer_closed();
  void end_operations();
  void trim();

  Outbound outbound_{*this};
  Echo echo_;
  List<Op, &Op::in_transfer> transfers_;

  boost::container::small_vector<Link*, 2> links_;
  Link* carrier_ = nullptr;         ///< Carries our side of the stream.
  Link* heard_on_ = nullptr;        ///< Last carried the peer's side, so acknowledgements go there.
  const Link* stuck_on_ = nullptr;  ///< Had no room for any of the stream, or for an acknowledgement, when last tried.
  std::size_t eager_bytes_ = 0;
  std::size_t batch_bytes_ = 0;  ///< Posts share frames until this much waits.
  std::uint64_t round_ = 0;      ///< The engine's round in which a send last left at once.
  std::uint64_t bulk_bytes_ = 0;
  bool must_acknowledge_ = false;

  std::string name_;
  Clock::time_point down_since_;
  std::string last_loss_;  ///< Why the last link broke.
  bool hung_up_ = false;   ///< The peer's host closed that link.
  unsigned lost_links_ = 0;
  Clock::time_point stalled_since_ = never;  ///< When links began to break with nothing acknowledged...
  std::uint64_t stalled_at_ = 0;             ///< ...past this offset.
  Clock::time_point checked_at_;
  std::uint64_t traffic_at_tick_ = 0;
  std::uint64_t traffic_at_rest_ = 0;

  Clock::time_point close_by_ = never;
  bool said_goodbye_ = false;
  std::optional<std::uint64_t> peer_end_;  ///< From the peer's goodbye: where its stream ends.
  std::optional<Error> cause_;
};

}  // namespace bmi::core
