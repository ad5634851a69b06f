// For cases that run the ib method on the model adapter. Both ends are contexts of this process.
//
// A case is tagged with each profile that it runs on, such as [mlx5-ib], or with [any] for all that have RC.
#pragma once

#include <sys/resource.h>

#include "conformance/harness.hpp"
#include "model/control.hpp"

namespace conformance {

/// Leaves the model as its profile describes it, with the counters at zero.
class Restorer {
 public:
  Restorer() { model::restore(); }
  Restorer(const Restorer&) = delete;
  Restorer& operator=(const Restorer&) = delete;
  ~Restorer() { model::restore(); }
};

/// A cluster on a fresh model. What a case has done to the model is undone after its contexts have closed.
class ModelCluster : private Restorer, public Cluster {};

/// `ulimit -l`, for as long as it lives. It is otherwise unlimited.
class LockedMemoryLimit {
 public:
  explicit LockedMemoryLimit(std::size_t bytes) {
    getrlimit(RLIMIT_MEMLOCK, &before_);
    const rlimit lower{bytes, before_.rlim_max};
    setrlimit(RLIMIT_MEMLOCK, &lower);
  }
  LockedMemoryLimit(const LockedMemoryLimit&) = delete;
  LockedMemoryLimit& operator=(const LockedMemoryLimit&) = delete;
  ~LockedMemoryLimit() { setrlimit(RLIMIT_MEMLOCK, &before_); }

 private:
  rlimit before_{};
};

/// `ulimit -n`, for as long as it lives. Descriptors that are open stay so.
class DescriptorLimit {
 public:
  explicit DescriptorLimit(rlim_t count) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit lower{count, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
  }
  DescriptorLimit(const DescriptorLimit&) = delete;
  DescriptorLimit& operator=(const DescriptorLimit&) = delete;
  ~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

[[nodiscard]] inline bmi::Options listening_on(std::string addresses) {
  bmi::Options options = listener_options();
  options.listen = std::move(addresses);
  return options;
}

}  // namespace conformance
