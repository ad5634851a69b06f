// What pfs-cp copies, and where it puts it.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <csignal>

#include "cluster.hpp"

using namespace test;
using Catch::Contains;
using Catch::Matches;

TEST_CASE("sizes around every threshold come back identical") {
  const std::string method = GENERATE("tcp", "shm,tcp");
  const std::string strip = GENERATE("1MiB", "100000");
  Cluster cluster(3);
  for (const std::size_t size :
       {1 * std::size_t{1}, 8 * kib, 64 * kib, std::size_t{100000}, 128 * kib, 512 * kib, mib, 3 * mib}) {
    for (const std::size_t near : {size - 1, size, size + 1}) cluster.make_file(fmt::format("in/{}", near), near, near);
  }
  succeeds(cluster.cp({"-r", "-s", strip, "in", "pfs:/"}, {"BMI_METHODS=" + method}));
  succeeds(cluster.cp({"-r", "pfs:/in", "out"}, {"BMI_METHODS=" + method}));
  succeeds(cluster.shell("diff -r in out"));
}

TEST_CASE("-s and -n choose the layout, and -b changes no byte") {
  Cluster cluster(4);
  const std::string data = cluster.make_file("f", 3 * mib + 5);
  succeeds(cluster.cp({"-s", "64k", "-n", "2", "-b", "1", "f", "pfs:/two"}));
  CHECK_THAT(succeeds(cluster.pfs({"stat", "/two"})), Matches("[^]*strips of 64 KiB over s., s.\n"));
  CHECK(cluster.objects().size() == 2);
  succeeds(cluster.cp({"-s", "512", "-b", "64 MiB", "f", "pfs:/all"}));
  CHECK(cluster.objects().size() == 6);
  CHECK((cluster.remote("/two") == data && cluster.remote("/all") == data));
  succeeds(cluster.shell("echo small | pfs-cp - pfs:/two; pfs rm /all"));
  cluster.await_objects(0);
}

TEST_CASE("DEST follows cp's rules") {
  const std::string side = GENERATE("pfs:/d", "d");
  Cluster cluster;
  succeeds(cluster.shell("mkdir -p d t/u; pfs mkdir /d; echo a >a; echo b >b; echo c >t/u/c"));
  const auto listing = [&] {
    return succeeds(cluster.shell("rm -rf got; pfs-cp -r " + side + " got; cd got; echo $(find . -type f | sort)"));
  };
  succeeds(cluster.cp({"a", side}));
  succeeds(cluster.cp({"a", side + "/renamed"}));
  succeeds(cluster.cp({"-r", "t", side + "/new"}));
  succeeds(cluster.cp({"-r", "t/", "b", side + "/new/"}));
  succeeds(cluster.cp({"-r", "t/.", side}));
  succeeds(cluster.cp({"-rT", "t/u", side + "/new"}));
  const std::string expected = "./a ./new/b ./new/c ./new/t/u/c ./new/u/c ./renamed ./u/c\n";
  CHECK(listing() == expected);

  fails(cluster.cp({"t", side}), 1, {"t: is a directory", "-r"});
  fails(cluster.cp({"a", "b", side + "/a"}), 1, {"not a directory"});
  fails(cluster.cp({"a", side + "/none/"}), 1, {"no such directory"});
  fails(cluster.cp({"a", side + "/none/a"}), 1, {"none"});
  fails(cluster.cp({"-r", "t", side + "/a"}), 1, {"not a directory"});
  fails(cluster.cp({"-T", "a", side + "/new"}), 1, {"is a directory"});
  fails(cluster.cp({side + "/a", side + "/new/../a"}), 1, {"same file"});
  fails(cluster.cp({"-r", side, side + "/new"}), 1, {"into itself"});
  fails(cluster.cp({"-r", side, "-"}), 1, {"only a file"});
  fails(cluster.cp({"-", side}), 2, {"standard input needs"});
  CHECK_THAT(cluster.cp({"a", side + "/../d/a", side + "/u/"}).err, Contains("an earlier source"));
}

TEST_CASE("a wrong call exits 2 before anything is touched") {
  const Cluster cluster(0);
  const auto [words, part] = GENERATE(table<Words, std::string>({
      {{"a"}, "a source and a destination"},
      {{"", "b"}, "empty"},
      {{"-T", "a", "b", "c"}, "one source"},
      {{"-s", "1", "a", "b"}, "between 512 B"},
      {{"-b", "lots", "a", "b"}, "-b"},
      {{"-n", "0", "a", "b"}, "-n"},
      {{"-u", "--since", "1", "a", "b"}, "--resume"},
      {{"--delete", "a", "b"}, "needs --sync"},
      {{"--checksum", "a", "b"}, "needs --sync"},
      {{"--sync", "a", "b", "c"}, "one source"},
      {{"--recurse", "a", "b"}, "--recurse"},
  }));
  fails(cluster.cp(words), 2, {part});
}

TEST_CASE("modes, times and links are treated as cp treats them") {
  const Cluster cluster;
  succeeds(cluster.shell(R"sh(
    mkdir -p t/shut t/sticky; echo x >t/shut/f; echo y >t/setuid; head -c 200000 /dev/urandom >t/large
    ln -s shut/f t/link; ln -s /no/where t/dangling; ln -s shut t/to-dir
    chmod 4755 t/setuid; chmod 666 t/large; chmod 1777 t/sticky; chmod 555 t/shut
    touch -h -d '1960-01-02 03:04:05.123456789' t/* t/shut/f t
    facts() { (cd "$1"; find . -printf "%p %y %m %l $2\n" | sort); }
    pfs-cp -rp t pfs:/kept; pfs-cp -a pfs:/kept kept
    diff <(facts t %T@) <(facts kept %T@)
    umask 027; cp -r t by-cp; pfs-cp -r t pfs:/plain; pfs-cp -rp pfs:/plain in; pfs-cp -r pfs:/kept out
    diff <(facts by-cp '' | grep -v sticky) <(facts in '' | grep -v sticky); diff <(facts in '') <(facts out '')
    test in/large -nt t/large -a out/large -nt t/large

    echo old >mine; chmod 604 mine; pfs-cp -p mine pfs:/; pfs-cp t/large pfs:/mine; pfs-cp pfs:/kept/setuid mine
    test "$(stat -c %a mine)" = 604; pfs stat /mine | grep 0604

    test "$(pfs-cp pfs:/kept/link -)$(pfs-cp pfs:/kept/to-dir/f -)" = xx
    pfs-cp t/link pfs:/followed; pfs stat /followed | grep 'type *file'
    pfs-cp -r t/link pfs:/unfollowed; pfs stat /unfollowed | grep 'type *link'
    pfs-cp t/setuid pfs:/kept/link; test "$(pfs-cp pfs:/kept/shut/f -)" = y
    ln -s mine through; pfs-cp pfs:/followed through; test -L through -a "$(cat mine)" = x
    ln -sf elsewhere kept/link; pfs-cp -rpT pfs:/kept kept; test "$(readlink kept/link)" = shut/f
    chmod -R u+w .)sh"));
  fails(cluster.cp({"mine", "t/dangling"}), 1, {"leads nowhere"});
  fails(cluster.cp({"mine", "pfs:/kept/dangling"}), 1, {"leads nowhere"});
}

TEST_CASE("-a finds extended attributes where the kernel, or a container, has no listxattrat") {
  const int error = GENERATE(ENOSYS, EPERM);
  const Cluster cluster(0);
  cluster.make_file("s/d/f", 1);
  REQUIRE(setxattr((cluster.folder / "s/d/f").c_str(), "user.a", "b", 1, 0) == 0);
  Setup how = cluster.setup();
  how.before = [error] { refuse_call(SYS_openat2 + 28, error); };
  succeeds(cluster.launch("pfs-cp", {"-a", "s", "to"}, how)->wait());
  CHECK(getxattr((cluster.folder / "to/d/f").c_str(), "user.a", nullptr, 0) == 1);
}

TEST_CASE("the ACL of a replaced file never opens the draft of a private one") {
  const std::string option = GENERATE("-p", "-a");
  const Cluster cluster(0);
  succeeds(cluster.shell("echo secret > secret; chmod 600 secret; echo old > f"));
  // u::rw-,u:0:r--,g::r--,m::r--,o::r--
  constexpr std::array<std::uint32_t, 11> acl{2, 0x60001, ~0U, 0x40002, 0, 0x40004, ~0U, 0x40010, ~0U, 0x40020, ~0U};
  REQUIRE(setxattr((cluster.folder / "f").c_str(), "system.posix_acl_access", acl.data(), sizeof acl, 0) == 0);
  Setup how = cluster.setup();
  how.before = [] { refuse_call(SYS_fchmod, EPERM); };  // So the copy stays as the draft was before any chmod.
  succeeds(cluster.launch("pfs-cp", {option, "secret", "f"}, how)->wait());
  succeeds(cluster.shell("cmp secret f; test $(stat -c %a f) = 600"));
}

TEST_CASE("any name that Linux allows survives, and none reaches a terminal raw") {
  const Cluster cluster;
  const Words names{"new\nline",
                    "\033[2Jescape",
                    "\xff\xfe",
                    "-r",
                    "a b*?[",
                    "pfs:",
                    "back\\slash",
                    "caf\xc3\xa9",
                    std::string(255, 'n'),
                    "...",
                    "\xe2\x80\xaetxt\xe2\x80\xac"};
  for (const std::string& name : names) cluster.make_file("in/" + name, name.size());
  // Deeper than PATH_MAX.
  succeeds(cluster.shell("n=$(printf %0200d 0); cd in; for _ in {1..30}; do mkdir $n; cd $n; done; echo deep >f"));
  const Outcome copied = cluster.cp({"-rv", "in", "pfs:/"});
  CHECK(copied.status == 0);
  succeeds(cluster.shell(R"sh(pfs-cp -r pfs:/in out; pfs-cp -rT pfs:/in out
    cmp <(tar c --sort=name --mtime=@0 -C in .) <(tar c --sort=name --mtime=@0 -C out .); rm -r in out)sh"));
  const std::string json = succeeds(cluster.pfs({"ls", "--json", "/in"}));
  for (const std::string& shown :
       {copied.err, succeeds(cluster.pfs({"ls", "-lR"})), json, cluster.cp({names[1], "x"}).err}) {
    for (const char* const raw : {"\033", "new\n", "\xff", "\xe2\x80"}) CHECK_FALSE(has(shown, raw));
  }
  for (const char* const escaped : {R"("\udcff\udcfe")", R"("caf\u00e9")", R"("back\\slash")"})
    CHECK(has(json, escaped));
  fails(cluster.cp({"pfs.toml", "pfs:/" + std::string(256, 'n')}), 1, {"at most 255 bytes"});
}

TEST_CASE("holes stay holes") {
  const Cluster cluster(2);
  succeeds(cluster.shell(R"sh(
    mkdir in; truncate -s 1T in/void
    put() { head -c "$2" /dev/urandom | dd of="in/$1" bs=1M seek="$3" conv=notrunc iflag=fullblock status=none; }
    put few 100 3; put few 100 9; put many 300000 0; put many 2000000 5; put many 1 20; truncate -s 30M in/many
    pfs-cp -r in pfs:/; pfs-cp -r pfs:/in pfs:/again; pfs-cp -r pfs:/again out
    cmp in/few out/few; cmp in/many out/many; pfs-cp pfs:/in/many - | cmp - in/many
    test "$(stat -c %s out/void)" = $((1 << 40)); test "$(du -sk out | cut -f1)" -lt 3000
    test "$(du -ck $(find data -path '*objects/*' -type f) | tail -1 | cut -f1)" -lt 6000
    pfs stat /in/many | grep 'holes *3'; pfs check)sh"));
}

TEST_CASE("pipes, devices and files of /proc are copied") {
  const Cluster cluster(2);
  cluster.make_file("f", 2 * mib + 1);
  succeeds(cluster.shell(R"sh(
    cat f | pfs-cp - pfs:/piped; pfs-cp pfs:/piped - | cmp - f
    pfs-cp <(cat f) pfs:/named; pfs-cp pfs:/named /dev/stdout | cmp - f; pfs-cp pfs:/named /dev/null; test -c /dev/null
    pfs-cp - pfs:/empty </dev/null; test -z "$(pfs-cp pfs:/empty -)"
    pfs-cp pfs:/piped pfs:/named - | cmp - <(cat f f)
    pfs-cp --json pfs:/piped - 2>totals | cmp - f; grep '"files":1' totals
    pfs-cp /proc/version pfs:/; pfs-cp pfs:/version - | cmp - /proc/version
    { pfs-cp pfs:/piped - || test $? = 141; } | head -c 1 >/dev/null)sh"));
  fails(cluster.shell("pfs-cp - pfs:/piped <&-"), 1, {"standard input", "Bad file descriptor"});
  fails(cluster.shell("pfs-cp pfs:/piped - >&-"), 1, {"standard output", "Bad file descriptor"});
  fails(cluster.cp({"pfs:/piped", "/dev/full"}), 1, {"No space left", "local"});
}

TEST_CASE("a remote source that names no file is a glob") {
  const Cluster cluster;
  succeeds(cluster.shell(R"sh(
    mkdir -p in/{x,y} a b c; cd in; touch x/1.h5 x/2.txt x/.3.h5 y/4.h5 'y/*.h5'; echo 5 >y/5.txt; ln -s 5.txt y/6.txt; cd ..
    pfs-cp -r in pfs:/; pfs-cp 'pfs:/in/[xy]/*.h5' a; pfs-cp 'pfs:/in/y/*.h5' b; pfs-cp 'pfs:/in/y/?.txt' c
    test "$(cat c/*)" = $'5\n5' -a ! -L c/6.txt)sh"));
  CHECK(names_in(cluster.folder / "a") == Words{"*.h5", "1.h5", "4.h5"});
  CHECK(names_in(cluster.folder / "b") == Words{"*.h5"});
  fails(cluster.cp({"pfs:/in/*.none", "a"}), 1, {"pfs:/in/*.none", "no such file"});
  fails(cluster.cp({"pfs:/in/x/*", "a/1.h5"}), 1, {"not a directory"});
}

TEST_CASE("an address needs no configuration file, and joins two file systems") {
  const Cluster here(2);
  const Cluster there(2);
  const std::string data = here.make_file("t/f", 3 * mib);
  const Words bare{"PFS_CONFIG", "BMI_SECRET_FILE=secret"};
  succeeds(here.cp({"-r", "t", here.address(1) + "/"}, bare));
  succeeds(here.cp({"-r", here.address(0) + "/t", there.address(0) + "," + there.address(0) + "/moved"}, bare));
  CHECK((there.remote("/moved/f") == data));
  CHECK(there.objects().size() == 2);
  CHECK(succeeds(here.pfs({"ls", there.address(1)}, bare)) == "moved\n");
  fails(here.cp({"-r", "pfs:/t", here.address(1) + "/t/below"}), 1, {"into itself"});
  fails(here.pfs({"mv", "/t", there.address(0) + "/t"}), 2, {"one file system"});
}

TEST_CASE("-u, --exclude and --dry-run choose what is copied") {
  const Cluster cluster;
  succeeds(cluster.shell(
      "mkdir -p t/{obj,src/obj,src/top}; touch -d 2020-01-01 t/{top,a.o,obj/x,src/a.c,src/b.o,src/top/y}"));
  const auto taken = [&](const std::string& options) {
    return succeeds(cluster.shell("echo $(pfs-cp -r --dry-run " + options + " t pfs:/ | cut -d' ' -f1 | sort)"));
  };
  CHECK(taken("--exclude '*.o' --exclude obj --exclude top/") == "t t/src t/src/a.c t/top\n");
  CHECK(taken("--exclude /top --exclude 'src/*.?' --exclude 'obj/'") == "t t/a.o t/src t/src/top t/src/top/y\n");
  CHECK(succeeds(cluster.pfs({"ls"})).empty());

  CHECK_THAT(succeeds(cluster.cp({"-r", "--json", "--exclude", "*.o", "t", "pfs:/"})), Contains("\"files\":4,"));
  succeeds(cluster.shell("touch -d tomorrow t/top"));
  CHECK(taken("-u") == "t/a.o t/src/b.o t/top\n");
  CHECK_THAT(succeeds(cluster.cp({"-rup", "--json", "t", "pfs:/"})), Contains("\"files\":3,"));
  CHECK_THAT(succeeds(cluster.cp({"-rupT", "--json", "pfs:/t", "back"})), Contains("\"files\":6,"));
  CHECK_THAT(succeeds(cluster.cp({"-rupT", "--json", "pfs:/t", "back"})), Contains("\"files\":0,"));
}

TEST_CASE("-t and --json give the totals and the rails") {
  const Cluster cluster;
  cluster.make_file("f", mib);
  CHECK_THAT(succeeds(cluster.cp({"-t", "--json", "f", "pfs:/"}, {"BMI_METHODS=tcp"})),
             Matches(R"(1 file, 1 MiB in [0-9.]+ s: [0-9.]+ MB/s over tcp lo\n)"
                     R"(\{"files":1,"bytes":1048576,"seconds":[0-9.]+,)"
                     R"("rails":\[\{"method":"tcp","device":"lo","bytes":10[45]\d{4}\}\]\}\n)"));
}

TEST_CASE("a terminal gets a progress bar") {
  const Cluster cluster;
  cluster.make_file("t/f", mib);
  const base::Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  REQUIRE(unlockpt(terminal.get()) == 0);
  const std::string device = ptsname(terminal.get());
  succeeds(cluster.cp({"t/f", "pfs:/"}));
  // Nobody reads this pipe, so the copy stands still with its total known.
  const Feed blocked(cluster.folder / "pipe");
  Setup how = cluster.setup({"BMI_METHODS=tcp"});
  how.before = [&] { dup2(open(device.c_str(), O_WRONLY | O_NOCTTY), STDERR_FILENO); };
  const auto copy = cluster.launch("pfs-cp", {"pfs:/f", "pipe"}, how);
  std::string seen;
  wait_until("a progress bar", [&] {
    std::array<char, 256> piece{};
    seen.append(piece.data(), static_cast<std::size_t>(std::max<ssize_t>(read(terminal.get(), piece.data(), 256), 0)));
    return has(seen, "% of 1 MiB") && has(seen, "/s") && has(seen, "left") && has(seen, "tcp lo");
  });
  copy->signal(SIGINT);
  CHECK(copy->wait().status == -SIGINT);
}

TEST_CASE("a file that fails does not stop the others") {
  const Cluster cluster;
  succeeds(cluster.shell("mkdir -p t/{shut,z}; touch t/{a,hidden,z/b}; mkfifo t/pipe; chmod 0 t/hidden t/shut"));
  Setup how = cluster.setup();
  how.before = obey_permissions;
  const Outcome outcome = cluster.launch("pfs-cp", {"-r", "missing", "t", "pfs:/"}, how)->wait();
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, Contains("missing: ") && Contains("t/hidden: ") && Contains("t/shut: ") &&
                              Contains("t/pipe: ") && Contains("4 failed, 2 copied"));
  CHECK(succeeds(cluster.pfs({"ls", "-R"})) == "/t\n/t/a\n/t/shut\n/t/z\n/t/z/b\n");

  succeeds(cluster.shell("chmod 700 t/shut; echo mine >kept; chmod 444 kept; mkdir -m 300 drop"));
  fails(cluster.launch("pfs-cp", {"pfs:/t/a", "kept"}, how)->wait(), 1, {"write-protected", "-f"});
  succeeds(cluster.launch("pfs-cp", {"-f", "pfs:/t/a", "kept"}, how)->wait());
  CHECK(cluster.local("kept").empty());
  succeeds(cluster.shell("chmod 700 drop"));
}

TEST_CASE("no link, old or newly copied, leads a copy out of its destination") {
  const Cluster cluster;
  succeeds(cluster.shell(R"sh(
    mkdir -p outside dest one two/dir; echo safe >outside/file
    ln -s "$PWD/outside" one/dir; ln -s "$PWD/outside/file" one/file; echo evil | tee two/file >two/dir/file
    pfs-cp -r one two pfs:/)sh"));
  const Outcome together = cluster.cp({"-r", "pfs:/one/.", "pfs:/two/.", "dest"});
  const Outcome later = cluster.cp({"-r", "pfs:/two/dir", "pfs:/two/file", "dest"});
  for (const Outcome& outcome : {together, later}) {
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, Contains("dest/dir: that is not a directory"));
  }
  CHECK(cluster.local("outside/file") == "safe\n");
  CHECK(cluster.local("dest/file") == "evil\n");
  succeeds(cluster.cp({"outside/file", "pfs:/../../escaped"}));
  CHECK(succeeds(cluster.pfs({"ls"})) == "escaped\none\ntwo\n");
}

TEST_CASE("many small files share their syncs, with few descriptors") {
  const Cluster cluster;
  succeeds(cluster.shell(
      "mkdir in; cd in; mkdir d{1..30}; for f in d{1..30}/{1..10}; do echo $f >$f; done; pfs-cp -r . pfs:/in"));
  Setup how = cluster.setup();
  how.before = [] {
    const rlimit few{80, 80};
    setrlimit(RLIMIT_NOFILE, &few);
    refuse_call(SYS_fsync, EIO);
  };
  succeeds(cluster.launch("pfs-cp", {"-r", "pfs:/in", "out"}, how)->wait());
  succeeds(cluster.shell("diff -r in out"));
}

TEST_CASE("the system's headers and documents cross four servers unchanged", "[slow]") {
  const Cluster cluster(4);
  const std::string tree = GENERATE("/usr/include", "/usr/share/doc");
  succeeds(cluster.shell("tree=" + tree + R"sh(
    facts() { (cd "$1"; find . -printf '%p %y %m %T@\n' | sort); }
    pfs-cp -rp $tree pfs:/tree; pfs-cp -rp pfs:/tree out
    diff -r --no-dereference $tree out; diff <(facts $tree) <(facts out); pfs check; pfs rm -r /tree)sh"));
  cluster.await_objects(0);
}

TEST_CASE("a file above 2 GiB streams in and out in little memory", "[slow]") {
  const Cluster cluster(1, "[storage]\nsync = false");
  cluster.make_file("piece", 13 * mib + 7);
  succeeds(cluster.shell(R"sh(
    stream() { for _ in {1..160}; do cat piece; done; }
    stream | command time -f %M -o in pfs-cp - pfs:/f; command time -f %M -o out pfs-cp pfs:/f - | cmp - <(stream))sh"));
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  CHECK(cluster.server(0).status_field("VmHWM") < 128 * kib);
  for (const char* const peak : {"in", "out"}) CHECK(std::stoul(cluster.local(peak)) < 128 * kib);
#endif
}

TEST_CASE("no copy or move that exits 0 loses the file that should win") {
  const std::string side = GENERATE("pfs:/", "./");
  const Cluster cluster;
  cluster.make_file("a/x/f", 3 * mib);
  succeeds(cluster.shell("side=" + side + R"sh(
    mkdir -p b/x t s; echo b >b/x/f; touch -d 2020-01-01 b/x/f; echo data >t/f; ln -s f t/l; pfs-cp -r t pfs:/
    pfs-cp -rp a/x b/x $side; pfs-cp ${side}x/f - | cmp - b/x/f
    pfs-cp -rup a/x b/x $side; pfs-cp ${side}x/f - | cmp - a/x/f

    echo 1 >s/f; touch -d 2020-01-01 s/f; pfs-cp -aT s ${side}o; echo 2 >s/f; touch -d 2020-01-01 s/f
    pfs-cp --resume -aT s ${side}o; test "$(pfs-cp ${side}o/f -)" = 2
    { echo head; pfs-cp ${side}o/f /dev/stdout; echo tail; } >log; test "$(echo $(cat log))" = 'head 2 tail')sh"));
  fails(cluster.cp({"-r", side + "t/l", side + "t/f"}), 1, {"same file"});
  fails(cluster.pfs({"mv", "/t/l", "/t/f"}), 1, {"same file"});
  fails(cluster.pfs({"rm", "/none/../t/f"}), 1, {"no such file"});
  CHECK(succeeds(cluster.cp({side + "t/f", "-"})) == "data\n");
}

TEST_CASE("a source that shrinks in mid-read fails its copy") {
  const Cluster cluster(0);
  cluster.make_file("f", 4 * mib);
  fails(cluster.shell("pfs-cp f - | { head -c 1; truncate -s 0 f; cat; } >/dev/null"), 1, {"f: it changed"});
}
