// Steady traffic between contexts of one thread, so that only libbmi's own cost shows.
//
//   steady METHOD lat|rate MESSAGES [POSTED_RECEIVES [PEERS]]
//
// Prints the nanoseconds and the allocations that each message took. Under callgrind
// --toggle-collect='*timed_part*', the count is of the same messages.
#include <fmt/core.h>
#include <sys/resource.h>

#include <bmi/bmi.hpp>
#include <cstdlib>

#include "support/must.hpp"

namespace {

using test::must;

constexpr std::size_t window = 64;
std::size_t allocations = 0;

struct End {
  bmi::Context* context;
  bmi::PeerId peer;
};

class Traffic {
 public:
  Traffic(const std::string& method, std::size_t peers)
      : listener_(must(bmi::Context::open({.listen = method + "://127.0.0.1:0", .methods = {method}}))) {
    diallers_.reserve(peers);
    while (diallers_.size() < peers) {
      bmi::Context& dialler = diallers_.emplace_back(must(bmi::Context::open({.methods = {method}})));
      from_ = {&dialler, must(dialler.lookup(to_string(listener_.addresses())))};
      must(dialler.post_unexpected(from_.peer, {}, {}));
      std::optional<bmi::Arrival> hello;
      while (!(hello = listener_.take_arrival())) (void)(dialler.test(batch_) + listener_.test(batch_));
      to_ = {&listener_, hello->peer};
    }
  }

  /// Receives that no message will meet, each with a tag of its own.
  void post_idle_receives(std::size_t count) {
    for (std::uint64_t tag = 1; tag <= count; ++tag) must(listener_.post_receive(to_.peer, bmi::Tag{tag}, {}));
  }

  void ping_pong(std::size_t messages) {
    for (std::size_t sent = 0; sent < messages; sent += 2) {
      move(from_, to_, 1);
      move(to_, from_, 1);
    }
  }

  void stream(std::size_t messages) {
    for (std::size_t sent = 0; sent < messages; sent += window) move(from_, to_, window);
  }

 private:
  void move(const End& from, const End& to, std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) must(to.context->post_receive(to.peer, {}, room_));
    for (std::size_t index = 0; index < count; ++index) must(from.context->post_send(from.peer, {}, data_));
    for (std::size_t sent = 0, received = 0; sent < count || received < count;) {
      sent += from.context->test(batch_);
      received += to.context->test(batch_);
    }
  }

  bmi::Context listener_;
  std::vector<bmi::Context> diallers_;
  End from_{};
  End to_{};
  std::array<std::byte, 8> data_{};
  std::array<std::byte, 8> room_{};
  std::array<bmi::Completion, window> batch_;
};

[[gnu::noinline]] void timed_part(Traffic& traffic, void (Traffic::*run)(std::size_t), std::size_t messages) {
  (traffic.*run)(messages);
}

}  // namespace

void* operator new(std::size_t size) {
  ++allocations;
  void* const memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto number = [&](std::size_t index, std::size_t otherwise) {
    return index < words.size() ? std::stoul(words[index]) : otherwise;
  };
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  // Never destroyed: each context would wait in close() for another that this thread no longer polls.
  static Traffic& traffic = *new Traffic(words.at(0), number(4, 1));
  const auto run = words.at(1) == "lat" ? &Traffic::ping_pong : &Traffic::stream;
  const std::size_t messages = number(2, 0);
  traffic.post_idle_receives(number(3, 0));
  (traffic.*run)(std::max<std::size_t>(messages / 4, 20'000));

  const std::size_t allocations_before = allocations;
  const auto start = bmi::Clock::now();
  timed_part(traffic, run, messages);
  const std::chrono::duration<double, std::nano> took = bmi::Clock::now() - start;
  const auto each = [&](auto total) { return static_cast<double>(total) / static_cast<double>(messages); };
  fmt::print("{:.2f} {:.6f}\n", each(took.count()), each(allocations - allocations_before));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "steady: %s\n", error.what());
  return 1;
}
