// What is particular to ib in a group of contexts: how a request passes from the listener to the context that takes it.
#include <fcntl.h>

#include <algorithm>
#include <base/descriptor.hpp>

#include "model/rails.hpp"

namespace conformance {
namespace {

using Members = std::vector<Node*>;

/// mlx5_0 has the IP address, so the one is dialled through rdma_cm and the other with datagrams.
constexpr const char* port_with_ip = "mlx5_0";
constexpr const char* port_without = "mlx5_3";

bmi::Options listening_at(const std::string& devices) { return with_devices(listening_on("ib://*:0"), devices); }

bmi::Options dialling_from(const std::string& devices) {
  bmi::Options options = with_devices(dialler_options(), devices);
  options.links_per_rail = 1;
  return options;
}

/// Of a group that was opened with listening_at(one port).
std::string address_of(const Members& members) { return to_string((*members.front())->addresses().back()); }

/// Waits until the dialler has asked for a link, which is when it has a reliable queue pair.
void run_until_requested(Cluster& cluster) {
  cluster.run_until([] { return model::counters().queue_pairs > model::datagram_queues().size(); });
}

int count_descriptors_below(int limit) {
  int count = 0;
  for (int number = 0; number < limit; ++number) count += fcntl(number, F_GETFD) >= 0 ? 1 : 0;
  return count;
}

}  // namespace

TEST_CASE("all the links of each of eight clients reach one of four members, and outlive a rail", "[mlx5-ib]") {
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_at("mlx5_[01]"), 4);
  // Two fabrics: the first has rdma_cm's links, and the second has direct ones.
  for (const char* port : {"mlx5_1", "mlx5_5"}) model::move_to_fabric(port, 1);
  const Names both{"mlx5_0", "mlx5_5"};
  bmi::Options options = dialling_from("mlx5_[05]");
  options.timeout = 4s;
  std::list<Ends> clients;
  for (int count = 0; count < 8; ++count) {
    clients.push_back(cluster.connect(cluster.add(options), members, first_address(*members.front())));
    require_use_of(cluster, clients.back(), both);
  }
  const auto has_all_links = [](Node* member) { return total(*member, &bmi::RailCounters::links) == 4; };
  cluster.run_until([&] { return std::ranges::all_of(members, has_all_links); });
  CHECK(model::connections().size() == 32);

  const auto [cut, kept] = GENERATE(std::pair("mlx5_0", "mlx5_5"), std::pair("mlx5_5", "mlx5_0"));
  CAPTURE(cut);
  struct Transfer {
    const Ends& ends;
    Data& room;
    OpId receive;
    OpId send;
  };
  std::vector<Transfer> transfers;
  const Data& sent = cluster.pattern(4 * mib, 1);
  for (const Ends& ends : clients) {
    Data& room = cluster.room(sent.size());
    transfers.push_back({ends, room, ends.to.receive(1, room), ends.from.send(1, sent)});
  }
  model::set_cable_cut(cut, true);
  for (const Transfer& transfer : transfers) {
    cluster.finish(transfer.ends.from, transfer.send);
    cluster.finish(transfer.ends.to, transfer.receive);
    CHECK(test::holds(transfer.room, 1));
  }
  for (const Ends& ends : clients) require_use_of(cluster, ends, {kept});

  model::set_cable_cut(cut, false);
  for (const Ends& ends : clients) require_use_of(cluster, ends, both);
  cluster.run_until([&] { return std::ranges::all_of(members, has_all_links); });
}

TEST_CASE("a member takes a link on the terms that a lone context would", "[mlx5-ib]") {
  ModelCluster cluster;
  // The port with the IP address is left out, so its link only introduces the other.
  bmi::Options options = listening_at(port_without);
  options.service_level = 3;
  const Members members = cluster.add_group(options, 2);
  const Ends ends = cluster.connect(cluster.add(dialling_from("mlx5_[05]")), members, first_address(*members.front()));
  cluster.exchange(ends, 4 * mib);
  cluster.run_until([&] { return linked_rails(ends.to.node) == Names{port_without}; });
  CHECK(model::counters().connection_requests == 1);
  CHECK(model::counters().bytes_received.at(port_with_ip) < 16 * kib);
  for (const model::Connection& connection : model::connections()) CHECK(connection.service_level == 3);
}

TEST_CASE("a group's traffic class is that of both ends", "[mlx5-bond]") {
  ModelCluster cluster;
  bmi::Options options = listener_options();
  options.traffic_class = 106;
  const Members members = cluster.add_group(options, 2);
  cluster.connect(cluster.add(dialler_options()), members, first_address(*members.front()));
  REQUIRE(model::connections().size() >= 2);
  for (const model::Connection& connection : model::connections()) CHECK(connection.traffic_class == 106);
}

TEST_CASE("lost datagrams give a member no second link", "[mlx5-ib]") {
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_at(port_without), 2);
  Node& client = cluster.add(dialling_from("mlx5_5"));
  members[0]->paused = true;
  const End from{client, must(client->lookup(address_of(members)))};
  const OpId op = from.tell(0);
  run_until_requested(cluster);
  const std::uint64_t asked = model::counters().datagrams;
  cluster.run_until([&] { return model::counters().datagrams > asked; });
  CHECK(model::connections().empty());

  // The answer is lost, so the client asks the listener once more.
  model::drop_datagrams(1);
  client.paused = true;
  members[0]->paused = false;
  cluster.run_until([] { return model::counters().datagrams_dropped > 0; });
  model::drop_datagrams(0);
  const std::vector<model::Connection> answered = model::connections();
  REQUIRE(answered.size() == 1);
  client.paused = false;
  cluster.finish(from, op);
  CHECK(model::connections().size() == 2);
  CHECK(model::connections().front().number == answered.front().number);
}

TEST_CASE("a member hears when the dialler of a direct link closes it", "[mlx5-ib]") {
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_at(port_without), 2);
  members[0]->paused = true;
  Node& client = cluster.add(dialling_from("mlx5_5"));
  const OpId op = End{client, must(client->lookup(address_of(members)))}.tell(0);
  run_until_requested(cluster);
  client.paused = true;
  members[0]->paused = false;
  cluster.run_until([] { return model::connections().size() == 1; });
  cluster.run_for(50ms);

  // The client's first frame is lost, so only the closing datagram can end the member's link before its handshake
  // expires.
  model::set_cable_cut("mlx5_5", true);
  client.paused = false;
  cluster.run_until([] { return model::connections().size() == 2; });
  model::set_cable_cut("mlx5_5", false);
  client->cancel(op);
  (void)cluster.close(client);
  cluster.run_for(200ms);
  CHECK(model::connections().empty());
}

TEST_CASE("a member that was busy makes no link for a dialler that has left", "[mlx5-ib]") {
  const std::string port = GENERATE(port_with_ip, port_without);
  CAPTURE(port);
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_at(port), 2);
  members[0]->paused = true;
  Node& client = cluster.add(dialling_from(port));
  const End from{client, must(client->lookup(address_of(members)))};
  const OpId op = from.tell(0);
  run_until_requested(cluster);
  cluster.run_for(100ms);
  client->cancel(op);
  (void)cluster.close(client);
  // The listener takes what comes in order, so after this it has heard that the first has left.
  cluster.connect(cluster.add(dialling_from(port)), members, address_of(members));
  members[0]->paused = false;
  cluster.run_for(100ms);
  CHECK(model::connections().size() == 2);
  cluster.exchange(cluster.connect(cluster.add(dialling_from(port)), members, address_of(members)), mib);
}

TEST_CASE("a request that waits for a member that closes goes to another", "[mlx5-ib]") {
  const std::string port = GENERATE(port_with_ip, port_without);
  CAPTURE(port);
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_at(port), 2);
  members[0]->paused = true;
  Node& client = cluster.add(dialling_from(port));
  const End from{client, must(client->lookup(address_of(members)))};
  const OpId op = from.tell(0);
  run_until_requested(cluster);
  cluster.run_for(100ms);
  client.paused = true;
  (void)cluster.close(*members[0]);
  client.paused = false;
  cluster.finish(from, op);
  cluster.next_arrival(*members[1]);
}

TEST_CASE("requests that wait for busy members hold at most a quarter of the descriptors", "[mlx5-ib]") {
  // The limit is on a descriptor's number. So low ones are kept free, and the contexts get theirs above it.
  std::vector<base::Descriptor> kept_free(20);
  for (base::Descriptor& one : kept_free) one = base::Descriptor(open("/", O_PATH | O_CLOEXEC));
  const int limit = kept_free.back().get() + 1;
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_at(port_with_ip), 2);
  for (Node* member : members) member->paused = true;
  std::vector<End> clients;
  for (int count = 0; count < limit / 4 + 3; ++count) {
    Node& client = cluster.add(dialling_from(port_with_ip));
    clients.push_back({client, must(client->lookup(first_address(*members.front())))});
  }
  kept_free.clear();
  const DescriptorLimit lowered(static_cast<rlim_t>(limit));
  const int before = count_descriptors_below(limit);

  std::vector<OpId> ops(clients.size());
  std::ranges::transform(clients, ops.begin(), [](const End& client) { return client.tell(0); });
  cluster.run_until([&] { return model::counters().connection_requests > clients.size(); });
  // A scan of the ports holds one more for a moment.
  cluster.run_until([&] { return count_descriptors_below(limit) == before + limit / 4; });

  // Those that were refused get the places that come free.
  for (Node* member : members) member->paused = false;
  for (std::size_t index = 0; index < clients.size(); ++index) cluster.finish(clients[index], ops[index]);
}

TEST_CASE("a direct dialler hears that its member has too little locked memory", "[mlx5-ib]") {
  ModelCluster cluster;
  bmi::Options options = listening_at(port_without);
  options.pin_limit = 512 * kib;
  const Members members = cluster.add_group(options, 2);
  // The limit is on all that the process pins, and these contexts have none of their own.
  while ((*members[0])->counters().cache.pinned_bytes < options.pin_limit) cluster.add(dialling_from(port_without));

  bool has_heard = false;
  bmi::Options dialling = dialling_from(port_without);
  dialling.timeout = 5s;
  dialling.log = [&](bmi::LogLevel, std::string_view line) {
    UNSCOPED_INFO(line);
    if (line.find("often a low `ulimit -l`") != std::string_view::npos) has_heard = true;
  };
  Node client(must(bmi::Context::open(dialling)));
  const OpId op = End{client, must(client->lookup(address_of(members)))}.tell(0);
  cluster.run_until([&] {
    client.poll();
    return has_heard || client.has_ended(op);
  });
  CHECK(has_heard);
  client->cancel(op);
}

TEST_CASE("a group's listener refuses a stranger itself", "[mlx5-ib]") {
  const std::string port = GENERATE(port_with_ip, port_without);
  CAPTURE(port);
  const SecretFile right("right");
  const SecretFile wrong("wrong");
  ModelCluster cluster;
  const Members members = cluster.add_group(with_secret(listening_at(port), right), 2);
  for (Node* member : members) member->paused = true;
  Node& stranger = cluster.add(with_secret(dialling_from(port), wrong));
  const End from{stranger, must(stranger->lookup(address_of(members)))};
  CHECK(cluster.failure(from, from.tell(0)) == Errc::authentication);

  // Members take turns, and the stranger has had none.
  for (Node* member : members) member->paused = false;
  const Ends ends = cluster.connect(cluster.add(with_secret(dialling_from(port), right)), members, address_of(members));
  CHECK(&ends.to.node == members[0]);
}

TEST_CASE("a group takes links again after the process's credentials have changed", "[mlx4]") {
  ModelCluster cluster;
  const Members members = cluster.add_group(listening_on("ib://192.0.2.1:4000"), 2);
  model::change_credentials();
  for (int count = 0; count < 2; ++count) {
    cluster.exchange(cluster.connect(cluster.add(dialler_options()), members, "ib://192.0.2.1:4000"), mib);
  }
}

TEST_CASE("a group that has closed leaves nothing on the adapter", "[any]") {
  {
    ModelCluster cluster;
    const Members members = cluster.add_group(listener_options(), 2);
    cluster.exchange(cluster.connect(cluster.add(dialler_options()), members, first_address(*members.front())),
                     2 * mib);
  }
  const model::Counters left = model::counters();
  CHECK(left.queue_pairs == 0);
  CHECK(left.regions == 0);
  CHECK(left.locked_bytes == 0);
}

}  // namespace conformance
