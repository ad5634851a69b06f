// The address handles that one port sends its datagrams with.
//
// On RoCE, making one has the kernel find the neighbour's MAC address, and waits a second if nobody answers. So there a
// thread makes it. Moving a queue pair to that neighbour soon afterwards finds the MAC address at hand.
#pragma once

#include "ib/connect/event_sources.hpp"
#include "ib/device/device.hpp"

namespace bmi::ib {

class AddressHandle {
 public:
  enum class State : std::uint8_t { pending, ready, failed };

  AddressHandle(std::shared_ptr<Device> device, const ibv_ah_attr& path) : device_(std::move(device)), path_(path) {}

  /// It may wait for the network.
  void make();
  [[nodiscard]] State state() const { return state_; }
  /// Once it is ready.
  [[nodiscard]] ibv_ah* get() const { return handle_.get(); }

 private:
  std::shared_ptr<Device> device_;
  ibv_ah_attr path_;
  Owned<ibv_ah> handle_;
  std::atomic<State> state_ = State::pending;
};

class AddressHandles {
 public:
  AddressHandles(std::shared_ptr<Device> device, std::shared_ptr<const Wakeup> wakeup)
      : device_(std::move(device)), wakeup_(std::move(wakeup)) {}

  /// Null if it cannot be had just now. If it is pending, the wakeup is signalled once that changes.
  /// Guesses, for which nobody may answer, cannot take every thread.
  [[nodiscard]] std::shared_ptr<const AddressHandle> get(const ibv_ah_attr& path, bool is_guess);
  /// Forgets those that have failed, or are so old that the kernel may have forgotten the neighbour.
  void tick(Clock::time_point now);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::shared_ptr<AddressHandle> handle;
    Clock::time_point made_at;
  };

  [[nodiscard]] bool make_in_thread(const std::shared_ptr<AddressHandle>& handle, unsigned most_threads);

  std::shared_ptr<Device> device_;
  std::shared_ptr<const Wakeup> wakeup_;
  std::map<std::pair<Gid, Lid>, Entry> entries_;
  std::shared_ptr<std::atomic<unsigned>> threads_ = std::make_shared<std::atomic<unsigned>>(0);
};

}  // namespace bmi::ib
