// A clock, a method and links that do only what a test tells them to.
#pragma once

#include <catch2/catch.hpp>
#include <deque>

#include "channel/channel.hpp"
#include "link/link_table.hpp"
#include "support/must.hpp"
#include "support/pattern.hpp"

namespace parts {

using namespace std::chrono_literals;
using namespace bmi;
using namespace bmi::core;
using Data = std::vector<std::byte>;

inline Data pattern(std::size_t size, std::uint64_t seed) {
  Data data(size);
  test::fill(data, seed);
  return data;
}

/// One end of a connection. It outlasts its link, so that a test can look at what was sent.
struct Cable {
  /// Raises the frames sent so far at the other end.
  void deliver_to(const Cable& other) {
    for (const Data& frame : std::exchange(frames, {})) {
      if (other.events != nullptr) other.events->on_frame(frame);
    }
  }

  method::LinkEvents* events = nullptr;  ///< Null once the link is destroyed.
  Link* link = nullptr;
  std::vector<Data> frames;
  std::size_t room = SIZE_MAX;  ///< For this many more frames.
  std::size_t built_in_place = 0;
  bool drained = true;
  std::function<void()> on_send;
  method::LinkInfo* info = nullptr;
  std::vector<std::size_t> reads;  ///< For each, the count of frames ahead of it. None ever lands.
};

class FakeLink final : public method::Link {
 public:
  FakeLink(Cable& cable, std::string device) : cable_(cable), info_{.device = std::move(device)} {
    cable.info = &info_;
  }
  ~FakeLink() override { cable_.events = nullptr; }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  bool send(ConstBytes head, ConstBytes body) override {
    if (cable_.room == 0) return false;
    --cable_.room;
    if (cable_.on_send) cable_.on_send();
    Data& frame = cable_.frames.emplace_back(head.size() + body.size());
    std::ranges::copy(body, std::ranges::copy(head, frame.begin()).out);
    return true;
  }
  std::byte* reserve(std::size_t size) override {
    lent_.resize(size);
    return cable_.room > 0 ? lent_.data() : nullptr;
  }
  void commit(std::size_t /*size*/) override { cable_.built_in_place += send(lent_, {}) ? 1U : 0U; }
  Result<method::Region> pin(ConstBytes /*bytes*/, ConstBytes /*buffer*/, method::Access /*access*/) override {
    return method::Region{};
  }
  void read(method::RequestId /*request*/, std::span<const method::LocalSegment> /*into*/,
            std::span<const method::RemoteSegment> /*from*/) override {
    cable_.reads.push_back(cable_.frames.size());
  }
  void flush() override {}
  bool drained() override { return cable_.drained; }

 private:
  Cable& cable_;
  method::LinkInfo info_;
  Data lent_;
};

/// A context's lower layers, with the methods "fast" and "slow". Each address is a rail, named after its host.
class Host final : public Platform, private method::Plugin {
 public:
  static constexpr auto timeout = 8s;

  Host() { test::must(methods.open(runtime.options, *this)); }

  void pass(Clock::duration time) {
    // In small steps, as a long one would count as the caller's absence.
    for (const auto end = time_ + time; time_ < end; runtime.clock.read()) time_ = std::min(end, time_ + 100ms);
  }

  void be_absent(Clock::duration time) { time_ += time; }

  Link& dial(OpenMethod& method, const method::Route& route) {
    Link* const link = test::must(links.dial(method, route, std::make_unique<Nobody>()));
    cables.back().link = link;
    return *link;
  }

  /// A link that is ready to join a channel.
  Cable& open_link(const std::string& method = "fast") {
    Link& link = dial(*methods.find(method), {.device = "rail" + std::to_string(cables.size())});
    link.identify(cables.size(), rail);
    return cables.back();
  }

  Op& make_op(Op::Kind kind, std::uint64_t tag, ConstBytes memory) {
    Op& op = *runtime.operations.acquire();
    op.kind = kind;
    op.tag = Tag{tag};
    op.memory.assign(memory);
    return op;
  }

  std::vector<Completion> collect() {
    std::vector<Completion> done(runtime.operations.count());
    done.resize(runtime.operations.collect(done));
    return done;
  }

 private:
  Clock::time_point time_{1h};

 public:
  std::deque<Cable> cables;
  std::vector<std::string> dialled;  ///< The device of each link so far.
  RailCounters rail;
  Runtime runtime{{.methods = {"fast", "slow"}, .timeout = timeout}, *this};
  Methods methods;
  LinkTable links{runtime};

 private:
  struct Nobody final : LinkOwner {
    void on_frame(Link& /*link*/, ConstBytes /*frame*/) override {}
  };

  class FakeMethod final : public method::Method {
   public:
    explicit FakeMethod(Host& host) : host_(host) {}
    Result<void> listen(const Address& /*address*/) override { return {}; }
    std::vector<Address> addresses() override { return {}; }
    method::RoutePlan plan(std::span<const Address> remote) override {
      method::RoutePlan plan;
      for (const Address& address : remote) plan.routes.push_back({address.host, address});
      return plan;
    }
    Result<std::unique_ptr<method::Link>> connect(const method::Route& route, method::LinkEvents& events) override {
      host_.dialled.push_back(route.device);
      Cable& cable = host_.cables.emplace_back(Cable{&events});
      return std::unique_ptr<method::Link>(std::make_unique<FakeLink>(cable, route.device));
    }
    bool poll(method::Scan /*scan*/, method::Acceptor& /*acceptor*/) override { return false; }
    bool arm() override { return true; }
    [[nodiscard]] int descriptor() const override { return -1; }

   private:
    Host& host_;
  };

  Clock::time_point now() override { return time_; }
  Result<method::Plugin*> load(const std::string& /*name*/) override { return static_cast<method::Plugin*>(this); }
  [[nodiscard]] Traits traits() const override { return {}; }
  Result<std::unique_ptr<method::Method>> open(const Options& /*options*/) override {
    return std::unique_ptr<method::Method>(std::make_unique<FakeMethod>(*this));
  }
  MethodSurvey survey(const Options& /*options*/) override { return {}; }
};

/// A channel, and what it has told the layer above.
class End final : private ChannelEvents {
 public:
  End() { channel->set_name("the peer"); }

  Cable& add_link(const std::string& method = "fast") {
    Cable& cable = host.open_link(method);
    channel->add_link(*cable.link);
    pump();
    return cable;
  }

  void pump() {
    host.runtime.clock.start_round();
    for (bool busy = true; busy;) {
      busy = host.links.pump_one();
      if (busy) continue;
      Channel* const dirty = lists_.dirty.take();
      busy = dirty != nullptr;
      if (busy && dirty->life().state() != Lifecycle::State::ended) dirty->pump();
    }
    channel->check_invariants();
    host.runtime.operations.check_invariants();
  }

  Host host;

 private:
  ChannelLists lists_{WorkList<Channel>(host.runtime.work)};

 public:
  std::shared_ptr<Channel> channel =
      std::make_shared<Channel>(host.runtime, lists_, static_cast<ChannelEvents&>(*this), ChannelEnds{{}, 1, 1});
  int failures = 0;

 private:
  void on_unexpected(Channel& /*channel*/, Tag /*tag*/, ConstBytes /*data*/) override {}
  void on_addresses(Channel& /*channel*/, std::string_view /*advertisement*/) override {}
  void on_links_wanted(const Channel& /*channel*/) override {}
  void on_watched_message(const Channel& /*channel*/) override {}
  void on_failed(Channel& /*channel*/) override { ++failures; }
  [[nodiscard]] std::string explain_dials(const Channel& /*channel*/) const override { return {}; }
  [[nodiscard]] bool are_dials_refused(const Channel& /*channel*/) const override { return true; }
};

}  // namespace parts
