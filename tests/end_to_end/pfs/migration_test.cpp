// Data folders that the first release wrote. Each archive holds those of two servers, and the tree that they store.
//
// format-1-shapes has a directory that was moved into a younger one, a file that reaches one server only, and holes of
// every kind. The list of /tree/holes takes two transactions, and lies on both servers in strips of 512 bytes.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <pfs/client.hpp>
#include <support/must.hpp>

#include "mishap.hpp"

using namespace test;
using Catch::Contains;

namespace {

struct OldCluster {
  explicit OldCluster(const std::string& archive = "format-1") {
    cluster.configure({0, 1});
    succeeds(cluster.shell("tar xzf " STORED_TREES "/" + archive + ".tar.gz; cp -a data released"));
  }

  void start() {
    cluster.start(1);
    cluster.start(0);
  }

  [[nodiscard]] Outcome try_keeper(std::function<void()> before = nullptr, const Words& environment = {}) const {
    Setup how = cluster.setup(environment);
    how.before = std::move(before);
    return cluster.launch("pfs-server", {"--name", "s0"}, how)->wait();
  }

  [[nodiscard]] pfs::Client connect() const {
    return must(pfs::Client::open(must(pfs::load_config(cluster.folder / "pfs.toml"))));
  }

  void check_whole() const {
    succeeds(cluster.shell(R"sh(
      pfs check --reclaim | grep -x '0 orphans, 0 B'; pfs-cp -rp pfs:/tree out; diff -r --no-dereference tree out
      facts() { (cd "$1"; find . -printf '%p %y %m %T@\n' | sort); }
      diff <(facts tree) <(facts out); test "$(find out | wc -l)" -ge 8; rm -r out
      for server in s0 s1; do diff -r released/$server/objects data/$server/objects; done)sh"));
  }

  /// Flips a bit of each `text` in the old namespace.
  void damage(const std::string& text, std::ptrdiff_t offset) const {
    std::string bytes = read_file(cluster.data(0) / "namespace.mdb");
    for (std::size_t at = 0; (at = bytes.find(text, at)) != std::string::npos; at += text.size()) {
      *(bytes.begin() + static_cast<std::ptrdiff_t>(at) + offset) ^= 1;
    }
    write_file(cluster.data(0) / "namespace.mdb", bytes);
  }

  /// The object of a file, as the release wrote it.
  [[nodiscard]] fs::path object_of(const std::string& path, std::size_t server) const {
    const std::string name = fmt::format("{:016x}", static_cast<std::uint64_t>(must(connect().stat(path)).id));
    const std::vector<fs::path> objects = cluster.objects(server);
    const auto found = std::ranges::find(objects, fs::path(name), &fs::path::filename);
    REQUIRE(found != objects.end());
    return *found;
  }

  void await_damaged_files(std::uint64_t count) const {
    pfs::Client client = connect();
    wait_until("the count of damaged files", [&] { return must(client.status()).damaged_files == count; });
  }

  Cluster cluster{0};
};

struct OldShapes : OldCluster {
  OldShapes() : OldCluster("format-1-shapes") {}

  /// As check_whole(), with no further process.
  void check_whole_quickly() const {
    pfs::Client client = connect();
    std::size_t entries = 0;
    for (const auto& local : fs::recursive_directory_iterator(cluster.folder / "tree")) {
      const std::string path = local.path().lexically_relative(cluster.folder.path());
      CAPTURE(path);
      ++entries;
      CHECK(must(client.stat(path)).attributes.mode == static_cast<std::uint32_t>(local.status().permissions()));
      if (local.is_directory()) continue;
      std::string bytes(local.file_size() + 1, '\0');
      bytes.resize(must(must(client.read(path)).read(0, std::as_writable_bytes(std::span(bytes)))));
      CHECK((bytes == read_file(local)));
    }
    CHECK(entries == 11);
    must(client.check_namespace());
    for (const char* const server : {"s0", "s1"}) CHECK(must(client.find_orphans(server, false)).objects == 0);
  }

  /// So that the space of what is removed returns soon.
  void start_impatient_keeper() { cluster.start(0, {.environment = {"BMI_TIMEOUT=1s"}}); }
};

}  // namespace

TEST_CASE("a tree in stored format 1 opens whole, and removing it frees every object") {
  OldCluster old(GENERATE("format-1", "format-1-shapes"));
  old.start();
  old.check_whole();
  CHECK_THAT(read_file(old.cluster.data(1) / "identity"), Catch::StartsWith("pfs-format 2\n"));
  old.cluster.start(0, {.environment = {"BMI_TIMEOUT=1s"}});
  old.check_whole();
  succeeds(old.cluster.pfs({"rm", "-r", "/tree"}));
  old.cluster.await_objects(0);
  succeeds(old.cluster.pfs({"check"}));
}

TEST_CASE_METHOD(OldCluster, "a read across two strips of a migrated file takes each from its own column") {
  start();
  pfs::Client client = connect();
  int crossings = 0;
  for (const pfs::Entry& entry : must(client.list("/tree")).entries) {
    if (entry.storage.layout.servers.size() < 2 || entry.storage.holes > 0) continue;
    const std::string whole = cluster.local("tree/" + entry.name);
    pfs::Reader reader = must(client.read("/tree/" + entry.name));
    const std::size_t strip = entry.storage.layout.strip_bytes;
    for (std::size_t edge = strip; edge + 100 <= whole.size(); edge += strip, ++crossings) {
      std::string bytes(200, '\0');
      must(reader.read(edge - 100, std::as_writable_bytes(std::span(bytes))));
      CHECK((bytes == whole.substr(edge - 100, 200)));
    }
  }
  CHECK(crossings > 1);
}

TEST_CASE_METHOD(OldShapes, "migrated files and directories have the right counts, and can be changed") {
  start();
  pfs::Client client = connect();
  CHECK(must(client.stat("/")).links == 3);
  CHECK(must(client.stat("/tree/young/old")).links == 3);
  CHECK(error_of(client.rename("/tree", "/tree/young/old/empty/loop")).code == pfs::Errc::loop);
  must(client.rename("/tree/young/old/page", "/tree/page"));
  fs::rename(cluster.folder / "tree/young/old/page", cluster.folder / "tree/page");

  struct Shape {
    std::string name;
    std::uint64_t data_bytes;
    std::uint64_t extents;
  };
  for (const Shape& shape : {Shape{"all-hole", 0, 0}, Shape{"small-then-hole", 100, 0}, Shape{"page", 4096, 0},
                             Shape{"largest-small", 65536, 0}, Shape{"small-holes", 600, 300}, Shape{"short", 70000, 1},
                             Shape{"regular-holes", 70000, 1}, Shape{"holes", 18009, 9001}}) {
    CAPTURE(shape.name);
    pfs::File file = must(client.open_file("/tree/" + shape.name));
    const pfs::Storage storage = must(file.stat()).storage;
    CHECK(storage.bytes == shape.data_bytes);
    CHECK(storage.extents == shape.extents);
    std::string expected = cluster.local("tree/" + shape.name);
    must(file.write(1000, std::as_bytes(std::span("new", 3))));
    must(file.punch_hole(10, 50));
    expected.replace(1000, 3, "new").replace(10, 50, 50, '\0');
    CHECK((cluster.remote("/tree/" + shape.name) == expected));
    must(file.truncate(0));
    CHECK(must(file.stat()).storage.bytes == 0);
  }
  cluster.await_objects(0);
}

// ---- Mishaps ----

TEST_CASE("a migration that is killed, or whose disk fills, at each step in turn loses nothing", "[each-step]") {
  const Mishap mishap = GENERATE(Mishap::kill, Mishap::full_disk);
  OldShapes old;
  Cluster& cluster = old.cluster;
  for (std::size_t step = 0;; ++step) {
    cluster.start(1);
    std::unique_ptr<Process> reader;  // Of the file that is finished last.
    const Accident accident = run_keeper_into(cluster, mishap, step, {}, [&](Process& keeper) {
      if (!reader && has(keeper.out(), "ready")) {
        reader = cluster.launch("pfs-cp", {"pfs:/tree/holes", "-"}, cluster.setup());
      }
      return reader && !reader->is_running();
    });
    reader.reset();
    CAPTURE(mishap, accident.steps, accident.outcome.err);
    if (accident.outcome.status != -SIGKILL) fails(accident.outcome, 1, {"No space left"});
    if (cluster.local("data/s0/identity").starts_with("pfs-format 1")) {  // The release can still serve it.
      CHECK((cluster.local("data/s0/namespace.mdb") == cluster.local("released/s0/namespace.mdb")));
    }
    if (mishap == Mishap::full_disk) CHECK(!fs::exists(cluster.data(0) / "namespace.new"));
    cluster.start(0);
    old.check_whole_quickly();
    cluster.kill(0);
    cluster.kill(1);
    fs::remove_all(cluster.folder / "data");
    fs::copy(cluster.folder / "released", cluster.folder / "data", fs::copy_options::recursive);
    if (accident.has_happened) continue;
    // A loss of power would keep only what is synced.
    CHECK(has_in_order(accident.steps, {"write namespace.new", "sync namespace.new", "sync identity.new", "rename",
                                        "sync s0", "rename", "sync s0", "write namespace.mdb"}));
    break;
  }
}

TEST_CASE_METHOD(OldCluster, "a migration that cannot finish leaves format 1 as it was") {
  SECTION("the draft cannot be written") {
    const rlimit small{8192, 8192};
    // Under this limit gcov would tear the counts that all tests share.
    fails(try_keeper([&] { setrlimit(RLIMIT_FSIZE, &small); }, {"GCOV_PREFIX=counts"}), 1, {"namespace.new"});
  }
  SECTION("it cannot be synced") {
    fails(try_keeper([] { refuse_call(SYS_fsync, ENOSPC); }), 1, {"room for a second copy", "lost nothing"});
  }
  SECTION("the folder is another server's") {
    fails(cluster.launch("pfs-server", {"--name", "s1", "--data", "data/s0"}, cluster.setup())->wait(), 2,
          {"belongs to"});
  }
  succeeds(cluster.shell("diff -r released data"));
  start();
  check_whole();
}

TEST_CASE_METHOD(OldCluster, "a draft that a loss of power has torn is made anew") {
  succeeds(cluster.shell("head -c 9000 /dev/urandom >data/s0/namespace.new"));
  start();
  check_whole();
}

TEST_CASE_METHOD(OldShapes, "a data server whose disk is too full to migrate still serves, so that it can be emptied") {
  cluster.start(1, {.before = [] { refuse_call(SYS_openat, ENOSPC, O_CREAT | O_TRUNC | O_NOFOLLOW); }});
  start_impatient_keeper();
  check_whole_quickly();
  wait_until("the check to name s1", [&] { return has(cluster.pfs({"check"}).err, "s1: it takes no data"); });
  succeeds(cluster.pfs({"rm", "-r", "/tree"}));
  cluster.await_objects(0);
  CHECK_THAT(cluster.local("data/s1/identity"), Catch::StartsWith("pfs-format 1\n"));
  cluster.join(1);
}

// ---- Lists of holes ----

TEST_CASE_METHOD(OldShapes, "files whose holes are listed on a server that is down wait for it, and no others do") {
  start_impatient_keeper();
  succeeds(cluster.shell("for name in small-holes short; do pfs-cp pfs:/tree/$name - | cmp - tree/$name; done"));
  fails(cluster.cp({"pfs:/tree/holes", "-"}, {"BMI_TIMEOUT=300ms"}), 1, {"its upgrade waits"});
  pfs::Client client = connect();
  must(client.open_file("/tree/regular-holes"));  // Its list lies on s0 alone.
  CHECK(!must(client.stat("/tree/holes")).known_damaged);
  const std::size_t objects = cluster.objects(0).size() + cluster.objects(1).size();

  SECTION("it is renamed and linked") {
    must(client.rename("/tree/holes", "/moved"));
    must(client.make_hard_link("/linked", "/moved"));
    must(client.remove("/moved"));
    cluster.start(1);
    CHECK((cluster.remote("/linked") == cluster.local("tree/holes")));
    must(client.remove("/linked"));
  }
  SECTION("it is removed") {
    must(client.remove("/tree/holes"));
    cluster.start(1);
  }
  SECTION("the server is given up") {
    must(client.give_up("s1"));
    await_damaged_files(1);
    cluster.start(1);
    await_damaged_files(0);
    check_whole();
    must(client.remove("/tree/holes"));
  }
  cluster.await_objects(objects - 2);
  succeeds(cluster.pfs({"check"}));
}

TEST_CASE_METHOD(OldShapes, "a file whose list of holes is damaged says so, and is finished once that is mended") {
  start_impatient_keeper();
  const fs::path object = object_of("/tree/holes", 1);
  const std::string sound = read_file(object);
  std::string damaged = sound;
  damaged[sound.size() - 10] ^= 1;
  write_file(object, damaged);
  cluster.start(1);
  await_damaged_files(1);
  fails(cluster.cp({"pfs:/tree/holes", "-"}), 1, {"pfs:/tree/holes", "damaged"});
  CHECK_THAT(cluster.server(0).err(), Contains("list of holes") && Contains("checksum mismatch"));
  write_file(object, sound);
  await_damaged_files(0);
  check_whole();
}

TEST_CASE_METHOD(OldShapes, "a namespace behind a symbolic link is converted where it is") {
  succeeds(cluster.shell("mkdir fast; mv data/s0/namespace.mdb fast; ln -s ../../fast/namespace.mdb data/s0"));
  start();
  check_whole_quickly();
  succeeds(cluster.shell("test -L data/s0/namespace.mdb; test \"$(ls fast)\" = namespace.mdb"));
}

// ---- The roster ----

TEST_CASE_METHOD(OldCluster, "a server that format 1 knew is refused on a blank folder") {
  succeeds(cluster.shell("mv data/s1 unmounted"));
  start();
  fails(cluster.pfs({"ping"}), 1, {"server s1", "blank"});
}

TEST_CASE_METHOD(OldCluster,
                 "a server that only old layouts name is waited for, and joins when it makes itself known") {
  cluster.configure({0});
  cluster.start(0);
  const pfs::Status status = must(connect().status());
  CHECK(status.unconfirmed == Words{"s1"});
  CHECK(status.servers.back().state == pfs::ServerState::down);
  fails(cluster.cp({"pfs:/tree/striped", "copy"}), 1, {"no address", "s1"});
  cluster.configure({0, 1});
  cluster.join(1);
  cluster.configure({0});
  check_whole();
}

TEST_CASE_METHOD(OldCluster, "a backup in format 1 that comes back after the upgrade is judged like any other") {
  start();
  cluster.await_up(1);
  succeeds(cluster.pfs({"mkdir", "/later"}));
  cluster.kill(0);
  cluster.kill(1);
  SECTION("a data server's is an old copy of its folder") {
    succeeds(cluster.shell("rm -r data/s1; cp -a released/s1 data/"));
    start();
    fails(cluster.pfs({"ping"}), 1, {"server s1", "old copy", "--replace"});
    cluster.kill(1);
    const auto replacing = cluster.launch("pfs-server", {"--name", "s1", "--replace"}, cluster.setup());
    cluster.await_up(1);
    check_whole();
  }
  SECTION("the keeper's may be older than it looks") {
    succeeds(cluster.shell("rm -r data/s0; cp -a released/s0 data/"));
    start();
    fails(cluster.pfs({"check", "--reclaim"}), 1, {"older than the servers remember"});
    must(connect().recover());
    check_whole();
  }
}

// ---- Damage ----

TEST_CASE_METHOD(OldCluster, "a page that gives one sound row twice, in place of another, stops the migration") {
  // After its header of 16 bytes, a page of LMDB's lists where its rows are, in two bytes each.
  std::string bytes = read_file(cluster.data(0) / "namespace.mdb");
  for (std::size_t at = 0; (at = bytes.find("small-sparse", at + 1)) != std::string::npos;) {
    const std::size_t list = at / 4096 * 4096 + 16;
    bytes.replace(list + 6, 2, bytes.substr(list + 4, 2));
  }
  write_file(cluster.data(0) / "namespace.mdb", bytes);
  fails(try_keeper(), 1, {"has lost rows", "previous release"});
}

TEST_CASE_METHOD(OldShapes, "an entry that was damaged in format 1 still shows, and keeps its objects") {
  damage("regular-holes", GENERATE(-8, -1, 3, 20));  // In its directory's id, in its name, and in its value.
  start();
  const Outcome listed = cluster.pfs({"ls", "/tree"});
  CHECK(listed.status == 1);
  CHECK(std::ranges::count(listed.err, '\n') == 1);
  CHECK(cluster.pfs({"check", "--reclaim"}).status == 1);
  CHECK((cluster.remote("/tree/holes") == cluster.local("tree/holes")));
  for (const char* const server : {"s0", "s1"}) CHECK(must(connect().find_orphans(server, false)).objects == 0);
  CHECK(must(connect().status()).garbage_objects == 0);
  CHECK(cluster.objects().size() == 5);
}

TEST_CASE_METHOD(OldShapes, "a directory whose entry was damaged in format 1 comes back when it is made again") {
  damage("young", 30);  // In its attributes.
  start();
  pfs::Client client = connect();
  CHECK(error_of(client.stat("/tree/young")).code == pfs::Errc::damaged);
  client.batch([](const pfs::Batch::Outcome&) {}).make_directory("/tree/young", {0755}, pfs::IfTaken::replace);
  CHECK((cluster.remote("/tree/young/old/page") == cluster.local("tree/young/old/page")));
  CHECK(must(client.stat("/tree")).links == 3);
}

TEST_CASE_METHOD(OldShapes, "small files that were damaged in format 1 get no new checksum") {
  std::string data = cluster.local("tree/small-holes");
  std::erase(data, '\0');
  damage(data.substr(0, 6), 1);  // This is in the larger ones too.
  const std::string old = read_file(cluster.data(0) / "namespace.mdb");
  start();
  CHECK((read_file(cluster.data(0) / "namespace.format-1") == old));
  CHECK_THAT(cluster.server(0).err(), Contains("namespace.format-1"));
  for (const std::string name : {"small-holes", "largest-small"}) {
    CHECK(must(connect().stat("/tree/" + name)).known_damaged);
    fails(cluster.cp({"pfs:/tree/" + name, "-"}), 1, {name, "checksum mismatch"});
  }
}
