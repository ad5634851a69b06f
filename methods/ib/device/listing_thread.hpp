// The one thread on which rdma-core is shown each new HCA.
//
// libibverbs allocates its record of an HCA on the thread that first lists it, and glibc gives each thread a heap of
// its own. Before rdma-core 52, librdmacm sorts those records by the low 32 bits of their distance. If they lie in two
// heaps, it can take the removal of one HCA for that of the others, and never finds them again.
#pragma once

#include <condition_variable>
#include <mutex>

namespace bmi::ib {

/// Its calls need the caller's own lock. Once used it must last as long as the process, as its thread does.
class ListingThread {
 public:
  /// Returns once libibverbs has listed the HCAs, or at once if no thread can be started.
  void list();

 private:
  [[noreturn]] void serve();

  bool is_started_ = false;
  std::mutex mutex_;
  std::condition_variable has_changed_;
  bool is_asked_ = false;  ///< Under `mutex_`.
};

}  // namespace bmi::ib
