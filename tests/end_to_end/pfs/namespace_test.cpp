// Namespaces that were restored or damaged, data folders that are missing, and walks through awkward trees.
#include <fmt/core.h>

#include <pfs/client.hpp>
#include <support/must.hpp>

#include "cluster.hpp"

using namespace test;
using Catch::Contains;

namespace {

/// Runs `script` while no server does.
void while_stopped(Cluster& cluster, std::size_t servers, const std::string& script) {
  for (std::size_t server = 0; server < servers; ++server) cluster.kill(server);
  succeeds(cluster.shell(script));
  for (std::size_t server = 0; server < servers; ++server) cluster.start(server);
}

/// Removed files from before the keeper's start wait out its grace time, so this cuts that short.
void collect_until(Cluster& cluster, std::size_t objects) {
  cluster.start(0, {{"BMI_TIMEOUT=200ms"}});
  cluster.await_objects(objects);
  cluster.start(0);
}

/// Flips the lowest bit of the byte that lies `offset` from each place where the namespace holds `text`.
void flip_near(const Cluster& cluster, const std::string& text, std::ptrdiff_t offset) {
  const fs::path file = cluster.data(0) / "namespace.mdb";
  std::string bytes = read_file(file);
  REQUIRE(has(bytes, text));
  for (std::size_t at = 0; (at = bytes.find(text, at)) != std::string::npos; at += text.size()) {
    *(bytes.begin() + static_cast<std::ptrdiff_t>(at) + offset) ^= 1;
  }
  write_file(file, bytes);
}

}  // namespace

TEST_CASE("a keeper whose list of free pages is damaged serves every file, and refuses changes") {
  Cluster cluster(2);
  const std::string data = cluster.make_file("large", 4 * mib, 1);
  succeeds(cluster.shell("pfs-cp large secret pfs:/"));
  // Byte 80 of each meta page names the root of its list.
  while_stopped(cluster, 2, R"sh(
    page=$(getconf PAGESIZE); file=data/s0/namespace.mdb
    for meta in 0 $page; do
      root=$(($(od -An -tu8 -j$((meta + 80)) -N8 $file)))
      dd if=/dev/zero of=$file bs=$page seek=$root count=1 conv=notrunc status=none
    done; cp $file damaged)sh");
  for (const Words& words : {Words{"mkdir", "/new"}, {"rm", "/large"}}) {
    fails(cluster.pfs(words), 1, {"the namespace is damaged", "list of free pages", "copy out"});
  }
  const Outcome checked = cluster.pfs({"check", "--reclaim"});
  CHECK(checked.status == 1);
  CHECK_THAT(checked.out, Contains("list of free pages") && Contains("copy out"));
  CHECK((cluster.remote("/large") == data));
  succeeds(cluster.shell("pfs-cp -a pfs:/ out; cmp secret out/secret; cmp damaged data/s0/namespace.mdb"));
}

TEST_CASE("an old copy of the keeper's folder, or of its namespace, removes nothing") {
  const std::string part = GENERATE("data/s0", "data/s0/namespace.mdb");
  Cluster cluster(2);
  cluster.make_file("old", 4 * mib, 1);
  const std::string fresh = cluster.make_file("new", 4 * mib, 2);
  succeeds(cluster.shell("pfs-cp old pfs:/a; pfs-cp old pfs:/moved; pfs-cp secret pfs:/small"));
  // A copy that is taken while the keeper runs shares an epoch with what follows.
  const std::string save = "cp -a " + part + " backup";
  const bool is_stopped = GENERATE(true, false);
  if (is_stopped) {
    while_stopped(cluster, 2, save);
  } else {
    succeeds(cluster.shell(save));
  }
  succeeds(cluster.shell("pfs-cp new pfs:/a; pfs-cp new pfs:/b; pfs mv /moved /kept"));
  if (is_stopped) collect_until(cluster, 6);
  cluster.await_objects(6);
  while_stopped(cluster, 2, fmt::format("mv {0} right; mv backup {0}", part));
  const auto objects = cluster.objects();
  const Words refusal{"older than the servers remember", "pfs recover"};
  for (const Words& words : {Words{"ls"}, {"mkdir", "/new"}, {"ping"}, {"check", "--reclaim"}}) {
    fails(cluster.pfs(words), 1, refusal);
  }

  SECTION("the right one comes back") {
    (void)cluster.cp({"pfs:/a", "lost"});
    CHECK(cluster.objects() == objects);
    while_stopped(cluster, 2, fmt::format("rm -r {0}; mv right {0}", part));
    CHECK_THAT(succeeds(cluster.pfs({"check", "--reclaim"})), Contains("0 damaged") && Contains("0 orphans"));
    CHECK((cluster.remote("/a") == fresh && cluster.remote("/b") == fresh));
  }
  SECTION("a file is removed from the wrong one") {
    (void)cluster.pfs({"rm", "/moved"});
    while_stopped(cluster, 2, fmt::format("rm -r {0}; mv right {0}", part));
    CHECK((cluster.remote("/kept") == cluster.local("old")));
  }
  SECTION("a recovery that cannot ask every server changes nothing") {
    cluster.kill(1);
    CHECK(cluster.pfs({"recover"}, {"BMI_TIMEOUT=300ms"}).status == 1);
    while_stopped(cluster, 2, fmt::format("rm -r {0}; mv right {0}", part));
    succeeds(cluster.pfs({"check"}));
  }
  SECTION("it is accepted") {
    const Outcome recovered = cluster.pfs({"recover"});
    CHECK(recovered.status == 1);
    CHECK_THAT(recovered.out, Contains("damaged: pfs:/a") && Contains("1 damaged"));
    CHECK(cluster.objects() == objects);
    succeeds(cluster.shell("pfs rm /a; pfs check --reclaim | grep removed; pfs-cp new pfs:/c"));
    collect_until(cluster, 4);
    succeeds(cluster.pfs({"status"}));
    CHECK((cluster.remote("/c") == fresh && cluster.remote("/moved") == cluster.local("old")));
  }
}

TEST_CASE("a snapshot of the keeper that lacks only a rename is refused") {
  Cluster cluster(2);
  cluster.make_file("f", 4 * mib);
  succeeds(cluster.shell("pfs-cp f pfs:/draft; cp -a data/s0 snapshot; pfs mv /draft /final"));
  while_stopped(cluster, 2, "rm -r data/s0; mv snapshot data/s0");
  fails(cluster.pfs({"rm", "/draft"}), 1, {"older than the servers remember"});
  CHECK(cluster.objects().size() == 2);
}

TEST_CASE("an old copy of the keeper is refused though its first client came before the other server") {
  Cluster cluster(2);
  succeeds(cluster.shell("pfs mkdir /draft; cp -a data/s0 snapshot; pfs mv /draft /final"));
  cluster.kill(0);
  cluster.kill(1);
  succeeds(cluster.shell("rm -r data/s0; mv snapshot data/s0"));
  cluster.start(0);
  (void)cluster.pfs({"ls"}, {"BMI_TIMEOUT=200ms"});
  cluster.start(1);
  wait_until("the keeper to hear from it", [&] { return cluster.pfs({"ls"}).status != 0; });
  fails(cluster.pfs({"ls"}), 1, {"older than the servers remember"});
  // Both servers are up, so neither is to be waited for or forgotten.
  CHECK_THAT(cluster.pfs({"status"}).out, Contains("older than the servers remember") && !Contains("is back"));
}

TEST_CASE("a client that outlives the keeper goes on with the right namespace, and not with an old copy") {
  Cluster cluster(2);
  pfs::Client client = cluster.client();
  succeeds(cluster.shell("pfs mkdir /draft; cp -a data/s0 snapshot; pfs mv /draft /final"));
  must(client.stat("/final"));
  SECTION("the right one") {
    cluster.start(0);
    std::size_t made = 0;
    pfs::Batch batch = client.batch([&](const pfs::Batch::Outcome& outcome) { made += outcome.error ? 0U : 1U; });
    for (const char* const name : {"/a", "/b", "/c"}) batch.make_link(name, std::string(4000, 't'), {});
    batch.flush();
    CHECK(made == 3);
  }
  SECTION("an old one") {
    while_stopped(cluster, 1, "rm -r data/s0; mv snapshot data/s0");
    SECTION("a look") { CHECK(error_of(client.stat("/final")).code == pfs::Errc::stale); }
    SECTION("a change") { CHECK(error_of(client.make_directory("/new")).code == pfs::Errc::stale); }
  }
}

TEST_CASE("a file whose data is back is no longer called damaged") {
  const Cluster cluster;
  cluster.make_file("f", mib);
  succeeds(cluster.shell("pfs-cp f pfs:/; mv data/s0/objects aside"));
  CHECK(cluster.pfs({"check"}).status == 1);
  CHECK_THAT(succeeds(cluster.pfs({"stat", "/f"})), Contains("damaged"));
  CHECK_THAT(succeeds(cluster.shell("mv aside data/s0/objects; pfs check >/dev/null; pfs stat /f")),
             !Contains("damaged"));
}

TEST_CASE("a directory whose record is damaged keeps what it holds, and mkdir -p mends it") {
  Cluster cluster;
  const std::string data = cluster.make_file("t/f", mib);
  succeeds(cluster.shell("pfs-cp -r t pfs:/; pfs mv /t /a-rare-name; pfs mkdir /other"));
  cluster.kill(0);
  const fs::path file = cluster.data(0) / "namespace.mdb";
  std::string bytes = read_file(file);
  // LMDB puts a row's flags and its key's size before the key. Without them, this would also match inside a value.
  const std::string key = std::string("\0\0\24\0e\0\0\0\0\0\0\0\1", 13) + "a-rare-name";
  REQUIRE(has(bytes, key));
  const bool hits_entry = GENERATE(true, false);
  for (std::size_t at = 0; (at = bytes.find("a-rare-name", at)) != std::string::npos; ++at) {
    const std::size_t end = at + std::string_view("a-rare-name").size();
    const bool is_entry = std::string_view(bytes).substr(0, end).ends_with(key);
    if (is_entry && hits_entry) bytes.at(end + 9) ^= 1;
    if (!is_entry && !hits_entry) bytes.at(at) ^= 1;  // Its inode holds its name too.
  }
  write_file(file, bytes);
  cluster.start(0);
  fails(cluster.pfs({"ls", "/a-rare-name"}), 1, {"damaged"});
  fails(cluster.pfs({"rm", "/a-rare-name"}), 1, {"not empty"});
  succeeds(cluster.pfs({"mkdir", "-p", "/a-rare-name"}));
  CHECK((cluster.remote("/a-rare-name/f") == data));
  succeeds(cluster.pfs({"check"}));
}

TEST_CASE("a server that was away for several runs of the keeper still has its space given back") {
  Cluster cluster(2);
  cluster.make_file("f", 4 * mib);
  succeeds(cluster.cp({"f", "pfs:/"}));
  cluster.kill(1);
  for (const char* const name : {"/a", "/b"}) {
    cluster.start(0, {{"BMI_TIMEOUT=500ms"}});
    succeeds(cluster.pfs({"mkdir", name}));
  }
  cluster.start(1);
  succeeds(cluster.pfs({"rm", "/f"}));
  cluster.await_objects(0);
  wait_until("both to remember one history",
             [&] { return names_in(cluster.data(0) / "history") == names_in(cluster.data(1) / "history"); });
}

TEST_CASE("a key that loses a bit fails each listing that it belongs to, and stops a reclaim") {
  Cluster cluster;
  cluster.make_file("t/striped", mib);
  succeeds(cluster.shell("mkdir t/d; touch t/d/file-{100..199}; pfs-cp -r t pfs:/"));
  cluster.kill(0);
  flip_near(cluster, "file-110", GENERATE(-8, -1, 0, 7));
  cluster.start(0);
  for (const Words& words : {Words{"ls", "/t/d"}, {"ls", "/t/d/*"}, {"stat", "/t/d/file-110"}, {"rm", "-r", "/t/d"}}) {
    const Outcome outcome = cluster.pfs(words);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, Contains("damaged"));
  }
  CHECK(cluster.cp({"-r", "pfs:/t", "out"}).status == 1);
  fails(cluster.pfs({"check", "--reclaim"}), 1, {"the namespace is damaged"});
  CHECK(cluster.objects().size() == 1);
}

TEST_CASE("a blank folder under a known name is refused until --replace") {
  Cluster cluster(2);
  const std::string old = cluster.make_file("old", 4 * mib, 1);
  const std::string fresh = cluster.make_file("new", 4 * mib, 2);
  succeeds(cluster.cp({"old", "pfs:/f"}));
  while_stopped(cluster, 2, "mv data/s1 unmounted");
  const Words refusal{"server s1", "blank", "mount its disk", "--replace"};
  for (const Words& words : {Words{"ping"}, {"df"}, {"stats", "--prometheus"}}) fails(cluster.pfs(words), 1, refusal);
  CHECK_THAT(cluster.pfs({"stats", "--prometheus"}).out, Contains("pfs_up{server=\"s1\"} 0"));
  succeeds(cluster.cp({"new", "pfs:/elsewhere"}));
  CHECK(cluster.objects(1).empty());
  for (const Outcome& outcome : {cluster.cp({"pfs:/f", "out"}), cluster.pfs({"check"})}) {
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, Contains("mount its disk"));
    CHECK_THAT(outcome.out + outcome.err, !Contains("remove it"));
  }

  SECTION("its disk comes back") {
    while_stopped(cluster, 2, "rm -r data/s1; mv unmounted data/s1");
    CHECK((cluster.remote("/f") == old));
    succeeds(cluster.pfs({"check"}));
  }
  SECTION("it is replaced") {
    cluster.kill(1);
    // The option holds for one run, so it cannot lie in wait under a mount point.
    cluster.launch("pfs-server", {"--name", "s1", "--replace"}, cluster.setup())->ready();
    cluster.start(1);
    fails(cluster.pfs({"ping"}), 1, refusal);
    cluster.kill(1);
    {
      const auto replacement = cluster.launch("pfs-server", {"--name", "s1", "--replace"}, cluster.setup());
      replacement->ready();
      succeeds(cluster.pfs({"ping"}));
    }
    cluster.start(1);
    CHECK_THAT(cluster.pfs({"status"}).out, Contains("files may be lost"));
    CHECK_THAT(cluster.pfs({"check"}).out, Contains("damaged: pfs:/f"));
    succeeds(cluster.shell("pfs-cp new pfs:/f; pfs status"));
    while_stopped(cluster, 2, "mv data/s1 replacement; mv unmounted data/s1");
    fails(cluster.pfs({"ping"}), 1, {"server s1", "another data folder has taken the place"});
    while_stopped(cluster, 2, "rm -r data/s1; mv replacement data/s1");
    CHECK((cluster.remote("/f") == fresh));
  }
}

TEST_CASE("an old copy of a server's folder is refused until --replace") {
  Cluster cluster(2);
  const std::string old = cluster.make_file("old", 4 * mib, 1);
  const std::string fresh = cluster.make_file("new", 4 * mib, 2);
  succeeds(cluster.cp({"old", "pfs:/kept"}));
  // This one goes on knowing the folder as the copy has it.
  pfs::Client client = must(pfs::Client::open(must(pfs::load_config(cluster.folder / "pfs.toml"))));
  must(client.stat("/kept"));
  while_stopped(cluster, 2, "cp -a data/s1 backup");
  succeeds(cluster.cp({"--sync", "new", "pfs:/f"}));
  while_stopped(cluster, 2, "mv data/s1 unmounted; mv backup data/s1");

  const auto write = [&]() -> pfs::Result<void> {
    auto writer = must(client.create("/written"));
    const auto written = writer.write(std::as_bytes(std::span(old)));
    return written ? writer.commit() : written;
  };
  const Words refusal{"server s1", "an old copy", "--replace"};
  std::vector<std::byte> room(fresh.size());
  const auto got = must(client.read("/f")).read(0, room);
  REQUIRE_FALSE(got);
  CHECK_THAT(got.error().message, Contains("an old copy"));
  CHECK_FALSE(must(client.stat("/f")).known_damaged);
  // It gets no new data, and neither a restart nor a write brings it any nearer to being taken for the right one.
  const auto objects = cluster.objects(1);
  for (int run = 0; run < 2; ++run) {
    must(write());
    fails(cluster.pfs({"ping"}), 1, refusal);
    succeeds(cluster.cp({"old", "pfs:/copied"}));
    CHECK(cluster.objects(1) == objects);
    while_stopped(cluster, 2, "true");
  }

  SECTION("its disk comes back") {
    while_stopped(cluster, 2, "rm -r data/s1; mv unmounted data/s1");
    CHECK((cluster.remote("/f") == fresh));
    must(write());
    succeeds(cluster.pfs({"check"}));
  }
  SECTION("it is all that is left") {
    cluster.kill(1);
    {
      const auto replacement = cluster.launch("pfs-server", {"--name", "s1", "--replace"}, cluster.setup());
      replacement->ready();
      CHECK_THAT(cluster.pfs({"check"}).out, Contains("damaged: pfs:/f"));
    }
    cluster.start(1);
    CHECK((cluster.remote("/kept") == old));
    succeeds(cluster.cp({"--sync", "new", "pfs:/f"}));
    CHECK((cluster.remote("/f") == fresh));
    while_stopped(cluster, 2, "rm -r data/s1; mv unmounted data/s1");
    fails(cluster.pfs({"ping"}), 1, {"server s1", "another data folder has taken the place"});
  }
}

TEST_CASE("an old copy of a server's folder is still refused after the namespace is recovered") {
  Cluster cluster(2);
  cluster.make_file("f", 4 * mib, 1);
  succeeds(cluster.cp({"f", "pfs:/first"}));
  while_stopped(cluster, 2, "cp -a data backup");
  succeeds(cluster.cp({"f", "pfs:/second"}));
  while_stopped(cluster, 2, "rm -r data/s0; mv backup/s0 data/s0");
  succeeds(cluster.pfs({"recover"}));
  while_stopped(cluster, 2, "rm -r data/s1; mv backup/s1 data/s1");
  fails(cluster.pfs({"ping"}), 1, {"server s1", "an old copy"});
}

TEST_CASE("--replace on the right folder gives nothing up") {
  Cluster cluster(2);
  const std::string data = cluster.make_file("f", 4 * mib, 1);
  succeeds(cluster.cp({"f", "pfs:/f"}));
  cluster.kill(1);
  const auto server = cluster.launch("pfs-server", {"--name", "s1", "--replace"}, cluster.setup());
  server->ready();
  CHECK((cluster.remote("/f") == data));
  succeeds(cluster.pfs({"repair"}));  // It waits until the folder has been read.
  succeeds(cluster.pfs({"status"}));
}

TEST_CASE("a restart makes no folder look old: not to many writers at once, and not in a copy of every folder") {
  Cluster cluster(3);
  const std::string data = cluster.make_file("f", 4 * mib, 1);
  succeeds(cluster.cp({"f", "pfs:/first"}));
  while_stopped(cluster, 3, "cp -a data backup");
  for (int run = 0; run < 3; ++run) {
    succeeds(cluster.shell("seq 8 | xargs -P 8 -I N pfs-cp f pfs:/N"));
    while_stopped(cluster, 3, "true");
  }
  while_stopped(cluster, 3, "rm -r data; mv backup data");
  succeeds(cluster.cp({"f", "pfs:/last"}));
  CHECK((cluster.remote("/first") == data));
  succeeds(cluster.pfs({"check"}));
}

TEST_CASE("a keeper on a blank folder makes no second file system, and is not called healthy") {
  Cluster cluster(2);
  succeeds(cluster.pfs({"mkdir", "/d"}));
  while_stopped(cluster, 2, "mv data/s0 unmounted");
  fails(cluster.pfs({"mkdir", "/e"}), 1, {"namespace no listed server keeps"});
  for (const char* const command : {"ping", "df", "stats"}) fails(cluster.pfs({command}), 1, {"server s0", "blank"});
  CHECK_THAT(cluster.pfs({"stats", "--prometheus"}).out, Contains("pfs_up{server=\"s0\"} 0"));
  const Outcome status = cluster.pfs({"status"});
  CHECK(status.status == 1);
  CHECK_THAT(status.out, Contains("refused") && Contains("mount its disk") && Contains("no file can be used"));
}

TEST_CASE("check covers a server that only the roster lists") {
  Cluster cluster(2);
  cluster.make_file("f", 4 * mib);
  succeeds(cluster.cp({"f", "pfs:/"}));
  cluster.configure({0});
  CHECK_THAT(succeeds(cluster.pfs({"check"})), Contains("0 damaged") && Contains("0 orphans"));
  succeeds(cluster.shell("cp -a data/s1/objects saved; pfs rm /f"));
  cluster.await_objects(0);
  CHECK_THAT(succeeds(cluster.shell("cp -aT saved data/s1/objects; pfs check --reclaim")), Contains("1 orphans"));
  cluster.await_objects(0);
}

TEST_CASE("a walk stays in its tree while another takes the name") {
  const Cluster cluster;
  // The listing is several pipes long, so the walk is held in the middle until the rest is read.
  const std::string listed = succeeds(cluster.shell(R"sh(
    long=$(printf '%0200d' 0)
    for tree in first other; do mkdir -p $tree/{100..139}; touch $tree/{100..139}/$tree-$long-{1..40}; done
    pfs-cp -r first pfs:/cur; pfs-cp -r other pfs:/next
    pfs ls -R /cur | { read -r; pfs mv /cur /aside; pfs mv /next /cur; cat; } | grep -o 'first-\|other-' | uniq -c)sh"));
  CHECK_THAT(listed, Catch::Matches(" *1600 first-\n"));
}

TEST_CASE("a walk does not follow a directory that was moved out before it came there") {
  const Cluster cluster;
  const Outcome outcome = cluster.shell(R"sh(
    mkdir -p t/a t/z; touch t/a/$(printf '%0200d' 0)-{1..1000} t/z/moved-out; pfs-cp -r t pfs:/
    pfs ls -R /t | { read -r; pfs mv /t/z /kept; cat; })sh");
  CHECK_THAT(outcome.out, !Contains("moved-out"));
  fails(outcome, 1, {"pfs:/t/z", "meanwhile"});
}

TEST_CASE("trees of any depth can be listed, checked and removed on a small stack", "[slow]") {
  const Cluster cluster(1, "[storage]\nsync = false");
  succeeds(cluster.shell(R"sh(
    deep=$(printf '/d%.0s' {1..2040})
    pfs mkdir -p /a$deep /b$deep; pfs-cp secret pfs:/b$deep/f; pfs mv /b /a$deep/
    ulimit -s 1024
    test "$(pfs ls -R /a | wc -l)" = 4082
    pfs check | grep -q '^1 files'
    pfs rm -r /a; test -z "$(pfs ls)")sh"));
}
