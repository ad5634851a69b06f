// Both ends of 8-byte messages in one thread, on the host of the model adapter.
//
//   model_overhead ADDRESS WINDOW MESSAGES
//
// ADDRESS is where to listen, and so names the method. Prints the doorbells that a message took.
// The script `model` runs it under callgrind.
#include <array>
#include <bmi/bmi.hpp>
#include <cstdio>
#include <cstdlib>

#include "model/control.hpp"
#include "support/must.hpp"

namespace {

using test::must;

constexpr std::size_t max_window = 64;
constexpr std::size_t warm_up_messages = 5120;
std::uint64_t sent = 0;
std::array<std::uint64_t, max_window> received;
std::array<bmi::Completion, max_window> done;

struct End {
  bmi::Context& context;
  bmi::PeerId peer;
};

void move(const End& from, const End& to, std::size_t count) {
  ++sent;
  for (std::size_t i = 0; i < count; ++i) {
    (void)to.context.post_receive(to.peer, {}, std::as_writable_bytes(std::span(&received[i], 1)));
  }
  for (std::size_t i = 0; i < count; ++i)
    (void)from.context.post_send(from.peer, {}, std::as_bytes(std::span(&sent, 1)));
  for (std::size_t out = 0, in = 0; out < count || in < count;) {
    out += from.context.test(done);
    in += to.context.test(done);
  }
  if (received[count - 1] != sent) std::abort();
}

void exchange(const End& near, const End& far, std::size_t window, std::size_t messages) {
  for (std::size_t count = 0; count < messages; count += 2 * window) {
    move(near, far, window);
    move(far, near, window);
  }
}

}  // namespace

extern "C" [[gnu::noinline]] void counted(const End& near, const End& far, std::size_t window, std::size_t messages) {
  exchange(near, far, window, messages);
  asm("");  // Keeps the call above from becoming a jump, which callgrind would take for a return.
}

int main(int argc, char** argv) try {
  const std::size_t window = argc == 4 ? std::strtoul(argv[2], nullptr, 10) : 0;
  const std::size_t messages = argc == 4 ? std::strtoul(argv[3], nullptr, 10) : 0;
  if (window == 0 || window > max_window || messages == 0) {
    std::fputs("Usage: model_overhead ADDRESS WINDOW MESSAGES\n", stderr);
    return 2;
  }
  const std::string method = must(bmi::parse_addresses(argv[1])).front().method;
  bmi::Context listener = must(bmi::Context::open({.listen = argv[1], .methods = {method}}));
  bmi::Context dialler = must(bmi::Context::open({.methods = {method}}));
  const End near{dialler, must(dialler.lookup(to_string(listener.addresses())))};
  must(dialler.post_unexpected(near.peer, {}, {}));
  std::optional<bmi::Arrival> hello;
  for (; !hello; hello = listener.take_arrival()) (void)(dialler.test(done) + listener.test(done));
  (void)dialler.test(done);
  const End far{listener, hello->peer};

  exchange(near, far, window, warm_up_messages);
  model::reset_counters();
  counted(near, far, window, messages);
  std::printf("%.4f\n", static_cast<double>(model::counters().doorbells) / static_cast<double>(messages));
  std::fflush(stdout);
  std::_Exit(0);  // Each context would wait in close() for the other, which this thread no longer polls.
} catch (const std::exception& error) {
  std::fprintf(stderr, "model_overhead: %s\n", error.what());
  return 1;
}
