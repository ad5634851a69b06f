// A method and a clock that do only what a fuzz target tells them to.
#pragma once

#include <sys/eventfd.h>

#include <base/descriptor.hpp>
#include <functional>

#include "api/engine.hpp"
#include "fuzz/fuzz.hpp"

namespace fuzz {

namespace method = bmi::method;

/// Touches the memory of each read and write as it ends, so the sanitizer sees any that was freed early.
class PuppetLink final : public method::Link {
 public:
  PuppetLink(std::vector<PuppetLink*>& all, std::uint8_t traits) : all_(all), revocable_((traits & 128U) != 0) {
    info_ = {"puppet", {"puppet", "127.0.0.1", 1}, {"puppet", "127.0.0.1", 1}};
    info_.inbound = static_cast<method::Bulk>(traits % 3);
    info_.outbound = static_cast<method::Bulk>(traits / 3 % 3);
    all_.push_back(this);
  }
  ~PuppetLink() override { std::erase(all_, this); }

  [[nodiscard]] const method::LinkInfo& info() const override { return info_; }
  bool send(ConstBytes head, ConstBytes body) override {
    require(!head.empty() && head.size() + body.size() <= info_.frame_bytes);
    if (full) return false;
    last_frame.assign(head.begin(), head.end());
    last_frame.insert(last_frame.end(), body.begin(), body.end());
    if (greeting.empty()) greeting = last_frame;
    return true;
  }
  void flush() override {}
  std::byte* reserve(std::size_t size) override {
    require(size <= info_.frame_bytes);
    if (full) return nullptr;
    last_frame = std::vector<std::byte>(size);
    return last_frame.data();
  }
  void commit(std::size_t size) override { require(size == last_frame.size()); }
  bool drained() override { return !full; }

  bmi::Result<method::Region> pin(ConstBytes bytes, ConstBytes /*buffer*/, method::Access /*access*/) override {
    pinned_[++last_region_] = bytes;
    return method::Region{method::RegionId{last_region_}};
  }
  void unpin(method::RegionId region) override { require(pinned_.erase(static_cast<std::uint64_t>(region)) == 1); }
  bool revoke(method::RegionId region) override {
    if (!revocable_) return false;
    for (auto& request : requests_)
      std::erase_if(request.second, [&](const auto& used) { return used.region == region; });
    return true;
  }
  void read(method::RequestId request, std::span<const method::LocalSegment> into,
            std::span<const method::RemoteSegment> from) override {
    write(request, into, from);
  }
  void write(method::RequestId request, std::span<const method::LocalSegment> local,
             std::span<const method::RemoteSegment> remote) override {
    require(!local.empty() && local.size() <= method::max_segments && remote.size() <= method::max_segments);
    std::size_t difference = 0;
    for (const auto& segment : local) difference += segment.bytes.size();
    for (const auto& segment : remote) difference -= segment.size;
    require(difference == 0);
    requests_.push_back({request, {local.begin(), local.end()}});
  }

  void finish_requests() {
    for (const auto& entry : pinned_) touch(entry.second);
    for (const auto& [request, segments] : std::exchange(requests_, {})) {
      for (const auto& segment : segments) touch(segment.bytes);
      events->on_done(request, true);
    }
  }

  method::LinkEvents* events = nullptr;
  bool opened = false;
  bool dialled = false;
  bool full = false;
  std::vector<std::byte> greeting;  ///< The first frame that the core sent.
  std::vector<std::byte> last_frame;
  std::optional<bmi::core::Handshake> far_end;

 private:
  static void touch(ConstBytes bytes) { [[maybe_unused]] const volatile std::byte ends = bytes.front() | bytes.back(); }

  std::vector<PuppetLink*>& all_;
  bool revocable_;
  method::LinkInfo info_;
  std::uint64_t last_region_ = 0;
  std::map<std::uint64_t, ConstBytes> pinned_;
  std::vector<std::pair<method::RequestId, std::vector<method::LocalSegment>>> requests_;
};

class Puppet final : public bmi::core::Platform, private method::Plugin {
 public:
  bmi::Clock::time_point now() override { return time; }
  bmi::Result<method::Plugin*> load(const std::string& /*name*/) override { return static_cast<method::Plugin*>(this); }

  bmi::Clock::time_point time{std::chrono::hours(1)};
  std::vector<PuppetLink*> links;
  /// Run at the next poll, where events may be raised.
  std::function<void(method::Acceptor&)> action;

 private:
  class Method final : public method::Method {
   public:
    explicit Method(Puppet& puppet) : puppet_(puppet) {}
    bmi::Result<void> listen(const bmi::Address& /*address*/) override { return {}; }
    std::vector<bmi::Address> addresses() override { return {{"puppet", "127.0.0.1", 1}}; }
    method::RoutePlan plan(std::span<const bmi::Address> remote) override {
      method::RoutePlan plan;
      for (const bmi::Address& address : remote) plan.routes.push_back({address.host, address});
      return plan;
    }
    bmi::Result<std::unique_ptr<method::Link>> connect(const method::Route& /*route*/,
                                                       method::LinkEvents& events) override {
      auto link = std::make_unique<PuppetLink>(puppet_.links, 4);
      link->events = &events;
      link->dialled = true;
      return std::unique_ptr<method::Link>(std::move(link));
    }
    bool poll(method::Scan /*scan*/, method::Acceptor& acceptor) override {
      if (const auto due = std::exchange(puppet_.action, {})) due(acceptor);
      return true;
    }
    bool arm() override { return false; }
    [[nodiscard]] int descriptor() const override { return never_ready_.get(); }

   private:
    Puppet& puppet_;
    base::Descriptor never_ready_{eventfd(0, 0)};
  };

  [[nodiscard]] Traits traits() const override { return {.default_port = 1}; }
  bmi::Result<std::unique_ptr<method::Method>> open(const bmi::Options& /*options*/) override {
    return std::unique_ptr<method::Method>(std::make_unique<Method>(*this));
  }
  bmi::MethodSurvey survey(const bmi::Options& /*options*/) override { return {}; }
};

}  // namespace fuzz
