// The namespace's history, and the ids that come from it.
//
// Each run of the keeper is an epoch. Its number is random, and its ids count up from there.
// So no clock is involved, and a namespace that was restored cannot give out the ids of the runs that it has lost.
#pragma once

#include <protocol/ids.hpp>
#include <rpc/runtime.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {

class Epochs {
 public:
  explicit Epochs(rpc::Runtime& runtime) : runtime_(runtime) {}

  /// Call this at the start of each transaction that may write.
  void prepare(Records& records);
  /// It may leave the keeper only once the epoch is stored.
  template <class Id>
  Id take_id() {
    return Id{next_id_++};
  }
  [[nodiscard]] bool is_yet_to_give(protocol::HeldId id) const;
  /// Whether the present epoch has.
  [[nodiscard]] bool has_given(protocol::HeldId id) const;
  /// The first and the last that it may have given so far.
  [[nodiscard]] std::pair<protocol::SegmentId, protocol::SegmentId> given() const;

  /// Whether a commit has recorded the present epoch.
  [[nodiscard]] bool is_stored() const { return epoch_ != protocol::Epoch::none && reached_.epoch == epoch_; }
  /// Of the last commit. It has no epoch before the first of this run.
  [[nodiscard]] protocol::Position reached() const { return reached_; }
  /// Of the commit that comes next.
  [[nodiscard]] protocol::Position upcoming() const { return {epoch_, is_stored() ? reached_.commits + 1 : 1}; }
  void record_upcoming(Records& records) const;
  void on_commit() { reached_ = upcoming(); }

  /// Whether the history has come through `position`.
  static Result<bool> holds(Records& records, protocol::Position position);
  /// Makes it so.
  static void adopt(Records& records, protocol::Position position);

 private:
  rpc::Runtime& runtime_;
  protocol::Epoch epoch_ = protocol::Epoch::none;
  std::uint64_t next_id_ = 0;
  protocol::Position reached_;
};

}  // namespace pfs::server
