// What a test can ask of the model adapter, and do to it. Any thread may call these.
// A port is named as the ib method names it: "mlx5_0", or "mlx4_0:2" if its HCA has several. A wrong name aborts.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace model {

// ---- Observing ----

struct Counters {
  // Since reset_counters().
  std::uint64_t doorbells = 0;  ///< Calls of ibv_post_send().
  std::uint64_t sends = 0;      ///< These three are requests posted to RC queue pairs.
  std::uint64_t reads = 0;
  std::uint64_t writes = 0;
  std::uint64_t largest_send_bytes = 0;
  std::uint64_t datagrams = 0;
  std::uint64_t datagrams_dropped = 0;              ///< For any reason.
  std::uint64_t timeouts = 0;                       ///< Attempts at an RC request that got no answer.
  std::uint64_t connection_requests = 0;            ///< Calls of rdma_connect().
  std::uint64_t path_queries = 0;                   ///< Calls of rdma_resolve_route() on InfiniBand.
  std::uint64_t port_queries = 0;                   ///< Calls of ibv_query_port().
  std::map<std::string, std::uint64_t> bytes_sent;  ///< Payload, by port. Every port has an entry.
  std::map<std::string, std::uint64_t> bytes_received;

  // What exists now.
  std::size_t queue_pairs = 0;  ///< RC and UD.
  std::size_t address_handles = 0;
  std::size_t regions = 0;
  std::size_t pinned_regions = 0;  ///< See pin_pages().
  std::size_t locked_bytes = 0;
};

/// What an RC queue pair was given.
struct Connection {
  std::uint32_t number = 0;
  std::string port;
  std::string peer_port;  ///< Empty if its path leads nowhere just now.
  bool by_rdma_cm = false;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  std::optional<std::uint8_t> type_of_service;  ///< RDMA_OPTION_ID_TOS of its id, or of that id's listener.
  std::uint16_t pkey = 0;
  std::uint8_t gid_index = 0;
  std::optional<std::uint32_t> ece;  ///< The options of the last ibv_set_ece().
  std::uint32_t inline_bytes_asked = 0;
  std::uint64_t bytes_posted = 0;
};

[[nodiscard]] std::string profile_name();
[[nodiscard]] std::vector<std::string> port_names();
[[nodiscard]] Counters counters();
void reset_counters();
/// The RC queue pairs that are in RTR or RTS, by HCA and then by age.
[[nodiscard]] std::vector<Connection> connections();
/// The numbers of the UD queue pairs that are in RTS, in the same order.
[[nodiscard]] std::vector<std::uint32_t> datagram_queues();
/// The interrupt vector of each completion queue that exists, by HCA, in ascending order.
[[nodiscard]] std::map<std::string, std::vector<int>> completion_vectors();

// ---- Acting ----

/// Every port starts on fabric 0. Nothing that a program can read tells fabrics apart.
void move_to_fabric(std::string_view port, int fabric);
/// Changes sysfs and the carrier of the port's interface, and raises the asynchronous event.
void set_port_up(std::string_view port, bool up);
/// A port whose cable is cut stays active, and reaches nothing, not even itself.
void set_cable_cut(std::string_view port, bool cut);
void set_lid(std::string_view port, std::uint16_t lid);
/// Replaces the port's partition table. Its IPoIB interface is in the first partition.
void set_pkeys(std::string_view port, const std::vector<std::uint16_t>& pkeys);
/// Changes only what the port reports.
void set_gigabits(std::string_view port, unsigned gigabits);
/// From now on this port answers ARP for every address of its subnet, as it may without `arp_ignore`.
void answer_arp_from(std::string_view port);
/// `share` is from 0 to 1.
void drop_datagrams(double share);
/// Puts each of datagram_queues() in the error state.
void fail_datagram_queues();
/// As after setuid(): each call on an rdma_cm channel that is open now, or on its ids, fails with EACCES.
void change_credentials();
/// Later registrations hold on to their pages, so one that has gone stale moves the wrong bytes.
/// False if this host forbids io_uring, which does the pinning. It passes over memory that is read-only or a
/// file's, and whatever exceeds the user's real `ulimit -l`, which is often 8 MiB.
[[nodiscard]] bool pin_pages();

/// A violation aborts the program, unless this is called. It then has the effect that it has on hardware.
void tolerate_violations();
/// Those that were tolerated since the last call.
[[nodiscard]] std::vector<std::string> take_violations();

/// Undoes every action above but fail_datagram_queues() and change_credentials(), and resets the counters.
void restore();

}  // namespace model
#pragma GCC visibility pop
