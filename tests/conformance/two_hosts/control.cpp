#include "conformance/two_hosts/control.hpp"

#include <cstring>
#include <iostream>
#include <utility>

namespace conformance::two_hosts {
namespace {

template <class Fields>
Data encode(const Packet<Fields>& packet) {
  static_assert(std::is_trivially_copyable_v<Fields>);
  const std::size_t text_bytes = std::min(packet.text.size(), bmi::max_unexpected_bytes - sizeof(Fields));
  Data bytes(sizeof(Fields) + text_bytes);
  std::memcpy(bytes.data(), &packet.fields, sizeof(Fields));
  std::memcpy(bytes.data() + sizeof(Fields), packet.text.data(), text_bytes);
  return bytes;
}

template <class Fields>
Packet<Fields> decode(const Data& bytes) {
  if (bytes.size() < sizeof(Fields)) FAIL("the two hosts run different builds");
  Packet<Fields> packet;
  std::memcpy(&packet.fields, bytes.data(), sizeof(Fields));
  packet.text.assign(reinterpret_cast<const char*>(bytes.data()) + sizeof(Fields), bytes.size() - sizeof(Fields));
  return packet;
}

bmi::Arrival next_arrival_within(Cluster& cluster, Node& node, bmi::Clock::duration limit) {
  const bmi::Clock::duration usual = std::exchange(cluster.patience, limit);
  bmi::Arrival arrival = cluster.next_arrival(node);
  cluster.patience = usual;
  return arrival;
}

Node& announce(Cluster& cluster, const std::string& listen) {
  Node& node = cluster.add(control_options(listen));
  std::cout << "ready " << node.address() << '\n' << std::flush;
  return node;
}

void answer_until_departure(Cluster& cluster, Node& node, const std::function<Reply(const Command&)>& answer) {
  while (true) {
    const bmi::Arrival arrival = next_arrival_within(cluster, node, 24h);
    if (arrival.departure) return;
    const Reply reply = answer(decode<CommandFields>(arrival.data));
    // A client that has gone meanwhile needs no reply, and its departure comes next.
    (void)node->post_unexpected(arrival.peer, Tag{0}, cluster.keep(encode(reply)));
    node->flush();
  }
}

}  // namespace

bmi::Options control_options(const std::string& listen) {
  return {.listen = listen,
          .secret_file = must(bmi::with_environment({})).secret_file,
          .use_environment = false,
          .methods = {"tcp"}};
}

std::optional<Reply> call(Cluster& cluster, const End& server, const Command& command) {
  const bmi::Completion sent = cluster.await(server, server.tell(0, cluster.keep(encode(command))));
  if (sent.error) {
    UNSCOPED_INFO(sent.error->message);
    return std::nullopt;
  }
  // The other end must run out of patience first, since only it can say what it was waiting for.
  const bmi::Arrival arrival = next_arrival_within(cluster, server.node, 2 * cluster.patience);
  if (arrival.departure) return std::nullopt;
  return decode<ReplyFields>(arrival.data);
}

void serve_one_client(Cluster& cluster, const std::string& listen, const std::function<Reply(const Command&)>& answer) {
  answer_until_departure(cluster, announce(cluster, listen), answer);
}

void serve_forever(Cluster& cluster, const std::string& listen, const std::function<Reply(const Command&)>& answer) {
  Node& node = announce(cluster, listen);
  while (true) answer_until_departure(cluster, node, answer);
}

}  // namespace conformance::two_hosts
