#include <atomic>
#include <thread>

#include "conformance/harness.hpp"

namespace conformance {
namespace {

/// Answers each request by pulling the bytes that its token names, and sending them back.
void serve(bmi::Context& context, const std::atomic<bool>& stop, std::size_t& served) {
  std::map<std::uint64_t, Data> buffers;
  std::map<OpId, Tag> gets;
  std::uint64_t calls = 0;
  std::array<bmi::Completion, 8> done;
  while (!stop) {
    for (const bmi::Completion& ended : std::span(done).first(context.wait(done, 1s))) {
      const auto get = gets.extract(ended.op);
      if (ended.error || !get) continue;
      if (context.post_send(ended.peer, get.mapped(), buffers[ended.user])) ++served;
    }
    while (const auto request = context.take_arrival()) {
      const auto token = bmi::Token::from(request->data);
      if (!token) continue;
      Data& buffer = buffers[++calls] = Data(token->size());
      if (const auto get = context.post_get(request->peer, *token, 0, buffer, {.user = calls}))
        gets[*get] = request->tag;
    }
  }
  (void)context.close();
}

}  // namespace

TEST_CASE("a group gives each new peer to the context that has the fewest", "[group]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 3);
  const std::string address = group[0]->address();
  std::vector<Ends> clients;
  while (clients.size() < 4) clients.push_back(cluster.connect(cluster.add(dialler_options()), group, address));
  for (Node* member : group) {
    CHECK(member->address() == address);
    CHECK((*member)->counters().peers == (member == &clients[0].to.node ? 2 : 1));
  }
  // Enough for every rail to be dialled.
  cluster.exchange(clients[1], 2 * mib);
  cluster.exchange({clients[3].to, clients[3].from}, 2 * mib);

  // In turn it would be the second's context.
  Node& emptied = clients[2].to.node;
  CHECK(cluster.close(clients[2].from.node));
  CHECK(cluster.next_arrival(emptied).departure);
  CHECK(&cluster.connect(cluster.add(dialler_options()), group, address).to.node == &emptied);
}

TEST_CASE("a peer that dials a group again reaches the same context", "[group]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  Node& client = cluster.add(dialler_options());
  const Ends first = cluster.connect(client, group, group[0]->address());
  const Ends second = cluster.connect(client, group, group[0]->address() + " ");
  CHECK(second.from.peer != first.from.peer);
  CHECK(&second.to.node == &first.to.node);
  CHECK(second.to.peer == first.to.peer);
}

TEST_CASE("a context that is stopped or closed keeps nobody from the rest of its group", "[group]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  const std::string address = group[0]->address();
  const Ends first = cluster.connect(cluster.add(dialler_options()), group, address);
  first.to.node.paused = true;
  const Ends second = cluster.connect(cluster.add(dialler_options()), group, address);

  CHECK(cluster.close(first.to.node));
  cluster.run_until([&] { return !first.from.node->is_linked(first.from.peer); });
  first.to.node.arrivals.clear();
  CHECK(&cluster.connect(first.from.node, group, address).to.node == &second.to.node);
  cluster.exchange(second, 8);
}

TEST_CASE("the contexts of a group can dial a peer that dials the group", "[group]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  Node& other = cluster.add(listener_options());
  const Ends inward = cluster.connect(other, group, group[0]->address());
  const End alias{other, must(other->lookup(group[0]->address() + " "))};
  const Ends outward = cluster.connect(*group[group[0] == &inward.to.node ? 1 : 0], other);
  CHECK(outward.to.peer != inward.from.peer);
  cluster.exchange({outward.to, outward.from}, 2 * mib);
  // The group's addresses still stand for the context that they led to.
  cluster.finish(alias, alias.tell(1));
  cluster.run_until([&] { return !group[0]->arrivals.empty() || !group[1]->arrivals.empty(); });
  CHECK(inward.to.node.arrivals.size() == 1);
}

TEST_CASE("an id of one context means nothing to another of its group", "[group]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  const End one = cluster.connect(cluster.add(dialler_options()), group, group[0]->address()).to;
  const End other = cluster.connect(cluster.add(dialler_options()), group, group[0]->address()).to;
  CHECK_FALSE(other.node->post_send(one.peer, Tag{1}, {}));
  const OpId of_one = one.receive(1, {});
  (void)other.receive(1, {});
  other.node->cancel(of_one);
  CHECK(other.node->pending().size() == 1);
}

TEST_CASE("a group's threads serve their clients at once", "[group][one_sided]") {
  Cluster cluster;
  std::vector<bmi::Context> group = must(bmi::Context::open_group(listener_options(), 4));
  const std::string address = to_string(group[0].addresses());
  std::vector<std::size_t> served(group.size());
  constexpr std::size_t clients = 8;
  constexpr std::size_t calls = 3;
  {
    std::atomic<bool> stop = false;
    std::vector<std::jthread> threads;
    threads.reserve(group.size());
    for (std::size_t index = 0; index < group.size(); ++index) {
      threads.emplace_back([&, index] { serve(group[index], stop, served[index]); });
    }
    const std::shared_ptr<void> stopper(nullptr, [&](void* /*nothing*/) {
      stop = true;
      for (const bmi::Context& context : group) context.wake();
    });

    std::vector<End> servers;
    for (std::size_t count = 0; count < clients; ++count) {
      Node& client = cluster.add(dialler_options());
      servers.push_back({client, must(client->lookup(address))});
    }
    for (std::size_t call = 0; call < calls; ++call) {
      std::vector<std::pair<OpId, Data*>> replies;
      for (const End& server : servers) {
        Data& sent = cluster.pattern(call == 0 ? 100 : 70 * kib, clients * call + replies.size());
        const bmi::Token token = server.expose(sent, bmi::Access::read).token;
        (void)server.tell(call, cluster.keep({token.bytes.begin(), token.bytes.end()}));
        Data& room = cluster.room(sent.size());
        replies.emplace_back(server.receive(call, room), &room);
      }
      for (std::size_t index = 0; index < clients; ++index) {
        cluster.finish(servers[index], replies[index].first);
        CHECK(test::holds(*replies[index].second, clients * call + index));
      }
    }
    for (const End& server : servers) CHECK(cluster.close(server.node));
  }
  CHECK(served == std::vector<std::size_t>(group.size(), calls * clients / group.size()));
}

TEST_CASE("a group frees its addresses with its last context, and has a size within limits", "[group]") {
  bmi::Options options = listener_options();
  std::vector<bmi::Context> group = must(bmi::Context::open_group(options, 2));
  options.listen = to_string(group[0].addresses().front());
  CHECK(group[0].close());
  CHECK(bmi::Context::open_group(options, 2).error().code == Errc::address_in_use);
  CHECK(group[1].close());
  CHECK(must(bmi::Context::open_group(options, 1)).size() == 1);

  CHECK(must(bmi::Context::open_group(dialler_options(), 2)).back().addresses().empty());
  CHECK(bmi::Context::open_group(options, 0).error().code == Errc::invalid_argument);
  CHECK(bmi::Context::open_group(options, bmi::max_group_contexts + 1).error().code == Errc::limit);
}

}  // namespace conformance
