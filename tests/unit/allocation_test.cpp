// A program of its own, as it replaces operator new to count allocations and to fail them.
#include <bmi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bmi/bmi.hpp>
#include <catch2/catch.hpp>
#include <future>
#include <map>
#include <set>
#include <thread>

#include "ib/memory/ranges.hpp"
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
thread_local bool lasting = false;    ///< Whether all that come after it fail too.

template <class Call>
auto counted(Call call) {
  struct Scope {
    Scope() { counting = true; }
    ~Scope() { counting = false; }
  } const scope;
  return call();
}

bool is_doomed() {
  if (!counting) return false;
  ++allocations;
  return allocations == doomed || (lasting && allocations > doomed);
}

/// An adapter's ports take thousands of allocations to list, which in the lab is too many to try each.
std::size_t next_doomed() { return doomed + 1 + (std::getenv("BMI_TEST_LISTEN") != nullptr ? doomed / 100 : 0); }

/// Runs `scene` once for each allocation that it counts, failing that one and, in a second pass, all from there on.
template <class Scene>
void with_each_failure(Scene scene) {
  for (const bool for_good : {false, true}) {
    lasting = for_good;
    for (doomed = 1;; doomed = next_doomed()) {
      CAPTURE(for_good, doomed);
      allocations = 0;
      scene();
      if (allocations < doomed) break;
    }
  }
  lasting = false;
  doomed = 0;
}

/// For the cases tagged [method], which the lab runs on its adapter.
std::vector<std::string> listen_addresses() {
  if (const char* const given = std::getenv("BMI_TEST_LISTEN")) return {given};
  return {"tcp://127.0.0.1:0", "shm://127.0.0.1:0", "tcp://127.0.0.1:0,shm://127.0.0.1:0"};
}

std::vector<std::string> methods_of(const std::string& addresses) {
  std::vector<std::string> methods;
  for (const bmi::Address& address : must(bmi::parse_addresses(addresses))) methods.push_back(address.method);
  return methods;
}

/// Whether `call` succeeded. If not, it must have said that memory ran out.
template <class Call>
bool succeeds(Call call) {
  const auto result = counted(call);
  if (!result) REQUIRE(result.error().code == bmi::Errc::no_resources);
  return static_cast<bool>(result);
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
  /// The client dials only the first address, and learns the others.
  explicit Conversation(const std::string& listen)
      : server{must(bmi::Context::open({.listen = listen, .methods = methods_of(listen)}))},
        client{must(bmi::Context::open({.methods = methods_of(listen)}))} {
    const auto addresses = server.context.addresses();
    const auto first = std::ranges::find(addresses, methods_of(listen).front(), &bmi::Address::method);
    client.peer = must(client.context.lookup(to_string(*first)));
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
  void* const memory = is_doomed() ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t size, const std::nothrow_t& /*how*/) noexcept { return std::malloc(size); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

TEST_CASE("whichever allocation fails, each operation ends once, no byte is wrong, and both ends go on", "[method]") {
  const std::string listen = GENERATE(from_range(listen_addresses()));
  for (doomed = 1;; doomed = next_doomed()) {
    CAPTURE(listen, doomed);
    allocations = 0;
    Conversation conversation(listen);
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

TEST_CASE("whichever allocation fails, an exposure ends, and a put and a get that succeed are right") {
  const std::string listen = GENERATE("tcp://127.0.0.1:0", "shm://127.0.0.1:0");
  for (std::size_t target = 1;; ++target) {
    CAPTURE(listen, target);
    Conversation conversation(listen);
    Side& owner = conversation.client;
    Side& user = conversation.server;
    owner.post([&](bmi::Context& context) { return context.post_unexpected(owner.peer, {}, {}); });
    while (user.peer == bmi::PeerId{} || owner.pending > 0) {
      owner.poll();
      user.poll();
    }
    allocations = 0;
    doomed = target;

    Data exposed(200'000);
    const Data sent = test::pattern(exposed.size(), target);
    Data got(exposed.size());
    const auto exposure = counted([&] { return owner.context.expose(owner.peer, exposed, bmi::Access::read_write); });
    const bmi::Token token = exposure ? exposure->token : bmi::Token{};
    if (exposure) owner.operations[exposure->op];
    (void)counted([&] { return user.context.discard(user.peer, bmi::Tag{7}); });
    const auto run = [&](auto call) {
      const auto op = user.post(call);
      for (const auto start = bmi::Clock::now(); user.pending > 0;) {
        owner.poll();
        user.poll();
        if (allocations >= doomed && bmi::Clock::now() > start + 5ms) user.context.cancel(*op);
      }
      return user.succeeded(op);
    };
    owner.pending = exposure ? 1 : 0;
    const bool was_put = run([&](bmi::Context& context) { return context.post_put(user.peer, token, 0, sent); });
    const bool was_got = run([&](bmi::Context& context) { return context.post_get(user.peer, token, 0, got); });
    if (exposure) counted([&] { return owner.context.end_exposure(*exposure), 0; });
    conversation.settle(true);
    const bool was_reached = allocations >= std::exchange(doomed, 0);

    if (was_put) REQUIRE(test::holds(exposed, target));
    if (was_put && was_got) REQUIRE(test::holds(got, target));
    if (was_reached) continue;
    CHECK((was_put && was_got && target > 10));
    break;
  }
}

TEST_CASE("a group that runs out of memory as it opens says so, and leaves its port free") {
  bmi::Options options{.listen = "tcp://127.0.0.1:0", .methods = {"tcp"}, .auth = bmi::Auth::none};
  options.listen = to_string(must(bmi::Context::open(options)).addresses());
  with_each_failure([&] {
    bmi::Options copy = options;
    succeeds([&] { return bmi::Context::open_group(std::move(copy), 2); });
  });
}

TEST_CASE("an echo that runs out of memory leaves no operation behind") {
  for (doomed = 1;; ++doomed) {
    CAPTURE(doomed);
    allocations = 0;
    Side server{must(bmi::Context::open({.listen = "tcp://127.0.0.1:0", .methods = {"tcp"}, .timeout = 100ms}))};
    auto trial = std::async(std::launch::async, [address = to_string(server.context.addresses())] {
      (void)bmi::try_peer({.methods = {"tcp"}, .timeout = 100ms}, address);
    });
    while (trial.wait_for(0s) != std::future_status::ready) server.poll();
    (void)server.context.close(0s);
    REQUIRE(server.context.counters().operations == 0);
    if (allocations < doomed) break;
  }
  doomed = 0;
}

TEST_CASE("looking up a peer that has called already loses it to no failed allocation") {
  for (doomed = 1;; ++doomed) {
    CAPTURE(doomed);
    allocations = 0;
    const bmi::Options options{.listen = "tcp://127.0.0.1:0", .methods = {"tcp"}};
    Side first{must(bmi::Context::open(options))};
    Side second{must(bmi::Context::open(options))};
    const auto poll_for = [&](bmi::Clock::duration time, const auto& done) {
      for (const auto end = bmi::Clock::now() + time; !done() && bmi::Clock::now() < end;) {
        first.poll();
        second.poll();
      }
    };
    const std::size_t target = std::exchange(doomed, 0);
    const bmi::PeerId called = must(second.context.lookup(to_string(first.context.addresses())));
    second.post([&](bmi::Context& context) { return context.post_receive(called, {}, {}); });
    poll_for(test::patience, [&] { return second.context.is_linked(called); });
    poll_for(5ms, [] { return false; });  // For its addresses to pass.
    const bmi::PeerId caller = must(first.context.lookup(to_string(second.context.addresses())));
    allocations = 0;
    doomed = target;
    first.post([&](bmi::Context& context) { return context.post_receive(caller, {}, {}); });
    poll_for(test::patience, [&] { return allocations >= doomed || first.context.is_linked(caller); });
    const bool was_reached = allocations >= doomed;
    doomed = 0;
    second.post([&](bmi::Context& context) { return context.post_unexpected(called, {}, {}); });
    poll_for(20ms, [&] { return first.peer != bmi::PeerId{}; });
    if (first.peer != bmi::PeerId{}) REQUIRE(first.context.peer_name(first.peer));
    (void)first.context.close(0s);
    (void)second.context.close(0s);
    if (!was_reached) break;
    doomed = target;
  }
}

TEST_CASE("a steady stream of messages allocates nothing") {
  const std::string method = GENERATE("tcp", "shm");
  Conversation conversation(method + "://127.0.0.1:0");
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

TEST_CASE("the pool reports a failed allocation, and takes buffers back without one") {
  const std::size_t size = GENERATE(100U, 64U << 10U, 3U << 20U, 9U << 20U);
  with_each_failure([&] {
    std::array<bmi::Buffer, 6> buffers;
    for (std::size_t index = 0; index < buffers.size(); ++index) {
      auto buffer = counted([&] { return bmi::Buffer::allocate(size); });
      if (!buffer) REQUIRE(buffer.error().code == bmi::Errc::no_resources);
      buffers[index] = buffer ? *std::move(buffer) : must(bmi::Buffer::allocate(size));
      buffers[index].bytes().front() = buffers[index].bytes().back() = static_cast<std::byte>(index);
    }
    const std::size_t before = allocations;
    // In this order a buffer meets no free neighbour, then one, and then two.
    for (const std::size_t index : {1U, 4U, 0U, 3U, 2U, 5U}) {
      REQUIRE(buffers[index].bytes().front() == static_cast<std::byte>(index));
      REQUIRE(buffers[index].bytes().back() == static_cast<std::byte>(index));
      counted([&] { buffers[index] = {}; });
    }
    REQUIRE(allocations == before);
  });
}

TEST_CASE("the pool joins the buffers that come back") {
  constexpr std::size_t size = std::size_t{1} << 20U;
  std::set<const std::byte*> starts;
  for (std::size_t parts = 1; parts <= 200; ++parts) {
    std::vector<bmi::Buffer> buffers;
    while (buffers.size() < parts) buffers.push_back(must(bmi::Buffer::allocate(size / parts)));
    buffers.clear();
    starts.insert(must(bmi::Buffer::allocate(size)).bytes().data());
  }
  CHECK(starts.size() == 1);
}

TEST_CASE("a registration that runs out of memory leaves nothing behind") {
  (void)bmi::survey({});  // Loads the methods, which keep lists of their own.
  const Data memory(100);
  with_each_failure([&] {
    const auto code = counted([&] {
      const auto registration = bmi::Registration::create(memory);
      return registration ? std::nullopt : std::optional(registration.error().code);
    });
    REQUIRE(code.value_or(bmi::Errc::no_resources) == bmi::Errc::no_resources);
    REQUIRE(bmi::Registration::create(memory));
  });
}

TEST_CASE("a call that returns a Result reports a failed allocation in it", "[method]") {
  const std::string listen = GENERATE(from_range(listen_addresses()));
  const bmi::Options options{.listen = listen, .methods = methods_of(listen)};
  with_each_failure([&] {
    std::array<bmi::Options, 4> copies{options, options, options, options};
    succeeds([&] { return bmi::parse_addresses("tcp://a-name-that-is-rather-long:1,shm://b:2"); });
    succeeds([&] { return bmi::set_option(copies[0], "devices", "a-name-that-is-rather-long"); });
    succeeds([&] { return bmi::with_environment(std::move(copies[1])); });
    succeeds([&] { return bmi::survey(std::move(copies[2])); });
    (void)counted([&] { return bmi::try_peer(std::move(copies[3]), "no address"); });
  });
  with_each_failure([&] {
    bmi::Options copy = options;
    auto opened = counted([&] { return bmi::Context::open(std::move(copy)); });
    bmi::Context context = opened ? *std::move(opened) : must(bmi::Context::open(options));
    const std::string self = to_string(context.addresses());
    succeeds([&] { return context.lookup(self); });
    const bmi::PeerId peer = must(context.lookup(self));
    REQUIRE(context.counters().peers == 1);
    succeeds([&] { return context.peer_name(peer); });
    REQUIRE(!counted([&] { return context.peer_name({}); }));
    REQUIRE(!counted([&] { return context.post_send({}, {}, {}); }));
    REQUIRE(!counted([&] { return context.post_send(peer, bmi::Tag{UINT64_MAX}, {}); }));
    must(context.post_send(peer, {}, {}));
    (void)counted([&] { return context.close(0s); });
  });
}

TEST_CASE("whichever allocation fails while a name is resolved, the peer is reached afterwards") {
  const bmi::Options options{.methods = {"tcp"}};
  bmi::Context server = must(bmi::Context::open({.listen = "tcp://localhost:0", .methods = {"tcp"}}));
  const std::string address = "tcp://localhost:" + std::to_string(server.addresses().front().port.value());
  with_each_failure([&] {
    Side client{must(bmi::Context::open(options))};
    succeeds([&] { return client.context.lookup(address); });
    client.peer = must(client.context.lookup(address));
    const auto tell = [&] {
      const auto op = client.post([&](bmi::Context& context) { return context.post_unexpected(client.peer, {}, {}); });
      while (client.pending > 0) {
        client.poll();
        (void)server.test({});
      }
      return client.succeeded(op);
    };
    tell();
    const std::size_t failing = std::exchange(doomed, 0);
    const bool was_lasting = std::exchange(lasting, false);
    const std::size_t made = allocations;
    REQUIRE((tell() || tell()));  // The first may report what the failure lost.
    (void)client.context.close(0s);
    while (server.take_arrival()) {
    }
    std::tie(doomed, lasting, allocations) = std::tuple(failing, was_lasting, made);
  });
}

TEST_CASE("a peer's departure is reported with no memory left") {
  with_each_failure([&] {
    Conversation conversation("tcp://127.0.0.1:0");
    bmi::Context& server = conversation.server.context;
    bmi::Context& client = conversation.client.context;
    must(client.post_unexpected(conversation.client.peer, {}, {}));
    std::array<bmi::Completion, 4> batch;
    test::wait_until("the request", [&] {
      (void)client.test(batch);
      (void)server.test(batch);
      return server.take_arrival().has_value();
    });
    client.release(conversation.client.peer);
    std::optional<bmi::Arrival> arrival;
    test::wait_until("the departure", [&] {
      (void)client.test(batch);
      (void)server.test(batch);
      arrival = counted([&] { return server.take_arrival(); });
      return arrival.has_value();
    });
    REQUIRE(arrival->departure);
  });
}

TEST_CASE("a set of ranges forgets nothing when an allocation fails") {
  with_each_failure([&] {
    bmi::ib::RangeSet set;
    set.add({10, 20});
    set.add({30, 40});
    try {
      counted([&] {
        set.add({15, 35});
        set.remove({22, 28});
      });
    } catch (const std::bad_alloc&) {
      REQUIRE(allocations >= doomed);
    }
    REQUIRE((set.covers({10, 20}) && set.covers({30, 40})));
  });
}

TEST_CASE("a context ends, whatever it was doing, with no memory left", "[method]") {
  const std::string listen = GENERATE(from_range(listen_addresses()));
  const bool connected = GENERATE(false, true);
  const bool releases = GENERATE(false, true);
  CAPTURE(listen, connected, releases);
  const auto methods = methods_of(listen);
  const Data large(300'000);
  Data room(8);
  with_each_failure([&] {
    Side server{must(bmi::Context::open({.listen = listen, .methods = methods, .timeout = 20s}))};
    std::optional<Side> client = Side{must(bmi::Context::open({.methods = methods, .timeout = 20s}))};
    const bmi::PeerId peer = must(client->context.lookup(to_string(server.context.addresses())));
    must(client->context.post_receive(peer, {}, room));
    must(client->context.post_send(peer, {}, large));
    std::array<bmi::Completion, 4> batch;
    while (connected && !client->context.is_linked(peer)) {
      REQUIRE(server.context.test(batch) + client->context.test(batch) == 0);
    }
    std::atomic<bool> ended = false;
    const std::jthread serving([&] {
      while (connected && !ended) (void)server.context.wait(batch, 1ms);
      (void)server.context.close(0s);
    });
    counted([&] {
      if (releases) client->context.release(peer);
      client.reset();
    });
    ended = true;
  });
}

TEST_CASE("a program that forks with no memory left gets a child that works") {
  (void)bmi::survey({});
  std::optional<bmi::Buffer> inherited = must(bmi::Buffer::allocate(16U << 20U));
  REQUIRE(BMI_initialize(nullptr, nullptr, 0) == 0);
  allocations = 0;
  doomed = 1;
  lasting = true;
  const pid_t child = counted([&] {
    const pid_t forked = fork();
    if (forked == 0) inherited.reset();
    return forked;
  });
  lasting = false;
  doomed = 0;
  if (child == 0) _exit(BMI_finalize() == -BMI_EINVAL && BMI_initialize(nullptr, nullptr, 0) == 0 ? 0 : 1);
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(BMI_finalize() == 0);
}

TEST_CASE("the classic API loses no request that it has taken when an allocation fails") {
  with_each_failure([&] {
    REQUIRE(BMI_initialize("bmi_tcp", "tcp://127.0.0.1", BMI_INIT_SERVER | BMI_TCP_BIND_SPECIFIC) == 0);
    int port = 0;
    REQUIRE(BMI_get_info(0, BMI_TCP_GET_PORT, &port) == 0);
    bmi::Context client = must(bmi::Context::open({.methods = {"tcp"}}));
    const std::string address = "tcp://127.0.0.1:" + std::to_string(port);
    const bmi::PeerId server = must(client.lookup(address));

    // The classic API reads only so many requests ahead, and the rest wait in its context.
    constexpr int requests = 70;
    for (int tag = 0; tag < requests; ++tag) must(client.post_unexpected(server, static_cast<bmi::Tag>(tag), {}));
    std::array<bmi::Completion, requests> batch;
    int count = 0;
    bmi_context_id idle = 0;
    REQUIRE(BMI_open_context(&idle) == 0);
    const auto deliver = [&](bmi::Context& sender) {
      test::wait_until("the requests to be acknowledged", [&] {
        (void)sender.test(batch);
        BMI_testcontext(0, nullptr, &count, nullptr, nullptr, nullptr, 0, idle);
        return sender.pending().empty() && sender.counters().buffered_bytes == 0;
      });
    };
    deliver(client);

    // The next request is the first of a new peer, whose address needs memory.
    bmi::Context other = must(bmi::Context::open({.methods = {"tcp"}}));
    must(other.post_unexpected(must(other.lookup(address)), static_cast<bmi::Tag>(requests), {}));
    deliver(other);

    for (int tag = 0; tag <= requests;) {
      std::array<BMI_unexpected_info, 4> infos{};
      if (counted([&] { return BMI_testunexpected(4, &count, infos.data(), 0); }) < 0) {
        REQUIRE(BMI_testunexpected(4, &count, infos.data(), 0) == 1);
      }
      REQUIRE(count > 0);
      for (const BMI_unexpected_info& info : std::span(infos).first(static_cast<std::size_t>(count))) {
        REQUIRE(info.tag == tag++);
        BMI_unexpected_free(info.addr, info.buffer);
      }
    }
    (void)other.close(0s);
    (void)client.close(0s);
    (void)BMI_finalize();
  });
}
