// The objects that this run of the server has removed, so that a writer who comes late cannot bring one back with no
// record to explain it. It remembers only the latest, and refuses a permit that is older than all of those.
#pragma once

#include <deque>
#include <protocol/ids.hpp>
#include <set>

namespace pfs::server {

class Removals {
 public:
  static constexpr std::size_t max_remembered = 65536;

  /// `run` is random.
  explicit Removals(std::uint64_t run) : run_(run) {}

  [[nodiscard]] protocol::Permit permit() const { return {run_, forgotten_ + order_.size()}; }

  [[nodiscard]] bool allows(protocol::ObjectId object, protocol::Permit permit) const {
    return permit.run == run_ && permit.removals >= forgotten_ && !removed_.contains(object);
  }

  void add(protocol::ObjectId object) {
    if (removed_.contains(object)) return;
    order_.push_back(object);
    removed_.insert(object);
    if (order_.size() <= max_remembered) return;
    removed_.erase(order_.front());
    order_.pop_front();
    ++forgotten_;
  }

 private:
  std::uint64_t run_;
  std::uint64_t forgotten_ = 0;
  std::deque<protocol::ObjectId> order_;
  std::set<protocol::ObjectId> removed_;
};

}  // namespace pfs::server
