// What the contexts of a group share: a listener, its thread, and the placement of peers.
#pragma once

#include <thread>

#include "group/listener.hpp"

namespace bmi::core {

class Group {
 public:
  static Result<std::shared_ptr<Group>> open(const Options& options, const Credentials& credentials, Platform& platform,
                                             std::size_t members);
  Group(const Options& options, const Credentials& credentials, Platform& platform, std::size_t members);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  /// Without it nothing is accepted but by the caller's own listener().poll(), as a simulation needs.
  Result<void> start_thread();

  [[nodiscard]] Placement& placement() { return placement_; }
  [[nodiscard]] GroupListener& listener() { return listener_; }

 private:
  void listen() noexcept;

  Placement placement_;
  GroupListener listener_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

/// One context's part in a group, or in none. The last to leave ends the group, which frees its addresses.
class Membership {
 public:
  Membership() = default;
  Membership(std::shared_ptr<Group> group, MemberId id) : group_(std::move(group)), id_(id) {}
  Membership(Membership&&) = default;
  Membership& operator=(Membership&&) = delete;
  ~Membership() { leave(); }

  /// Null for a context that stands alone, or has left. The calls that follow need one, but for the last two.
  [[nodiscard]] Group* group() const { return group_.get(); }
  [[nodiscard]] int descriptor() const { return group_->placement().descriptor(id_); }
  [[nodiscard]] std::optional<Placement::Delivery> take() const { return group_->placement().take(id_); }
  [[nodiscard]] Assignment claim(method::DiallerId peer) const { return group_->placement().claim(id_, peer); }

  void begin_leaving() const {
    if (group_) group_->placement().begin_leaving(id_);
  }
  /// The context must hold no Assignment.
  void leave() noexcept {
    if (group_) group_->placement().leave(id_);
    group_.reset();
  }

 private:
  std::shared_ptr<Group> group_;
  MemberId id_{};
};

}  // namespace bmi::core
