// rdma_cm for reliable connections whose queue pairs the program makes and moves itself.
// Calls return 0 or an error number.
#pragma once

#include "model/adapter/cm_objects.hpp"
#include "model/adapter/handles.hpp"
#include "model/adapter/hardware.hpp"

namespace model {

class ConnectionManager {
 public:
  /// `context_of` gives the context that librdmacm keeps open for an HCA.
  ConnectionManager(Hardware& hardware, std::function<ibv_context*(Hca&)> context_of)
      : hardware_(hardware), context_of_(std::move(context_of)) {}

  Handles<CmChannel> channels{"rdma_cm channel"};
  Handles<CmId> ids{"rdma_cm id"};

  void destroy(CmChannel& channel);
  CmId& create_id(rdma_event_channel& channel, void* user);
  void destroy(CmId& id);
  /// The events of `id` that are yet to be read go with it.
  void migrate(CmId& id, CmChannel& channel);

  /// Null if there is none, and the channel does not block.
  [[nodiscard]] rdma_cm_event* take_event(CmChannel& channel, std::unique_lock<std::mutex>& lock);
  void acknowledge(rdma_cm_event* event);

  [[nodiscard]] int bind(CmId& id, const sockaddr* address);
  [[nodiscard]] int listen(CmId& id, int backlog);
  [[nodiscard]] int resolve_address(CmId& id, const sockaddr* source, const sockaddr* target, int limit_ms);
  [[nodiscard]] int resolve_route(CmId& id);
  [[nodiscard]] int connect(CmId& id, const rdma_conn_param& offer);
  [[nodiscard]] int accept(CmId& id, const rdma_conn_param& offer);
  [[nodiscard]] int reject(CmId& id, const void* private_data, std::size_t size);
  [[nodiscard]] int establish(CmId& id);
  [[nodiscard]] int disconnect(CmId& id);
  /// Fills in what a queue pair needs to reach `attributes.qp_state`.
  [[nodiscard]] int describe_transition(const CmId& id, ibv_qp_attr& attributes, int& mask);

 private:
  using State = CmId::State;
  using Bytes = std::vector<std::byte>;

  [[nodiscard]] bool is_taken(const base::SocketAddress& address) const;
  void attach(CmId& id, Port& port);
  [[nodiscard]] int adopt_offer(CmId& id, const rdma_conn_param& offer, std::size_t max_private_bytes);
  void notify(CmId& id, rdma_cm_event_type type, int status = 0, Bytes private_data = {});

  /// Runs `arrive` once the message gets through, and tries again as the kernel does until then.
  void send_reliably(CmId& from, std::function<void()> arrive, unsigned attempt = 0);
  /// One attempt, which outlives its sender. `arrive` runs only if the peer's id still exists.
  void send_once(const CmId& from, std::function<void(CmId&)> arrive);
  void send_rejection(CmId& from, int reason, Bytes private_data);
  void send_disconnect(const CmId& from);
  [[nodiscard]] CmId* find(std::uint64_t serial) const;

  void on_request(CmId& dialler, const Bytes& private_data);
  void on_reply(CmId& acceptor, const Bytes& private_data);
  void on_disconnect(CmId& id);

  Hardware& hardware_;
  std::function<ibv_context*(Hca&)> context_of_;
  Handles<CmEvent> events_{"rdma_cm event"};  ///< Those that the program has yet to acknowledge.
  std::uint64_t next_serial_ = 1;
  std::uint16_t next_port_number_ = 0;
};

}  // namespace model
