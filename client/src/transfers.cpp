#include "transfers.hpp"

#include <sys/resource.h>

namespace pfs::client {

std::size_t Transfers::threads() const {
  constexpr std::size_t per_context = 6;
  constexpr std::size_t per_server = 2;
  rlimit descriptors{};
  (void)getrlimit(RLIMIT_NOFILE, &descriptors);
  const std::size_t affordable = descriptors.rlim_cur / 4 / (per_context + per_server * servers_.size());
  return std::clamp<std::size_t>(affordable, 1, transport_.threads());
}

Transfers::Ticket Transfers::begin() {
  std::unique_lock lock(mutex_);
  std::size_t choices = 1;
  if (on_thread_.front() > 0) {  // A client that does one thing at a time never has to find out how many it has.
    lock.unlock();
    choices = threads();
    lock.lock();
  }
  const auto loads = std::span(on_thread_).first(choices);
  const auto least = std::ranges::min_element(loads, {}, [](const auto& load) { return load.load(); });
  if (*least == 0) ++busy_threads_;
  ++*least;
  ++count_;
  return {*this, static_cast<rpc::ThreadIndex>(least - loads.begin())};
}

void Transfers::end(rpc::ThreadIndex thread) {
  const std::scoped_lock lock(mutex_);
  std::atomic<std::size_t>& load = on_thread_.at(static_cast<std::size_t>(thread));
  --load;
  if (load == 0) --busy_threads_;
  --count_;
}

std::size_t Transfers::window(rpc::ThreadIndex thread, std::size_t columns, std::uint32_t strip_bytes) const {
  constexpr std::size_t least = 2;
  constexpr std::size_t per_server = 32;  // More than a server works on at once, since replies come out of order.
  constexpr std::size_t for_first_thread = 96;
  constexpr std::size_t per_further_thread = 32;
  if (buffer_bytes_ > 0) return std::max(buffer_bytes_ / protocol::chunk_bytes / count(), least);
  // Long strips need a longer window to keep every server busy.
  const std::size_t usual = columns * std::max(per_server, std::size_t{2} * strip_bytes / protocol::chunk_bytes);
  const std::size_t sharers = std::max<std::size_t>(on_thread_.at(static_cast<std::size_t>(thread)), 1);
  const std::size_t all = for_first_thread + (std::max<std::size_t>(busy_threads_, 1) - 1) * per_further_thread;
  return std::max(std::min(std::min(usual, for_first_thread) / sharers, all / count()), least);
}

std::size_t Transfers::take_helpers(std::size_t wanted) {
  const std::size_t most = threads() - 1;
  const std::scoped_lock lock(mutex_);
  const std::size_t taken = std::min(wanted, most - std::min(most, helpers_));
  helpers_ += taken;
  return taken;
}

void Transfers::return_helpers(std::size_t count) {
  const std::scoped_lock lock(mutex_);
  helpers_ -= count;
}

}  // namespace pfs::client
