// How hits in the ib method's registration cache scale over threads.
//
//   tests/model/run BUILD mlx5-ib -- BUILD/tests/bin/cache_hits [THREADS]
//
// Each thread opens the method as a context does, makes a link on the same HCA, and pins and unpins 64 KiB on it as the
// core does for each piece. A hit calls no verb, so the model's own lock is not measured. Runs of one thread and of
// THREADS (2) take turns, and each row gives the medians. It also runs on a real adapter, given BMI_TEST_LISTEN.
#include <fmt/core.h>

#include <barrier>
#include <base/pages.hpp>
#include <cstdlib>
#include <list>
#include <thread>

#include "ib/method.hpp"
#include "support/must.hpp"

namespace {

using namespace bmi;
using test::must;

constexpr std::size_t piece_bytes = std::size_t{64} << 10U;
constexpr std::chrono::milliseconds run_time{100};
constexpr std::size_t runs = 15;

/// A context's part, as far as the cache sees one. Its link is never polled, as pinning needs no peer.
class Pinner final : private method::LinkEvents {
 public:
  Pinner(const Options& options, const Address& remote) : method_(must(ib::IbMethod::open(options))) {
    const method::RoutePlan plan = method_->plan(std::span(&remote, 1));
    if (plan.routes.empty()) throw std::runtime_error("no port reaches " + to_string(remote));
    link_ = must(method_->connect(plan.routes.front(), *this));
  }

  void use(ConstBytes piece) { link_->unpin(must(link_->pin(piece, piece, method::Access::write_source)).id); }

  /// Returns the uses in a second.
  double run(ConstBytes piece) {
    constexpr std::size_t batch = 256;
    const Clock::time_point start = Clock::now();
    std::size_t uses = 0;
    for (; Clock::now() - start < run_time; uses += batch) {
      for (std::size_t count = 0; count < batch; ++count) use(piece);
    }
    return static_cast<double>(uses) / std::chrono::duration<double>(Clock::now() - start).count();
  }

 private:
  void on_open() override {}
  void on_frame(ConstBytes /*frame*/) override {}
  void on_room() override {}
  void on_done(method::RequestId /*request*/, bool /*whole*/) override {}
  void on_failed(Error /*cause*/) override {}

  std::unique_ptr<ib::IbMethod> method_;
  std::unique_ptr<method::Link> link_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Each thread uses one of `pieces`.
void measure(std::string_view name, const Options& options, const Address& remote, std::span<const ConstBytes> pieces) {
  ib::Cache& cache = ib::Host::instance().cache();
  std::vector<double> alone(runs);
  std::vector<std::vector<double>> together(pieces.size(), std::vector<double>(runs));
  CacheCounters before;
  std::barrier turn(std::ssize(pieces));
  const auto work = [&](std::size_t index) {
    Pinner pinner(options, remote);
    turn.arrive_and_wait();
    pinner.run(pieces[index]);
    turn.arrive_and_wait();
    if (index == 0) before = cache.counters();
    for (std::size_t run = 0; run < runs; ++run) {
      if (index == 0) alone[run] = pinner.run(pieces[index]);
      turn.arrive_and_wait();
      together[index][run] = pinner.run(pieces[index]);
      turn.arrive_and_wait();
    }
  };
  std::vector<std::jthread> threads(pieces.size());
  for (std::size_t index = 0; index < threads.size(); ++index) threads[index] = std::jthread(work, index);
  threads.clear();

  std::vector<double> sums(runs);
  for (const std::vector<double>& rates : together) std::ranges::transform(sums, rates, sums.begin(), std::plus());
  const CacheCounters after = cache.counters();
  const auto hits = static_cast<double>(after.hits - before.hits);
  const auto misses = static_cast<double>(after.misses - before.misses);
  fmt::print("| {} | {:.2f} | {:.2f} | {:.2f} | {:.3f}% |\n", name, median(alone) / 1e6, median(sums) / 1e6,
             median(sums) / median(alone), 100 * hits / (hits + misses));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::size_t count = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 2;
  const char* const listen = std::getenv("BMI_TEST_LISTEN");
  if (argc > 2 || count < 2 || count > 256 || listen == nullptr) {
    std::fputs("Usage: BMI_TEST_LISTEN=ib://ADDRESS:0 cache_hits [THREADS]\n", stderr);
    return 2;
  }
  Address remote = must(parse_addresses(listen)).front();
  remote.port = ib::default_port;
  const Options options;

  std::list<base::Pages> mappings;
  const auto new_pieces = [&](bool is_kept) {
    std::vector<ConstBytes> pieces(count);
    for (ConstBytes& piece : pieces) {
      const Bytes bytes = mappings.emplace_back(must(base::Pages::map(piece_bytes))).bytes();
      std::ranges::fill(bytes, std::byte{1});
      if (is_kept) ib::Host::instance().cache().keep(bytes);
      piece = bytes;
    }
    return pieces;
  };
  fmt::print("| memory | million hits a second, 1 thread | {} threads | ratio | hits |\n|---|---|---|---|---|\n",
             count);
  measure("a Registration for each thread", options, remote, new_pieces(true));
  measure("one for all, as a Buffer's arena is", options, remote, std::vector(count, new_pieces(true).front()));
  measure("ordinary", options, remote, new_pieces(false));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cache_hits: %s\n", error.what());
  return 1;
}
