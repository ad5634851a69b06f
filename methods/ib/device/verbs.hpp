// Ownership of rdma-core's handles.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstdlib>
#include <memory>

namespace bmi::ib {

/// These fail only for an HCA that has been removed, whose handles the kernel has already taken back.
struct Destroy {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const { ibv_destroy_srq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
  void operator()(ibv_ah* handle) const { ibv_destroy_ah(handle); }
  void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
};

template <class Handle>
using Owned = std::unique_ptr<Handle, Destroy>;

/// The errno value of a post that has just failed with `status`. Providers return that value, its negative, or -1.
[[nodiscard]] inline int error_of_post(int status) { return status == -1 ? errno : std::abs(status); }

/// rdma-core's event descriptors start out blocking.
inline void make_non_blocking(int descriptor) { fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK); }

}  // namespace bmi::ib
