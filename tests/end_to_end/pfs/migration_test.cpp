// Data folders that the first release wrote.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "cluster.hpp"

using namespace test;
using Catch::Contains;

namespace {

struct OldCluster {
  OldCluster() {
    cluster.configure({0, 1});
    succeeds(cluster.shell("tar xzf " STORED_TREES "/format-1.tar.gz; cp -a data released"));
  }

  void start() {
    cluster.start(0);
    cluster.start(1);
  }

  [[nodiscard]] Outcome try_keeper(std::function<void()> before = nullptr) const {
    Setup how = cluster.setup();
    how.before = std::move(before);
    return cluster.launch("pfs-server", {"--name", "s0"}, how)->wait();
  }

  void check_whole() const {
    succeeds(cluster.shell(R"sh(
      pfs check --reclaim | grep -x '0 orphans, 0 B'; pfs-cp -rp pfs:/tree out; diff -r --no-dereference tree out
      facts() { (cd "$1"; find . -printf '%p %y %m %T@\n' | sort); }
      diff <(facts tree) <(facts out); test "$(find out | wc -l)" = 8; rm -r out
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

  Cluster cluster{0};
};

}  // namespace

TEST_CASE_METHOD(OldCluster, "a tree in stored format 1 opens whole, and can be changed") {
  start();
  check_whole();
  CHECK_THAT(read_file(cluster.data(1) / "identity"), Catch::StartsWith("pfs-format 2\n"));
  start();
  check_whole();
  succeeds(cluster.shell("pfs-cp tree/striped pfs:/tree/small; pfs-cp pfs:/tree/small - | cmp - tree/striped"));
  succeeds(cluster.pfs({"rm", "-r", "/tree"}));
  CHECK(cluster.objects().empty());
}

TEST_CASE_METHOD(OldCluster, "a migration that cannot finish leaves format 1 as it was") {
  SECTION("the draft cannot be written") {
    const rlimit small{8192, 8192};
    fails(try_keeper([&] { setrlimit(RLIMIT_FSIZE, &small); }), 1, {"namespace.new"});
  }
  SECTION("it cannot be synced") {
    fails(try_keeper([] { refuse_call(SYS_fdatasync, ENOSPC); }), 1, {"room for a second copy", "changed nothing"});
  }
  SECTION("the folder is another server's") {
    fails(cluster.launch("pfs-server", {"--name", "s1", "--data", "data/s0"}, cluster.setup())->wait(), 2,
          {"belongs to"});
  }
  succeeds(cluster.shell("diff -r released data"));
  start();
  check_whole();
}

TEST_CASE_METHOD(OldCluster, "a migration that was cut short at any step starts again") {
  SECTION("in the draft") { succeeds(cluster.shell("head -c 9000 /dev/urandom >data/s0/namespace.new")); }
  SECTION("before the identity") {
    CHECK(try_keeper([] { refuse_call(SYS_renameat, EIO); }).status == 1);
  }
  SECTION("between the identity and the namespace") {
    cluster.start(0);
    cluster.kill(0);
    succeeds(cluster.shell("cd data/s0; mv namespace.mdb namespace.new; cp ../../released/s0/namespace.mdb ."));
  }
  start();
  check_whole();
}

TEST_CASE_METHOD(OldCluster, "a server that format 1 knew is refused on a blank folder") {
  succeeds(cluster.shell("mv data/s1 unmounted"));
  start();
  fails(cluster.pfs({"ping"}), 1, {"server s1", "blank"});
}

TEST_CASE_METHOD(OldCluster, "a backup in format 1 that comes back after the upgrade is judged like any other") {
  start();
  succeeds(cluster.pfs({"ls"}));
  cluster.kill(0);
  cluster.kill(1);
  SECTION("a data server's is still its own") {
    succeeds(cluster.shell("rm -r data/s1; cp -a released/s1 data/"));
    start();
    check_whole();
  }
  SECTION("the keeper's may be older than it looks") {
    succeeds(cluster.shell("rm -r data/s0; cp -a released/s0 data/"));
    start();
    fails(cluster.pfs({"check", "--reclaim"}), 1, {"older than the servers remember"});
  }
}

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

TEST_CASE_METHOD(OldCluster,
                 "a data server whose disk is too full to migrate still serves, so that it can be emptied") {
  cluster.start(0);
  cluster.start(1, {.before = [] { refuse_call(SYS_openat, ENOSPC, O_CREAT | O_TRUNC | O_NOFOLLOW); }});
  check_whole();
  succeeds(cluster.pfs({"rm", "-r", "/tree"}));
  CHECK(cluster.objects().empty());
}

TEST_CASE_METHOD(OldCluster, "an entry that was damaged in format 1 still shows, and keeps its objects") {
  damage("small-sparse", GENERATE(-8, -1, 3, 20));  // In its directory's id, in its name, and in its value.
  start();
  const Outcome listed = cluster.pfs({"ls", "/tree"});
  CHECK(listed.status == 1);
  CHECK(std::ranges::count(listed.err, '\n') == 1);
  CHECK(cluster.pfs({"check", "--reclaim"}).status == 1);
  CHECK((cluster.remote("/tree/striped") == cluster.local("tree/striped")));
  CHECK(cluster.objects().size() == 4);
}
