// The keeper gives the space of removed names back to its disk.
#include <fmt/core.h>
#include <sys/mount.h>

#include <csignal>
#include <pfs/client.hpp>
#include <support/must.hpp>

#include "mishap.hpp"

using namespace test;

namespace {

/// A keeper looks at its file four times in `timeout`.
const Words hasty_keeper{"BMI_TIMEOUT=100ms"};

struct Shrinking {
  Shrinking() {
    cluster.configure({0});
    for (std::size_t seed = 0; seed < 4; ++seed) cluster.make_file(fmt::format("kept/{}", seed), 20000 * seed, seed);
  }

  [[nodiscard]] pfs::Client connect() const {
    return must(pfs::Client::open(must(pfs::load_config(cluster.folder / "pfs.toml"))));
  }

  /// Makes files of 30,000 bytes in /many, and gives how many there was room for.
  std::size_t make_many(std::size_t count) const {
    pfs::Client client = connect();
    const std::vector<std::byte> data(30000);
    std::size_t made = 0;
    bool is_full = false;
    pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) {
      is_full = is_full || outcome.error;
      made += !outcome.error && outcome.kind == pfs::Kind::file ? 1U : 0U;
    });
    batch.make_directory("/many", {0755});
    for (std::size_t number = 0; number < count && !is_full; ++number) {
      pfs::Writer writer = must(batch.create(fmt::format("/many/{}", number)));
      must(writer.write(data));
      must(writer.commit());
    }
    batch.flush();
    return made;
  }

  [[nodiscard]] bool is_small() const { return fs::file_size(cluster.data(0) / "namespace.mdb") < mib; }

  void check_kept() const {
    pfs::Client client = connect();
    must(client.check_namespace());
    CHECK(must(client.list("/")).entries.size() == 1);
    for (const std::string& name : names_in(cluster.folder / "kept")) {
      const std::string expected = cluster.local("kept/" + name);
      std::string bytes(expected.size() + 1, '\0');
      bytes.resize(must(must(client.read("/kept/" + name)).read(0, std::as_writable_bytes(std::span(bytes)))));
      CHECK((bytes == expected));
    }
  }

  Cluster cluster{0};
};

}  // namespace

TEST_CASE_METHOD(Shrinking, "the namespace shrinks after many small files are removed, and loses nothing") {
  cluster.start(0);
  succeeds(cluster.cp({"-r", "kept", "pfs:/"}));
  REQUIRE(make_many(300) == 300);
  CHECK(!is_small());
  succeeds(cluster.pfs({"rm", "-r", "/many"}));
  wait_until("the namespace to shrink", [&] { return is_small(); });
  succeeds(cluster.shell("echo later >kept/later; pfs-cp kept/later pfs:/kept/"));
  cluster.start(0);
  check_kept();
}

TEST_CASE_METHOD(Shrinking, "a keeper that is killed, or whose disk fills, at each step of shrinking loses nothing",
                 "[each-step]") {
  // A running keeper may shrink the file at any time, which would spoil the specimen.
  for (bool is_specimen = false; !is_specimen; is_specimen = !is_small()) {
    cluster.start(0);
    succeeds(cluster.cp({"-r", "kept", "pfs:/"}));
    REQUIRE(make_many(50) == 50);
    succeeds(cluster.pfs({"rm", "-r", "/many"}));
    cluster.kill(0);
  }
  fs::remove(cluster.data(0) / "reserve");
  fs::rename(cluster.folder / "data", cluster.folder / "specimen");
  for (const Mishap mishap : {Mishap::kill, Mishap::full_disk}) {
    for (std::size_t step = 0;; ++step) {
      fs::remove_all(cluster.folder / "data");
      fs::copy(cluster.folder / "specimen", cluster.folder / "data", fs::copy_options::recursive);
      const Accident accident =
          run_keeper_into(cluster, mishap, step, hasty_keeper, [&](Process& /*keeper*/) { return is_small(); });
      CAPTURE(mishap, accident.steps, accident.outcome.err);
      if (accident.outcome.status != -SIGKILL) fails(accident.outcome, 1, {"No space left"});
      cluster.start(0);
      check_kept();
      cluster.kill(0);
      if (accident.has_happened) continue;
      CHECK(has_in_order(accident.steps, {"write namespace.mdb.compact", "sync namespace.mdb.compact", "rename"}));
      break;
    }
  }
}

TEST_CASE_METHOD(Shrinking, "a keeper whose namespace has filled its disk gives the space back", "[.full-keeper]") {
  fs::create_directories(cluster.data(0));
  REQUIRE(mount("small", cluster.data(0).c_str(), "tmpfs", 0, "size=24m") == 0);
  const std::shared_ptr<void> unmount(nullptr, [&](void*) { umount2(cluster.data(0).c_str(), MNT_DETACH); });
  // More than the reserve could make room for.
  for (std::size_t seed = 10; seed < 100; ++seed) cluster.make_file(fmt::format("kept/{}", seed), 60000, seed);
  cluster.start(0);
  succeeds(cluster.cp({"-r", "kept", "pfs:/"}));
  const std::size_t made = make_many(1000);
  CHECK((made > 300 && made < 1000));
  succeeds(cluster.shell("cat /dev/zero >data/s0/filler 2>/dev/null || true; pfs rm -r /many"));
  wait_until("the namespace to shrink", [&] { return fs::file_size(cluster.data(0) / "namespace.mdb") < 7 * mib; });
  wait_until("the space to return", [&] { return fs::space(cluster.data(0)).available > 10 * mib; });
  check_kept();
  CHECK(fs::file_size(cluster.data(0) / "reserve") == 4 * mib);
  cluster.make_file("large", 8 * mib);
  succeeds(cluster.cp({"large", "pfs:/"}));
}
