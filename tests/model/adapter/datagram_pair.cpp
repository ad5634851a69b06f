#include "model/adapter/datagram_pair.hpp"

#include "model/adapter/routing_header.hpp"

namespace model {

void DatagramPair::ring_doorbell() {
  if (scheduled_ || requests.empty()) return;
  scheduled_ = true;
  hardware().scheduler.after(hardware().scheduler.lag(), static_cast<QueuePair*>(this), [this] { transmit(); });
}

void DatagramPair::transmit() {
  scheduled_ = false;
  Request& request = requests.front();
  Violations& violations = hardware().violations;
  if (const auto fault = hardware().memory.fault_in(request.local, *pd, Memory::Use::local_read)) {
    request.status = violations.refuse(IBV_WC_LOC_PROT_ERR, "a datagram's source: {}", *fault);
  } else if (request.size > bytes_of(port().mtu)) {
    request.status = violations.refuse(IBV_WC_LOC_LEN_ERR, "a datagram of {} bytes exceeds the MTU", request.size);
  } else if (request.path.port_num != port().number) {
    request.status = violations.refuse(IBV_WC_LOC_QP_OP_ERR, "a datagram's address handle is for another port");
  } else {
    port().bytes_sent += request.size;
    DatagramPair* const receiver = find_receiver(request);
    if (receiver != nullptr && receiver->claim_receive()) {
      deliver(request, *receiver);
    } else {
      ++hardware().counters.datagrams_dropped;
    }
  }
  complete_request();
  if (attributes().qp_state == IBV_QPS_RTS) ring_doorbell();
}

DatagramPair* DatagramPair::find_receiver(const Request& request) const {
  constexpr std::uint64_t scale = 1'000'000;
  if (static_cast<double>(hardware().scheduler.draw(scale)) < hardware().datagram_loss * scale) return nullptr;
  const Port* const far_port = hardware().fabric.destination(port(), request.path);
  if (far_port == nullptr) return nullptr;
  auto* const receiver = dynamic_cast<DatagramPair*>(far_port->owner->queue_pair(request.remote_number));
  if (receiver == nullptr || !receiver->can_receive() || &receiver->port() != far_port) return nullptr;
  const bool keys_match = receiver->attributes().qkey == request.remote_qkey && pkeys_match(pkey(), receiver->pkey());
  return keys_match ? receiver : nullptr;
}

void DatagramPair::deliver(const Request& request, DatagramPair& receiver) {
  Memory& memory = hardware().memory;
  Violations& violations = hardware().violations;
  std::vector<std::byte> packet = write_routing_header(port(), request.path);
  packet.insert(packet.end(), request.inline_data.begin(), request.inline_data.end());
  packet.resize(sizeof(ibv_grh) + request.size);
  memory.gather(request.local, 0, std::span(packet).subspan(sizeof(ibv_grh)));

  ibv_wc entry{.byte_len = static_cast<std::uint32_t>(packet.size()),
               .src_qp = qp_num,
               .wc_flags = request.path.is_global != 0 ? unsigned{IBV_WC_GRH} : 0U,
               .slid = port().lid,
               .sl = request.path.sl};
  if (request.immediate) {
    entry.wc_flags |= IBV_WC_WITH_IMM;
    entry.imm_data = *request.immediate;
  }
  const Entries room = receiver.landing->entries;
  const ibv_pd& domain = receiver.srq != nullptr ? *receiver.srq->pd : *receiver.pd;
  if (const auto fault = memory.fault_in(room, domain, Memory::Use::local_write)) {
    entry.status = violations.refuse(IBV_WC_LOC_PROT_ERR, "a receive's buffer: {}", *fault);
  } else if (packet.size() > total_bytes(room)) {
    entry.status = violations.refuse(IBV_WC_LOC_LEN_ERR, "a datagram of 40 + {} bytes met a receive of {}",
                                     request.size, total_bytes(room));
  } else {
    memory.scatter(room, 0, packet);
    receiver.port().bytes_received += request.size;
  }
  receiver.complete_receive(entry, request.has(IBV_SEND_SOLICITED));
}

}  // namespace model
