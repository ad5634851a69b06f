#include "buffer_shares.hpp"

namespace pfs::server {

BufferShares::Claim* BufferShares::Client::any_waiting() {
  for (Share& share : shares_) {
    if (!share.waiting.empty()) return &share.waiting.front();
  }
  return nullptr;
}

void BufferShares::ask(Client& client, Claim& claim, Use use) {
  const auto index = static_cast<std::size_t>(use);
  Share& share = client.shares_.at(index);
  claim.client_ = &client;
  claim.use_ = use;
  if (!client.is_linked()) claimants_.push_back(client);
  if (share.waiting.empty()) lines_.at(index).queue.push_back(share);
  share.waiting.push_back(claim);
  ++waiting_;
}

BufferShares::Claim* BufferShares::grant(Time now) {
  for (const Use use : {Use::names, Use::data}) {
    if (Claim* const claim = grant_from(lines_.at(static_cast<std::size_t>(use)), now)) return claim;
  }
  return nullptr;
}

BufferShares::Claim* BufferShares::grant_from(Line& line, Time now) {
  const std::size_t free = std::min(max_buffers - held(), max_buffers - reserved_per_use - line.held);
  if (free == 0) return nullptr;
  // The fewer are free, the smaller a share, so it takes many clients to hold them all.
  const std::size_t limit = std::clamp<std::size_t>(free / 4, 1, max_share);
  const auto next = std::ranges::find_if(line.queue, [&](const Share& share) { return share.held < limit; });
  if (next == line.queue.end()) return nullptr;
  auto buffer = pool_.take();
  if (!buffer) return nullptr;

  Share& share = *next;
  Claim& claim = share.waiting.front();
  share.waiting.pop_front();
  --waiting_;
  line.queue.erase(next);
  if (!share.waiting.empty()) line.queue.push_back(share);
  claim.buffer_ = *std::move(buffer);
  claim.granted_at_ = now;
  claim.client_->holding_.push_back(claim);
  ++share.held;
  ++line.held;
  return &claim;
}

void BufferShares::release(Claim& claim) {
  if (claim.client_ == nullptr) return;
  Client& client = *std::exchange(claim.client_, nullptr);
  const auto index = static_cast<std::size_t>(claim.use_);
  Share& share = client.shares_.at(index);
  Line& line = lines_.at(index);
  if (claim.buffer_) {
    claim.buffer_ = {};
    client.holding_.erase(client.holding_.iterator_to(claim));
    --share.held;
    --line.held;
  } else {
    share.waiting.erase(share.waiting.iterator_to(claim));
    --waiting_;
    if (share.waiting.empty()) line.queue.erase(line.queue.iterator_to(share));
  }
  if (client.holding_.empty() && client.any_waiting() == nullptr) claimants_.erase(claimants_.iterator_to(client));
}

// A client that returns after a take-back may only have been slow. It gets twice as long each time, until that is long
// enough, so take-backs cannot keep it from finishing.
void BufferShares::on_heard(Client& client, Time now) const {
  if (client.is_silent_) client.patience_ = std::min(2 * client.patience_, max_patience_);
  client.is_silent_ = false;
  client.heard_at_ = now;
}

void BufferShares::on_transferred(const Claim& claim, Time now) const {
  Client& client = *claim.client_;
  on_heard(client, now);
  const bool half_is_ample = now - claim.granted_at_ < client.patience_ / 4;
  if (half_is_ample) client.patience_ = std::max<Duration>(client.patience_ / 2, min_patience);
}

}  // namespace pfs::server
