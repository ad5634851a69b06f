// One reliable connection on one port. It only joins its parts, each of which has one job:
//
//   LinkState    the life cycle, and the cause of a failure
//   Connection   how the two ends find each other, and tell of their end
//   LinkSetup    from there to a queue pair that is ready
//   QueuePair    the verbs queue pair and its queues
//   FlowControl  frames, and the credits and receives that they need
//   Transfers    pinned regions, READs and WRITEs
//   Liveness     when to probe, and when to give up
#pragma once

#include "ib/link/liveness.hpp"
#include "ib/link/setup.hpp"
#include "ib/link/state.hpp"
#include "ib/link/transfers.hpp"

namespace bmi::ib {

struct LinkLists;

/// The port that a link runs on.
struct LinkPort {
  std::shared_ptr<Adapter> adapter;
  std::uint8_t number = 0;
};

/// What is kept of a link whose path has died: see Quirks::linger_on_dead_path. It touches no memory.
struct LingeringConnection {
  std::shared_ptr<Adapter> adapter;
  Owned<rdma_cm_id> id;  ///< Null for a direct link.
  QueueGroup::ResetPair pair;
  Clock::time_point until;
};

class IbLink final : public method::Link, private CompletionHandler, private ConnectionEvents {
 public:
  /// `info` has the names; the link fills in the rest.
  IbLink(LinkLists& lists, Cache::Client& cache, Clock::duration silence_limit, const LinkTerms& terms, LinkPort port,
         std::unique_ptr<Connection> connection, method::LinkInfo info);
  ~IbLink() override;

  Result<void> accept(const Hello& offer) { return setup_.accept(offer); }
  /// Comes before the next poll.
  void set_events(method::LinkEvents& events) { events_ = &events; }
  [[nodiscard]] Connection& connection() const { return *connection_; }
  [[nodiscard]] Adapter& adapter() const { return *port_.adapter; }
  [[nodiscard]] std::uint8_t port_number() const { return port_.number; }

  // ---- For the core ----

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override;
  void flush() override;
  [[nodiscard]] bool drained() override;
  [[nodiscard]] std::byte* reserve(std::size_t size) override;
  void commit(std::size_t size) override;
  Result<method::Region> pin(ConstBytes bytes, ConstBytes buffer, method::Access access) override {
    return transfers_.pin(bytes, buffer, access);
  }
  void unpin(method::RegionId region) override { transfers_.unpin(region); }
  /// A request that names a key which has been taken back ends the connection.
  [[nodiscard]] bool revoke(method::RegionId /*region*/) override { return false; }
  void read(method::RequestId request, std::span<const method::LocalSegment> into,
            std::span<const method::RemoteSegment> from) override;
  void write(method::RequestId request, std::span<const method::LocalSegment> from,
             std::span<const method::RemoteSegment> into) override;
  void check(Clock::time_point now) override;

  // ---- Only inside the method's poll, as these may raise events ----

  /// After a batch of completions: first grant_credits() for every link that had one, then finish_batch().
  void grant_credits();
  void finish_batch();
  /// Raises on_room() if a send was refused, and there is now room.
  void offer_room();
  /// Raises the frames that had arrived, and then on_failed().
  void report_failure();

  // ---- At any time ----

  /// Tells the peer of credits that no frame has carried. False if that must be tried again.
  [[nodiscard]] bool send_owed_credits();
  void tick(Clock::time_point now);
  /// The next poll reports the first cause.
  void fail(Error cause) { fail(std::move(cause), LinkState::Cause::definite); }

  // ---- When the core is done with it ----

  /// Moves it to LinkLists::retired. It raises no more events.
  void retire();
  /// For a link whose path may be dead, and that is destroyed next: what must outlast it, if anything must.
  [[nodiscard]] std::optional<LingeringConnection> linger(Clock::time_point until);

  /// Checks the link alone, and adds what it holds of its adapter to `usage`.
  void check_invariants(AdapterUsage& usage) const;

 private:
  friend struct LinkLists;
  using Hook = boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  [[nodiscard]] const DeviceLimits& limits() const { return adapter().device().limits(); }
  [[nodiscard]] bool can_send() const { return state_.is_open() && flow_.has_room(); }

  void on_path() override;
  void on_answer(ConstBytes hello) override;
  void on_lost(Error cause) override;
  [[gnu::noinline]] void open();
  [[nodiscard, gnu::noinline]] std::byte* reserve_buffer();
  [[gnu::noinline]] void commit_buffer(std::size_t size);
  [[gnu::cold, gnu::noinline]] void on_post_failed(int error);
  void on_send_refused();
  void transfer(const Transfers::Request& request);
  void on_completion(const ibv_wc& completion) override;
  [[gnu::noinline]] void on_any_completion(const ibv_wc& completion);
  void mark_completed();
  void on_receive(ConstBytes bytes);
  [[gnu::cold, gnu::noinline]] void on_early_frame(ConstBytes payload);
  [[gnu::noinline]] void on_failed_completion(const ibv_wc& completion);
  void post_receives();
  void send_note();
  void send_startup_probe();
  [[gnu::noinline]] void fail(Error cause, LinkState::Cause certainty);

  LinkLists& lists_;
  LinkPort port_;
  method::LinkInfo info_;
  method::LinkEvents* events_ = nullptr;
  LinkState state_;
  Liveness liveness_;
  bool owes_on_room_ = false;

  // These are destroyed from the last to the first, and the order matters. The link's promises end before the queue
  // pair's unused receives are recycled, so that they go back to the pool. The queue pair goes before its connection,
  // and before the regions that the HCA may be using.
  Transfers transfers_;
  std::unique_ptr<Connection> connection_;
  QueuePair pair_;
  FlowControl flow_;
  LinkSetup setup_;

  Hook member_hook_;
  Hook completed_hook_;
  Hook owing_hook_;
  Hook buffer_hook_;
  Hook failed_hook_;
};

/// The links of one context, by what they need of the next poll. A link puts itself on a list, and LinkSet takes it
/// off. A link that is destroyed leaves them all.
struct LinkLists {
  template <IbLink::Hook IbLink::* Member>
  using List = boost::intrusive::list<IbLink, boost::intrusive::member_hook<IbLink, IbLink::Hook, Member>,
                                      boost::intrusive::constant_time_size<false>>;

  // Each link is on one of these two.
  List<&IbLink::member_hook_> active;   ///< The core owns these.
  List<&IbLink::member_hook_> retired;  ///< RetiredLinks owns these.

  List<&IbLink::completed_hook_> completed;  ///< Had a completion in this batch that left work to do.
  List<&IbLink::owing_hook_> owing_credits;
  List<&IbLink::buffer_hook_> awaiting_buffer;  ///< Refused a send because the pool was empty.
  List<&IbLink::failed_hook_> failed;           ///< And not yet reported.

  /// Counts down while credits are owed. A program tends to reply within a few polls, which saves a note.
  unsigned polls_until_notes = 0;
  /// A link has failed for no reason that it knows, which may be that its port went down.
  bool ports_need_scan = false;
};

}  // namespace bmi::ib
