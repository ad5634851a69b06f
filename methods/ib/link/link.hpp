// One reliable connection on one port.
//
// link.cpp moves its traffic; link_life.cpp opens it, watches it and ends it.
#pragma once

#include "ib/connect/connection.hpp"
#include "ib/link/remains.hpp"
#include "ib/queues/adapter.hpp"
#include "ib/queues/credits.hpp"
#include "ib/queues/send_queue.hpp"

namespace bmi::ib {

struct Agenda;

/// Where a link starts.
struct Origin {
  std::shared_ptr<Adapter> adapter;
  std::uint8_t port = 0;
  base::SocketAddress address;
};

class Link final : public method::Link {
 public:
  using Hook = boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
  enum class Role { dialler, listener };

  /// `info` has the names; the link fills in the rest.
  Link(Agenda& agenda, Origin origin, Owned<rdma_cm_id> id, method::LinkInfo info, Role role);
  ~Link() override;

  Result<void> dial(const base::SocketAddress& target, const method::Passwords& passwords);
  Result<void> accept(const Hello& offer, const method::Passwords& passwords);
  /// Comes before the next poll.
  void start(method::LinkEvents& events) { events_ = &events; }
  [[nodiscard]] const Origin& origin() const { return origin_; }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  [[nodiscard]] bool send(ConstBytes head, ConstBytes body) override;
  void flush() override;
  [[nodiscard]] bool drained() override;
  Result<method::Region> pin(ConstBytes bytes, ConstBytes buffer, method::Access access) override;
  void unpin(method::RegionId region) override;
  /// A request that names a key which has been taken back ends the connection.
  [[nodiscard]] bool revoke(method::RegionId /*region*/) override { return false; }
  void read(method::RequestId request, std::span<const method::LocalSegment> into,
            std::span<const method::RemoteSegment> from) override;
  void write(method::RequestId request, std::span<const method::LocalSegment> from,
             std::span<const method::RemoteSegment> into) override;
  void check(Clock::time_point now) override;

  // ---- Inside the method's poll ----

  void on_event(const ConnectionEvent& event);
  void on_bell();
  void on_completion(const ibv_wc& completion);
  /// After a batch of completions: first grant() for every link that had one, then answer().
  void grant();
  void answer();
  void offer_room();
  void raise_failure();

  // ---- At any time ----

  /// Tells the peer of credits that no frame has carried. False if that must be tried again.
  bool settle_debt();
  void tick(Clock::time_point now);
  /// Keeps the first cause, for the next poll to raise.
  void fail(Error cause);
  /// Ends the link for the core. True if it must not be destroyed yet, and so has joined Agenda::parked.
  bool park();
  /// Ends a link whose path may be dead, and gives what must outlast it, if anything must.
  [[nodiscard]] std::optional<Remains> leave_remains(Clock::time_point until);
  /// For a link that has ended: abandons its request once that is safe, and tells whether the driver still has it.
  [[nodiscard]] bool awaits_driver(Clock::time_point now);

  Hook all;
  Hook stirred;
  Hook owing;
  Hook short_of_buffers;
  Hook failed;

 private:
  [[nodiscard]] Device& device() const { return origin_.adapter->device(); }
  [[nodiscard]] FramePool& pool() const { return origin_.adapter->pool(); }

  /// A frame that is taken counts as gone, so none is taken that would have to wait here for a later poll.
  [[nodiscard]] bool has_room() const { return !cause_ && credits_.can_send() && sends_.has_room(); }

  Result<Hello> make_queues();
  Result<void> advance(const ConnectionEvent& event);
  void adopt(const Hello& peer);
  void open();
  void probe() { sends_.add_probe(origin_.adapter->beacon(false), peer_beacon_); }
  void on_error(const ibv_wc& completion);

  void on_receive(ConstBytes bytes);
  void account();
  void hold(const Holding& holding, std::size_t promised);
  template <class Stamp>
  bool send_bare(Stamp stamp);
  void transfer(ibv_wr_opcode opcode, method::RequestId request, std::span<const method::LocalSegment> local,
                std::span<const method::RemoteSegment> remote);

  Agenda& agenda_;
  Origin origin_;
  method::LinkInfo info_;
  Role role_;
  method::Passwords passwords_;
  method::LinkEvents* events_ = nullptr;

  // The HCA may use all of these for as long as the queue pair lives.
  std::vector<Cache::Lease> regions_;  ///< By RegionId.
  std::vector<method::RegionId> free_regions_;
  SendQueue sends_;
  std::optional<ReceiveQueue> own_receives_;
  Connection connection_;
  Owned<ibv_qp> pair_;

  Group* group_ = nullptr;
  ReceiveQueue* receives_ = nullptr;
  std::uint32_t max_request_bytes_ = 0;
  Extent peer_beacon_;
  Credits credits_{0};
  Holding holding_;           ///< As the adapter last heard it.
  std::size_t promised_ = 0;  ///< As the receive queue last heard it.

  bool open_ = false;
  std::uint8_t nudges_left_ = 0;
  bool refused_send_ = false;
  bool sent_since_tick_ = false;
  bool received_since_tick_ = false;
  bool heard_since_check_ = true;
  Clock::time_point sent_at_;
  Clock::time_point received_at_;
  Clock::time_point checked_at_;
  Clock::time_point heard_at_;
  std::optional<Clock::time_point> probed_at_;  ///< Nothing has been heard since.
  std::optional<std::uint64_t> verdict_horizon_;

  std::optional<Error> cause_;
  bool cause_is_vague_ = false;
  bool deaf_ = false;  ///< No further frame may be raised.
};

/// What the links of one context leave for its method to do.
struct Agenda {
  template <Link::Hook Link::* Member>
  using List = boost::intrusive::list<Link, boost::intrusive::member_hook<Link, Link::Hook, Member>,
                                      boost::intrusive::constant_time_size<false>>;

  List<&Link::all> all;
  List<&Link::all> parked;  ///< These the method owns.
  List<&Link::stirred> stirred;
  List<&Link::owing> owing;
  List<&Link::short_of_buffers> short_of_buffers;
  List<&Link::failed> failed;

  bool ports_in_doubt = false;  ///< A link has failed for no reason that it knows.
  int bell = -1;                ///< An eventfd. When it is written to, every link gets on_bell().
  Clock::duration silence_limit{};
};

}  // namespace bmi::ib
