#include "ib/memory/cache.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <csignal>
#include <fstream>
#include <future>
#include <random>

#include "support/must.hpp"
#include "unit/ib/remapping.hpp"

namespace bmi::ib {
namespace {

using test::Mapping;
using test::must;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
constexpr PinPolicy roomy{.limit_bytes = 1024 * mib};

/// In place of the process's own count of page faults, which a test cannot keep still.
std::uint64_t no_faults() { return 0; }

class CountingHca : public Registrar {
 public:
  explicit CountingHca(Cache& cache) : cache_(cache) {}
  CountingHca(const CountingHca&) = delete;
  CountingHca& operator=(const CountingHca&) = delete;
  ~CountingHca() { cache_.drop(*this); }

  Result<Cache::Lease> pin(ConstBytes bytes, ConstBytes buffer = {}, Rights rights = {}) {
    return client_.pin(*this, bytes, buffer.empty() ? bytes : buffer, rights, policy);
  }

  PinPolicy policy = roomy;
  std::size_t kernel_limit = SIZE_MAX;
  std::vector<std::pair<Range, Rights>> added;
  std::size_t pinned = 0;
  std::function<void()> while_registering = [] {};

 private:
  [[nodiscard]] const std::string& name() const override { return name_; }
  Result<Keys, int> add(Range pages, Rights rights) override {
    while_registering();
    if (pinned + pages.size() > kernel_limit) return ENOMEM;
    madvise(reinterpret_cast<void*>(pages.begin), pages.size(), MADV_POPULATE_READ);  // As pinning would.
    pinned += pages.size();
    added.emplace_back(pages, rights);
    return Keys{.local = static_cast<std::uint32_t>(added.size() - 1)};
  }
  void remove(const Keys& keys) override { pinned -= added[keys.local].first.size(); }

  Cache& cache_;
  Cache::Client client_{cache_};
  std::string name_ = "fake0";
};

/// Holds on to pages as a real HCA does, by splicing them into a pipe. A fork treats those as it
/// treated pinned pages before Linux 5.12.
class PipeHca : public Registrar {
 public:
  explicit PipeHca(Cache& cache) : cache_(cache) {}
  PipeHca(const PipeHca&) = delete;
  PipeHca& operator=(const PipeHca&) = delete;
  ~PipeHca() { cache_.drop(*this); }

  /// Whether the HCA finds what the program has just written.
  bool sees(Bytes bytes, std::uint64_t seed, const PinPolicy& policy = roomy) {
    test::fill(bytes, seed);
    return test::holds(read_through(must(Cache::Client(cache_).pin(*this, bytes, bytes, {}, policy)), bytes), seed);
  }

  /// What the HCA finds at `bytes`.
  static std::vector<std::byte> read_through(const Cache::Lease& lease, ConstBytes bytes) {
    const Pipe& held = *static_cast<Pipe*>(lease.keys().handle);
    const Pipe copy(held.pages);
    std::vector<std::byte> seen(held.pages.size());
    const auto size = static_cast<ssize_t>(seen.size());
    if (tee(held.out.get(), copy.in.get(), seen.size(), 0) != size ||
        read(copy.out.get(), seen.data(), seen.size()) != size) {
      throw std::runtime_error("cannot read the spliced pages");
    }
    const auto wanted = std::span(seen).subspan(Range::of(bytes).begin - held.pages.begin, bytes.size());
    return {wanted.begin(), wanted.end()};
  }

 private:
  struct Pipe {
    explicit Pipe(Range range) : pages(range) {
      std::array<int, 2> ends{-1, -1};
      const bool made = pipe(ends.data()) == 0;
      out = base::Descriptor(ends[0]);
      in = base::Descriptor(ends[1]);
      if (!made || fcntl(in.get(), F_SETPIPE_SZ, range.size()) < 0) throw std::runtime_error("cannot make a pipe");
    }
    Range pages;
    base::Descriptor out;
    base::Descriptor in;
  };

  [[nodiscard]] const std::string& name() const override { return name_; }
  Result<Keys, int> add(Range pages, Rights /*rights*/) override {
    auto pipe = std::make_unique<Pipe>(pages);
    const iovec all{reinterpret_cast<void*>(pages.begin), pages.size()};
    if (vmsplice(pipe->in.get(), &all, 1, 0) != static_cast<ssize_t>(pages.size())) return EFAULT;
    return Keys{pipe.release()};
  }
  void remove(const Keys& keys) override { delete static_cast<Pipe*>(keys.handle); }

  Cache& cache_;
  std::string name_ = "pipe0";
};

/// Where userfaultfd is forbidden, tests of hits have nothing to test. The lab has it, and runs them.
bool can_watch(Cache& cache) {
  const auto why = cache.why_not_watching();
  if (why) WARN("not testing hits: " << why->message);
  return !why;
}

bool kernel_has_guards() {
  const bool has = test::install_and_remove_guard(Mapping().bytes());
  if (!has) WARN("not testing guards: the kernel has none");
  return has;
}

/// A forked child, which shares this process's pages for as long as the object lives.
class IdleChild {
 public:
  IdleChild() : pid_(fork()) {
    if (pid_ < 0) throw std::runtime_error("cannot fork");
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (true) pause();
  }
  IdleChild(const IdleChild&) = delete;
  IdleChild& operator=(const IdleChild&) = delete;
  ~IdleChild() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

/// Makes one system call fail with `error`, in the calling thread only.
bool fail_system_call(unsigned number, unsigned error) {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{steps.size(), steps.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

}  // namespace

TEST_CASE("a range set agrees with a bitmap") {
  std::mt19937 random(1);
  RangeSet set;
  std::vector<bool> bits(80);
  for (int step = 0; step < 4000; ++step) {
    const std::uintptr_t begin = random() % 64;
    const Range range{begin, begin + 1 + random() % 12};
    const auto first = bits.begin() + static_cast<std::ptrdiff_t>(range.begin);
    const auto last = bits.begin() + static_cast<std::ptrdiff_t>(range.end);
    REQUIRE(set.covers(range) == (std::count(first, last, false) == 0));
    REQUIRE(set.overlaps(range) == (std::count(first, last, true) > 0));
    const bool adds = random() % 2 == 0;
    adds ? set.add(range) : set.remove(range);
    std::fill(first, last, adds);
  }
}

TEST_CASE("an address that holds other pages is never served from the cache") {
  const auto remapping = GENERATE(from_range(test::remappings));
  CAPTURE(remapping.name);
  Cache cache;
  PipeHca hca(cache);
  std::uint64_t seed = 0;
  int stale = 0;
  remapping.run(300, [&](Bytes bytes) { stale += hca.sees(bytes, ++seed) ? 0 : 1; });
  CHECK(stale == 0);
}

TEST_CASE("threads that map, use and unmap at once never see each other's pages") {
  Cache cache;
  PipeHca hca(cache);
  std::atomic<std::uint64_t> seed = 0;
  std::atomic<int> stale = 0;
  const test::Use use = [&](Bytes bytes) { stale += hca.sees(bytes, ++seed) ? 0 : 1; };
  std::vector<std::jthread> threads(8);
  for (auto& thread : threads) thread = std::jthread([&] { test::unmap_whole(200, use); });
  threads.clear();
  CHECK(stale == 0);
}

TEST_CASE("a change of pages reaches every client that has had a hit on them") {
  const auto remapping = GENERATE(from_range(test::remappings));
  CAPTURE(remapping.name);
  // Where the kernel has guards, a page fault alone ends a hit. This is about the watcher's events.
  if (remapping.name.starts_with("a guard")) return;
  Cache cache(no_faults);
  PipeHca hca(cache);
  std::array<Cache::Client, 2> clients{Cache::Client(cache), Cache::Client(cache)};
  std::uint64_t seed = 0;
  int stale = 0;
  remapping.run(20, [&](Bytes bytes) {
    for (std::size_t turn = 0; turn < 4; ++turn) {
      test::fill(bytes, ++seed);
      const auto lease = must(clients[turn % 2].pin(hca, bytes, bytes, {}, roomy));
      stale += test::holds(PipeHca::read_through(lease, bytes), seed) ? 0 : 1;
    }
  });
  CHECK(stale == 0);
}

TEST_CASE("hits go on while another thread registers") {
  Cache cache(no_faults);
  CountingHca hca(cache);
  const Mapping used;
  const Mapping fresh;
  cache.keep(fresh.bytes());
  const bool is_kept = GENERATE(true, false);
  if (is_kept) cache.keep(used.bytes());
  if (!is_kept && !can_watch(cache)) return;
  Cache::Client client(cache);
  const auto use = [&] { must(client.pin(hca, used.bytes(), used.bytes(), {}, roomy)); };

  std::promise<void> go;
  auto hit = std::async(std::launch::async, [&, started = go.get_future()] {
    started.wait();
    use();
  });
  // After the thread has its stack, since setting that up may change watched mappings.
  use();
  bool has_finished = false;
  hca.while_registering = [&] {
    go.set_value();
    has_finished = hit.wait_for(std::chrono::seconds(30)) == std::future_status::ready;
  };
  must(hca.pin(fresh.bytes()));
  CHECK(has_finished);
  hit.get();
  CHECK(cache.counters().hits == 1);
}

TEST_CASE("clients share registrations, the limit, and one order of use") {
  Cache cache;
  CountingHca hca(cache);
  hca.policy.limit_bytes = 8 * mib;  // Six pieces.
  const Mapping buffer(16 * mib);
  cache.keep(buffer.bytes());
  std::array<Cache::Client, 2> clients{Cache::Client(cache), Cache::Client(cache)};
  const auto pin = [&](std::size_t client, std::size_t piece) {
    return clients[client].pin(hca, buffer.bytes().subspan(piece * mib, mib), buffer.bytes(), {}, hca.policy);
  };
  for (std::size_t piece = 0; piece < 6; ++piece) must(pin(piece % 2, piece));

  SECTION("the one that nobody has used for longest is evicted") {
    must(pin(1, 0));
    must(pin(1, 6));
    for (const std::size_t piece : {0U, 2U, 3U, 4U, 5U, 6U}) must(pin(0, piece));
    CHECK(hca.added.size() == 7);
    CHECK(cache.counters().evictions == 1);
    CHECK(cache.counters().hits == 7);
  }
  SECTION("one that both have leased counts once, and stays") {
    std::vector<Cache::Lease> leases;
    leases.reserve(11);
    for (std::size_t count = 0; count < 10; ++count) leases.push_back(must(pin(count % 2, count / 2)));
    leases.push_back(must(pin(0, 6)));
    leases.erase(leases.begin());
    CHECK_FALSE(pin(1, 7));
    CHECK_FALSE(cache.evict_idle());
    CHECK(hca.pinned == 6 * mib);
  }
  SECTION("a miss walks the leases only if their sum leaves no room") {
    std::vector<Cache::Lease> leases(6);
    for (std::size_t piece = 0; piece < 5; ++piece) leases[piece] = must(pin(0, piece));
    for (std::size_t piece = 6; piece < 12; ++piece) must(pin(1, piece));
    // One that is retired while it is leased must leave the sum too.
    cache.forget(buffer.bytes());
    cache.keep(buffer.bytes());
    for (std::size_t piece = 0; piece < 5; ++piece) {
      leases[piece] = {};
      leases[piece] = must(pin(0, piece));
    }
    for (std::size_t piece = 6; piece < 12; ++piece) must(pin(1, piece));
    CHECK(cache.censuses() == 0);

    leases[5] = must(pin(1, 0));
    CHECK(pin(1, 12));
    CHECK(cache.censuses() == 1);
  }
  SECTION("one that is forgotten ends with the last lease of either") {
    std::array leases{must(pin(0, 0)), must(pin(1, 0))};
    cache.forget(buffer.bytes());
    leases[0] = {};
    CHECK(hca.pinned == mib);
    leases[1] = {};
    CHECK(hca.pinned == 0);
  }
}

TEST_CASE("threads that hit, remap, evict and forget at once see the right pages, within the limit") {
  constexpr std::size_t piece_bytes = test::remapped_bytes;
  constexpr std::size_t pieces = 8;
  constexpr std::uint64_t rounds = 400;
  // Room for every thread's leases, and for less than all that they use.
  const PinPolicy policy{.limit_bytes = 16 * piece_bytes};
  Cache cache(no_faults);
  PipeHca hca(cache);
  const Mapping kept(pieces * piece_bytes);
  const Mapping ordinary(pieces * piece_bytes);
  const auto piece_of = [](const Mapping& mapping, std::size_t index) {
    return mapping.bytes().subspan(index * piece_bytes, piece_bytes);
  };
  for (std::size_t index = 0; index < 2 * pieces; ++index) {
    test::fill(piece_of(index < pieces ? kept : ordinary, index % pieces).last(64), index % pieces);
  }
  cache.keep(kept.bytes());

  std::atomic<int> faults = 0;
  std::mutex mutex;
  Cache::Lease passed_on;  // Ends on another thread than the one that began it.
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    Cache::Client client(cache);
    const auto use = [&](Bytes bytes, std::uint64_t content) {
      auto lease = client.pin(hca, bytes, bytes, {}, policy);
      const bool is_right = lease && test::holds(PipeHca::read_through(*lease, bytes.last(64)), content);
      faults += is_right ? 0 : 1;
      if (!lease || random() % 8 != 0) return;
      const std::scoped_lock lock(mutex);
      std::swap(passed_on, *lease);
    };
    const Mapping own;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::size_t index = random() % pieces;
      use(piece_of(round % 2 == 0 ? kept : ordinary, index), index);
      if (random() % 8 == 0) Mapping::map(own.bytes().last(page_bytes()).data(), page_bytes());
      if (random() % 8 == 0) Mapping::map(own.bytes().data(), own.bytes().size());
      test::fill(own.bytes().last(64), round);
      use(own.bytes(), round);
      if (random() % 16 != 0) continue;
      faults += cache.counters().pinned_bytes <= policy.limit_bytes ? 0 : 1;
      switch (random() % 8) {
        case 0: cache.evict_idle(); break;
        case 1: cache.prepare_for_fork(); break;
        case 2:
          cache.forget(kept.bytes());
          cache.keep(kept.bytes());
          break;
        default: break;
      }
    }
  };
  std::vector<std::jthread> threads(4);
  for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(work, seed);
  const std::uint64_t uses = threads.size() * rounds * 2;
  threads.clear();
  passed_on = {};

  CHECK(faults == 0);
  const CacheCounters counters = cache.counters();
  CHECK(counters.hits + counters.misses == uses);
  CHECK(counters.hits > 0);
  CHECK(counters.evictions > 0);
  cache.evict_idle();
  CHECK(cache.counters().regions == 0);
  CHECK(cache.counters().pinned_bytes == 0);
}

TEST_CASE("more changes than the watcher can list still invalidate") {
  Cache cache;
  PipeHca hca(cache);
  const Mapping mapping(2 * test::remapped_bytes);
  const Bytes noise = mapping.bytes().first(page_bytes());
  const Bytes used = mapping.bytes().last(test::remapped_bytes);
  REQUIRE(hca.sees(used, 1));
  for (int count = 0; count < 5000; ++count) madvise(noise.data(), noise.size(), MADV_DONTNEED);
  madvise(used.data(), used.size(), MADV_DONTNEED);
  CHECK(hca.sees(used, 2));
}

TEST_CASE("a buffer is registered once, whole, and let go when it is unmapped") {
  Cache cache(no_faults);
  if (!can_watch(cache)) return;
  CountingHca hca(cache);
  {
    const Mapping mapping(4 * mib);
    for (std::size_t round = 0; round < 1000; ++round) {
      must(hca.pin(mapping.bytes().subspan(round % 4 * mib, mib), mapping.bytes()));
    }
    CHECK(hca.added.size() == 1);
    CHECK(cache.counters().hits == 999);
    CHECK(cache.counters().pinned_bytes == 4 * mib);
  }
  CHECK(cache.counters().invalidations == 1);
  CHECK(hca.pinned == 0);
}

TEST_CASE("a new mapping in the place of one that was watched is cached from its first use") {
  Cache cache(no_faults);
  if (!can_watch(cache)) return;
  CountingHca hca(cache);
  const Mapping mapping(mib);
  must(hca.pin(mapping.bytes().first(64 * kib)));
  Mapping::map(mapping.bytes().data(), mib);
  for (int round = 0; round < 2; ++round) must(hca.pin(mapping.bytes().last(64 * kib)));
  CHECK(hca.added.size() == 2);
}

TEST_CASE("a page that a guard took is noticed while it is still absent") {
  Cache cache(no_faults);
  if (!kernel_has_guards()) return;
  PipeHca hca(cache);
  const Mapping mapping;
  const Bytes page = mapping.bytes().last(page_bytes());
  REQUIRE(hca.sees(mapping.bytes(), 1));
  REQUIRE(test::install_and_remove_guard(page));
  const auto lease = must(Cache::Client(cache).pin(hca, mapping.bytes(), mapping.bytes(), {}, roomy));
  const bool sees_zeros = PipeHca::read_through(lease, page) == std::vector<std::byte>(page.size());
  CHECK(sees_zeros);
}

TEST_CASE("a page that a guard took is noticed after a system call of another thread has replaced it") {
  Cache cache;
  if (!kernel_has_guards()) return;
  PipeHca hca(cache);
  const Mapping mapping;
  const Bytes page = mapping.bytes().last(page_bytes());
  const base::Descriptor zeros(open("/dev/zero", O_RDONLY | O_CLOEXEC));
  int stale = 0;
  // In the first rounds, other page faults would hide a miss.
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    stale += hca.sees(mapping.bytes(), seed) ? 0 : 1;
    REQUIRE(test::install_and_remove_guard(page));
    ssize_t got = 0;
    std::thread([&] { got = read(zeros.get(), page.data(), page.size()); }).join();
    REQUIRE(got == std::ssize(page));
  }
  CHECK(stale == 0);
}

TEST_CASE("writing to a buffer between its uses costs no registration") {
  Cache cache;
  if (!can_watch(cache)) return;
  CountingHca hca(cache);
  const Mapping mapping;
  const auto write_and_pin = [&] {
    test::fill(mapping.bytes(), 1);
    must(hca.pin(mapping.bytes()));
  };
  // A stray page fault spoils a round, so this goes on to the first that has none.
  bool quiet = false;
  std::size_t registered = 0;
  for (int round = 0; round < 10'000 && !quiet; ++round) {
    const std::uint64_t faults = count_page_faults();
    write_and_pin();
    registered = hca.added.size();
    write_and_pin();
    quiet = count_page_faults() == faults;
  }
  REQUIRE(quiet);
  CHECK(hca.added.size() == registered);
}

TEST_CASE("endless page faults cost at most twice the registration of no cache, and then hits return") {
  static std::uint64_t faults = 0;
  Cache cache([] { return faults; });
  if (!can_watch(cache)) return;
  CountingHca hca(cache);
  const Mapping mapping(16 * mib);
  const Bytes buffer = mapping.bytes();
  const auto bytes_registered_by_transfer = [&](std::uint64_t faults_per_piece) {
    const std::size_t before = hca.added.size();
    for (std::size_t at = 0; at < buffer.size(); at += mib) {
      faults += faults_per_piece;
      must(hca.pin(buffer.subspan(at, mib), buffer));
    }
    std::size_t sum = 0;
    for (const auto& [pages, rights] : std::span(hca.added).subspan(before)) sum += pages.size();
    return sum;
  };
  for (int round = 0; round < 3; ++round) CHECK(bytes_registered_by_transfer(1) <= 2 * buffer.size());
  ++faults;
  CHECK(bytes_registered_by_transfer(0) <= buffer.size());
  CHECK(bytes_registered_by_transfer(0) == 0);
}

TEST_CASE("huge pages stay huge") {
  const test::TransparentHugeMapping mapping(8 * mib);
  const Bytes buffer = mapping.bytes();
  const std::size_t huge_bytes = test::transparent_huge_bytes(buffer.data());
  if (huge_bytes == 0) WARN("not testing: the kernel gave no transparent huge page");
  {
    Cache cache;
    CountingHca hca(cache);
    // Misses, and then hits, that start on no boundary.
    for (int round = 0; round < 2; ++round) {
      for (std::size_t at = 100 * kib + 1; at < 7 * mib; at += mib) must(hca.pin(buffer.subspan(at, 64 * kib)));
    }
    CHECK(test::transparent_huge_bytes(buffer.data()) >= huge_bytes);
  }
  CHECK(test::transparent_huge_bytes(buffer.data()) >= huge_bytes);
  CHECK(std::stoul(test::mapping_field(buffer.data(), "Size")) * kib == buffer.size());
}

TEST_CASE("the reason for not watching names what is missing") {
  struct Kernel {
    unsigned call;
    unsigned error;
    const char* reason;
  };
  // The last is how POWER, and arm64 before Linux 6.10, refuse write protection.
  const auto kernel =
      GENERATE(Kernel{SYS_userfaultfd, ENOSYS, "has no userfaultfd"}, Kernel{SYS_userfaultfd, EPERM, "seccomp"},
               Kernel{SYS_userfaultfd, EINVAL, "Linux 5.13"}, Kernel{SYS_ioctl, EINVAL, "no write-protect mode"});
  if (Cache unfiltered; !can_watch(unfiltered)) return;
  std::optional<Error> why;
  std::thread([&] {
    if (fail_system_call(kernel.call, kernel.error)) why = Cache().why_not_watching();
  }).join();
  const std::string message = why ? why->message : "";
  CHECK_THAT(message, Catch::Contains(kernel.reason));
  CHECK((message.find("seccomp") != std::string::npos) == (kernel.error == EPERM));
}

TEST_CASE("CAP_IPC_LOCK in a container's user namespace does not lift the locked-memory limit") {
  // Unlike unshare(), this works in a process that has threads.
  const auto child = static_cast<pid_t>(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
  if (child == 0) {
    const rlimit limit{64 * kib, 64 * kib};
    const bool is_seen = setrlimit(RLIMIT_MEMLOCK, &limit) == 0 && locked_memory_limit() == limit.rlim_cur;
    syscall(SYS_exit_group, is_seen ? 0 : 1);
  }
  if (child < 0) {
    WARN("not testing: user namespaces are forbidden");
    return;
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("where nothing makes a fork safe, only the method's own buffers are registered, and a fork leaves them") {
  const PinPolicy policy{.limit_bytes = roomy.limit_bytes, .fork_safety = ForkSafety::none};
  Cache cache;
  PipeHca hca(cache);
  const Mapping ordinary;
  const Mapping kept;
  cache.keep(kept.bytes());
  CHECK_FALSE(Cache::Client(cache).pin(hca, ordinary.bytes(), ordinary.bytes(), {}, policy));
  CHECK_FALSE(Cache::Client(cache).pin(hca, kept.bytes(), kept.bytes(), {}, policy));

  const Mapping own;
  test::fill(own.bytes(), 1);
  const auto lease = must(cache.reserve(hca, own.bytes(), {}, policy));
  const IdleChild child;
  test::fill(own.bytes(), 2);
  CHECK(test::holds(PipeHca::read_through(lease, own.bytes()), 2));
}

TEST_CASE("where a child lacks what is registered, only whole pages of kept memory stay so") {
  Cache cache;
  CountingHca hca(cache);
  hca.policy.fork_safety = ForkSafety::by_rdma_core;
  const Mapping mapping(mib);
  must(hca.pin(mapping.bytes()));
  CHECK(hca.pinned == 0);

  const Bytes kept = mapping.bytes().subspan(100, mib - 200);
  cache.keep(kept);
  must(hca.pin(kept.first(100 * kib)));
  must(hca.pin(kept.subspan(100 * kib, 100 * kib)));
  must(hca.pin(kept.subspan(200 * kib, 100 * kib)));
  must(hca.pin(kept.last(100 * kib)));
  CHECK(hca.pinned == mib - 2 * page_bytes());
  CHECK(cache.counters().hits == 1);
}

TEST_CASE("using part of a mapping leaves it free to be moved whole") {
  Cache cache;
  CountingHca hca(cache);
  const Mapping mapping(mib);
  const Mapping target(mib);
  must(hca.pin(mapping.bytes().subspan(64 * kib, 64 * kib)));
  CHECK(mremap(mapping.bytes().data(), mib, mib, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
               target.bytes().data()) != MAP_FAILED);
}

TEST_CASE("a peer gets no more rights than its transfer needs") {
  Cache cache;
  CountingHca hca(cache);
  const Mapping mapping;
  cache.keep(mapping.bytes());
  const Rights writes{.local_write = true, .remote_write = true};
  const Rights reads{.remote_read = true};
  const auto rights_given = [&](Rights wanted) {
    return hca.added[must(hca.pin(mapping.bytes(), {}, wanted)).keys().local].second;
  };
  CHECK(rights_given({}) == Rights{});
  CHECK(rights_given(writes) == writes);
  CHECK(rights_given(reads) == reads);
  CHECK(rights_given({.local_write = true}) == writes);
  CHECK(hca.added.size() == 3);
}

TEST_CASE("kept memory stays registered with each HCA even with watching off, until it is forgotten") {
  Cache cache;
  CountingHca first(cache);
  CountingHca second(cache);
  first.policy.watch = second.policy.watch = false;
  const Mapping arena(2 * mib);
  const Mapping ordinary;
  cache.keep(arena.bytes());
  for (std::size_t offset = 0; offset < 2 * mib; offset += 256 * kib) {
    for (CountingHca* hca : {&first, &second}) must(hca->pin(arena.bytes().subspan(offset, 100 * kib)));
  }
  CHECK(cache.counters().registrations == 2);
  must(first.pin(ordinary.bytes()));
  CHECK(cache.counters().pinned_bytes == 4 * mib);
  cache.forget(arena.bytes());
  CHECK(cache.counters().regions == 0);
}

TEST_CASE("the limit evicts the least recently used, and refuses only what leases leave no room for") {
  Cache cache;
  CountingHca hca(cache);
  hca.policy.limit_bytes = 8 * mib;
  const Mapping buffer(64 * mib);
  cache.keep(buffer.bytes());
  const auto piece = [&](std::size_t index) { return buffer.bytes().subspan(index * mib, mib); };
  for (std::size_t index = 1; index < 64; ++index) {
    must(hca.pin(piece(0)));
    must(hca.pin(piece(index)));
    REQUIRE(hca.pinned <= 6 * mib);
  }
  CHECK(hca.added.size() == 64);

  std::vector<Cache::Lease> leases(6);
  for (std::size_t index = 0; index < leases.size(); ++index) leases[index] = must(hca.pin(piece(index)));
  CHECK_THAT(test::error_of(hca.pin(piece(9))).message,
             Catch::Contains("1 MiB with fake0") && Catch::Contains("ulimit"));
  CHECK(cache.reserve(hca, Mapping(2 * mib).bytes(), {}, hca.policy));
}

TEST_CASE("when the kernel refuses, the cache evicts, then asks for less, then says why") {
  Cache cache;
  CountingHca hca(cache);
  hca.kernel_limit = 3 * mib;
  const Mapping small(3 * mib);
  const Mapping large(8 * mib);
  cache.keep(small.bytes());
  cache.keep(large.bytes());
  must(hca.pin(small.bytes()));
  must(hca.pin(large.bytes().first(mib)));
  CHECK(hca.pinned == mib);
  CHECK_THAT(test::error_of(hca.pin(large.bytes().last(4 * mib))).message, Catch::Contains("ENOMEM"));
}

TEST_CASE("the mappings are read once for a buffer that cannot be cached, and afresh for the next at its address") {
  const auto read_calls = [] {
    std::ifstream counts("/proc/thread-self/io");
    for (std::string name; counts >> name && name != "syscr:";) {
    }
    long calls = 0;
    REQUIRE(counts >> calls);
    return calls;
  };
  Cache cache(no_faults);
  if (!can_watch(cache)) return;
  CountingHca hca(cache);
  constexpr long pieces = 256;
  const base::Descriptor file(memfd_create("shared", MFD_CLOEXEC));
  const Mapping mapping(pieces * 16 * kib, file.get());
  const Bytes buffer = mapping.bytes();
  const auto pin_each_piece = [&] {
    for (std::size_t at = 0; at < buffer.size(); at += 16 * kib) must(hca.pin(buffer.subspan(at, 16 * kib), buffer));
  };
  const long before = read_calls();
  pin_each_piece();
  CHECK(read_calls() - before < pieces / 4);
  CHECK(hca.added.size() == pieces);

  Mapping::map(buffer.data(), buffer.size());
  pin_each_piece();
  CHECK(hca.added.size() == pieces + 1);
}

TEST_CASE("a forked child does not hold up its parent's munmap") {
  Cache cache;
  CountingHca hca(cache);
  std::optional<Mapping> mapping(std::in_place);
  must(hca.pin(mapping->bytes()));
  const pid_t child = fork();
  if (child == 0) {
    mapping.reset();
    _exit(0);
  }
  mapping.reset();
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(cache.counters().regions == 0);
}

}  // namespace bmi::ib
