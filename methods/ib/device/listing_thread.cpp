#include "ib/device/listing_thread.hpp"

#include <base/blocked_signals.hpp>
#include <thread>

#include "ib/device/verbs.hpp"

namespace bmi::ib {

void ListingThread::list() {
  if (!is_started_) {
    const base::BlockedSignals inherited;
    try {
      std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;
    }
    is_started_ = true;
  }
  std::unique_lock lock(mutex_);
  is_asked_ = true;
  has_changed_.notify_all();
  has_changed_.wait(lock, [this] { return !is_asked_; });
}

void ListingThread::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_changed_.wait(lock, [this] { return is_asked_; });
    Owned<ibv_device*>(ibv_get_device_list(nullptr)).reset();
    is_asked_ = false;
    has_changed_.notify_all();
  }
}

}  // namespace bmi::ib
