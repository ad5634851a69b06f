// libpfs inside a program that forks, or runs out of memory. This is a program of its own, as it replaces
// operator new, and its servers are other processes.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <pfs/client.hpp>
#include <support/must.hpp>

#include "cluster.hpp"

using namespace test;

namespace {

/// Counts down to the allocation that fails, on any thread. It is below zero while none is to.
std::atomic<long> allocations_left = -1;

pfs::Result<void> write_through(pfs::Result<pfs::Writer> writer, const std::string& data) {
  if (!writer) return writer.error();
  auto written = writer->write(std::as_bytes(std::span(data)));
  return written ? writer->commit() : written;
}

/// Whether the file could be read. If so, `room` must have got `data`.
bool reads_as(pfs::Result<pfs::Reader>& reader, const std::string& data, std::string& room, bool& is_wrong) {
  const auto count = reader ? reader->read(0, std::as_writable_bytes(std::span(room))) : reader.error();
  is_wrong = is_wrong || (count && std::string_view(room).substr(0, *count) != data);
  return static_cast<bool>(count);
}

}  // namespace

void* operator new(std::size_t size) {
  const long left = allocations_left < 0 ? -1 : allocations_left.fetch_sub(1);
  void* const memory = left == 0 ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t size, const std::nothrow_t& /*how*/) noexcept { return std::malloc(size); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

TEST_CASE("whichever allocation fails, a call ends with an error or the right result, and the client goes on") {
  const Cluster cluster(2, "[storage]\nsync = false");
  const std::string data = cluster.make_file("f", GENERATE(100U, 200000U));
  std::string room(data.size() + 1, '\0');
  pfs::Client client = cluster.client();
  must(write_through(client.create("/f"), data));
  std::size_t failures = 0;
  for (long doomed = 0;; ++doomed) {
    CAPTURE(doomed);
    bool is_wrong = false;
    allocations_left = doomed;
    const auto written = write_through(client.create("/f", {.strip_bytes = 4096}), data);
    auto reader = client.read("/f");
    const bool was_read = reads_as(reader, data, room, is_wrong);
    const auto listed = client.list("/");
    const bool has_failed_one = allocations_left.exchange(-1) < 0;
    REQUIRE_FALSE(is_wrong);
    if (listed) REQUIRE(listed->entries.size() == 1);
    failures += written && was_read && listed ? 0U : 1U;
    reader = client.read("/f");
    REQUIRE((reads_as(reader, data, room, is_wrong) && !is_wrong));
    if (!has_failed_one) break;
  }
  CHECK(failures > 20);
}

TEST_CASE("once commit() returns, a namespace without that file removes nothing, though the writer ends at once") {
  Cluster cluster(2);
  const std::string data = cluster.make_file("f", 3 * mib);
  succeeds(cluster.shell("pfs mkdir /d; cp -a data/s0 snapshot"));
  const pid_t child = fork();
  if (child == 0) {
    pfs::Client client = cluster.client();
    _exit(write_through(client.create("/f"), data) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  REQUIRE(status == 0);
  cluster.kill(0);
  succeeds(cluster.shell("rm -r data/s0; mv snapshot data/s0"));
  cluster.start(0);
  fails(cluster.pfs({"check", "--reclaim"}), 1, {"older than the servers remember"});
}

TEST_CASE("a forked child reads and writes through its parent's client, and leaves the parent's work alone") {
  const Cluster cluster(2, GENERATE("[network]\nmethods = ['tcp']", ""));
  const std::string data = cluster.make_file("f", 3 * mib);
  std::string room(data.size(), '\0');
  bool is_wrong = false;
  std::optional client = cluster.client();
  must(write_through(client->create("/f"), data));
  std::optional reader = client->read("/f");
  must((*reader)->next());
  std::optional unfinished = must(client->create("/parent"));
  must(unfinished->write(std::as_bytes(std::span(data))));

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const bool is_right = reads_as(*reader, data, room, is_wrong) && !is_wrong && !unfinished->commit() &&
                          write_through(client->create("/child"), data);
    unfinished.reset();
    reader.reset();
    client.reset();
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  must(unfinished->commit());
  CHECK((reads_as(*reader, data, room, is_wrong) && !is_wrong));
  CHECK((cluster.remote("/parent") == data && cluster.remote("/child") == data));
}
