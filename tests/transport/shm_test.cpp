// Shared memory between real processes: how it is chosen, and what one end can do to the other.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "conformance/harness.hpp"
#include "support/process.hpp"

namespace conformance {
namespace {

/// As container runtimes do.
void forbid_cross_memory_reads() {
  std::array<sock_filter, 4> rules{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_process_vm_readv},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog filter{rules.size(), rules.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

/// The segments that a process has mapped.
std::vector<bmi::Bytes> segments_of(const std::string& process) {
  std::vector<bmi::Bytes> found;
  std::ifstream maps("/proc/" + process + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:bmi-shm (deleted)") == std::string::npos) continue;
    const std::uintptr_t start = std::stoull(line, nullptr, 16);
    found.emplace_back(reinterpret_cast<std::byte*>(start),
                       std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - start);
  }
  return found;
}

bmi::RailCounters rail_of(Node& node, const std::string& method) {
  const auto rails = node->counters().rails;
  const auto found = std::ranges::find(rails, method, &bmi::RailCounters::method);
  return found == rails.end() ? bmi::RailCounters{} : *found;
}

TEST_CASE("peers on one host move to shm by themselves, if both allow it") {
  const bool allowed = GENERATE(true, false);
  Cluster cluster;
  Node& listener = cluster.add({.listen = "tcp://127.0.0.1:0"});
  Node& dialler = cluster.add(allowed ? bmi::Options{} : bmi::Options{.methods = {"tcp"}});
  const Ends ends = cluster.connect(dialler, listener);
  if (allowed) cluster.run_until([&] { return rail_of(dialler, "shm").links == 1; });
  cluster.exchange(ends, 4 * mib);
  CHECK(rail_of(dialler, allowed ? "shm" : "tcp").bytes_sent >= 4 * mib);
  CHECK(rail_of(dialler, allowed ? "tcp" : "shm").bytes_sent < kib);
}

TEST_CASE("a receiver reads from the memory of a sender that seldom polls") {
  Cluster cluster;
  Node& listener = cluster.add({.listen = "shm://127.0.0.1:0", .methods = {"shm"}});
  Node& dialler = cluster.add({.methods = {"shm"}});
  const Ends ends = cluster.connect(dialler, listener);
  Data& room = cluster.room(32 * mib);
  const OpId receive = ends.to.receive(1, room);
  (void)ends.from.send(1, cluster.pattern(room.size(), 1));
  cluster.run_until([&] {
    std::this_thread::sleep_for(1ms);
    return listener.has_ended(receive);
  });
  CHECK(test::holds(room, 1));
  CHECK(rail_of(listener, "shm").bytes_copied > 0);
  CHECK(rail_of(listener, "shm").bytes_copied < room.size() / 4);
}

TEST_CASE("a large message that its receiver has stopped taking holds up no small one, and no cancel") {
  Cluster cluster;
  Node& listener = cluster.add({.listen = "shm://127.0.0.1:0", .methods = {"shm"}});
  Node& dialler = cluster.add({.methods = {"shm"}});
  const Ends ends = cluster.connect(dialler, listener);
  for (int count = 0; count < 8; ++count) cluster.exchange(ends, 4 * mib);  // Opens the window.
  const auto copied = [&] { return rail_of(dialler, "shm").bytes_copied; };
  Data& room = cluster.room(128 * mib);
  const OpId receive = ends.to.receive(1, room);
  const OpId large = ends.from.send(1, cluster.room(room.size()));
  const std::uint64_t before = copied();
  cluster.run_until([&] { return copied() > before; });
  listener.paused = true;
  cluster.run_for(5ms);

  const OpId small = ends.from.send(2, cluster.pattern(8 * kib, 2));
  cluster.run_for(5ms);
  CHECK(dialler.has_ended(small));
  (void)dialler->cancel(large);
  CHECK(cluster.failure(ends.from, large) == Errc::cancelled);
  dialler.paused = true;
  listener.paused = false;
  Data& small_room = cluster.room(8 * kib);
  cluster.patience = 10s;
  cluster.finish(ends.to, ends.to.receive(2, small_room));
  CHECK(test::holds(small_room, 2));
  cluster.run_until([&] { return listener.has_ended(receive); });
  CHECK(cluster.failure(ends.to, receive) == Errc::cancelled);
}

TEST_CASE("a ring that leads back to its own start ends its link, and holds up no wait") {
  Cluster cluster;
  Node& listener = cluster.add({.listen = "shm://127.0.0.1:0", .methods = {"shm"}});
  Node& rogue = cluster.add({.methods = {"shm"}});
  cluster.connect(rogue, listener);
  rogue.paused = true;
  std::ranges::fill(segments_of("self").front(), std::byte{0xff});
  std::array<bmi::Completion, 1> none;
  CHECK(listener->wait(none, 10ms) == 0);
  cluster.run_until([&] { return rail_of(listener, "shm").links == 0; });
}

TEST_CASE("where the kernel forbids cross-memory reads, bulk data goes through the ring") {
  std::uint64_t copied = 0;
  std::async(std::launch::async, [&] {
    forbid_cross_memory_reads();  // For this thread alone.
    Cluster cluster;
    Node& listener = cluster.add({.listen = "shm://127.0.0.1:0", .methods = {"shm"}});
    cluster.exchange(cluster.connect(cluster.add({.methods = {"shm"}}), listener), 4 * mib + 1);
    copied = rail_of(listener, "shm").bytes_copied;
  }).get();
  CHECK(copied == 4 * mib + 1);
}

TEST_CASE("a client killed in mid-transfer leaves no segment behind") {
  test::Process server({test::program("bmi-perf"), "--listen", "shm://127.0.0.1:0"});
  const std::string address = server.ready();
  const auto segments = [&] { return segments_of(std::to_string(server.pid())).size(); };
  const std::size_t descriptors = server.descriptors();
  test::Process client({test::program("bmi-perf"), address, "--test=bw", "--size=1MiB", "--iterations=1000000000"});
  test::wait_until("a segment with no name", [&] { return segments() == 1; });
  client.signal(SIGKILL);
  test::wait_until("the segment to go", [&] { return segments() == 0 && server.descriptors() == descriptors; });
  CHECK(test::run({test::program("bmi-perf"), address, "--size=1MiB", "--iterations=5", "--verify"}).status == 0);
}

TEST_CASE("a peer that scribbles on its rings harms no other") {
  Cluster cluster;
  Node& listener = cluster.add({.listen = "shm://127.0.0.1:0", .methods = {"shm"}, .timeout = 1s});
  Node& other = cluster.add({.methods = {"shm"}});
  const Ends bystander = cluster.connect(other, listener);
  const std::vector<bmi::Bytes> theirs = segments_of("self");
  std::mt19937_64 random(1);
  for (std::uint64_t round = 0; round < 20; ++round) {
    Node& rogue = cluster.add({.methods = {"shm"}, .timeout = 1s});
    listener.arrivals.clear();
    const End end{rogue, must(rogue->lookup(listener.address()))};
    cluster.finish(end, end.tell(0));
    for (const bmi::Bytes segment : segments_of("self")) {
      if (std::ranges::count(theirs, segment.data(), &bmi::Bytes::data) > 0) continue;
      // Small words pass for the sizes of frames, so the core is handed garbage too.
      for (std::uint64_t& word : std::span(reinterpret_cast<std::uint64_t*>(segment.data()), segment.size() / 8)) {
        word = random() >> (round % 2 == 0 ? 0U : 52U);
      }
    }
    (void)rogue->close(0s);
    rogue.paused = true;
    cluster.run_until([&] { return segments_of("self").size() == theirs.size(); });
    cluster.exchange(bystander, 100 * kib, round);
  }
  CHECK_THAT(listener.warnings, Catch::Predicate<std::vector<std::string>>([](const auto& lines) {
               return std::ranges::any_of(lines,
                                          [](const auto& line) { return line.find("wire protocol") != line.npos; });
             }));
  CHECK(rail_of(other, "shm").errors == 0);
}

}  // namespace
}  // namespace conformance
