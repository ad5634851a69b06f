#include <array>
#include <atomic>
#include <base/fail.hpp>
#include <csignal>
#include <cstring>

#include "perf.hpp"

namespace perf {
namespace {

std::atomic<const bmi::Context*> serving;

void stop_serving(int /*signal*/) {
  if (const bmi::Context* const context = serving.exchange(nullptr)) context->wake();
}

class Listener {
 public:
  Listener(const base::Program& program, bmi::Context& context) : log_(program.log_sink()), context_(context) {}

  void run() {
    std::array<bmi::Completion, 128> completions;
    while (serving != nullptr) {
      const std::size_t count = context_.wait(completions, std::chrono::hours(1));
      for (std::size_t index = 0; index < count; ++index) {
        const std::uint32_t slot = Run::slot_of(completions[index]);
        if (slot == no_slot) continue;
        runs_[slot]->run.on_completion(completions[index]);
        if (index + 1 == count || Run::slot_of(completions[index + 1]) != slot) advance(slot);
      }
      while (const auto arrival = context_.take_arrival()) {
        if (arrival->departure) continue;
        if (const auto started = start(*arrival); !started) refuse(arrival->peer, started.error());
      }
    }
    (void)context_.close(std::chrono::seconds(1));  // While the runs' buffers still exist.
  }

 private:
  static constexpr std::uint32_t no_slot = ~0U;
  static constexpr std::size_t max_runs = 4096;

  struct Served {
    base::Pages memory;
    Run run;
    bool refused = false;
  };

  bmi::Result<void> start(const bmi::Arrival& arrival) {
    Request request;
    request.version = 0;
    if (arrival.data.size() == sizeof request)
      std::memcpy(static_cast<void*>(&request), arrival.data.data(), sizeof request);
    TRY(request.check());
    const auto slot = static_cast<std::uint32_t>(std::find(runs_.begin(), runs_.end(), nullptr) - runs_.begin());
    if (slot == max_runs || memory_bytes_ + request.memory_bytes() > Request::max_memory_bytes) {
      return bmi::Error{bmi::Errc::limit, "it is busy with other runs"};
    }
    auto memory = request.allocate();
    TRY(memory);
    const bmi::Bytes bytes = memory->bytes();
    runs_.resize(std::max<std::size_t>(runs_.size(), slot + 1));
    runs_[slot] = std::make_unique<Served>(
        std::move(*memory), Run(context_, arrival.peer, arrival.tag, request, Run::Side::listener, bytes, slot));
    memory_bytes_ += request.memory_bytes();
    advance(slot);
    return {};
  }

  void advance(std::uint32_t slot) {
    Served& served = *runs_[slot];
    served.run.advance();
    if (served.run.error() && !std::exchange(served.refused, true)) refuse(served.run.peer(), *served.run.error());
    if (!served.run.is_over()) return;
    memory_bytes_ -= served.memory.bytes().size();
    runs_[slot].reset();
  }

  /// Tells the client why, if it is still there, and cancels the rest of its run.
  void refuse(bmi::PeerId peer, const bmi::Error& why) {
    log_(bmi::LogLevel::warning, "a run ended early: " + why.message);
    (void)context_.post_unexpected(peer, {}, std::as_bytes(std::span(why.message)),
                                   {.user = std::uint64_t{no_slot} << 32U});
    context_.release(peer);  // Ends the send too, so `why` is not borrowed any longer.
  }

  bmi::LogSink log_;
  bmi::Context& context_;
  std::vector<std::unique_ptr<Served>> runs_;
  std::size_t memory_bytes_ = 0;
};

}  // namespace

base::Exit serve(const base::Program& program, bmi::Context& context) {
  serving = &context;
  for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, stop_serving);
  fmt::print("ready {}\n", to_string(context.addresses()));
  (void)std::fflush(stdout);
  Listener(program, context).run();
  return base::Exit::success;
}

}  // namespace perf
