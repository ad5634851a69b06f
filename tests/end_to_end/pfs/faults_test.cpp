// Copies that are killed, cut off, frozen, damaged or raced.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>

#include <csignal>
#include <random>
#include <thread>

#include "cluster.hpp"
#include "proxy.hpp"

using namespace test;
using Catch::Contains;

namespace {

/// The keeper then soon collects what a client has left that was killed.
constexpr const char* short_leases = "[network]\ntimeout = '2s'";

void flip_bit(const fs::path& file, std::size_t offset) {
  std::string contents = read_file(file);
  contents.at(offset) ^= 0x10;
  write_file(file, contents);
}

void await_at_least(const Cluster& cluster, std::size_t count) {
  wait_until("objects to appear", [&] { return cluster.objects().size() >= count; });
}

/// Whether the process has a file open in `folder`, named or not.
bool is_writing_in(const Process& process, const std::string& folder) {
  std::error_code gone;
  for (fs::directory_iterator next(fmt::format("/proc/{}/fd", process.pid()), gone), end; next != end;
       next.increment(gone)) {
    if (fs::read_symlink(next->path(), gone).string().starts_with(folder + "/")) return true;
  }
  return false;
}

/// After each commit but that of its start, the keeper renames its note of how far it has come.
void die_after_next_commit(Cluster& cluster) {
  cluster.start(0, {.before = [] { die_at_call(SYS_renameat); }});
  succeeds(cluster.pfs({"ls"}));
}

void forbid_unnamed_files() { refuse_call(SYS_openat, EOPNOTSUPP, O_TMPFILE); }

}  // namespace

TEST_CASE("an upload that is cut off leaves the old file, and a rerun no debris") {
  const int number = GENERATE(SIGINT, SIGTERM, SIGKILL);
  const Cluster cluster(2, short_leases);
  const std::string old = cluster.make_file("old", 3 * mib, 1);
  const std::string fresh = cluster.make_file("new", 3 * mib, 2);
  succeeds(cluster.cp({"old", "pfs:/f"}));
  const Feed feed(cluster.folder / "pipe");
  const auto copy = cluster.launch("pfs-cp", {"pipe", "pfs:/f"}, cluster.setup());
  feed.write(fresh);
  await_at_least(cluster, 4);
  copy->signal(number);
  CHECK(copy->wait().status == -number);
  CHECK((cluster.remote("/f") == old));
  if (number == SIGKILL) succeeds(cluster.cp({"new", "pfs:/f"}));
  cluster.await_objects(2);
  CHECK((cluster.remote("/f") == (number == SIGKILL ? fresh : old)));
}

TEST_CASE("a download that is cut off leaves the old file, and a rerun no debris") {
  const int number = GENERATE(SIGINT, SIGKILL);
  const bool has_unnamed_files = GENERATE(true, false);
  Cluster cluster(2);
  const std::string old = cluster.make_file("out/f", 1000, 1);
  const std::string fresh = cluster.make_file("new", 3 * mib, 2);
  succeeds(cluster.cp({"new", "pfs:/f"}));
  Setup how = cluster.setup();
  if (!has_unnamed_files) how.before = forbid_unnamed_files;
  cluster.kill(1);
  const auto copy = cluster.launch("pfs-cp", {"pfs:/f", "out/f"}, how);
  wait_until("the download to begin", [&] { return is_writing_in(*copy, cluster.folder / "out"); });
  copy->signal(number);
  CHECK(copy->wait().status == -number);
  CHECK(cluster.local("out/f") == old);
  CHECK(names_in(cluster.folder / "out").size() == (number == SIGKILL && !has_unnamed_files ? 2 : 1));
  cluster.start(1);
  succeeds(cluster.launch("pfs-cp", {"pfs:/f", "out/f"}, how)->wait());
  CHECK((cluster.local("out/f") == fresh));
  CHECK(names_in(cluster.folder / "out") == Words{"f"});
}

TEST_CASE("two copies to one local name leave each other's drafts alone") {
  const Cluster cluster(0);
  const std::string slow = cluster.make_file("slow", mib, 1);
  cluster.make_file("out/f", 1);
  Setup how = cluster.setup();
  how.before = forbid_unnamed_files;
  Feed feed(cluster.folder / "pipe");
  const auto copy = cluster.launch("pfs-cp", {"pipe", "out/f"}, how);
  feed.write(slow);
  succeeds(cluster.launch("pfs-cp", {"secret", "out/f"}, how)->wait());
  CHECK(cluster.local("out/f") == cluster.local("secret"));
  feed.close();
  succeeds(copy->wait());
  CHECK((cluster.local("out/f") == slow));
}

TEST_CASE("a sync that fails, on either side, fails the copy and keeps the old file") {
  Cluster cluster;
  const std::string old = cluster.make_file("old", mib, 1);
  cluster.make_file("new", mib, 2);
  succeeds(cluster.cp({"old", "new", "pfs:/"}));
  Setup how = cluster.setup();
  how.before = [] { refuse_call(SYS_fsync, EIO); };
  const Outcome out = cluster.launch("pfs-cp", {"pfs:/new", "old"}, how)->wait();
  CHECK(out.status == 1);
  CHECK_THAT(out.err, Contains("old: cannot sync it on the local side: Input/output error"));
  CHECK((cluster.local("old") == old));

  cluster.start(0, {.before = [] { refuse_call(SYS_fdatasync, EIO); }});
  for (const char* const source : {"new", "secret"}) {
    fails(cluster.cp({source, "pfs:/old"}), 1, {"server s0", "namespace", "Input/output error"});
  }
  cluster.start(0);
  CHECK((cluster.remote("/old") == old));
}

TEST_CASE("a client rides out a restart of any server") {
  const std::size_t victim = GENERATE(0U, 1U);
  const int number = GENERATE(SIGKILL, SIGTERM);
  Cluster cluster(3);
  const std::string data = cluster.make_file("f", 40 * mib);
  succeeds(cluster.pfs({"ls"}));
  for (const std::size_t server : {1U, 2U}) cluster.await_up(server);
  // The last server holds the upload in mid-flight.
  cluster.server(2).signal(SIGSTOP);
  const auto copy = cluster.launch("pfs-cp", {"-s", "64k", "f", "pfs:/f"}, cluster.setup());
  await_at_least(cluster, 2);
  cluster.server(victim).signal(number);
  CHECK(cluster.server(victim).wait().status == (number == SIGTERM ? 0 : -SIGKILL));
  cluster.start(victim);
  cluster.server(2).signal(SIGCONT);
  succeeds(copy->wait());
  CHECK((cluster.remote("/f") == data));
  succeeds(cluster.pfs({"rm", "/f"}));
  cluster.await_objects(0);
}

TEST_CASE("a source is read again for a server that fails, and is not torn if it has changed by then") {
  const bool is_remote = GENERATE(false, true);
  const Cluster there;
  Cluster cluster(2);
  std::string data = cluster.make_file("f", mib, 1);
  succeeds(cluster.cp({"f", there.address(0) + "/f"}));
  succeeds(cluster.pfs({"ls"}));
  cluster.await_up(1);
  cluster.server(1).signal(SIGSTOP);
  const std::string source = is_remote ? there.address(0) + "/f" : "f";
  const auto copy = cluster.launch("pfs-cp", {"-p", "-s", "64k", source, "pfs:/f"}, cluster.setup());
  await_at_least(cluster, 1);
  if (!is_remote) {
    data = cluster.make_file("new", mib, 2);
    succeeds(cluster.shell("dd if=new of=f bs=1M conv=notrunc status=none; touch -d 2020-01-01 f"));
  }
  cluster.start(1);
  succeeds(copy->wait());
  CHECK((cluster.remote("/f") == data));
  if (!is_remote) succeeds(cluster.shell("pfs-cp -p pfs:/f back; test ! back -nt f"));
}

TEST_CASE("a change whose keeper dies between the commit and the reply is not made again") {
  Cluster cluster;
  succeeds(cluster.pfs({"mkdir", "/a"}));
  die_after_next_commit(cluster);
  const auto second = cluster.launch("pfs", {"mkdir", "/b"}, cluster.setup());
  CHECK(cluster.server(0).wait().status == -SIGSYS);
  cluster.start(0);
  succeeds(second->wait());
  CHECK(succeeds(cluster.pfs({"ls"})) == "a\nb\n");
}

TEST_CASE("a pipe outlives the restart of any server") {
  const std::size_t victim = GENERATE(0U, 1U);
  Cluster cluster(2);
  const std::string data = cluster.make_file("f", 44 * mib);
  succeeds(cluster.pfs({"ls"}));
  cluster.await_up(1);
  Feed feed(cluster.folder / "pipe");
  Setup how = cluster.setup();
  how.input = cluster.folder / "pipe";
  const auto copy = cluster.launch("pfs-cp", {"-", "pfs:/f"}, how);
  // By then there is a draft, and a segment that is half sent.
  feed.write(std::string_view(data).substr(0, 40 * mib));
  cluster.start(victim);
  feed.write(std::string_view(data).substr(40 * mib));
  feed.close();
  succeeds(copy->wait());
  CHECK((cluster.remote("/f") == data));
}

TEST_CASE("a server that freezes in mid-copy ends it with one error") {
  const std::string method = GENERATE("tcp", "shm,tcp");
  const Cluster cluster;
  Feed feed(cluster.folder / "pipe");
  Setup how = cluster.setup({"BMI_TIMEOUT=2s", "BMI_METHODS=" + method});
  how.input = cluster.folder / "pipe";
  const auto copy = cluster.launch("pfs-cp", {"-", "pfs:/f"}, how);
  feed.write(std::string(mib + 1, 'x'));
  cluster.server(0).signal(SIGSTOP);
  feed.close();
  fails(copy->wait(), 1, {"server s0", "no answer", "frozen"});
  cluster.server(0).signal(SIGCONT);
  CHECK(succeeds(cluster.pfs({"ls"})).empty());
}

TEST_CASE("a lost keeper ends a run with one error, and the command that continues it") {
  const bool is_overwrite = GENERATE(false, true);
  Cluster cluster(2);
  for (int number = 0; number < 20; ++number)
    cluster.make_file(fmt::format("it's\n/{}", number), number % 2 == 0 ? 9 : 200 * kib);
  succeeds(cluster.shell("touch -d 2020-01-01 it*/*; pfs ls"));
  // Newer than its source, yet the run is to replace it.
  if (is_overwrite)
    succeeds(
        cluster.shell("mkdir -p to/it\\'s$'\\n'; head -c 200k /dev/zero >to/it\\'s$'\\n'/1; touch -d 2021-01-01 "
                      "to/*/1; pfs-cp -rp to pfs:/"));
  die_after_next_commit(cluster);
  const Outcome outcome = cluster.cp({"-r", "-s", "64k", "it's\n", "pfs:/to"}, {"BMI_TIMEOUT=2s"});
  CHECK(outcome.status == 1);
  CHECK(std::ranges::count(outcome.err, '\n') == (has(outcome.err, ": link to ") ? 3 : 2));
  CHECK_THAT(outcome.err, Contains("server s0") && Contains(" --resume "));
  cluster.start(0);
  succeeds(cluster.shell(continuation_in(outcome)));
  succeeds(cluster.shell(is_overwrite ? "pfs-cp -r 'pfs:/to/it*' back; diff -r it* back"
                                      : "pfs-cp -r pfs:/to back; diff -r it* back"));
  CHECK_THAT(succeeds(cluster.shell(continuation_in(outcome).insert(continuation_in(outcome).size() - 1, " --json"))),
             Contains("\"files\":0,"));
}

TEST_CASE("damage on a disk fails the read, naming file, offset and server") {
  Cluster cluster(2);
  cluster.make_file("f", 3 * mib);
  const std::string small = cluster.make_file("small", 1000, 2);
  const std::string old = cluster.make_file("out/f", 10);
  succeeds(cluster.cp({"f", "small", "secret", "pfs:/"}));
  // The server with one strip has the second.
  const fs::path object =
      std::ranges::min(cluster.objects(), {}, [](const fs::path& path) { return fs::file_size(path); });
  const std::string server = "server " + object.parent_path().parent_path().parent_path().filename().string();
  Words expected{"pfs:/f", "offset 1048576", server};
  SECTION("a flipped bit") {
    flip_bit(object, 70000);
    expected = {"pfs:/f", "offset 1114112", server, "checksum"};
  }
  SECTION("a short object") { fs::resize_file(object, 5000); }
  SECTION("a missing object") { fs::remove(object); }
  SECTION("a flipped bit in the namespace") {
    cluster.kill(0);
    const fs::path names = cluster.data(0) / "namespace.mdb";
    for (std::size_t at = 0; (at = read_file(names).find(small)) != std::string::npos;) flip_bit(names, at + 5);
    cluster.start(0);
    expected = {"pfs:/small", "offset 0", "server s0", "checksum"};
  }
  fails(cluster.cp({expected.front(), "out/f"}), 1, expected);
  CHECK(cluster.local("out/f") == old);
  CHECK(names_in(cluster.folder / "out") == Words{"f"});
  const Outcome checked = cluster.pfs({"check"});
  fails(checked, 1, {"1 damaged"});
  CHECK_THAT(checked.out, Contains("damaged: " + expected.front()));
  succeeds(cluster.pfs({"rm", expected.front()}));
  succeeds(cluster.pfs({"check"}));
}

TEST_CASE("a damaged record is named, and can be removed") {
  Cluster cluster;
  succeeds(cluster.shell("mkdir t; ln -s a-rare-target t/link; touch t/sound; pfs-cp -r t pfs:/"));
  cluster.kill(0);
  const fs::path names = cluster.data(0) / "namespace.mdb";
  for (std::size_t at = 0; (at = read_file(names).find("a-rare-target")) != std::string::npos;) flip_bit(names, at);
  cluster.start(0);
  fails(cluster.pfs({"ls", "/t"}), 1, {"pfs:/t/link", "damaged"});
  CHECK_THAT(cluster.cp({"-r", "pfs:/t", "out"}).err, Contains("pfs:/t/link") && Contains("1 failed, 1 copied"));
  CHECK_THAT(cluster.pfs({"check", "--json"}).out, Contains(R"("damaged":[{"path":"/t/link")"));
  succeeds(cluster.pfs({"rm", "/t/link"}));
  succeeds(cluster.pfs({"check"}));
}

TEST_CASE("a bit that flips in transit fails the copy") {
  const Cluster cluster(1, "auth = 'none'");
  const std::string stored = cluster.make_file("stored", 2 * mib, 1);
  const std::string other = cluster.make_file("other", 2 * mib, 2);
  succeeds(cluster.cp({"stored", "pfs:/f"}));
  const Words only_tcp{"BMI_METHODS=tcp"};
  {
    const FlippingProxy proxy(cluster.address(0), stored.substr(200000, 8));
    fails(cluster.cp({proxy.address() + "/f", "other"}, only_tcp), 1, {"/f", "offset 196608", "server s0"});
    CHECK((cluster.local("other") == other));
  }
  const FlippingProxy proxy(cluster.address(0), other.substr(200000, 8));
  fails(cluster.cp({"other", proxy.address() + "/f"}, only_tcp), 1, {"/f", "in transit", "server s0"});
  CHECK((cluster.remote("/f") == stored));
}

// PFS_KILL_ROUNDS=200 gives the long run.
TEST_CASE("kill -9 at any moment of an overwrite leaves the old file or the new", "[slow]") {
  const char* const wanted = std::getenv("PFS_KILL_ROUNDS");
  const unsigned long rounds = wanted != nullptr ? std::stoul(wanted) : 20;
  Cluster cluster(3, short_leases);
  std::string current = cluster.make_file("f", 8 * mib, 0);
  succeeds(cluster.cp({"f", "pfs:/f"}));
  const auto start = std::chrono::steady_clock::now();
  succeeds(cluster.cp({"f", "pfs:/f"}));
  const auto usual = std::chrono::steady_clock::now() - start;
  for (unsigned long seed = 1; seed <= rounds; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    const std::string fresh =
        cluster.make_file("f", random() % 5 == 0 ? random() % (64 * kib) : random() % (12 * mib), seed);
    const auto copy = cluster.launch("pfs-cp", {"-s", "256k", "f", "pfs:/f"},
                                     cluster.setup({random() % 2 == 0 ? "BMI_METHODS=tcp" : "BMI_METHODS"}));
    std::this_thread::sleep_for(usual * static_cast<long>(random() % 1000) / 1000);
    const std::size_t victim = random() % 5;
    if (victim >= 3) copy->signal(SIGKILL);
    if (victim != 3) cluster.start(victim % 3);
    const Outcome outcome = copy->wait();
    if (victim < 3) succeeds(outcome);
    if (random() % 4 == 0) cluster.start(random() % 3);
    const std::string found = cluster.remote("/f");
    REQUIRE((found == fresh || (outcome.status != 0 && found == current)));
    current = found;
  }
  wait_until("the garbage to go", [&] { return cluster.objects().size() <= 3; });
  CHECK_THAT(succeeds(cluster.pfs({"check"})), Contains("0 damaged") && Contains("\n0 orphans"));
  CHECK((cluster.remote("/f") == current));
}

TEST_CASE("clients that race on the same names never see a mix, and reclaiming harms none", "[slow]") {
  const Cluster cluster(3);
  for (std::size_t seed = 0; seed < 16; ++seed)
    cluster.make_file(fmt::format("v{}", seed), seed < 4 ? 5000 : 900 * kib, seed);
  const std::string reads = succeeds(cluster.shell(R"sh(
    tolerate() { "$@" 2>"err$me" || ! grep -vE 'no such file|replaced or removed' "err$me" >&2; }
    client() {
      me=$1; RANDOM=$me
      for _ in {1..12}; do
        name=/n$((RANDOM % 3))
        pfs-cp -s 128k "v$me" "pfs:$name"
        rm -f "got$me"; tolerate pfs-cp "pfs:/n$((RANDOM % 3))" "got$me"
        if [[ -e got$me ]]; then grep -qF "$(cksum <"got$me")" sums; echo read; fi
        case $((RANDOM % 4)) in
          0) tolerate pfs mv "$name" "/n$((RANDOM % 3))" ;;
          1) tolerate pfs rm "$name" ;;
        esac
      done
    }
    cksum v* >sums; pfs ls
    (while [[ ! -e done ]]; do pfs check --reclaim >/dev/null; done) & checker=$!
    trap 'touch done' EXIT
    for me in {0..15}; do client "$me" & clients+=($!); done
    for pid in "${clients[@]}"; do wait "$pid"; done
    touch done; wait $checker; pfs check | grep -x '0 orphans, 0 B' >/dev/null)sh"));
  CHECK(std::ranges::count(reads, '\n') > 16);
}

TEST_CASE("check spares a live upload, and the servers collect a dead one") {
  Cluster cluster(2, short_leases);
  const std::string data = cluster.make_file("f", 3 * mib);
  Feed feed(cluster.folder / "pipe");
  const auto copy = cluster.launch("pfs-cp", {"pipe", "pfs:/f"}, cluster.setup());
  feed.write(data);
  await_at_least(cluster, 2);
  CHECK_THAT(succeeds(cluster.pfs({"check", "--reclaim"})), Contains("0 orphans") && Contains("2 objects are still"));
  SECTION("live") {
    feed.close();
    succeeds(copy->wait());
    CHECK((cluster.remote("/f") == data));
  }
  SECTION("dead") {
    copy->signal(SIGKILL);
    copy->wait();
    cluster.await_objects(0);
    CHECK_THAT(succeeds(cluster.pfs({"check"})), Contains("0 orphans"));
  }
}
