#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <fstream>
#include <future>

#include "lab/adapter/harness.hpp"
#include "unit/ib/remapping.hpp"

namespace conformance {
namespace {

using test::Mapping;

/// Whether the adapter moves what `bytes` hold now: from them if `seed` is even, and else into them.
bool moves_fresh_bytes(Cluster& cluster, const Ends& ends, bmi::Bytes bytes, bmi::Bytes other, std::uint64_t seed) {
  const auto [from, into] = seed % 2 == 0 ? std::pair(bytes, other) : std::pair(other, bytes);
  test::fill(from, seed);
  transfer(cluster, ends, from, into);
  return test::holds(into, seed);
}

/// On a kernel that has guards, each of the process's page faults may cost the cache a registration.
long faults_that_may_hide_a_guard() {
  static const bool has_guards = test::install_and_remove_guard(Mapping().bytes());
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return has_guards ? usage.ru_minflt + usage.ru_majflt : 0;
}

/// Gives the lab's guest some hugetlb pages, for as long as it lives.
class HugetlbPool {
 public:
  explicit HugetlbPool(int pages) { resize(pages); }
  HugetlbPool(const HugetlbPool&) = delete;
  HugetlbPool& operator=(const HugetlbPool&) = delete;
  ~HugetlbPool() { resize(0); }

 private:
  static void resize(int pages) { std::ofstream("/proc/sys/vm/nr_hugepages") << pages; }
};

/// Replaces all of `place` with new hugetlb pages. `sharing` is MAP_PRIVATE or MAP_SHARED.
void map_hugetlb(bmi::Bytes place, int sharing) {
  const int flags = sharing | MAP_ANONYMOUS | MAP_HUGETLB | MAP_FIXED;
  REQUIRE(mmap(place.data(), place.size(), PROT_READ | PROT_WRITE, flags, -1, 0) == place.data());
}

/// For threads, which cannot use Catch2: a context that sends to itself.
class Loop {
 public:
  Loop() : context_(must(bmi::Context::open(listener_options()))) {
    self_ = must(context_.lookup(to_string(context_.addresses())));
  }

  bool carries(bmi::Bytes bytes, std::uint64_t seed) {
    test::fill(bytes, seed);
    must(context_.post_receive(self_, Tag{1}, room_.bytes()));
    must(context_.post_send(self_, Tag{1}, bytes));
    std::array<bmi::Completion, 1> completion;
    for (int ended = 0; ended < 2; ++ended) {
      if (context_.wait(completion, 90s) == 0) throw std::runtime_error("a transfer hangs");
      if (completion[0].error) throw std::runtime_error(completion[0].error->message);
    }
    return test::holds(room_.bytes(), seed);
  }

 private:
  bmi::Buffer room_ = must(bmi::Buffer::allocate(test::remapped_bytes));
  bmi::Context context_;
  PeerId self_{};
};

}  // namespace

TEST_CASE("1,000 transfers from one heap buffer register it once") {
  const auto pooled = must(bmi::Buffer::allocate(bulk_bytes));
  Cluster cluster;
  const Ends ends = cluster.pair();
  const Data& sent = cluster.pattern(bulk_bytes, 1);
  transfer(cluster, ends, pooled.bytes(), pooled.bytes());
  const Growth registrations("reg_calls");
  const auto hits = cache_of(ends.from).hits;
  const long faults_before = faults_that_may_hide_a_guard();
  for (int round = 0; round < 1000; ++round) transfer(cluster, ends, sent, pooled.bytes());
  const long faults = faults_that_may_hide_a_guard() - faults_before;
  CHECK(registrations() >= 1);
  CHECK(registrations() <= 1 + faults);
  CHECK(cache_of(ends.from).hits + static_cast<std::uint64_t>(faults) >= hits + 1999);
  CHECK(test::holds(pooled.bytes(), 1));
}

TEST_CASE("an address that holds other pages moves the new bytes", "[stale]") {
  const auto remapping = GENERATE(from_range(test::remappings));
  CAPTURE(remapping.name);
  const auto other = must(bmi::Buffer::allocate(test::remapped_bytes));
  Cluster cluster;
  const auto [dialler, listener] = cluster.pair();
  // Each of the four kinds of access, for several rounds in a row.
  std::uint64_t round = 0;
  int stale = 0;
  remapping.run(1000, [&](bmi::Bytes bytes) {
    const std::uint64_t kind = ++round / 8;
    const Ends ends = kind / 2 % 2 == 0 ? Ends{dialler, listener} : Ends{listener, dialler};
    stale += moves_fresh_bytes(cluster, ends, bytes, other.bytes(), 2 * round + kind % 2) ? 0 : 1;
  });
  CHECK(stale == 0);
  CHECK(total(dialler.node, &bmi::RailCounters::bytes_copied) == 0);
}

TEST_CASE("8 threads that map, send and unmap at once each move their own bytes", "[stale]") {
  std::atomic<std::uint64_t> seed = 0;
  std::atomic<int> stale = 0;
  std::array<std::future<void>, 8> threads;
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      Loop loop;
      test::unmap_whole(125, [&](bmi::Bytes bytes) { stale += loop.carries(bytes, ++seed) ? 0 : 1; });
    });
  }
  for (auto& thread : threads) thread.get();
  CHECK(stale == 0);
}

TEST_CASE("memory that was sent while read-only, or untouched, is then written and received into") {
  const Mapping mapping;
  const bmi::Bytes bytes = mapping.bytes();
  Cluster cluster;
  const Ends ends = cluster.pair(GENERATE(false, true));
  Data& other = cluster.pattern(bytes.size(), 9);
  const bool touched = GENERATE(false, true);
  if (touched) test::fill(bytes, 1);
  REQUIRE(mprotect(bytes.data(), bytes.size(), PROT_READ) == 0);
  transfer(cluster, ends, bytes, other);
  CHECK(std::ranges::equal(bytes, other));
  REQUIRE(mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE) == 0);
  CHECK(moves_fresh_bytes(cluster, ends, bytes, other, 2));
  CHECK(moves_fresh_bytes(cluster, {ends.to, ends.from}, bytes, other, 3));
  CHECK(total(ends.from.node, &bmi::RailCounters::bytes_copied) == 0);
}

TEST_CASE("huge pages stay huge when they are sent and received into", "[huge-pages]") {
  const test::TransparentHugeMapping mapping(8 * mib);
  const std::size_t huge_bytes = test::transparent_huge_bytes(mapping.bytes().data());
  if (huge_bytes == 0) WARN("not testing: the kernel gave no transparent huge page");
  const auto other = must(bmi::Buffer::allocate(bulk_bytes));
  Cluster cluster;
  const Ends ends = cluster.pair(GENERATE(false, true));
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    const bmi::Bytes bytes = mapping.bytes().subspan(seed / 4 * test::huge_page_bytes + 100 * kib + 1, bulk_bytes);
    CHECK(moves_fresh_bytes(cluster, ends, bytes, other.bytes(), seed));
  }
  CHECK(test::transparent_huge_bytes(mapping.bytes().data()) >= huge_bytes);
}

TEST_CASE("private hugetlb memory stays registered until it loses its pages", "[lab][huge-pages]") {
  const HugetlbPool pool(4);
  const test::TransparentHugeMapping place(2 * test::huge_page_bytes);
  const bmi::Bytes bytes = place.bytes().subspan(test::huge_page_bytes - bulk_bytes / 2 - 1, bulk_bytes);
  const auto other = must(bmi::Buffer::allocate(bulk_bytes));
  Cluster cluster;
  const Ends ends = cluster.pair();
  transfer(cluster, ends, other.bytes(), other.bytes());
  std::uint64_t seed = 0;
  const auto registrations_for_ten_sends = [&] {
    const Growth registrations("remote_regs");
    for (int round = 0; round < 10; ++round) {
      seed += 2;
      CHECK(moves_fresh_bytes(cluster, ends, bytes, other.bytes(), seed));
    }
    return registrations();
  };
  map_hugetlb(place.bytes(), MAP_PRIVATE);
  CHECK(registrations_for_ten_sends() == 1);
  map_hugetlb(place.bytes(), MAP_PRIVATE);
  CHECK(registrations_for_ten_sends() == 1);
  {
    // With no spare page, a fork fails if it has to copy one that is pinned.
    const test::TransparentHugeMapping rest(2 * test::huge_page_bytes);
    cluster.run_for(500ms);  // The pages of the first mapping go back to the pool.
    map_hugetlb(rest.bytes(), MAP_PRIVATE);
    const pid_t child = fork();
    if (child == 0) _exit(0);
    REQUIRE(child > 0);
    waitpid(child, nullptr, 0);
  }
  CHECK(registrations_for_ten_sends() == 1);
  REQUIRE(madvise(place.bytes().data(), place.bytes().size(), MADV_DONTNEED) == 0);
  CHECK(registrations_for_ten_sends() >= 10);
  // Another process could take the pages of shared memory.
  map_hugetlb(place.bytes(), MAP_SHARED);
  CHECK(registrations_for_ten_sends() >= 10);
  CHECK(total(ends.from.node, &bmi::RailCounters::bytes_copied) == 0);
}

TEST_CASE("with the cache off, only the pool and a Registration stay registered") {
  bmi::Options uncached = dialler_options();
  uncached.registration_cache = false;
  const auto pooled = must(bmi::Buffer::allocate(bulk_bytes));
  Data own(bulk_bytes);
  Cluster cluster;
  Node& listener = cluster.add(listener_options());
  const Ends ends = cluster.connect(cluster.add(uncached), listener);
  const auto send_ten = [&] {
    const Growth registrations("reg_calls");
    for (int round = 0; round < 10; ++round) transfer(cluster, ends, own, pooled.bytes());
    return registrations();
  };
  (void)send_ten();
  const Growth regions("regions");
  CHECK(send_ten() >= 10);
  {
    const auto registration = must(bmi::Registration::create(own));
    CHECK(send_ten() == 1);
  }
  CHECK(regions() == 0);
}

TEST_CASE("lists of 1 to 4,096 pieces, used again and again, arrive exactly and leak no region") {
  constexpr std::size_t piece = kib;
  Cluster cluster;
  const Ends ends = cluster.pair(GENERATE(false, true));
  cluster.exchange(ends, 16 * kib);
  const auto regions = cache_of(ends.from).regions;
  for (const std::size_t count : {4096U, 1U, 33U, 500U, 64U}) {
    const Mapping sparse(2 * piece * count);
    const Mapping dense(piece * count);
    std::vector<bmi::ConstBytes> list(count);
    for (std::size_t index = 0; index < count; ++index) {
      test::fill(sparse.bytes().subspan(2 * piece * index, piece), index);
      list[index] = sparse.bytes().subspan(2 * piece * index, piece);
    }
    const OpId receive = ends.to.receive(1, dense.bytes());
    cluster.finish(ends.from, must(ends.from.node->post_send_list(ends.from.peer, Tag{1}, list)));
    cluster.finish(ends.to, receive);
    std::size_t exact = 0;
    while (exact < count && test::holds(dense.bytes().subspan(piece * exact, piece), exact)) ++exact;
    CHECK(exact == count);
  }
  CHECK(cache_of(ends.from).regions == regions);
}

TEST_CASE("a message larger than `pin_limit` moves in stretches that fit it") {
  bmi::Options listens = listener_options();
  bmi::Options dials = dialler_options();
  listens.pin_limit = dials.pin_limit = 2 * mib;
  Cluster cluster;
  Node& listener = cluster.add(listens);
  const Ends ends = cluster.connect(cluster.add(dials), listener);
  const auto evictions = cache_of(ends.from).evictions;
  Data& room = cluster.room(6 * mib);
  const OpId receive = ends.to.receive(1, room);
  const OpId send = ends.from.send(1, cluster.pattern(room.size(), 1));
  std::uint64_t most = 0;
  cluster.run_until([&] {
    most = std::max(most, cache_of(ends.from).pinned_bytes);
    return ends.from.node.has_ended(send);
  });
  cluster.finish(ends.to, receive);
  CHECK(test::holds(room, 1));
  CHECK(most <= 2 * mib);
  CHECK(cache_of(ends.from).evictions > evictions);
}

TEST_CASE("when registration starts to fail, bytes are copied instead") {
  Cluster cluster;
  const Ends ends = cluster.pair(GENERATE(false, true));
  const std::string rail = ends.from.node->counters().rails.front().device;
  const Quirk broken("SPY_FAIL_REG", rail.substr(0, rail.find(':')).c_str());
  cluster.exchange(ends, mib);
  CHECK(total(ends.from.node, &bmi::RailCounters::bytes_copied) == mib);
  CHECK(cache_of(ends.from).failures > 0);
}

TEST_CASE("each new arena of the pool is registered once with every adapter in use", "[lab]") {
  std::vector<bmi::Buffer> buffers;
  Cluster cluster;
  const Ends ends = pair_on_every_rail(cluster);
  // A buffer of this size is an arena by itself.
  const auto allocate = [&] { return buffers.emplace_back(must(bmi::Buffer::allocate(9 * mib))).bytes().first(mib); };
  const bmi::Bytes target = allocate();
  const auto use_on_every_rail = [&](bmi::Bytes source) {
    const auto before = ends.from.node->counters().rails;
    const auto carried = [&](std::size_t rail) {
      return ends.from.node->counters().rails[rail].bytes_sent > before[rail].bytes_sent + bulk_bytes / 4;
    };
    while (!(carried(0) && carried(1) && carried(2))) transfer(cluster, ends, source, target);
  };
  use_on_every_rail(allocate());
  const Growth registrations("remote_regs");
  const bmi::Bytes source = allocate();
  use_on_every_rail(source);
  CHECK(registrations() == 3);
  for (int round = 0; round < 10; ++round) use_on_every_rail(source);
  CHECK(registrations() == 3);
}

}  // namespace conformance
