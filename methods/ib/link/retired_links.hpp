// Keeps what cannot be destroyed at once of the links that the core is done with, so that no call waits for the
// network.
#pragma once

#include <list>

#include "ib/link/link.hpp"

namespace bmi::ib {

class RetiredLinks {
 public:
  /// `timeout` is the context's.
  RetiredLinks(LinkLists& lists, Clock::duration timeout);
  RetiredLinks(const RetiredLinks&) = delete;
  RetiredLinks& operator=(const RetiredLinks&) = delete;
  ~RetiredLinks() { clear(); }

  /// Destroys all that it keeps, even if that waits.
  void clear();

  /// As method::Method::retire().
  void retire(std::unique_ptr<IbLink> link, Errc why) noexcept;

  /// Whether the driver still has a request from that rail to that address.
  [[nodiscard]] bool has_request(std::string_view device, const Address& remote) const;
  /// Destroys the links whose requests the driver has answered, or that can now be abandoned.
  void destroy_finished(Clock::time_point now);
  /// Any event on a lingering connection shows that its path works again, or that its HCA has gone. So if `id` is
  /// that of one, this destroys it, and returns its HCA.
  std::optional<DeviceId> end_lingering(const rdma_cm_id* id);
  void tick(Clock::time_point now);

 private:
  LinkLists& lists_;
  Clock::duration linger_time_;
  std::list<LingeringConnection> lingering_;
};

}  // namespace bmi::ib
