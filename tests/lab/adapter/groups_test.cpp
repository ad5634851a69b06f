// Requests that wait between a group's listener and its contexts, and one-sided access, on a real kernel.
#include <dlfcn.h>
#include <unistd.h>

#include "lab/adapter/harness.hpp"
#include "support/process.hpp"

namespace conformance {
namespace {

/// Returns once the dialler has asked for its link, and the listener has had time to hand that on.
OpId dial_and_wait(Cluster& cluster, const End& from) {
  const Growth queue_pairs("queue_pairs");
  const OpId op = from.tell(0);
  cluster.run_until([&] { return queue_pairs() > 0; });
  cluster.run_for(600ms);
  return op;
}

/// How many bytes lie between the first and the last of rdma-core's records of the adapters.
std::uintptr_t spread_of_devices() {
  void* const verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  REQUIRE(verbs != nullptr);
  int count = 0;
  auto* const list = reinterpret_cast<std::uintptr_t* (*)(int*)>(dlsym(verbs, "ibv_get_device_list"))(&count);
  REQUIRE(count == 3);
  const auto [first, last] = std::ranges::minmax(std::span(list, 3));
  reinterpret_cast<void (*)(void*)>(dlsym(verbs, "ibv_free_device_list"))(list);
  return last - first;
}

}  // namespace

TEST_CASE("gets and puts are not copied, and the listener drives them, whichever end owns the memory", "[groups]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  const Ends ends = cluster.connect(cluster.add(dialler_options()), group, group[0]->address());
  std::uint64_t seed = 0;
  for (const bool listener_owns : {false, true}) {
    for (const bool puts : {false, true}) {
      CAPTURE(listener_owns, puts);
      const End& owner = listener_owns ? ends.to : ends.from;
      const End& user = listener_owns ? ends.from : ends.to;
      Data& source = cluster.pattern(mib, ++seed);
      Data& target = cluster.room(mib);
      const bool goes_to_listener = puts == listener_owns;
      const Growth wanted(goes_to_listener ? "reads" : "writes");
      const Growth unwanted(goes_to_listener ? "writes" : "reads");
      const bmi::Token token = owner.expose(puts ? target : source, bmi::Access::read_write).token;
      cluster.finish(user, puts ? user.put(token, 0, source) : user.get(token, 0, target));
      CHECK(test::holds(target, seed));
      CHECK(wanted() > 0);
      CHECK(unwanted() == 0);
    }
  }
  CHECK(total(ends.from.node, &bmi::RailCounters::bytes_copied) == 0);
  CHECK(total(ends.to.node, &bmi::RailCounters::bytes_copied) == 0);
}

TEST_CASE("a request whose dialler or context goes while it waits leaves no queue pair", "[groups]") {
  const Growth queue_pairs("queue_pairs");
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  const std::string address = group[0]->address();
  group[0]->paused = true;
  Node& dialler = cluster.add(dialler_options());
  const End from{dialler, must(dialler->lookup(address))};
  const OpId op = dial_and_wait(cluster, from);
  SECTION("the dialler") {
    dialler->cancel(op);
    (void)cluster.close(dialler);
    group[0]->paused = false;
    cluster.exchange(cluster.connect(cluster.add(dialler_options()), group, address), bulk_bytes);
  }
  SECTION("the context") {
    (void)cluster.close(*group[0]);
    cluster.finish(from, op);
    cluster.next_arrival(*group[1]);
  }
  cluster.run_until([&] { return queue_pairs() == 2; });
}

TEST_CASE("an adapter can be removed while a request on it waits for a context", "[groups][lab]") {
  const std::string driver = port_fact("link_layer") == "Ethernet (iWARP)" ? "siw" : "rxe";
  const std::shared_ptr<void> restorer(nullptr, [&](void*) {
    test::Process({"rdma", "link", "add", driver + "1", "type", driver, "netdev", "eth1"}).wait();
  });
  Cluster cluster;
  bmi::Options everywhere = listener_options();
  everywhere.listen = "ib://*:4100";
  const std::vector<Node*> group = cluster.add_group(everywhere, 2);
  group[0]->paused = true;
  bmi::Options on_second = dialler_options();
  on_second.devices = driver + "1";
  Node& dialler = cluster.add(on_second);
  const End from{dialler, must(dialler->lookup("ib://198.51.100.1:4100"))};
  dial_and_wait(cluster, from);

  test::Process removal({"rdma", "link", "delete", driver + "1"});
  cluster.run_for(500ms);
  group[0]->paused = false;
  // It ends only once every user has let go.
  cluster.run_until([&] { return !removal.is_running(); });
  CHECK(removal.wait().status == 0);
  cluster.exchange(cluster.connect(cluster.add(dialler_options()), group, "ib://192.0.2.1:4100"), bulk_bytes);
}

TEST_CASE("an adapter that a group's thread is the first to see can be removed with no harm to the others",
          "[groups][lab]") {
  const std::string driver = port_fact("link_layer") == "Ethernet (iWARP)" ? "siw" : "rxe";
  Cluster cluster;
  bmi::Options everywhere = listener_options();
  everywhere.listen = "ib://*:4100";
  const std::vector<Node*> group = cluster.add_group(everywhere, 2);
  const auto remove = [&] {
    test::Process removal({"rdma", "link", "delete", driver + "1"});
    cluster.run_until([&] { return !removal.is_running(); });
    REQUIRE(removal.wait().status == 0);
  };
  // This thread does not poll meanwhile.
  const auto add = [&] {
    test::Process({"rdma", "link", "add", driver + "1", "type", driver, "netdev", "eth1"}).wait();
    test::wait_until("the group to listen on it", [&] {
      return test::Process({"rdma", "resource", "show", "cm_id"}).wait().out.find(driver + "1") != std::string::npos;
    });
  };
  remove();
  add();
  CHECK(spread_of_devices() < std::numeric_limits<int>::max());  // See ListingThread.
  remove();
  add();
  for (const char* address : {"ib://192.0.2.1:4100", "ib://198.51.100.1:4100", "ib://203.0.113.1:4100"}) {
    cluster.exchange(cluster.connect(cluster.add(dialler_options()), group, address), bulk_bytes);
  }
}

// librdmacm cannot free an id once the kernel refuses its channel. The group's own thread makes some, out of the reach
// of a ScopedDisabler, so this case has a run to itself. The model's twin of it checks for our leaks.
TEST_CASE("a group takes clients after the process has changed its credentials", "[groups][lab][loses-ids]") {
  Cluster cluster;
  const std::vector<Node*> group = cluster.add_group(listener_options(), 2);
  // Each thread gets credentials of its own, so a request passes between channels that neither could use for the other.
  const gid_t before = getegid();
  REQUIRE(setegid(before + 1) == 0);
  const std::shared_ptr<void> restorer(nullptr, [before](void*) { std::ignore = setegid(before); });
  for (int count = 0; count < 2; ++count) {
    cluster.exchange(cluster.connect(cluster.add(dialler_options()), group, group[0]->address()), mib);
  }
}

}  // namespace conformance
