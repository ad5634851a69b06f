#include "leases.hpp"

namespace pfs::server {
namespace {

using protocol::HeldId;
using protocol::Serial;
using protocol::SessionId;

constexpr std::chrono::seconds longest_attentive_gap{1};

}  // namespace

bool Leases::advance(rpc::Instant now) {
  const bool was_in_grace = is_in_grace();
  age_ += std::min<rpc::Duration>({now - std::exchange(last_seen_, now), longest_attentive_gap, term_ / 2});
  const auto ended = std::erase_if(leases_, [this](const auto& each) {
    if (each.second.ends > age_) return false;
    for (const auto& [id, serial] : each.second.held) release(id);
    return true;
  });
  return ended > 0 || was_in_grace != is_in_grace();
}

// The age is that of the last advance(), so the term starts at most one gap before now.
Leases::Lease& Leases::renewed(SessionId session, ConnectionId connection) {
  Lease& lease = leases_[session];
  lease.ends = age_ + term_ + std::min<rpc::Duration>(longest_attentive_gap, term_ / 2);
  lease.connection = connection;
  return lease;
}

void Leases::hold(Lease& lease, HeldId id, Serial serial) {
  std::size_t& holders = holders_[id];
  const auto [held, is_new] = lease.held.emplace(id, serial);
  if (is_new) ++holders;
  held->second = std::max(held->second, serial);
}

void Leases::release(HeldId id) {
  if (const auto holders = holders_.find(id); --holders->second == 0) holders_.erase(holders);
}

void Leases::grant(protocol::RequestId request, ConnectionId connection, HeldId id) {
  hold(renewed(request.session, connection), id, request.serial);
}

bool Leases::renew(protocol::RequestId request, ConnectionId connection, const protocol::Renew& list) {
  Lease& lease = renewed(request.session, connection);
  if (request.serial <= lease.listed_at) return false;  // A later list has overtaken it.
  for (const HeldId id : list.held) hold(lease, id, request.serial);
  lease.awaited = {list.awaited.begin(), list.awaited.end()};
  const bool is_first = std::exchange(lease.listed_at, request.serial) == Serial::none;
  const auto dropped = std::erase_if(lease.held, [&](const auto& each) {
    const auto& [id, serial] = each;
    if (serial >= request.serial || lease.awaited.contains(serial)) return false;
    release(id);
    return true;
  });
  return dropped > 0 || is_first;
}

// A client counts for itself, and may be a few requests ahead of its last list.
bool Leases::has_room(SessionId session) const {
  const auto lease = leases_.find(session);
  return lease == leases_.end() || lease->second.held.size() < 2 * protocol::max_holds;
}

bool Leases::holds(SessionId session, HeldId id) const {
  const auto lease = leases_.find(session);
  return lease != leases_.end() && lease->second.held.contains(id);
}

bool Leases::keeps(SessionId session, HeldId id, Serial serial) const {
  const auto found = leases_.find(session);
  if (found == leases_.end()) return is_in_grace();
  const Lease& lease = found->second;
  return lease.held.contains(id) || serial > lease.listed_at || lease.awaited.contains(serial);
}

bool Leases::is_present(SessionId session, std::span<const ConnectionId> linked) const {
  const auto lease = leases_.find(session);
  return lease != leases_.end() && std::ranges::binary_search(linked, lease->second.connection);
}

}  // namespace pfs::server
