// Bare verbs and rdma_cm for tests, on whichever library the program has loaded. Whatever goes wrong throws.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rig {

template <class Handle>
using Owned = std::unique_ptr<Handle, std::function<void(Handle*)>>;

inline constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
inline constexpr std::uint32_t qkey = 0x1234;
inline constexpr std::uint32_t queue_depth = 8;

inline constexpr int init_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
inline constexpr int rtr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
inline constexpr int rts_mask =
    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

struct Port {
  /// The one that has the address in BMI_TEST_LISTEN.
  [[nodiscard]] static Port under_test();
  [[nodiscard]] static Port named(const std::string& hca, std::uint8_t number = 1);

  [[nodiscard]] ibv_port_attr query() const;
  [[nodiscard]] ibv_ah_attr path_to(const Port& other) const;

  ibv_context* context = nullptr;  ///< librdmacm's, which is never closed.
  std::uint8_t number = 1;
};

/// A queue pair in RESET, with a domain, a completion queue and registered memory of its own.
class Endpoint {
 public:
  explicit Endpoint(ibv_qp_type type = IBV_QPT_RC, Port on = Port::under_test(), int completions = 4 * queue_depth);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() = default;

  /// All that any state needs in order to talk to `peer`.
  [[nodiscard]] ibv_qp_attr attributes_for(const Endpoint& peer) const;
  [[nodiscard]] int try_move(ibv_qp_state state, ibv_qp_attr attributes, int mask) const;
  /// Goes through each state after the present one, up to `last`.
  void bring_to(ibv_qp_state last, const ibv_qp_attr& attributes) const;
  [[nodiscard]] ibv_qp_state state() const;

  [[nodiscard]] Owned<ibv_mr> register_memory(std::span<std::byte> bytes, unsigned access) const;
  [[nodiscard]] Owned<ibv_ah> address_of(const Endpoint& peer) const;
  /// The first `size` bytes of `memory`.
  [[nodiscard]] ibv_sge local(std::size_t size) const;
  [[nodiscard]] ibv_sge remote() const;

  /// These return 0 or an error number. A request with no bytes has no entry.
  [[nodiscard]] int try_post(ibv_send_wr request, ibv_sge entry) const;
  [[nodiscard]] int try_receive(ibv_sge entry, std::uint64_t id = 0) const;
  void post(const ibv_send_wr& request, ibv_sge entry) const;
  void receive(ibv_sge entry, std::uint64_t id = 0) const;

  [[nodiscard]] std::optional<ibv_wc> poll() const;
  [[nodiscard]] ibv_wc next_completion() const;
  /// Posts a request, and waits for the next completion.
  [[nodiscard]] ibv_wc_status outcome_of(const ibv_send_wr& request, ibv_sge entry) const;

  Port port;
  std::vector<std::byte> memory;
  ibv_qp_cap sizes{queue_depth, queue_depth, 1, 1, 32};
  Owned<ibv_pd> domain;
  Owned<ibv_mr> region;
  Owned<ibv_comp_channel> channel;
  Owned<ibv_cq> queue;
  Owned<ibv_qp> pair;
};

/// Brings both to RTS.
void connect(const Endpoint& a, const Endpoint& b);

// Signalled requests.
[[nodiscard]] ibv_send_wr send(std::uint64_t id = 0);
[[nodiscard]] ibv_send_wr rdma(ibv_wr_opcode opcode, ibv_sge remote);
[[nodiscard]] ibv_send_wr datagram(ibv_ah& address, const Endpoint& receiver, std::uint32_t key = qkey);

/// Whether `descriptor` becomes readable within that time.
[[nodiscard]] bool is_readable(int descriptor, int limit_ms);

struct Event {
  rdma_cm_event_type type;
  int status;
  rdma_cm_id* id;
  std::vector<std::byte> private_data;
  rdma_conn_param terms;
};

/// An rdma_cm channel, and the ids that are made on it or arrive on it.
class Channel {
 public:
  Channel();

  /// By default on the address in BMI_TEST_LISTEN.
  [[nodiscard]] sockaddr_in listen(const std::string& host = {});
  /// An id whose route is resolved.
  [[nodiscard]] rdma_cm_id* route_to(sockaddr_in target, std::optional<std::uint8_t> type_of_service = {});
  [[nodiscard]] Event next_event();
  Event expect(rdma_cm_event_type type);
  void destroy(const rdma_cm_id* id);
  /// With rdma_migrate_id().
  void hand_over(rdma_cm_id* id, Channel& to);

  [[nodiscard]] rdma_event_channel* get() const { return channel_.get(); }

 private:
  rdma_cm_id* make_id();

  Owned<rdma_event_channel> channel_;
  std::vector<Owned<rdma_cm_id>> ids_;
};

[[nodiscard]] rdma_conn_param terms_of(const Endpoint& endpoint, std::span<const std::byte> private_data = {});
/// Brings the queue pair to RTS along the id's path.
void make_ready(const Endpoint& endpoint, rdma_cm_id* id);

}  // namespace rig
