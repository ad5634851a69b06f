#include <array>
#include <atomic>
#include <base/blocked_signals.hpp>
#include <base/fail.hpp>
#include <csignal>
#include <cstring>
#include <future>

#include "perf.hpp"
#include "perf_make_run.hpp"

namespace perf {
namespace {

std::span<bmi::Context> all_contexts;
std::atomic<bool> is_stopping;

/// Safe from any thread, and from a signal handler.
void stop_serving(int /*signal*/ = 0) {
  if (is_stopping.exchange(true)) return;
  for (const bmi::Context& context : all_contexts) context.wake();
}

/// One run's share of the buffers that all threads may hold together.
class MemoryClaim {
 public:
  explicit MemoryClaim(std::size_t bytes) : bytes_(bytes), total_(claimed_bytes += bytes) {}
  MemoryClaim(const MemoryClaim&) = delete;
  MemoryClaim& operator=(const MemoryClaim&) = delete;
  ~MemoryClaim() { claimed_bytes -= bytes_; }

  [[nodiscard]] bool fits() const { return total_ <= Request::max_memory_bytes; }

 private:
  static inline std::atomic<std::size_t> claimed_bytes;
  std::size_t bytes_;
  std::size_t total_;
};

/// Serves the clients of one context.
class Listener {
 public:
  Listener(const bmi::LogSink& log, std::size_t thread) : log_(log), thread_(thread), context_(all_contexts[thread]) {}
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() {
    stop_serving();  // After an exception, the other threads must not go on without this one.
    (void)context_.close(std::chrono::seconds(1));  // While the runs' buffers still exist.
  }

  void run() {
    while (!is_stopping) turn(std::chrono::hours(1));
    // A client may have its result, and be gone, before the last completions of its run have been taken here.
    for (int turns = 0; turns < last_turns && has_runs(); ++turns) turn(std::chrono::milliseconds(10));
    log_(bmi::LogLevel::info,
         fmt::format("thread {} served: runs {}, messages {}", thread_, runs_served_, messages_served_));
  }

 private:
  static constexpr std::uint32_t no_slot = ~0U;
  static constexpr std::size_t max_runs = 4096;
  static constexpr int last_turns = 20;

  struct Served {
    explicit Served(std::size_t memory_bytes) : claim(memory_bytes) {}

    MemoryClaim claim;
    base::Pages memory;
    std::unique_ptr<Run> run;
    bool refused = false;
  };

  [[nodiscard]] bool has_runs() const {
    return std::ranges::any_of(runs_, [](const auto& served) { return served != nullptr; });
  }

  void turn(bmi::Clock::duration longest_wait) {
    const std::size_t count = context_.wait(completions_, longest_wait);
    for (std::size_t index = 0; index < count; ++index) {
      const std::uint32_t slot = Run::slot_of(completions_[index]);
      if (slot == no_slot) continue;
      runs_[slot]->run->on_completion(completions_[index]);
      if (index + 1 == count || Run::slot_of(completions_[index + 1]) != slot) advance(slot);
    }
    while (const auto arrival = context_.take_arrival()) {
      if (arrival->departure) continue;
      if (const auto started = start(*arrival); !started) refuse(arrival->peer, started.error());
    }
  }

  bmi::Result<void> start(const bmi::Arrival& arrival) {
    Request request;
    request.version = 0;
    if (arrival.data.size() == sizeof request)
      std::memcpy(static_cast<void*>(&request), arrival.data.data(), sizeof request);
    TRY(request.check());
    const auto slot = static_cast<std::uint32_t>(std::find(runs_.begin(), runs_.end(), nullptr) - runs_.begin());
    auto served = std::make_unique<Served>(request.memory_bytes());
    if (slot == max_runs || !served->claim.fits()) return bmi::Error{bmi::Errc::limit, "it is busy with other runs"};
    auto memory = request.allocate();
    TRY(memory);
    served->memory = std::move(*memory);
    served->run = make_run(context_, {.peer = arrival.peer,
                                      .number = arrival.tag,
                                      .request = request,
                                      .side = Run::Side::listener,
                                      .memory = served->memory.bytes(),
                                      .slot = slot});
    runs_.resize(std::max<std::size_t>(runs_.size(), slot + 1));
    runs_[slot] = std::move(served);
    advance(slot);
    return {};
  }

  void advance(std::uint32_t slot) {
    Served& served = *runs_[slot];
    served.run->advance();
    if (served.run->error() && !std::exchange(served.refused, true)) refuse(served.run->peer(), *served.run->error());
    if (!served.run->is_over()) return;
    if (!served.run->error()) {
      const Request& request = served.run->request();
      ++runs_served_;
      messages_served_ += request.iterations * (request.is_ping_pong() ? 2 : 1);
    }
    runs_[slot].reset();
  }

  /// Tells the client why, if it is still there, and cancels the rest of its run.
  void refuse(bmi::PeerId peer, const bmi::Error& why) {
    log_(bmi::LogLevel::warning, "a run ended early: " + why.message);
    (void)context_.post_unexpected(peer, {}, std::as_bytes(std::span(why.message)),
                                   {.user = std::uint64_t{no_slot} << 32U});
    context_.release(peer);  // Ends the send too, so `why` is not borrowed any longer.
  }

  const bmi::LogSink& log_;
  std::size_t thread_;
  bmi::Context& context_;
  std::array<bmi::Completion, 128> completions_;
  std::vector<std::unique_ptr<Served>> runs_;
  std::uint64_t runs_served_ = 0;
  std::uint64_t messages_served_ = 0;
};

}  // namespace

base::Exit serve(const base::Program& program, std::span<bmi::Context> contexts) {
  all_contexts = contexts;
  const bmi::LogSink log = program.log_sink();
  std::vector<std::future<void>> others;
  others.reserve(contexts.size());
  {
    Listener first(log, 0);  // Made first, so that it stops the others if one of them cannot be started.
    for (std::size_t thread = 1; thread < contexts.size(); ++thread) {
      const base::BlockedSignals inherited;
      others.push_back(std::async(std::launch::async, [&log, thread] { Listener(log, thread).run(); }));
    }
    for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, stop_serving);
    fmt::print("ready {}\n", to_string(contexts.front().addresses()));
    (void)std::fflush(stdout);
    first.run();
  }
  for (std::future<void>& other : others) other.get();
  return base::Exit::success;
}

}  // namespace perf
