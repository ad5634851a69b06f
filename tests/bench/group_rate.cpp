// Threads that each drive one context of a group and a client of their own, over shm. They share nothing but libbmi.
//
//   group_rate THREADS WINDOW MILLISECONDS
//
// Each thread sends a window of 8-byte messages one way, and then one back. It is pinned to one of the processors that
// the process may use. Prints the millions of messages a second in all, and the processor's nanoseconds for each.
#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <bmi/bmi.hpp>
#include <ctime>
#include <future>
#include <latch>

#include "support/must.hpp"

namespace {

using test::must;
using Seconds = std::chrono::duration<double>;

struct End {
  bmi::Context* context = nullptr;
  bmi::PeerId peer{};
};

struct Pair {
  End client;
  End server;
};

Pair connect(bmi::Context& client, std::span<bmi::Context> group) {
  const bmi::PeerId server = must(client.lookup(to_string(group.front().addresses())));
  must(client.post_unexpected(server, {}, {}));
  std::array<bmi::Completion, 1> done;
  std::optional<End> met;
  for (bool is_sent = false; !is_sent || !met;) {
    if (client.test(done) == 1) is_sent = true;
    if (done[0].error) throw std::runtime_error(done[0].error->message);
    for (bmi::Context& member : group) {
      (void)member.test({});
      if (const auto hello = member.take_arrival()) met = End{&member, hello->peer};
    }
  }
  return {{&client, server}, *met};
}

class Traffic {
 public:
  Traffic(const Pair& pair, std::size_t window) : pair_(pair), window_(window) {}

  /// Returns how many messages it moved.
  std::size_t run_for(std::chrono::milliseconds duration) {
    std::size_t messages = 0;
    for (const auto end = bmi::Clock::now() + duration; bmi::Clock::now() < end;) {
      for (const std::size_t next_look = messages + 4096; messages < next_look; messages += 2 * window_) {
        move(pair_.client, pair_.server);
        move(pair_.server, pair_.client);
      }
    }
    return messages;
  }

 private:
  void move(const End& from, const End& to) {
    for (std::size_t index = 0; index < window_; ++index) must(to.context->post_receive(to.peer, {}, room_));
    for (std::size_t index = 0; index < window_; ++index) must(from.context->post_send(from.peer, {}, data_));
    for (std::size_t ended = 0; ended < 2 * window_;) {
      ended += collect(*from.context);
      ended += collect(*to.context);
    }
  }

  std::size_t collect(bmi::Context& context) {
    const std::size_t count = context.test(batch_);
    for (const bmi::Completion& done : std::span(batch_).first(count)) {
      if (done.error) throw std::runtime_error(done.error->message);
    }
    return count;
  }

  Pair pair_;
  std::size_t window_;
  std::array<std::byte, 8> data_{};
  std::array<std::byte, 8> room_{};
  std::array<bmi::Completion, 64> batch_;
};

void pin_to_allowed(std::size_t index) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<std::size_t> processors;
  for (std::size_t each = 0; each < CPU_SETSIZE; ++each) {
    if (CPU_ISSET(each, &allowed)) processors.push_back(each);
  }
  cpu_set_t one{};
  CPU_SET(processors[index % processors.size()], &one);
  sched_setaffinity(0, sizeof one, &one);
}

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

struct Figures {
  double messages = 0;
  double seconds = 0;
  double processor_seconds = 0;
};

Figures measure(const Pair& pair, std::size_t window, std::chrono::milliseconds duration) {
  Traffic traffic(pair, window);
  traffic.run_for(duration / 5);
  const double processor_before = thread_seconds();
  const auto start = bmi::Clock::now();
  const auto messages = static_cast<double>(traffic.run_for(duration));
  return {messages, Seconds(bmi::Clock::now() - start).count(), thread_seconds() - processor_before};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::size_t count = std::stoul(words.at(0));
  const std::size_t window = std::stoul(words.at(1));
  const std::chrono::milliseconds duration(std::stoul(words.at(2)));

  auto group = must(bmi::Context::open_group({.listen = "shm://127.0.0.1:0", .methods = {"shm"}}, count));
  auto clients = must(bmi::Context::open_group({.methods = {"shm"}}, count));
  std::vector<Pair> pairs;
  for (bmi::Context& client : clients) {
    const Pair pair = connect(client, group);
    const auto shares = [&](const Pair& other) { return other.server.context == pair.server.context; };
    if (std::ranges::any_of(pairs, shares)) throw std::runtime_error("two clients were given the same context");
    pairs.push_back(pair);
  }

  std::latch all_pinned(static_cast<std::ptrdiff_t>(count));
  std::vector<std::future<Figures>> threads;
  threads.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    threads.push_back(std::async(std::launch::async, [&, index] {
      pin_to_allowed(index);
      all_pinned.arrive_and_wait();
      return measure(pairs[index], window, duration);
    }));
  }
  Figures all;
  for (std::future<Figures>& thread : threads) {
    const Figures one = thread.get();
    all = {all.messages + one.messages, std::max(all.seconds, one.seconds),
           all.processor_seconds + one.processor_seconds};
  }
  fmt::print("{:.3f} {:.2f}\n", all.messages / all.seconds / 1e6, all.processor_seconds / all.messages * 1e9);
  // With no time to wait, as nobody polls the other ends any more.
  for (auto* contexts : {&clients, &group}) {
    for (bmi::Context& context : *contexts) (void)context.close({});
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "group_rate: %s\n", error.what());
  return 1;
}
