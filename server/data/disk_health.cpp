#include "disk_health.hpp"

#include <protocol/fail.hpp>

namespace pfs::server {
namespace {

constexpr std::chrono::seconds probe_interval{5};

}  // namespace

Result<void> DiskHealth::note(Result<void> outcome) {
  if (outcome || outcome.error().code != Errc::system) return outcome;
  const std::scoped_lock lock(mutex_);
  trouble_ = outcome.error().message.substr(0, protocol::small_reply_bytes);
  probe_at_ = runtime_.now() + probe_interval;
  return outcome;
}

// Its name is that of an object which no segment has, so the next start clears it away if this cannot.
Result<void> DiskHealth::probe() {
  const std::string path = "incoming/" + to_string(protocol::ObjectId{});
  const auto file = disk_.create(path);
  TRY(file);
  auto outcome = (*file)->write(0, protocol::bytes_of(path));
  if (outcome) outcome = (*file)->sync();
  TRY(disk_.remove(path));
  return outcome;
}

std::string DiskHealth::trouble() {
  std::unique_lock lock(mutex_);
  if (trouble_.empty() || runtime_.now() < probe_at_) return trouble_;
  trouble_.clear();
  lock.unlock();
  (void)note(probe());
  lock.lock();
  return trouble_;
}

}  // namespace pfs::server
