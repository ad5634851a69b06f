// A program of its own, as it replaces operator new to count allocations and to fail them.
#include <bmi/bmi.hpp>
#include <catch2/catch.hpp>
#include <map>
#include <thread>

#include "support/must.hpp"
#include "support/pattern.hpp"
#include "support/process.hpp"

namespace {

using namespace std::chrono_literals;
using test::must;
using Data = std::vector<std::byte>;

thread_local bool counting = false;
thread_local std::size_t allocations = 0;
thread_local std::size_t doomed = 0;  ///< The number of the allocation that fails, from 1.

template <class Call>
auto counted(Call call) {
  counting = true;
  auto result = call();
  counting = false;
  return result;
}

struct Side {
  bmi::Context context;
  bmi::PeerId peer{};
  std::map<bmi::OpId, std::optional<bmi::Completion>> operations;
  std::size_t pending = 0;

  template <class Post>
  std::optional<bmi::OpId> post(Post call) {
    const bmi::Result<bmi::OpId> op = counted([&] { return call(context); });
    if (!op) return std::nullopt;
    operations[*op];
    ++pending;
    return *op;
  }

  void poll() {
    std::array<bmi::Completion, 8> batch;
    for (const auto& completion : std::span(batch).first(counted([&] { return context.test(batch); }))) {
      if (std::exchange(operations.at(completion.op), completion)) FAIL("an operation completed twice");
      --pending;
    }
    while (const auto arrival = counted([&] { return context.take_arrival(); })) {
      if (!arrival->departure) peer = arrival->peer;
    }
  }

  [[nodiscard]] bool succeeded(std::optional<bmi::OpId> op) const { return op && !operations.at(*op)->error; }
};

struct Conversation {
  explicit Conversation(const std::string& method)
      : server{must(bmi::Context::open({.listen = method + "://127.0.0.1:0", .methods = {method}}))},
        client{must(bmi::Context::open({.methods = {method}}))} {
    client.peer = must(client.context.lookup(to_string(server.context.addresses())));
  }
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  ~Conversation() {
    (void)server.context.close(0s);
    (void)client.context.close(0s);
  }

  /// A side that has lost its peer without a word is left waiting, so its operations are cancelled.
  void settle(bool with_faults) {
    const auto start = bmi::Clock::now();
    while (server.pending + client.pending > 0) {
      if (bmi::Clock::now() > start + test::patience) FAIL("an operation never ended");
      for (Side* side : {&server, &client}) {
        side->poll();
        if (!with_faults || allocations < doomed || bmi::Clock::now() < start + 5ms) continue;
        for (const auto& entry : side->operations) side->context.cancel(entry.first);
      }
    }
  }

  /// Returns whether all of it succeeded. Whatever did must be right.
  bool talk(bool with_faults) {
    const bmi::Tag hello{++last_tag};
    server.peer = {};
    client.post([&](bmi::Context& context) { return context.post_unexpected(client.peer, hello, {}); });
    settle(with_faults);
    for (const auto end = bmi::Clock::now() + 20ms; server.peer == bmi::PeerId{} && bmi::Clock::now() < end;) {
      server.poll();
      client.poll();
    }
    bool whole = true;
    for (const std::size_t size : {std::size_t{100}, std::size_t{30'000}, std::size_t{300'000}}) {
      const bmi::Tag tag{++last_tag};
      const Data sent = test::pattern(size, last_tag);
      Data got(size);
      const auto send = client.post([&](bmi::Context& context) { return context.post_send(client.peer, tag, sent); });
      client.poll();
      server.poll();
      const auto receive =
          server.post([&](bmi::Context& context) { return context.post_receive(server.peer, tag, got); });
      if (send && !receive) client.context.cancel(*send);
      if (receive && !send) server.context.cancel(*receive);
      settle(with_faults);
      if (server.succeeded(receive)) REQUIRE(test::holds(got, last_tag));
      whole = whole && client.succeeded(send) && server.succeeded(receive);
    }
    return whole;
  }

  Side server;
  Side client;
  std::uint64_t last_tag = 0;
};

}  // namespace

void* operator new(std::size_t size) {
  void* const memory = counting && ++allocations == doomed ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t size, const std::nothrow_t& /*how*/) noexcept { return std::malloc(size); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

TEST_CASE("whichever allocation fails, each operation ends once, no byte is wrong, and both ends go on") {
  const std::string method = GENERATE("tcp", "shm");
  for (doomed = 1;; ++doomed) {
    CAPTURE(method, doomed);
    allocations = 0;
    Conversation conversation(method);
    const bool whole = conversation.talk(true);
    if (allocations < doomed) {
      if (whole) break;
      continue;
    }
    // Losses of the failed attempt may be reported to the next.
    int attempts = 0;
    while (!conversation.talk(false)) REQUIRE(++attempts < 100);
  }
  CHECK(doomed > 50);
  doomed = 0;
}

TEST_CASE("a steady stream of messages allocates nothing") {
  const std::string method = GENERATE("tcp", "shm");
  Conversation conversation(method);
  while (!conversation.talk(false)) {
  }
  Data bytes(8);
  const auto send_many = [&] {
    for (int message = 0; message < 200; ++message) {
      Side& from = conversation.client;
      Side& to = conversation.server;
      to.post([&](bmi::Context& context) { return context.post_receive(to.peer, {}, bytes); });
      from.post([&](bmi::Context& context) { return context.post_send(from.peer, {}, bytes); });
      conversation.settle(false);
    }
  };
  // Buffers grow at first, and housekeeping allocates a few times a second whatever the traffic.
  test::wait_until("200 messages in a row that allocate nothing", [&] {
    allocations = 0;
    send_many();
    return allocations == 0;
  });
  CHECK(allocations == 0);
}
