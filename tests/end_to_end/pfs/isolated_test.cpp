// What needs a host of its own: small disks, and the default port. CTest runs these in new namespaces.
#include <fmt/core.h>
#include <sys/mount.h>
#include <unistd.h>

#include <atomic>
#include <pfs/client.hpp>
#include <random>
#include <support/must.hpp>
#include <thread>

#include "cluster.hpp"

using namespace test;
using Catch::Contains;

namespace {

class SmallDisk {
 public:
  SmallDisk(fs::path path, const std::string& size) : path_(std::move(path)) {
    fs::create_directories(path_);
    REQUIRE(mount("small", path_.c_str(), "tmpfs", 0, ("size=" + size).c_str()) == 0);
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;
  ~SmallDisk() { umount2(path_.c_str(), MNT_DETACH); }

  void remount(unsigned long flags) const {
    REQUIRE(mount(nullptr, path_.c_str(), nullptr, MS_REMOUNT | flags, nullptr) == 0);
  }

 private:
  fs::path path_;
};

}  // namespace

TEST_CASE("a server's full disk fails the copy, and the server keeps serving", "[.isolated]") {
  Cluster cluster(0);
  cluster.configure({0});
  const SmallDisk disk(cluster.data(0), "8m");
  cluster.start(0);
  const std::string old = cluster.make_file("old", mib, 1);
  cluster.make_file("large", 10 * mib, 2);
  succeeds(cluster.cp({"old", "pfs:/f"}));
  fails(cluster.cp({"large", "pfs:/f"}), 1, {"pfs:/f", "server s0", "No space left"});
  CHECK(cluster.objects().size() == 1);
  std::uint64_t received = 0;
  const pfs::Statistics statistics = must(cluster.client().statistics().at(0));
  for (const bmi::RailCounters& rail : statistics.rails) received += rail.bytes_received;
  CHECK(received < 35 * mib);  // It is sent three times at most.
  CHECK((cluster.remote("/f") == old));

  for (std::size_t seed = 0; seed < 200; ++seed) cluster.make_file("many/" + std::to_string(seed), 60 * kib, seed);
  const Outcome outcome = cluster.cp({"-r", "many", "pfs:/"});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, Contains("server s0") && Contains("No space left"));
  succeeds(cluster.shell(
      "cat /dev/zero >data/s0/filler 2>/dev/null || true; pfs check; pfs rm -r /many /f; pfs-cp secret pfs:/"));
  CHECK(succeeds(cluster.pfs({"ls"})) == "secret\n");
}

TEST_CASE("a server that is out of room or of inodes stops no new data, and df says so", "[.isolated]") {
  const auto [limits, fill, note] = GENERATE(table<std::string, std::string, std::string>({
      {"4m", "cat /dev/zero >data/s1/filler", "its disk is full"},
      {"100t,nr_inodes=40", "touch data/s1/filler-{1..40}", "has used up its inodes"},
  }));
  Cluster cluster(0);
  cluster.configure({0, 1});
  const SmallDisk disk(cluster.data(1), limits);
  cluster.start(0);
  cluster.start(1);
  const std::string data = cluster.make_file("f", 12 * mib);
  succeeds(cluster.cp({"f", "pfs:/before"}));
  // The keeper has yet to measure it, so the first copy may be sent there, and must then go elsewhere.
  succeeds(cluster.shell("! " + fill + " 2>/dev/null; for name in a b c; do pfs-cp f pfs:/$name; done"));
  CHECK((cluster.remote("/before") == data && cluster.remote("/a") == data && cluster.remote("/c") == data));
  succeeds(cluster.shell("! " + fill + " 2>/dev/null"));
  for (const char* const command : {"df", "status"}) {
    CHECK_THAT(succeeds(cluster.pfs({command})), Contains("note: server s1: ") && Contains(note));
  }
  const char* const metric = has(note, "inodes") ? "inodes" : "bytes";
  CHECK_THAT(succeeds(cluster.pfs({"stats", "--prometheus"})),
             Contains(fmt::format("pfs_disk_available_{}{{server=\"s1\"}} 0\n", metric)));
}

TEST_CASE("a disk that turns read-only stops no new data, serves its files, and is not green", "[.isolated]") {
  Cluster cluster(0);
  cluster.configure({0, 1});
  const SmallDisk disk(cluster.data(1), "100t");
  cluster.start(0);
  cluster.start(1);
  const std::string data = cluster.make_file("f", 4 * mib);
  succeeds(cluster.cp({"f", "pfs:/before"}));
  REQUIRE(cluster.objects(1).size() == 1);
  disk.remount(MS_RDONLY);
  succeeds(cluster.cp({"f", "pfs:/after"}));
  CHECK((cluster.remote("/before") == data && cluster.remote("/after") == data));
  wait_until("the keeper to hear of it", [&] { return has(cluster.pfs({"status"}).out, "failing"); });
  fails(cluster.pfs({"ping"}), 1, {"server s1", "Read-only"});
  CHECK_THAT(cluster.pfs({"stats", "--prometheus"}).out, Contains("pfs_up{server=\"s1\"} 0"));
  CHECK_THAT(cluster.server(0).err(), Contains("s1 gets no new data") && Contains("Read-only"));

  disk.remount(0);
  cluster.join(1);
  succeeds(cluster.shell("pfs status; pfs rm /before"));
  wait_until("its object to go", [&] { return cluster.objects(1).empty(); });
}

TEST_CASE("a keeper's full disk can be emptied again and again, and its clients go on", "[.full-keeper]") {
  Cluster cluster(0);
  cluster.configure({0, 1});
  const SmallDisk disk(cluster.folder / "data", "12m");  // For both, or a large file would find room on the other.
  cluster.start(0);
  cluster.start(1);
  pfs::Client client = must(pfs::Client::open(must(pfs::load_config(cluster.folder / "pfs.toml"))));
  const std::string data = cluster.make_file("f", 100 * kib);
  const auto write = [&](pfs::Result<pfs::Writer> writer, std::size_t size) {
    return writer && writer->write(std::as_bytes(std::span(data).first(size))) && writer->commit();
  };
  for (const std::size_t size : {2000U, 0U, 30000U, 300U}) {
    CAPTURE(size);
    std::size_t made = 0;
    bool is_full = false;
    pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) {
      is_full = is_full || outcome.error;
      made += outcome.error ? 0U : 1U;
    });
    batch.make_directory("/d", {0755});
    for (std::uint64_t number = 0; number < 1000000 && !is_full; ++number) {
      write(batch.create(fmt::format("/d/{:0100x}", number * 0x9e3779b97f4a7c15)), size);
    }
    batch.flush();
    CHECK((is_full && made > 100));
    succeeds(cluster.shell("cat /dev/zero >>data/s0/filler 2>/dev/null || true"));
    // Each failure first waits for the garbage that it has made, so many come at once.
    std::atomic<int> failures_left = size == 2000 ? 400 : 20;
    std::atomic<int> names = 0;
    const auto write_until_done = [&] {
      while (failures_left > 0) {
        if (!write(client.create(fmt::format("/d/large-{}", ++names)), data.size())) --failures_left;
      }
    };
    {
      std::array<std::jthread, 16> writers;
      for (std::jthread& writer : writers) writer = std::jthread(write_until_done);
    }
    succeeds(cluster.pfs({"rm", "-r", "/d"}));
    CHECK(write(client.create("/small"), 2000));
  }
  succeeds(cluster.shell("rm data/s0/filler; pfs check --reclaim"));
  CHECK(write(client.create("/large", {.strip_bytes = 1 << 20}), 100));
}

TEST_CASE("a keeper's full disk can be emptied one scattered name at a time", "[.full-keeper]") {
  Cluster cluster(0);
  cluster.configure({0});
  const SmallDisk disk(cluster.data(0), "16m");
  cluster.start(0);
  pfs::Client client = must(pfs::Client::open(must(pfs::load_config(cluster.folder / "pfs.toml"))));
  std::vector<std::string> made;
  bool is_full = false;
  pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) {
    is_full = is_full || outcome.error;
    if (!outcome.error) made.push_back(outcome.path);
  });
  for (std::size_t number = 0; number < 1000000 && !is_full; ++number) batch.make_link(std::to_string(number), "t", {});
  batch.flush();
  REQUIRE(is_full);
  std::shuffle(made.begin(), made.end(), std::mt19937(1));
  made.resize(std::min<std::size_t>(made.size(), 30000));
  CHECK(std::ranges::all_of(made, [&](const std::string& path) { return static_cast<bool>(client.remove(path)); }));
}

TEST_CASE("a full local disk fails the copy, and keeps the old file", "[.isolated]") {
  const Cluster cluster;
  const SmallDisk disk(cluster.folder / "out", "2m");
  const std::string old = cluster.make_file("out/f", mib, 1);
  cluster.make_file("f", 3 * mib, 2);
  succeeds(cluster.cp({"f", "pfs:/"}));
  fails(cluster.cp({"pfs:/f", "out"}), 1, {"out/f", "local", "No space left"});
  CHECK((cluster.local("out/f") == old));
  CHECK(names_in(cluster.folder / "out") == Words{"f"});
}

TEST_CASE("an address that is not this host's, or has no route, is named", "[.isolated]") {
  Cluster cluster(0);
  cluster.configure({0});
  succeeds(cluster.shell("test -z \"$(ip route)\""));
  const Words listen{"--name", "s0", "--listen", "tcp://198.51.100.1"};
  const auto server = cluster.launch("pfs-server", listen, cluster.setup());
  test::wait_until("the server's warning", [&] { return server->err().ends_with('\n'); });
  CHECK_THAT(server->err(), Contains("198.51.100.1") && Contains("no interface") && Contains("waiting"));
  const Outcome tried = cluster.launch("bmi-info", {"--peer", "tcp://198.51.100.1"}, cluster.setup())->wait();
  CHECK(tried.status == 1);
  CHECK_THAT(tried.out, Contains("no route"));
}

TEST_CASE("with no configuration there is one server on loopback", "[.isolated]") {
  const Cluster cluster(0);
  const Words bare{"PFS_CONFIG"};
  if (fs::exists("/etc/pfs")) REQUIRE(mount("empty", "/etc/pfs", "tmpfs", 0, nullptr) == 0);
  fails(cluster.pfs({"ls"}, {"PFS_CONFIG", "BMI_TIMEOUT=100ms"}), 1, {"start pfs-server"});
  const auto server = cluster.launch("pfs-server", {}, cluster.setup(bare));
  CHECK(server->ready() == "tcp://127.0.0.1:3334");
  CHECK(fs::status(cluster.folder / "config/pfs/secret").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
  succeeds(cluster.cp({"secret", "pfs:/f"}, bare));
  CHECK(succeeds(cluster.cp({"tcp://127.0.0.1/f", "-"}, bare)) == "a secret");
  CHECK(fs::exists(cluster.folder / "share/pfs/identity"));

  const Cluster other_user(0);
  const Outcome refused = other_user.launch("pfs-server", {}, other_user.setup(bare))->wait();
  fails(refused, 1, {"pfs init --port"});
  succeeds(other_user.shell("unset PFS_CONFIG; " + refused.err.substr(refused.err.find("pfs init"))));
  const auto mended = other_user.launch("pfs-server", {}, other_user.setup(bare));
  mended->ready();
  CHECK(succeeds(other_user.pfs({"ls"}, bare)).empty());
}
