#include "group/placement.hpp"

namespace bmi::core {

Assignment::~Assignment() {
  if (placement_ != nullptr) placement_->release(peer_);
}

Placement::~Placement() {
  for (Member& member : members_) member.inbox.clear();  // While the entries that they hold are still there.
}

Result<void> Placement::open() {
  for (Member& member : members_) TRY(member.wakeup.open());
  return {};
}

// ---- Peers ----

Placement::Entry& Placement::find_or_add(method::DiallerId peer) {
  // Strangers can make up ids without end.
  if (unheld_count_ >= max_peers) forget_oldest_unheld();
  Entry& entry = entries_[peer];
  entry.peer = peer;
  return entry;
}

void Placement::forget_oldest_unheld() {
  const method::DiallerId peer = unheld_.front().peer;
  entries_.erase(peer);
  --unheld_count_;
}

bool Placement::must_move(const Entry& entry) {
  if (entry.member == nullptr || entry.member->state == Member::State::gone) return true;
  return entry.member->state == Member::State::closing && entry.holders == 0;
}

// Equals take turns, so that peers are spread even if each leaves before the next one comes.
Placement::Member& Placement::choose_member() {
  const auto load = [&](std::size_t index) { return std::pair(members_[index].state, members_[index].peers); };
  std::size_t best = next_member_;
  for (std::size_t step = 1; step < members_.size(); ++step) {
    const std::size_t index = (next_member_ + step) % members_.size();
    if (load(index) < load(best)) best = index;
  }
  next_member_ = (best + 1) % members_.size();
  return members_[best];
}

Assignment Placement::hold(Entry& entry, Member& member) {
  if (entry.holders > 0) --entry.member->peers;
  if (entry.in_unheld.is_linked()) --unheld_count_;
  entry.in_unheld.unlink();
  entry.member = &member;
  ++member.peers;
  ++entry.holders;
  return {*this, entry.peer};
}

// The entry stays a while. A peer that was only introduced has learnt its context's identity, and expects to meet it.
void Placement::release(method::DiallerId peer) noexcept {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.find(peer)->second;
  --entry.holders;
  if (entry.holders > 0) return;
  --entry.member->peers;
  entry.unheld_since = now_;
  unheld_.push_back(entry);
  ++unheld_count_;
}

Assignment Placement::claim(MemberId member, method::DiallerId peer) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = find_or_add(peer);
  if (entry.member != &at(member) && !must_move(entry)) return {};
  return hold(entry, at(member));
}

// ---- Connections ----

void Placement::deliver(method::DiallerId peer, std::string method, std::unique_ptr<method::Incoming> connection) {
  Delivery delivery{std::move(method), std::move(connection), {}, {}};
  const std::scoped_lock lock(mutex_);
  Entry& entry = find_or_add(peer);
  Member& member = must_move(entry) ? choose_member() : *entry.member;
  delivery.assignment = hold(entry, member);
  delivery.since = now_;
  if (member.state == Member::State::gone || member.inbox.size() == max_inbox) return;
  member.inbox.push_back(std::move(delivery));
  member.wakeup.signal();
}

std::optional<Placement::Delivery> Placement::take_if_older(Member& member, Clock::time_point latest) {
  const std::scoped_lock lock(mutex_);
  if (member.inbox.empty() || member.inbox.front().since > latest) return std::nullopt;
  std::optional<Delivery> oldest = std::move(member.inbox.front());
  member.inbox.pop_front();
  if (member.inbox.empty()) member.wakeup.clear();
  return oldest;
}

std::optional<Placement::Delivery> Placement::take(MemberId member) { return take_if_older(at(member), never); }

void Placement::tick(Clock::time_point now) {
  for (Member& member : members_) {
    while (take_if_older(member, now - timeout_)) {
    }
  }
  const std::scoped_lock lock(mutex_);
  now_ = now;
  while (!unheld_.empty() && now - unheld_.front().unheld_since > timeout_) forget_oldest_unheld();
}

// ---- Contexts ----

void Placement::begin_leaving(MemberId member) {
  const std::scoped_lock lock(mutex_);
  at(member).state = Member::State::closing;
}

void Placement::leave(MemberId member) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    at(member).state = Member::State::gone;
  }
  while (take(member)) {
  }
}

}  // namespace bmi::core
