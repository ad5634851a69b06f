// Clients that are stopped in mid-copy, as by Ctrl-Z or a batch system, and later go on.
#include <csignal>
#include <sstream>
#include <thread>

#include "cluster.hpp"

using namespace test;

namespace {

/// The bytes that it has read from local files and written to them.
std::size_t bytes_moved(const Process& process) {
  std::istringstream counters(read_file("/proc/" + std::to_string(process.pid()) + "/io"));
  std::string name;
  std::size_t bytes_read = 0;
  std::size_t bytes_written = 0;
  counters >> name >> bytes_read >> name >> bytes_written;
  return bytes_read + bytes_written;
}

}  // namespace

TEST_CASE("suspended copies hold up no other, and end with the right bytes") {
  constexpr std::size_t suspended = 32;
  const std::string method = GENERATE("tcp", "shm,tcp");
  // No buffer comes free through a timeout while the test waits.
  const Words environment{"BMI_METHODS=" + method, "BMI_TIMEOUT=3600s"};
  Cluster cluster(1, "[storage]\nsync = false\n");
  cluster.kill(0);
  cluster.start(0, cluster.setup(environment));
  const std::string data = cluster.make_file("source", 12 * mib);
  succeeds(cluster.cp({"source", "pfs:/source"}));

  const auto is_upload = [](std::size_t index) { return index % 4 == 0; };
  std::vector<std::unique_ptr<Process>> copies;
  copies.reserve(suspended);
  for (std::size_t index = 0; index < suspended; ++index) {
    const std::string name = std::to_string(index);
    const Words words = is_upload(index) ? Words{"source", "pfs:/" + name} : Words{"pfs:/source", name};
    Process& copy = *copies.emplace_back(cluster.launch("pfs-cp", words, cluster.setup(environment)));
    wait_until("the copy to be under way", [&] { return !copy.is_running() || bytes_moved(copy) >= mib; });
    // While the server pauses, the client fills its window, so that it stops with as many requests open as it can.
    cluster.server(0).signal(SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (copy.is_running()) copy.signal(SIGSTOP);
    cluster.server(0).signal(SIGCONT);
  }
  CHECK((succeeds(cluster.cp({"pfs:/source", "-"}, environment)) == data));

  for (const auto& copy : copies) {
    if (copy->is_running()) copy->signal(SIGCONT);
  }
  for (std::size_t index = 0; index < suspended; ++index) {
    const Outcome outcome = copies[index]->wait();
    INFO(outcome.err);
    REQUIRE(outcome.status == 0);
    const std::string name = std::to_string(index);
    CHECK(((is_upload(index) ? cluster.remote("/" + name) : cluster.local(name)) == data));
  }
}
