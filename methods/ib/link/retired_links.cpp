#include "ib/link/retired_links.hpp"

namespace bmi::ib {
namespace {

constexpr std::size_t max_lingering = 256;
constexpr std::chrono::minutes max_linger_time{1};

}  // namespace

RetiredLinks::RetiredLinks(LinkLists& lists, Clock::duration timeout)
    : lists_(lists), linger_time_(std::min<Clock::duration>(timeout, max_linger_time)) {}

void RetiredLinks::clear() {
  lists_.retired.clear_and_dispose(std::default_delete<IbLink>());
  lingering_.clear();
}

void RetiredLinks::retire(std::unique_ptr<IbLink> link, Errc why) noexcept {
  const auto now = Clock::now();
  const bool must_wait = link->connection().awaits_driver(now);
  if (must_wait) {
    IbLink* const kept = link.release();
    kept->retire();
    return;
  }
  const bool path_may_be_dead = why == Errc::unreachable || why == Errc::timed_out;
  if (!path_may_be_dead || lingering_.size() >= max_lingering) return;
  auto connection = link->linger(now + linger_time_);
  if (!connection) return;
  try {
    lingering_.push_back(std::move(*connection));
  } catch (const std::bad_alloc&) {
    connection.reset();
  }
}

bool RetiredLinks::has_request(std::string_view device, const Address& remote) const {
  return std::ranges::any_of(
      lists_.retired, [&](const IbLink& link) { return link.info().device == device && link.info().remote == remote; });
}

void RetiredLinks::destroy_finished(Clock::time_point now) {
  auto next = lists_.retired.begin();
  while (next != lists_.retired.end()) {
    const bool must_wait = next->connection().awaits_driver(now);
    if (must_wait) {
      ++next;
    } else {
      next = lists_.retired.erase_and_dispose(next, std::default_delete<IbLink>());
    }
  }
}

std::optional<DeviceId> RetiredLinks::end_lingering(const rdma_cm_id* id) {
  const auto found = std::ranges::find_if(lingering_, [&](const auto& kept) { return kept.id.get() == id; });
  if (found == lingering_.end()) return std::nullopt;
  DeviceId device = found->adapter->device().id();
  lingering_.erase(found);
  return device;
}

void RetiredLinks::tick(Clock::time_point now) {
  destroy_finished(now);
  lingering_.remove_if([&](const auto& kept) { return now >= kept.until || kept.adapter->device().is_dead(); });
}

}  // namespace bmi::ib
