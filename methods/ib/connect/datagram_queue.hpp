// An unreliable datagram queue pair on one port, with its buffers. It has a completion channel of its own, so that
// polling for messages never has to look at it.
#pragma once

#include <base/pages.hpp>

#include "ib/connect/address_handles.hpp"
#include "ib/connect/datagram.hpp"

namespace bmi::ib {

class DatagramQueue {
 public:
  struct Arrival {
    Datagram datagram;
    DatagramPeer from;
    Gid to;
  };

  DatagramQueue(std::shared_ptr<Device> device, std::uint8_t port) : device_(std::move(device)), port_(port) {}
  DatagramQueue(const DatagramQueue&) = delete;
  DatagramQueue& operator=(const DatagramQueue&) = delete;
  /// Gives what has been sent a moment to leave.
  ~DatagramQueue();

  Result<void> open(const PinPolicy& policy);
  /// Drops all that is under way, and makes the queue pair ready. It keeps its number.
  Result<void> start(std::uint16_t partition_index);
  /// False until start(), and after an error has stopped the queue pair.
  [[nodiscard]] bool is_running() const { return running_; }
  /// The opposite, but it first looks whether a send has failed.
  [[nodiscard]] bool has_stopped() {
    take_send_completions();
    return !running_;
  }
  [[nodiscard]] std::uint32_t number() const { return pair_->qp_num; }

  /// It is dropped if there is no room, as the fabric might drop it. `handle` is ready.
  void send(std::shared_ptr<const AddressHandle> handle, std::uint32_t queue_pair, const Datagram& datagram) noexcept;

  /// Becomes readable when something completes; then call read_event().
  [[nodiscard]] int descriptor() const { return channel_->fd; }
  void read_event();
  /// The next well-formed datagram, if any is waiting.
  [[nodiscard]] std::optional<Arrival> receive();

 private:
  [[nodiscard]] ibv_sge slot(std::size_t index) const;
  void post_receive(std::size_t index);
  void take_send_completions();

  std::shared_ptr<Device> device_;
  std::uint8_t port_;
  std::size_t receives_ = 0;                                   ///< They have the first slots, and sends have the rest.
  std::vector<std::shared_ptr<const AddressHandle>> sending_;  ///< By slot. Null where that is free.
  base::Pages memory_;
  Cache::Lease lease_;
  Owned<ibv_comp_channel> channel_;
  std::optional<base::ClosedOnFork> channel_mark_;
  Owned<ibv_cq> received_;
  Owned<ibv_cq> sent_;
  Owned<ibv_qp> pair_;
  bool running_ = false;
};

}  // namespace bmi::ib
