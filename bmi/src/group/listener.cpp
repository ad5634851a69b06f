#include "group/listener.hpp"

#include <base/check.hpp>

namespace bmi::core {

GroupListener::GroupListener(Options options, Credentials credentials, Platform& platform, Placement& placement)
    : options_(std::move(options)),
      credentials_(std::move(credentials)),
      platform_(platform),
      placement_(placement),
      clock_(platform, options_.timeout) {}

Result<void> GroupListener::open() {
  TRY(methods_.open(options_, platform_));
  TRY(resolver_.open());
  TRY(listeners_.open());
  for (OpenMethod& open : methods_) {
    const bool dispatches = open.method->dispatch_to(dispatchers_.emplace_back(placement_, open.name));
    if (dispatches || !open.listens) continue;
    return base::fail(Errc::unavailable,
                      "the method {} cannot listen for a group; leave it out of `methods`, or open one context",
                      open.name);
  }
  TRY(wait_set_.open());
  TRY(wait_set_.watch(resolver_.descriptor(), [this] { resolver_.collect(); }));
  publish_addresses();
  return {};
}

// Every method that listens has promised to dispatch instead.
method::LinkEvents& GroupListener::accept(std::unique_ptr<method::Link> /*link*/) {
  base::check_failed("a method that dispatches accepts no link");
}

void GroupListener::poll(std::chrono::milliseconds limit) {
  clock_.read();
  if (clock_.now() >= next_tick_) tick();
  wait_set_.poll_busy();
  const bool may_sleep = wait_set_.arm_all();
  const auto until_tick = std::chrono::ceil<std::chrono::milliseconds>(next_tick_ - clock_.now());
  wait_set_.scan(may_sleep ? std::min(limit, until_tick) : std::chrono::milliseconds::zero());
}

void GroupListener::tick() {
  next_tick_ = clock_.now() + clock_.tick_interval();
  methods_.tick(clock_.now());
  placement_.tick(clock_.now());
  if (clock_.now() < next_publication_) return;
  listeners_.follow();
  publish_addresses();
}

void GroupListener::publish_addresses() {
  next_publication_ = clock_.now() + Methods::advertisement_interval;
  methods_.refresh_advertisement();
  std::vector<Address> listening = methods_.listening();
  const std::scoped_lock lock(mutex_);
  listening_ = std::move(listening);
  advertisement_ = methods_.advertisement();
}

std::vector<Address> GroupListener::listening() const {
  const std::scoped_lock lock(mutex_);
  return listening_;
}

std::string GroupListener::advertisement() const {
  const std::scoped_lock lock(mutex_);
  return advertisement_;
}

}  // namespace bmi::core
