#include "ib/connect/address_handles.hpp"

#include <base/blocked_signals.hpp>
#include <bit>
#include <thread>

namespace bmi::ib {
namespace {

constexpr std::size_t max_handles = 4096;
constexpr unsigned max_threads = 64;
constexpr std::chrono::seconds handle_lifetime{10};
constexpr std::chrono::seconds failure_lifetime{2};

}  // namespace

void AddressHandle::make() {
  handle_.reset(ibv_create_ah(device_->domain(), &path_));
  state_ = handle_ ? State::ready : State::failed;
}

std::shared_ptr<const AddressHandle> AddressHandles::get(const ibv_ah_attr& path, bool is_guess) {
  const std::pair key(std::bit_cast<Gid>(path.grh.dgid), Lid{path.dlid});
  const auto found = entries_.find(key);
  if (found != entries_.end()) return found->second.handle;
  if (entries_.size() >= max_handles) entries_.clear();

  const auto handle = std::make_shared<AddressHandle>(device_, path);
  if (key.second != Lid::none) {
    handle->make();
  } else if (!make_in_thread(handle, is_guess ? max_threads / 2 : max_threads)) {
    return nullptr;
  }
  entries_.emplace(key, Entry{handle, Clock::now()});
  return handle;
}

// The thread shares all that it touches, so nothing has to wait for it.
bool AddressHandles::make_in_thread(const std::shared_ptr<AddressHandle>& handle, unsigned most_threads) {
  if (*threads_ >= most_threads) return false;
  const base::BlockedSignals inherited;
  try {
    std::thread([handle, wakeup = wakeup_, threads = threads_] {
      handle->make();
      --*threads;
      wakeup->signal();
    }).detach();
  } catch (const std::system_error&) {
    return false;
  }
  ++*threads_;
  return true;
}

void AddressHandles::tick(Clock::time_point now) {
  std::erase_if(entries_, [&](const auto& entry) {
    const auto& [handle, made_at] = entry.second;
    return now - made_at > (handle->state() == AddressHandle::State::failed ? failure_lifetime : handle_lifetime);
  });
}

}  // namespace bmi::ib
