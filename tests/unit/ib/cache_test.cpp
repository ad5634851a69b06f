#include "ib/memory/cache.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <fstream>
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

class CountingHca : public Registrar {
 public:
  explicit CountingHca(Cache& cache) : cache_(cache) {}
  CountingHca(const CountingHca&) = delete;
  CountingHca& operator=(const CountingHca&) = delete;
  ~CountingHca() { cache_.drop(*this); }

  Result<Cache::Lease> pin(ConstBytes bytes, ConstBytes buffer = {}, Rights rights = {}) {
    return cache_.pin(*this, bytes, buffer.empty() ? bytes : buffer, rights, policy);
  }

  PinPolicy policy = roomy;
  std::size_t kernel_limit = SIZE_MAX;
  std::vector<std::pair<Range, Rights>> added;
  std::size_t pinned = 0;

 private:
  [[nodiscard]] const std::string& name() const override { return name_; }
  Result<Keys, int> add(Range pages, Rights rights) override {
    if (pinned + pages.size() > kernel_limit) return ENOMEM;
    pinned += pages.size();
    added.emplace_back(pages, rights);
    return Keys{.local = static_cast<std::uint32_t>(added.size() - 1)};
  }
  void remove(const Keys& keys) override { pinned -= added[keys.local].first.size(); }

  Cache& cache_;
  std::string name_ = "fake0";
};

/// Holds on to pages as a real HCA does, by splicing them into a pipe.
class PipeHca : public Registrar {
 public:
  explicit PipeHca(Cache& cache) : cache_(cache) {}
  PipeHca(const PipeHca&) = delete;
  PipeHca& operator=(const PipeHca&) = delete;
  ~PipeHca() { cache_.drop(*this); }

  /// Whether the HCA finds what the program has just written.
  bool sees(Bytes bytes, std::uint64_t seed, const PinPolicy& policy = roomy) {
    test::fill(bytes, seed);
    const auto lease = must(cache_.pin(*this, bytes, bytes, {}, policy));
    const Pipe& held = *static_cast<Pipe*>(lease.keys().handle);
    const Pipe copy(held.pages);
    std::vector<std::byte> seen(held.pages.size());
    const auto size = static_cast<ssize_t>(seen.size());
    if (tee(held.out.get(), copy.in.get(), seen.size(), 0) != size ||
        read(copy.out.get(), seen.data(), seen.size()) != size) {
      throw std::runtime_error("cannot read the spliced pages");
    }
    return test::holds(std::span(seen).subspan(Range::of(bytes).begin - held.pages.begin, bytes.size()), seed);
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
  Cache cache;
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
  Cache cache;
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
