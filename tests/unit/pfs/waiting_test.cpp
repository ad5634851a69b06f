// What libpfs asks of its servers, and how long it waits for them.
#include <future>

#include "model_disk.hpp"
#include "servers.hpp"
#include "support/process.hpp"

using namespace test;
using namespace std::chrono_literals;

namespace {

struct SlowDisk {
  static std::vector<pfs::server::Backing> backings(std::array<ModelDisk, 2>& disks) {
    std::vector<pfs::server::Backing> made;
    std::ranges::transform(disks, std::back_inserter(made), &ModelDisk::backing);
    return made;
  }

  std::atomic<bool> hangs = false;
  std::array<ModelDisk, 2> disks{ModelDisk({},
                                           [this] {
                                             hangs.wait(true);
                                             return false;
                                           }),
                                 ModelDisk()};
  Servers servers{backings(disks)};
  pfs::Client client = servers.client();
};

}  // namespace

TEST_CASE_METHOD(SlowDisk, "a request that hangs ends, though its server answers others", "[slow]") {
  must(put(client, "/f", "x"));
  pfs::Config impatient = servers.config;
  impatient.network.timeout = 500ms;
  pfs::Client hurried = must(pfs::Client::open(impatient));
  must(hurried.stat("/f"));
  pfs::Reader reader = [&] {
    must(put(client, "/large", seeded_text(200000, 1), {.strip_bytes = 4096}));
    client = servers.client();
    return must(hurried.read("/large"));
  }();
  hangs = true;
  auto stuck = std::async(std::launch::async, [&] { return hurried.make_directory("/d"); });
  std::array<std::byte, 8192> room{};
  std::size_t answers = 0;
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  while (stuck.wait_for(20ms) != std::future_status::ready && std::chrono::steady_clock::now() < deadline) {
    answers += reader.read(100000 * (answers % 2), room) ? 1U : 0U;
  }
  const bool has_ended = stuck.wait_for(0s) == std::future_status::ready;
  hangs = false;
  hangs.notify_all();
  REQUIRE(has_ended);
  CHECK(answers > 1);
  CHECK(error_of(stuck.get()).code == pfs::Errc::unreachable);
}

TEST_CASE("a hung disk holds up no change to names on another server", "[slow]") {
  std::atomic<bool> hangs = false;
  std::array<ModelDisk, 2> disks{ModelDisk(), ModelDisk({}, [&] {
                                   hangs.wait(true);
                                   return false;
                                 })};
  const Servers servers(SlowDisk::backings(disks));
  must(servers.client().make_directory("/a"));
  hangs = true;
  auto renamed = std::async(std::launch::async, [&] { return servers.client().rename("/a", "/b"); });
  const bool has_ended = renamed.wait_for(60s) == std::future_status::ready;
  hangs = false;
  hangs.notify_all();
  CHECK(has_ended);
  must(renamed.get());
}

// The thread that has taken the request in serves it itself, so another must take the network over.
TEST_CASE("a server whose only request meets a hung disk still answers others") {
  std::atomic<bool> hangs = false;
  std::atomic<bool> is_stuck = false;
  std::array<ModelDisk, 2> disks{ModelDisk(), ModelDisk({}, [&] {
                                   if (hangs) is_stuck = true;
                                   hangs.wait(true);
                                   return false;
                                 })};
  const Servers servers(SlowDisk::backings(disks));
  pfs::Client client = servers.client();
  must(client.make_directory("/a"));
  wait_until("s1 to join", [&] { return must(client.status()).servers.back().state == pfs::ServerState::up; });
  hangs = true;
  auto renamed = std::async(std::launch::async, [&] { return client.rename("/a", "/b"); });  // s1 is its witness.
  auto answer = std::async(std::launch::async, [&] {
    wait_until("a request to reach the disk", [&] { return is_stuck.load(); });
    return servers.client().statistics().back();
  });
  const bool has_answered = answer.wait_for(60s) == std::future_status::ready;
  hangs = false;
  hangs.notify_all();
  CHECK(has_answered);
  CHECK(must(answer.get()).queued > 0);
  must(renamed.get());
}

TEST_CASE_METHOD(SlowDisk, "small reads in order move each byte once, in few requests") {
  const std::string data = seeded_text(8 << 20, 1);
  must(put(client, "/f", data));
  pfs::Reader reader = must(client.read("/f"));
  const std::size_t piece = GENERATE(1000U, 4096U, 100000U);
  const std::uint64_t bytes_before = bytes_moved(client);
  const std::uint64_t requests_before = must(client.statistics().back()).requests;
  std::string back(data.size(), '\0');
  for (std::size_t offset = 0; offset < data.size(); offset += piece) {
    must(reader.read(offset,
                     std::as_writable_bytes(std::span(back).subspan(offset, std::min(piece, back.size() - offset)))));
  }
  CHECK((back == data));
  CHECK(bytes_moved(client) - bytes_before < data.size() + data.size() / 16);
  CHECK(must(client.statistics().back()).requests - requests_before < 40);
}

TEST_CASE_METHOD(SlowDisk, "a client lets go of a server that is not the one it wants, so that it dials anew") {
  pfs::Config mixed_up = servers.config;
  std::swap(mixed_up.servers[0].address, mixed_up.servers[1].address);
  pfs::Client misled = must(pfs::Client::open(mixed_up));
  for (int round = 0; round < 2; ++round) {
    CHECK(error_of(misled.stat("/")).code == pfs::Errc::wrong_server);
    wait_until("its links to close", [&] {
      return std::ranges::all_of(misled.rails(), [](const bmi::RailCounters& rail) { return rail.links == 0; });
    });
  }
}
