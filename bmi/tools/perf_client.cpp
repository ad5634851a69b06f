#include <array>
#include <base/fail.hpp>
#include <base/json.hpp>
#include <base/text.hpp>
#include <ctime>

#include "perf.hpp"
#include "perf_make_run.hpp"

namespace perf {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

struct Figures {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
  double seconds = 0;
  double cpu_seconds = 0;
  std::vector<bmi::Clock::duration> round_trips;  ///< Sorted.
  std::vector<bmi::RailCounters> rails;           ///< Those that carried bytes, and how many.
};

std::vector<bmi::RailCounters> used_since(const bmi::Counters& before, bmi::Counters after) {
  for (std::size_t index = 0; index < before.rails.size(); ++index) {
    after.rails[index].bytes_sent -= before.rails[index].bytes_sent;
    after.rails[index].bytes_received -= before.rails[index].bytes_received;
  }
  std::erase_if(after.rails, [](const auto& rail) { return rail.bytes_sent + rail.bytes_received == 0; });
  return std::move(after.rails);
}

class Client {
 public:
  Client(bmi::Context& context, bmi::PeerId peer) : context_(context), peer_(peer) {}

  /// Runs of growing length warm the path up, and tell how many messages take about `duration`.
  bmi::Result<Figures> measure(Request request, std::optional<std::uint64_t> iterations, Seconds duration) {
    for (std::uint64_t count = 1; count <= iterations.value_or(~0ULL) / 10; count *= 4) {
      request.iterations = count;
      const auto trial = run(request);
      TRY(trial);
      if (trial->seconds < duration.count() / 20) continue;
      if (!iterations)
        iterations = 2 + static_cast<std::uint64_t>(static_cast<double>(count) * duration.count() / trial->seconds);
      break;
    }
    request.iterations = *iterations;
    return run(request);
  }

 private:
  bmi::Result<Figures> run(const Request& request) {
    TRY(request.check());
    if (memory_.bytes().size() < request.memory_bytes()) {
      auto larger = request.allocate();
      TRY(larger);
      memory_ = std::move(*larger);
    }
    const bmi::Counters before = context_.counters();
    const std::clock_t cpu_before = std::clock();
    const bmi::Tag number{++runs_};
    const auto run =
        make_run(context_, {.peer = peer_, .number = number, .request = request, .memory = memory_.bytes()});
    if (const auto outcome = drive(*run, number, request); !outcome) {
      context_.release(peer_);
      (void)context_.close();  // While the buffers still exist.
      return outcome.error();
    }
    Figures figures{request.iterations,
                    request.iterations * request.size,
                    Seconds(run->elapsed()).count(),
                    static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC,
                    std::move(run->round_trips),
                    used_since(before, context_.counters())};
    if (request.seed != 0) {
      figures.bytes = 0;
      for (std::uint64_t message = 0; message < request.iterations; ++message)
        figures.bytes += request.size_of(message);
    }
    if (figures.round_trips.empty() && request.is_ping_pong()) figures.round_trips = {run->elapsed()};
    std::ranges::sort(figures.round_trips);
    return figures;
  }

  bmi::Result<void> drive(Run& run, bmi::Tag number, const Request& request) {
    TRY(context_.post_unexpected(peer_, number, std::as_bytes(std::span(&request, 1)), {.user = ~0ULL}));
    std::array<bmi::Completion, 128> completions;
    run.advance();
    while (!run.is_over()) {
      if (run.error()) return *run.error();
      for (const auto& completion : std::span(completions).first(context_.wait(completions, 1h))) {
        if (Run::slot_of(completion) == 0) run.on_completion(completion);
      }
      run.advance();
      if (const auto refusal = context_.take_arrival()) {
        const std::string_view why(reinterpret_cast<const char*>(refusal->data.data()), refusal->data.size());
        return base::fail(bmi::Errc::protocol, "the listener ended the run: {}", base::printable(why));
      }
    }
    return run.error() ? *run.error() : bmi::Result<void>{};
  }

  bmi::Context& context_;
  bmi::PeerId peer_;
  base::Pages memory_;
  std::uint64_t runs_ = 0;
};

std::string rails_as_json(const Figures& figures) {
  std::vector<std::string> rails;
  rails.reserve(figures.rails.size());
  for (const auto& rail : figures.rails) {
    base::JsonObject object;
    object.text("method", rail.method).text("device", rail.device).raw("bytes", rail.bytes_sent + rail.bytes_received);
    rails.push_back(object.str());
  }
  return base::json_array(rails);
}

void print_figures(const Plan& plan, std::uint64_t size, const Figures& figures) {
  const double trips = plan.request.is_ping_pong() ? 2 : 1;
  const double messages_per_s = trips * static_cast<double>(figures.messages) / figures.seconds;
  const double mb_per_s = trips * static_cast<double>(figures.bytes) / figures.seconds / 1e6;
  const auto percentile = [&](std::size_t percent, const char* none) -> std::string {
    if (figures.round_trips.empty()) return none;
    return fmt::format("{:.3f}",
                       Seconds(figures.round_trips[figures.round_trips.size() * percent / 100]).count() * 1e6 / 2);
  };
  if (plan.json) {
    base::JsonObject object;
    object.text("test", plan.test).raw("size", size).raw("iterations", figures.messages).raw("bytes", figures.bytes);
    object.raw("latency_us", fmt::format("{:.4f}", 1e6 / messages_per_s));
    object.raw("p50_us", percentile(50, "null")).raw("p99_us", percentile(99, "null"));
    object.raw("mb_per_s", fmt::format("{:.4f}", mb_per_s));
    object.raw("messages_per_s", fmt::format("{:.2f}", messages_per_s));
    object.raw("cpu_s", fmt::format("{:.6f}", figures.cpu_seconds)).raw("rails", rails_as_json(figures));
    fmt::print("{}\n", object.str());
  } else {
    std::string rails;
    for (const auto& rail : figures.rails) {
      rails += (rails.empty() ? "" : ", ") + rail.method + " " + base::printable(rail.device);
    }
    fmt::print("{:>10} {:>12.3f} {:>10} {:>10} {:>11.2f} {:>13.0f} {:>7.3f}  {}\n", base::format_size(size),
               1e6 / messages_per_s, percentile(50, "-"), percentile(99, "-"), mb_per_s, messages_per_s,
               figures.cpu_seconds, rails);
  }
  (void)std::fflush(stdout);
}

}  // namespace

bmi::Result<void> measure(bmi::Context& context, const std::string& addresses, const Plan& plan) {
  const auto peer = context.lookup(addresses);
  TRY(peer);
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = 1; size <= (plan.test == "rate" ? 4096U : 4U << 20U); size *= 2) sizes.push_back(size);
  if (plan.size) sizes = {*plan.size};

  Client client(context, *peer);
  for (const std::uint64_t size : sizes) {
    Request request = plan.request;
    request.size = size;
    const auto figures = client.measure(request, plan.iterations, plan.size ? 1s : Seconds(0.2));
    TRY(figures);
    if (!plan.json && size == sizes.front()) {
      fmt::print("{:>10} {:>12} {:>10} {:>10} {:>11} {:>13} {:>7}  {}\n", "size", "latency us", "p50 us", "p99 us",
                 "MB/s", "messages/s", "cpu s", "rails");
    }
    print_figures(plan, size, *figures);
  }
  return context.close();
}

}  // namespace perf
