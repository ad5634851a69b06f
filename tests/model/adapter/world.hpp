// All state of the model in this process, behind one lock.
#pragma once

#include "model/adapter/connection_manager.hpp"
#include "model/adapter/queue_pair.hpp"

namespace model {

struct World {
  World(Profile chosen, std::uint64_t seed);

  /// Null, with errno set, if the process has no descriptor left.
  [[nodiscard]] ibv_context* open_context(Hca& hca);
  /// The one that librdmacm opens for itself, and never closes.
  [[nodiscard]] ibv_context* cm_context(Hca& hca);

  std::mutex lock;
  const Profile profile;
  Hardware hardware;
  Handles<Context> contexts{"context"};
  Handles<Domain> domains{"protection domain"};
  Handles<CompletionChannel> completion_channels{"completion channel"};
  Handles<CompletionQueue> completion_queues{"completion queue"};
  Handles<SharedReceiveQueue> shared_queues{"shared receive queue"};
  Handles<AddressHandle> address_handles{"address handle"};
  Handles<QueuePair> queue_pairs{"queue pair"};
  ConnectionManager cm;
  std::map<const Hca*, ibv_context*> cm_contexts;
};

/// One call into the model. It holds the lock, and at its end runs whatever has become due.
/// The first call makes the world. A forked child gets a new one, in which its parent's handles are unknown.
class Call {
 public:
  Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  World* operator->() const { return &world_; }
  [[nodiscard]] Violations& violations() const { return world_.hardware.violations; }
  [[nodiscard]] std::unique_lock<std::mutex>& lock() { return lock_; }

 private:
  World& world_;
  std::unique_lock<std::mutex> lock_;
};

/// How a call that returns a handle fails.
inline std::nullptr_t no_handle(int error) {
  errno = error;
  return nullptr;
}

/// How a call that returns 0 or -1 reports an error number.
inline int as_status(int error) {
  if (error != 0) errno = error;
  return error == 0 ? 0 : -1;
}

}  // namespace model
