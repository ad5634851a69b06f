#include "model/contracts/rig.hpp"

#include <arpa/inet.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <system_error>
#include <thread>

#include "support/process.hpp"

namespace rig {
namespace {

constexpr int patience_ms = std::chrono::milliseconds(test::patience).count();

/// `status` is 0, an error number, or -1 with errno set.
void require(int status, const char* call) {
  if (status != 0) throw std::system_error(status > 0 ? status : errno, std::generic_category(), call);
}

template <class Handle, class Destroy>
Owned<Handle> own(Handle* handle, Destroy destroy, const char* call) {
  require(handle == nullptr ? -1 : 0, call);
  return {handle, destroy};
}

sockaddr_in address_of(std::string host) {
  if (host.empty()) {
    const char* const given = std::getenv("BMI_TEST_LISTEN");
    if (given == nullptr) throw std::runtime_error("BMI_TEST_LISTEN must be ib://ADDRESS:0");
    host = given + std::strlen("ib://");
    host.erase(host.find(':'));
  }
  return {.sin_family = AF_INET, .sin_addr = {inet_addr(host.c_str())}};
}

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

/// That of the port's IPv4 address, on RoCE v2.
ibv_gid_entry roce_gid(const Port& port) {
  const auto size = static_cast<std::uint32_t>(port.query().gid_tbl_len);
  for (std::uint32_t index = 0; index < size; ++index) {
    ibv_gid_entry entry{};
    const bool exists = ibv_query_gid_ex(port.context, port.number, index, &entry, 0) == 0;
    if (exists && entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.raw[0] == 0) return entry;
  }
  throw std::runtime_error("the port has no IPv4 address");
}

}  // namespace

// ---- Ports ----

Port Port::under_test() {
  const auto channel = own(rdma_create_event_channel(), rdma_destroy_event_channel, "rdma_create_event_channel");
  rdma_cm_id* made = nullptr;
  require(rdma_create_id(channel.get(), &made, nullptr, RDMA_PS_TCP), "rdma_create_id");
  const Owned<rdma_cm_id> id(made, rdma_destroy_id);
  // librdmacm keeps its contexts open once it has listed them.
  rdma_free_devices(rdma_get_devices(nullptr));
  sockaddr_in address = address_of({});
  require(rdma_bind_addr(made, generic(address)), "rdma_bind_addr");
  return {id->verbs, id->port_num};
}

Port Port::named(const std::string& hca, std::uint8_t number) {
  int count = 0;
  const auto list = own(rdma_get_devices(&count), rdma_free_devices, "rdma_get_devices");
  for (ibv_context* context : std::span(list.get(), static_cast<std::size_t>(count))) {
    if (context->device->name == hca) return {context, number};
  }
  throw std::runtime_error("there is no HCA " + hca);
}

ibv_port_attr Port::query() const {
  ibv_port_attr attributes{};
  require(ibv_query_port(context, number, &attributes), "ibv_query_port");
  return attributes;
}

ibv_ah_attr Port::path_to(const Port& other) const {
  if (query().link_layer != IBV_LINK_LAYER_ETHERNET) return {.dlid = other.query().lid, .port_num = number};
  const auto index = static_cast<std::uint8_t>(roce_gid(*this).gid_index);
  return {
      .grh = {.dgid = roce_gid(other).gid, .sgid_index = index, .hop_limit = 64}, .is_global = 1, .port_num = number};
}

// ---- Endpoints ----

Endpoint::Endpoint(ibv_qp_type type, Port on, int completions)
    : port(on),
      memory(std::size_t{16} << 10U),
      domain(own(ibv_alloc_pd(port.context), ibv_dealloc_pd, "ibv_alloc_pd")),
      region(register_memory(memory, all_access)),
      channel(own(ibv_create_comp_channel(port.context), ibv_destroy_comp_channel, "ibv_create_comp_channel")),
      queue(own(ibv_create_cq(port.context, completions, this, channel.get(), 0), ibv_destroy_cq, "ibv_create_cq")) {
  ibv_qp_init_attr wanted{.send_cq = queue.get(), .recv_cq = queue.get(), .cap = sizes, .qp_type = type};
  pair = own(ibv_create_qp(domain.get(), &wanted), ibv_destroy_qp, "ibv_create_qp");
  sizes = wanted.cap;
}

ibv_qp_attr Endpoint::attributes_for(const Endpoint& peer) const {
  constexpr std::uint32_t first_psn = 0xfffffe;  // So that it wraps.
  return {.path_mtu = IBV_MTU_1024,
          .qkey = qkey,
          .rq_psn = first_psn,
          .sq_psn = first_psn,
          .dest_qp_num = peer.pair->qp_num,
          .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
          .ah_attr = port.path_to(peer.port),
          .max_rd_atomic = 2,
          .max_dest_rd_atomic = 2,
          .min_rnr_timer = 12,
          .port_num = port.number,
          .timeout = 18,
          .retry_cnt = 6,
          .rnr_retry = 7};
}

int Endpoint::try_move(ibv_qp_state state, ibv_qp_attr attributes, int mask) const {
  attributes.qp_state = state;
  return ibv_modify_qp(pair.get(), &attributes, mask);
}

void Endpoint::bring_to(ibv_qp_state last, const ibv_qp_attr& attributes) const {
  constexpr std::array<int, 4> reliable{0, init_mask | IBV_QP_ACCESS_FLAGS, rtr_mask, rts_mask};
  constexpr std::array<int, 4> datagrams{0, init_mask | IBV_QP_QKEY, IBV_QP_STATE, IBV_QP_STATE | IBV_QP_SQ_PSN};
  for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (next <= pair->state || next > last) continue;
    require(try_move(next, attributes, (pair->qp_type == IBV_QPT_RC ? reliable : datagrams)[next]), "ibv_modify_qp");
  }
}

ibv_qp_state Endpoint::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  require(ibv_query_qp(pair.get(), &attributes, IBV_QP_STATE, &initial), "ibv_query_qp");
  return attributes.qp_state;
}

Owned<ibv_mr> Endpoint::register_memory(std::span<std::byte> bytes, unsigned access) const {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  return own(ibv_reg_mr_iova2(domain.get(), bytes.data(), bytes.size(), address, access), ibv_dereg_mr, "ibv_reg_mr");
}

Owned<ibv_ah> Endpoint::address_of(const Endpoint& peer) const {
  ibv_ah_attr path = port.path_to(peer.port);
  return own(ibv_create_ah(domain.get(), &path), ibv_destroy_ah, "ibv_create_ah");
}

ibv_sge Endpoint::local(std::size_t size) const {
  return {reinterpret_cast<std::uintptr_t>(memory.data()), static_cast<std::uint32_t>(size), region->lkey};
}

ibv_sge Endpoint::remote() const { return {reinterpret_cast<std::uintptr_t>(memory.data()), 0, region->rkey}; }

int Endpoint::try_post(ibv_send_wr request, ibv_sge entry) const {
  if (entry.length > 0) {
    request.sg_list = &entry;
    request.num_sge = 1;
  }
  ibv_send_wr* refused = nullptr;
  return std::abs(ibv_post_send(pair.get(), &request, &refused));
}

int Endpoint::try_receive(ibv_sge entry, std::uint64_t id) const {
  ibv_recv_wr request{.wr_id = id, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  return std::abs(ibv_post_recv(pair.get(), &request, &refused));
}

void Endpoint::post(const ibv_send_wr& request, ibv_sge entry) const {
  require(try_post(request, entry), "ibv_post_send");
}

void Endpoint::receive(ibv_sge entry, std::uint64_t id) const { require(try_receive(entry, id), "ibv_post_recv"); }

std::optional<ibv_wc> Endpoint::poll() const {
  ibv_wc completion{};
  return ibv_poll_cq(queue.get(), 1, &completion) == 1 ? std::optional(completion) : std::nullopt;
}

ibv_wc Endpoint::next_completion() const {
  for (const auto deadline = std::chrono::steady_clock::now() + test::patience;;) {
    if (const auto completion = poll()) return *completion;
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("no completion came");
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

ibv_wc_status Endpoint::outcome_of(const ibv_send_wr& request, ibv_sge entry) const {
  post(request, entry);
  return next_completion().status;
}

void connect(const Endpoint& a, const Endpoint& b) {
  a.bring_to(IBV_QPS_RTS, a.attributes_for(b));
  b.bring_to(IBV_QPS_RTS, b.attributes_for(a));
}

ibv_send_wr send(std::uint64_t id) { return {.wr_id = id, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}; }

ibv_send_wr rdma(ibv_wr_opcode opcode, ibv_sge remote) {
  ibv_send_wr request{.opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {remote.addr, remote.lkey};
  return request;
}

ibv_send_wr datagram(ibv_ah& address, const Endpoint& receiver, std::uint32_t key) {
  ibv_send_wr request = send();
  request.wr.ud = {&address, receiver.pair->qp_num, key};
  return request;
}

bool is_readable(int descriptor, int limit_ms) {
  pollfd wanted{descriptor, POLLIN, 0};
  return ::poll(&wanted, 1, limit_ms) == 1;
}

// ---- rdma_cm ----

Channel::Channel() : channel_(own(rdma_create_event_channel(), rdma_destroy_event_channel, "an rdma_cm channel")) {}

rdma_cm_id* Channel::make_id() {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return ids_.emplace_back(id, rdma_destroy_id).get();
}

void Channel::destroy(const rdma_cm_id* id) {
  std::erase_if(ids_, [&](const auto& own) { return own.get() == id; });
}

void Channel::hand_over(rdma_cm_id* id, Channel& to) {
  require(rdma_migrate_id(id, to.get()), "rdma_migrate_id");
  const auto owner = std::ranges::find(ids_, id, &Owned<rdma_cm_id>::get);
  to.ids_.push_back(std::move(*owner));
  ids_.erase(owner);
}

sockaddr_in Channel::listen(const std::string& host) {
  rdma_cm_id* const id = make_id();
  sockaddr_in address = address_of(host);
  require(rdma_bind_addr(id, generic(address)), "rdma_bind_addr");
  require(rdma_listen(id, 8), "rdma_listen");
  return id->route.addr.src_sin;
}

rdma_cm_id* Channel::route_to(sockaddr_in target, std::optional<std::uint8_t> type_of_service) {
  rdma_cm_id* const id = make_id();
  if (type_of_service) {
    require(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*type_of_service, 1), "rdma_set_option");
  }
  sockaddr_in source = address_of({});
  require(rdma_resolve_addr(id, generic(source), generic(target), patience_ms), "rdma_resolve_addr");
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  require(rdma_resolve_route(id, patience_ms), "rdma_resolve_route");
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

Event Channel::next_event() {
  if (!is_readable(channel_->fd, patience_ms)) throw std::runtime_error("no rdma_cm event came");
  rdma_cm_event* raw = nullptr;
  require(rdma_get_cm_event(get(), &raw), "rdma_get_cm_event");
  const Owned<rdma_cm_event> event(raw, rdma_ack_cm_event);
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) ids_.emplace_back(event->id, rdma_destroy_id);
  const auto* const data = static_cast<const std::byte*>(event->param.conn.private_data);
  return {event->event, event->status, event->id, {data, data + event->param.conn.private_data_len}, event->param.conn};
}

Event Channel::expect(rdma_cm_event_type type) {
  Event event = next_event();
  if (event.type == type) return event;
  throw std::runtime_error(std::string(rdma_event_str(event.type)) + " came in place of " + rdma_event_str(type));
}

rdma_conn_param terms_of(const Endpoint& endpoint, std::span<const std::byte> private_data) {
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(private_data.size()),
          .responder_resources = 2,
          .initiator_depth = 2,
          .retry_count = 6,
          .rnr_retry_count = 7,
          .qp_num = endpoint.pair->qp_num};
}

void make_ready(const Endpoint& endpoint, rdma_cm_id* id) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    require(rdma_init_qp_attr(id, &attributes, &mask), "rdma_init_qp_attr");
    require(endpoint.try_move(state, attributes, mask), "ibv_modify_qp");
  }
}

}  // namespace rig
