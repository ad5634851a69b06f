// The method's own interface, with no core above it.
#include <dlfcn.h>

#include <bmi/method.hpp>

#include "lab/adapter/harness.hpp"

namespace conformance {
namespace {

namespace method = bmi::method;

method::Plugin& ib_plugin() {
  void* const library = dlopen(IB_METHOD_LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  REQUIRE(library != nullptr);
  return *reinterpret_cast<method::Plugin* (*)()>(dlsym(library, "bmi_method_plugin"))();
}

/// A method with one link, and the events of that link.
struct BareEnd final : method::Acceptor, method::LinkEvents {
  method::LinkEvents& accept(std::unique_ptr<method::Link> accepted) override {
    link = std::move(accepted);
    return *this;
  }
  [[nodiscard]] method::Passwords passwords(const bmi::Address& /*local*/) const override { return {}; }

  void on_open() override { opened = true; }
  void on_frame(bmi::ConstBytes frame) override { frames.emplace_back(frame.begin(), frame.end()); }
  void on_room() override { ++rooms; }
  void on_done(method::RequestId /*request*/, bool /*whole*/) override {}
  void on_failed(bmi::Error cause) override { failure = std::move(cause); }

  /// Builds `frame` in the link's own buffer. False if it lends none.
  [[nodiscard]] bool send_in_place(bmi::ConstBytes frame) const {
    std::byte* const room = link->reserve(frame.size());
    if (room == nullptr) return false;
    std::ranges::copy(frame, room);
    link->commit(frame.size());
    return true;
  }

  bmi::Options options = dialler_options();
  std::unique_ptr<method::Method> ib = must(ib_plugin().open(options));
  std::unique_ptr<method::Link> link;
  bool opened = false;
  std::vector<Data> frames;
  int rooms = 0;
  std::optional<bmi::Error> failure;
};

struct BareLink {
  /// Only starts to dial.
  BareLink() {
    must(listener.ib->listen(must(bmi::parse_addresses(listener_options().listen)).at(0)));
    const method::RoutePlan plan = dialler.ib->plan(listener.ib->addresses());
    dialler.link = must(dialler.ib->connect(plan.routes.at(0), dialler));
  }

  void poll_until(const std::function<bool()>& done) {
    const auto deadline = bmi::Clock::now() + 60s;
    while (!done()) {
      if (bmi::Clock::now() > deadline) FAIL("the links made no progress");
      for (BareEnd* end : {&dialler, &listener}) {
        end->ib->poll(method::Scan::all, *end);
        const auto now = bmi::Clock::now();
        if (now < next_tick) continue;
        end->ib->tick(now);
        if (end == &listener) next_tick = now + 250ms;
      }
    }
  }

  /// On a new link the dialler sends first.
  void open() {
    poll_until([&] { return dialler.opened; });
    REQUIRE(dialler.send_in_place(test::pattern(1, 0)));
    poll_until([&] { return !listener.frames.empty(); });
    listener.frames.clear();
  }

  BareEnd listener;
  BareEnd dialler;
  bmi::Clock::time_point next_tick;
};

}  // namespace

TEST_CASE("a frame that is built in place leaves with one doorbell, behind those that send() held back", "[links]") {
  BareLink bare;
  bare.open();
  const bool from_listener = GENERATE(false, true);
  BareEnd& from = from_listener ? bare.listener : bare.dialler;
  BareEnd& to = from_listener ? bare.dialler : bare.listener;
  const std::size_t size = GENERATE_REF(std::size_t{1}, kib, from.link->info().frame_bytes);
  const std::vector<Data> frames{test::pattern(size, 1), test::pattern(size, 2), test::pattern(size, 3)};
  const Growth doorbells("post_calls");
  const Growth sends("sends");
  REQUIRE(from.send_in_place(frames[0]));
  CHECK(doorbells() == 1);
  CHECK(sends() == 1);
  REQUIRE(from.link->send(std::span(frames[1]).first(1), std::span(frames[1]).subspan(1)));
  CHECK(doorbells() == 1);
  REQUIRE(from.send_in_place(frames[2]));
  CHECK(doorbells() == 2);
  CHECK(sends() == 3);
  bare.poll_until([&] { return to.frames.size() == frames.size(); });
  CHECK((to.frames == frames));
}

TEST_CASE("no room is lent without a credit, and only a refused send() is owed on_room()", "[links]") {
  BareLink bare;
  bare.open();
  std::vector<Data> sent;
  const auto send_until_refused = [&] {
    const std::size_t before = sent.size();
    for (bool taken = true; taken;) {
      Data frame = test::pattern(1 + sent.size() * 37 % 2000, sent.size());
      taken = bare.dialler.send_in_place(frame);
      if (taken) sent.push_back(std::move(frame));
      REQUIRE(sent.size() - before <= 64);
    }
  };
  bare.poll_until([&] {
    send_until_refused();
    return sent.size() >= 500;
  });
  CHECK(bare.dialler.rooms == 0);
  CHECK_FALSE(bare.dialler.link->send(sent[0], {}));
  bare.poll_until([&] { return bare.dialler.rooms == 1 && bare.listener.frames.size() == sent.size(); });
  CHECK((bare.listener.frames == sent));
}

TEST_CASE("no room is lent before a link opens or after it fails, and a failed commit is reported", "[links]") {
  BareLink bare;
  CHECK(bare.dialler.link->reserve(1) == nullptr);
  bare.open();
  {
    const Quirk broken("SPY_FAIL", "post_send");
    REQUIRE(bare.dialler.send_in_place(test::pattern(8, 1)));
  }
  CHECK_FALSE(bare.dialler.failure);
  CHECK(bare.dialler.link->reserve(1) == nullptr);
  bare.poll_until([&] { return bare.dialler.failure.has_value(); });
  CHECK_THAT(bare.dialler.failure->message, Catch::Contains("no more requests"));
}

}  // namespace conformance
