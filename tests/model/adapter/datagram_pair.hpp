// A UD queue pair. A datagram that cannot be delivered is dropped, and its sender is not told.
#pragma once

#include "model/adapter/queue_pair.hpp"

namespace model {

class DatagramPair final : public QueuePair {
 public:
  using QueuePair::QueuePair;

 private:
  void ring_doorbell() override;
  void on_stopped() override { scheduled_ = false; }

  void transmit();
  [[nodiscard]] DatagramPair* find_receiver(const Request& request) const;
  void deliver(const Request& request, DatagramPair& receiver);

  bool scheduled_ = false;
};

}  // namespace model
