// An open HCA, which every context of the process shares.
#pragma once

#include <atomic>

#include "ib/device/limits.hpp"
#include "ib/device/verbs.hpp"
#include "ib/memory/cache.hpp"
#include "ib/topology/port.hpp"

namespace bmi::ib {

/// Has rdma-core protect registered memory from fork(), if the kernel does not and it is not too late.
[[nodiscard]] ForkSafety ensure_fork_safety();

/// Safe from any thread.
class Device final : public Registrar {
 public:
  static Result<std::shared_ptr<Device>> open(const Port& port, Cache& cache);
  Device(const Port& port, Cache& cache, Owned<ibv_context> context, Owned<ibv_pd> domain, const ibv_device_attr& can);
  ~Device();

  [[nodiscard]] const DeviceId& id() const { return id_; }
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const DeviceLimits& limits() const { return limits_; }
  [[nodiscard]] Cache& cache() const { return cache_; }
  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }

  Result<ibv_port_attr> query(std::uint8_t port) const;
  /// Asks for as much inline data as the HCA takes, and leaves what it got in `wanted.cap`.
  Result<Owned<ibv_qp>> create_queue_pair(ibv_qp_init_attr& wanted);
  /// The interrupt for a new completion queue. They take turns, so that no one processor serves them all.
  [[nodiscard]] int next_vector();

  /// Takes the events that have made context()->async_fd readable. Returns whether one concerns a port.
  bool read_events();
  /// After a fatal error nothing works until it is opened again.
  [[nodiscard]] bool is_dead() const { return dead_; }
  /// A request was refused with that errno value.
  void note_refusal(int error) {
    if (error == EACCES) outdated_ = true;
  }
  /// Whether it was opened under credentials that the process no longer has. It can be opened anew at once.
  [[nodiscard]] bool is_outdated() const { return outdated_; }

 private:
  Result<Keys, int> add(Range pages, Rights rights) override;
  void remove(const Keys& keys) override;

  DeviceId id_;
  std::string name_;
  Cache& cache_;
  Owned<ibv_context> context_;
  base::ClosedOnFork commands_;
  base::ClosedOnFork events_;
  Owned<ibv_pd> domain_;
  DeviceLimits limits_;
  Owned<ibv_cq> page_cover_;                       ///< See Quirks::cover_forbidden_page.
  std::atomic<std::uint32_t> inline_bytes_ = ~0U;  ///< The most that is still worth asking for.
  std::atomic<bool> dead_ = false;
  std::atomic<bool> outdated_ = false;
  std::atomic<unsigned> vector_turn_;
};

}  // namespace bmi::ib
