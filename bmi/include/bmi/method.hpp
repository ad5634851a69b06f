// The seam between the core and a method. A method only moves bytes: it knows no tags, no retries
// and no other link.
//
// A Method and its Links are used by one thread at a time. No call waits for the network. Events
// are raised only inside Method::poll(), and the core calls nothing of the method's from inside
// an event, except Link::info(). So a failure that another call runs into is kept for the next poll.
//
// No call throws anything but std::bad_alloc. The core then destroys the link or, after poll() or
// tick(), all the method's links.
#pragma once

#include <algorithm>
#include <array>
#include <bmi/address.hpp>
#include <bmi/counters.hpp>
#include <bmi/diagnose.hpp>
#include <bmi/options.hpp>
#include <bmi/result.hpp>
#include <bmi/types.hpp>
#include <memory>
#include <string>
#include <vector>

namespace bmi::method {

/// Rises with any change to a type that crosses this interface, Options and MethodSurvey among them.
inline constexpr std::uint32_t interface_version = 2;

/// Every link carries frames of at least this size.
inline constexpr std::size_t min_frame_bytes = 2000;
/// The most segments on either side of one read or write, and the most bytes.
inline constexpr std::size_t max_segments = 32;
inline constexpr std::size_t max_request_bytes = std::size_t{1} << 20;

/// How long a link's transport may leave us unanswered before the link counts as dead.
[[nodiscard]] inline std::chrono::milliseconds silence_limit(const Options& options) {
  return std::clamp(options.timeout / 2, std::chrono::milliseconds{1000}, std::chrono::milliseconds{2500});
}

enum class RegionId : std::uint64_t {};   ///< Chosen by the link.
enum class RequestId : std::uint64_t {};  ///< Chosen by the core.

/// What a region is pinned for.
enum class Access {
  write_source,  ///< We write from it.
  read_target,   ///< We read into it.
  peer_reads,
  peer_writes,
};

struct Region {
  RegionId id{};
  std::uint64_t address = 0;  ///< Of its first byte, as the peer must name it. For peer_* access.
  std::uint64_t key = 0;
};

struct LocalSegment {
  Bytes bytes;  ///< Inside `region`. Never written to if that is a write_source.
  RegionId region{};
};

/// Comes from the peer: a wrong one may fail the link, and must do no other harm.
struct RemoteSegment {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
  std::uint32_t size = 0;
};

/// How bulk data crosses a link in one direction. Both ends must agree.
enum class Bulk {
  frames,          ///< It does not: the core copies it through frames.
  sender_writes,   ///< The receiver pins for peer_writes, and the sender calls write().
  receiver_reads,  ///< The sender pins for peer_reads, and the receiver calls read().
};

struct LinkInfo {
  std::string device;  ///< The rail, as Route and RailCounters name it.
  Address local;       ///< On an accepted link, exactly the dialler's `remote`: the handshake compares them.
  Address remote;
  std::size_t frame_bytes = min_frame_bytes;  ///< The most that send() takes.
  std::size_t eager_bytes = 0;                ///< Up to here, frames beat a read or a write.
  std::size_t batch_bytes = 65536;            ///< Sends in a row share frames until this much waits.
  Bulk inbound = Bulk::frames;                ///< For messages that this end receives.
  Bulk outbound = Bulk::frames;               ///< For messages that it sends.
  /// While both ends poll without pause, frames beat `outbound` at any size. The core then uses whichever suits.
  bool frames_can_win = false;
  /// The settings leave this rail out, so the link serves only to learn the listener's addresses.
  bool introduction_only = false;
  /// The speed of the slower of the two ports, or of ours if the other is not known. 0 if neither is.
  double gigabits = 0;
};

class LinkEvents {
 public:
  /// The link can send, and its info() is final. On a new link the dialler sends first.
  virtual void on_open() = 0;
  /// Frames arrive whole, in order, and after any earlier write on this link has landed. The bytes
  /// are lent for the call. The core reads each byte once, so they may lie in shared memory.
  virtual void on_frame(ConstBytes frame) = 0;
  /// A frame that was refused may now be taken. It is owed even if another frame has been taken since.
  virtual void on_room() = 0;
  /// A read has landed, or a write no longer needs its source. `whole` is false only for a read of
  /// which either end revoked a region; any other failure fails the link.
  virtual void on_done(RequestId request, bool whole) = 0;
  /// The last event, raised after the frames that had arrived. The core then destroys the link.
  /// Errc::refused asserts that the listener is gone for good; Errc::timed_out, that the transport
  /// was silent for silence_limit(); Errc::peer_lost, that the other host closed, reset or rejected the link.
  virtual void on_failed(Error cause) = 0;

 protected:
  ~LinkEvents() = default;
};

/// One connection on one rail. Destroying it closes it, without waiting for the peer: its requests
/// end, its regions are unpinned, and nothing touches our memory through it again.
class Link {
 public:
  virtual ~Link() = default;

  [[nodiscard]] virtual const LinkInfo& info() const = 0;

  /// Takes a copy of the frame `head` + `body`, which is never empty, or refuses it for lack of room.
  [[nodiscard]] virtual bool send(ConstBytes head, ConstBytes body) = 0;
  /// As send(), for a frame of bulk data. A link may refuse it sooner, to keep room for the other frames.
  [[nodiscard]] virtual bool send_bulk(ConstBytes head, ConstBytes body) { return send(head, body); }
  /// Starts all that send(), read() and write() have taken. Until then they may hold it back.
  virtual void flush() = 0;
  /// Whether the frames taken so far would still reach the peer if the link were destroyed now.
  [[nodiscard]] virtual bool drained() = 0;

  // The next two save a small message a copy and a call. A link may do without them.

  /// Lends room in which the core builds a frame of `size` bytes, at most `frame_bytes`. The next call on
  /// any link of the method is this link's commit(). After null the core uses send(), so no on_room() is owed.
  [[nodiscard]] virtual std::byte* reserve(std::size_t /*size*/) { return nullptr; }
  /// Does what send() and flush() would, for the frame that reserve() made room for.
  virtual void commit(std::size_t /*size*/) {}

  // A link whose info() says Bulk::frames both ways needs none of the next five.

  /// Makes `bytes` usable until unpin(). They lie in `buffer`, the rest of which is likely to be
  /// asked for next. After a failure the core copies through frames instead.
  virtual Result<Region> pin(ConstBytes /*bytes*/, ConstBytes /*buffer*/, Access /*access*/) {
    return Error{Errc::unavailable, "the method has only frames"};
  }
  /// Called once no request uses the region and the peer has finished with it, or after revoke().
  virtual void unpin(RegionId /*region*/) {}
  /// Ends all use of the region's memory now, by either end, if that can be done without harm to
  /// the link. Requests that use it still end with on_done(), and a write still sends the bytes
  /// that the region held. After `false` the core waits, or destroys the link.
  [[nodiscard]] virtual bool revoke(RegionId /*region*/) { return false; }

  /// The two sides hold the same number of bytes, and no empty segment. The lists are lent for the
  /// call. The link queues what it cannot start; the core bounds how much that is.
  virtual void read(RequestId /*request*/, std::span<const LocalSegment> /*into*/,
                    std::span<const RemoteSegment> /*from*/) {}
  virtual void write(RequestId /*request*/, std::span<const LocalSegment> /*from*/,
                     std::span<const RemoteSegment> /*into*/) {}

  /// Probes an open link, and fails it if the transport has been silent for silence_limit(). A peer
  /// that merely does not poll is alive. Called just after a poll: up to four times a second while
  /// work is pending, once as the link falls idle, and then a few times in each `timeout`.
  virtual void check(Clock::time_point /*now*/) {}
};

/// What only holders of the secret know about one listening address; zeros where there is no secret.
/// A method needs them only if being connected gives a stranger a hold on memory before the handshake.
struct Passwords {
  using Word = std::array<std::uint8_t, 16>;
  Word dialler{};   ///< Sent with the request for a link.
  Word listener{};  ///< Sent back, and only to a dialler that knew its own.
};

inline constexpr unsigned max_links_per_rail = 8;

/// Whether a speed is so far above another that it outweighs all else in the choice of a rail. 0 is unknown.
[[nodiscard]] constexpr bool is_much_faster(double gigabits, double than) { return than > 0 && gigabits > 2 * than; }

/// What an attempt on a route is like, which sets the pace of the core's attempts.
enum class Dialling {
  ordinary,
  /// It may lead nowhere, with no error to say so, and costs little until it is answered.
  speculative,
  /// It asks a service that the whole cluster shares, such as InfiniBand's subnet manager.
  costly,
};

/// Names the context that dials. A group of contexts gives all links with one id to the same member.
enum class DiallerId : std::uint64_t {};

/// One way to reach a peer.
struct Route {
  std::string device;
  Address remote;
  bool introduction_only = false;  ///< As in LinkInfo. Dialled only when no other route serves.
  Passwords passwords{};           ///< Filled in by the core, for connect().
  double gigabits = 0;             ///< Of the local port. 0 if unknown.
  unsigned links = 1;              ///< How many it takes to fill the rail, unless Options::links_per_rail says.
  Dialling dialling = Dialling::ordinary;
  DiallerId dialler{};  ///< Ours. Filled in by the core, for connect().
};

struct RuledOut {
  std::string device;  ///< Empty if the reason holds for every rail.
  Address remote;
  std::string reason;  ///< With its remedy.
};

struct RoutePlan {
  std::vector<Route> routes;  ///< Best first. The core keeps to one route on each device.
  std::vector<RuledOut> ruled_out;
};

class Acceptor {
 public:
  /// Takes a link that a peer dialled, and returns where its events go, starting with on_open().
  virtual LinkEvents& accept(std::unique_ptr<Link> link) = 0;
  /// Those of a link whose LinkInfo::local will be `local`.
  [[nodiscard]] virtual Passwords passwords(const Address& local) const = 0;

 protected:
  ~Acceptor() = default;
};

/// A connection that a group's listener has taken, on its way to the context that will make a link of it. It uses
/// nothing of the Method that took it, and any thread may destroy it, which turns the dialler away.
class Incoming {
 public:
  virtual ~Incoming() = default;
};

/// Chooses the context for each connection to a group.
class Dispatcher {
 public:
  virtual void dispatch(DiallerId dialler, std::unique_ptr<Incoming> connection) = 0;

  /// For a method that does not carry Route::dialler itself: this many bytes of a link's first frame name the dialler.
  static constexpr std::size_t naming_bytes = 31;
  /// Any bytes give some id, even too few.
  [[nodiscard]] virtual DiallerId dialler_of(ConstBytes first_frame) const = 0;

 protected:
  ~Dispatcher() = default;
};

enum class Scan {
  busy,  ///< Look where traffic lately was, as cheaply as possible: the context is spinning.
  all,   ///< descriptor() may be readable: look at all that can make it so.
};

/// A method's state in one context. It outlives its links. Addresses that cross this interface
/// have a port, and for a host an IP address or one that is_own_host(); listen() also takes "*".
class Method {
 public:
  virtual ~Method() = default;

  /// Errc::unreachable says that the host lacks the address. The core then tries again, also after dispatch_to().
  virtual Result<void> listen(const Address& address) = 0;
  /// Where peers can reach us now. Asked again every few seconds.
  [[nodiscard]] virtual std::vector<Address> addresses() = 0;
  /// What peers are told in the handshake: addresses(), and any that are of use only to a peer.
  [[nodiscard]] virtual std::vector<Address> advertised() { return addresses(); }
  /// Whether `host` is in a form of the method's own, and so is neither a name to look up nor an IP address.
  [[nodiscard]] virtual bool is_own_host(std::string_view /*host*/) const { return false; }

  /// Asked again every few seconds while the core wants more links, so it should be cheap.
  [[nodiscard]] virtual RoutePlan plan(std::span<const Address> remote) = 0;
  /// Starts to dial. The core bounds how long that may take.
  virtual Result<std::unique_ptr<Link>> connect(const Route& route, LinkEvents& events) = 0;
  /// Takes a link that the core is done with; `why` is `unreachable` or `timed_out` if its path may be dead. If
  /// destroying it would wait for the network, the method may keep it for now, provided that it raises no event and
  /// touches no caller's memory.
  virtual void retire(std::unique_ptr<Link> /*link*/, Errc /*why*/) noexcept {}

  // A group has one Method that only listens, on a thread of its own, and one in each context that never does.

  /// Makes this the one that listens: poll() hands each connection to `dispatcher`, which outlives it, in place of
  /// Acceptor::accept(). It comes before any poll. False if the method cannot serve a group.
  [[nodiscard]] virtual bool dispatch_to(Dispatcher& /*dispatcher*/) { return false; }
  /// Accepts what the listening Method has dispatched, as if this one had listened. Like poll(), it may raise events.
  virtual void adopt(std::unique_ptr<Incoming> /*connection*/, Acceptor& /*acceptor*/) {}

  /// Raises a bounded batch of events. Returns whether anything happened.
  virtual bool poll(Scan scan, Acceptor& acceptor) = 0;
  /// Makes descriptor() readable when there is next something to poll. Returns false if there
  /// already is. The core polls and arms again after any call that may have made work.
  [[nodiscard]] virtual bool arm() = 0;
  [[nodiscard]] virtual int descriptor() const = 0;
  /// For housekeeping, such as following ports that come and go. Called up to four times a second.
  virtual void tick(Clock::time_point /*now*/) {}
};

/// A method's state in the process. It is safe from any thread, and is never unloaded.
class Plugin {
 public:
  struct Traits {
    std::uint16_t default_port = 0;
    /// Reaches only this host. A context that listens anywhere also listens here, on a free port.
    bool host_local = false;
  };
  [[nodiscard]] virtual Traits traits() const = 0;

  /// Errc::unavailable lets the context go on without the method; any other error fails it.
  /// `options` outlives the Method.
  virtual Result<std::unique_ptr<Method>> open(const Options& options) = 0;
  [[nodiscard]] virtual MethodSurvey survey(const Options& options) = 0;

  /// `memory` keeps its pages until forget(): it is an arena of the pool, or a Registration.
  virtual void keep(ConstBytes /*memory*/) {}
  /// Runs in destructors, so it must not throw. It may name memory for which keep() failed.
  virtual void forget(ConstBytes /*memory*/) {}
  [[nodiscard]] virtual CacheCounters cache_counters() { return {}; }

 protected:
  ~Plugin() = default;
};

}  // namespace bmi::method

/// Makes a library the method NAME, if it is called libbmi-NAME.so. `Type` is its Plugin.
#define BMI_METHOD_PLUGIN(Type)                                                                       \
  extern "C" BMI_EXPORT std::uint32_t bmi_method_version() { return bmi::method::interface_version; } \
  extern "C" BMI_EXPORT bmi::method::Plugin* bmi_method_plugin() {                                    \
    static bmi::method::Plugin* const plugin = std::make_unique<Type>().release();                    \
    return plugin;                                                                                    \
  }
