#include "ib/device/device.hpp"

#include <base/fail.hpp>

namespace bmi::ib {
namespace {

constexpr int most_reads = 16;

std::uint32_t at_least(int reported, int least) { return static_cast<std::uint32_t>(std::max(reported, least)); }

DeviceLimits limits_of(const ibv_context& context, const ibv_device_attr& can) {
  const bool iwarp = context.device->transport_type == IBV_TRANSPORT_IWARP;
  const auto entries = std::min<std::uint32_t>(at_least(can.max_sge, 1), max_scatter_entries);
  return {.iwarp = iwarp,
          .quirks = quirks_of(iwarp, can.vendor_id),
          .queue_depth = at_least(can.max_qp_wr, 0),
          .completions = at_least(can.max_cqe, 0),
          .shared_receives = can.max_srq > 0 ? at_least(can.max_srq_wr, 0) : 0,
          .write_entries = entries,
          .read_entries = iwarp ? 1 : std::min(entries, at_least(can.max_sge_rd, 1)),
          .reads = static_cast<std::uint8_t>(std::min({can.max_qp_rd_atom, can.max_qp_init_rd_atom, most_reads}))};
}

Result<Owned<ibv_context>> open_context(const Port& port) {
  const std::string file = "/dev/infiniband/" + port.device.node;
  if (faccessat(AT_FDCWD, file.c_str(), R_OK | W_OK, AT_EACCESS) != 0) {
    return base::fail_errno(errno, "cannot open {}, which needs {} (rdma-core's udev rules open it to all users)",
                            port.hca, file);
  }
  int count = 0;
  const Owned<ibv_device*> list(ibv_get_device_list(&count));
  for (ibv_device* device : std::span(list.get(), list ? static_cast<std::size_t>(count) : 0)) {
    if (device->dev_name != port.device.node) continue;
    if (Owned<ibv_context> context{ibv_open_device(device)}) return context;
    return base::fail_errno(errno, "cannot open {}", port.hca);
  }
  return base::fail(Errc::system, "rdma-core has no driver for {}; install ibverbs-providers", port.hca);
}

/// A queue takes a page for each 128 entries, and one more. So the first has pages 0 to 128, and the second up to 145.
Owned<ibv_cq> cover_forbidden_page(ibv_context& context) {
  const Owned<ibv_cq> spacer(ibv_create_cq(&context, 16384, nullptr, nullptr, 0));
  return Owned<ibv_cq>(ibv_create_cq(&context, 2048, nullptr, nullptr, 0));
}

}  // namespace

ForkSafety ensure_fork_safety() {
  const ibv_fork_status status = ibv_is_fork_initialized();
  if (status == IBV_FORK_ENABLED) return ForkSafety::by_rdma_core;
  // rdma-core asks over netlink, which a sandbox may forbid, and which Linux 5.12 does not yet answer.
  if (status == IBV_FORK_UNNEEDED || kernel_version_is_fork_safe()) return ForkSafety::by_kernel;
  return ibv_fork_init() == 0 ? ForkSafety::by_rdma_core : ForkSafety::none;
}

Result<std::shared_ptr<Device>> Device::open(const Port& port, Cache& cache) {
  (void)ensure_fork_safety();  // Opening an HCA may already register memory.
  auto context = open_context(port);
  TRY(context);
  ibv_device_attr_ex extended{};
  const ibv_device_attr& can = extended.orig_attr;
  if (const int error = ibv_query_device_ex(context->get(), nullptr, &extended)) {
    return base::fail_errno(error, "cannot query {}", port.hca);
  }
  if (can.max_qp_rd_atom < 1 || can.max_qp_init_rd_atom < 1) {
    return base::fail(Errc::system, "{} has no reliable connections with RDMA READ; leave it out of `devices`",
                      port.hca);
  }
  Owned<ibv_pd> domain(ibv_alloc_pd(context->get()));
  if (!domain) return base::fail_errno(errno, "cannot make a protection domain on {}", port.hca);
  return std::make_shared<Device>(port, cache, std::move(*context), std::move(domain), can);
}

Device::Device(const Port& port, Cache& cache, Owned<ibv_context> context, Owned<ibv_pd> domain,
               const ibv_device_attr& can)
    : id_(port.device),
      name_(port.hca),
      cache_(cache),
      context_(std::move(context)),
      commands_(context_->cmd_fd),
      events_(context_->async_fd),
      domain_(std::move(domain)),
      limits_(limits_of(*context_, can)),
      vector_turn_(static_cast<unsigned>(getpid())) {
  make_non_blocking(context_->async_fd);
  if (limits_.quirks.cover_forbidden_page) page_cover_ = cover_forbidden_page(*context_);
}

Device::~Device() { cache_.drop(*this); }

Result<ibv_port_attr> Device::query(std::uint8_t port) const {
  ibv_port_attr attributes{};
  if (const int error = ibv_query_port(context(), port, &attributes)) {
    return base::fail_errno(error, "cannot query port {} of {}", port, name_);
  }
  return attributes;
}

Result<Owned<ibv_qp>> Device::create_queue_pair(ibv_qp_init_attr& wanted) {
  // No call tells the limit.
  const ibv_qp_cap asked = wanted.cap;
  int error = 0;
  for (const std::uint32_t inline_bytes : {max_inline_bytes, 96U, 64U, 48U, 0U}) {
    if (inline_bytes > inline_bytes_) continue;
    wanted.cap = asked;
    wanted.cap.max_inline_data = inline_bytes;
    Owned<ibv_qp> pair(ibv_create_qp(domain(), &wanted));
    if (!pair && errno == ENOMEM && cache_.evict_idle()) pair.reset(ibv_create_qp(domain(), &wanted));
    if (pair && error == EINVAL) inline_bytes_ = inline_bytes;
    // mlx5 reports all that its next size of request would hold.
    wanted.cap.max_inline_data = std::min(wanted.cap.max_inline_data, max_inline_bytes);
    if (pair) return pair;
    error = errno;
  }
  return base::fail_errno(error, "cannot make a queue pair on {} (its queues count against ulimit -l, which is {})",
                          name_, describe_locked_memory_limit());
}

int Device::next_vector() { return static_cast<int>(vector_turn_++ % at_least(context_->num_comp_vectors, 1)); }

bool Device::read_events() {
  bool concerns_port = false;
  ibv_async_event event{};
  while (ibv_get_async_event(context(), &event) == 0) {
    // An error of a queue pair also shows in its completions, or in its probe's.
    const ibv_event_type type = event.event_type;
    ibv_ack_async_event(&event);
    // A broken queue would fail every later link too.
    if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) dead_ = true;
    concerns_port |= type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_GID_CHANGE ||
                     type == IBV_EVENT_LID_CHANGE || type == IBV_EVENT_PKEY_CHANGE;
  }
  if (errno == EIO) dead_ = true;
  return concerns_port || dead_;
}

Result<Registrar::Keys, int> Device::add(Range pages, Rights rights) {
  // Relaxed ordering is safe as bytes are trusted only after a completion. An HCA without it ignores it.
  unsigned access = IBV_ACCESS_RELAXED_ORDERING;
  if (rights.local_write) access |= IBV_ACCESS_LOCAL_WRITE;
  if (rights.remote_read) access |= IBV_ACCESS_REMOTE_READ;
  if (rights.remote_write) access |= IBV_ACCESS_REMOTE_WRITE;
  ibv_mr* const region =
      ibv_reg_mr_iova2(domain(), reinterpret_cast<void*>(pages.begin), pages.size(), pages.begin, access);
  if (region == nullptr) return int{errno};
  return Keys{region, region->lkey, region->rkey};
}

void Device::remove(const Keys& keys) { ibv_dereg_mr(static_cast<ibv_mr*>(keys.handle)); }

}  // namespace bmi::ib
