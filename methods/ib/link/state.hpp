// The life cycle of a link, and why it ended.
#pragma once

#include <base/check.hpp>
#include <bmi/result.hpp>
#include <optional>

namespace bmi::ib {

class LinkState {
 public:
  //   connecting                 -> open      the connection is established, or the dialler's first frame arrives
  //   connecting, open           -> draining  a failure; the frames that had arrived are still delivered
  //   connecting, open, draining -> broken    a receive failed or broke the protocol, so no later one is delivered
  //   draining, broken           -> reported  the core has been told, with on_failed()
  //   any other                  -> retired   the core is done with the link, but it cannot be destroyed yet
  enum class Phase : std::uint8_t { connecting, open, draining, broken, reported, retired };

  /// Some errors show only that the connection has ended, such as a flushed request. The reason tends to follow, as
  /// an rdma_cm event or a port that has gone down, and then takes the place of the provisional cause.
  enum class Cause : std::uint8_t { definite, provisional };

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool is_open() const { return phase_ == Phase::open; }
  [[nodiscard]] bool has_failed() const { return phase_ >= Phase::draining; }
  [[nodiscard]] bool awaits_report() const { return phase_ == Phase::draining || phase_ == Phase::broken; }
  /// Whether completions may still raise events.
  [[nodiscard]] bool delivers() const { return phase_ <= Phase::draining; }
  /// Whether it has failed, and nothing that happens now can change why.
  [[nodiscard]] bool has_definite_cause() const { return has_failed() && certainty_ == Cause::definite; }
  /// Whether open() has been called, in whatever phase.
  [[nodiscard]] bool was_opened() const { return was_opened_; }

  /// A link that has failed stays failed. It is opened all the same, as the core needs on_open() before the frames
  /// that had arrived.
  void open() {
    BMI_CHECK(!was_opened_ && phase_ < Phase::reported);
    was_opened_ = true;
    if (phase_ == Phase::connecting) phase_ = Phase::open;
  }

  /// Keeps the first definite cause or, until there is one, the first provisional one.
  void fail(Error cause, Cause certainty) {
    if (has_definite_cause()) return;
    if (has_failed() && certainty == Cause::provisional) return;
    if (!has_failed()) phase_ = Phase::draining;
    cause_ = std::move(cause);
    certainty_ = certainty;
  }

  /// Comes after fail().
  void stop_delivery() {
    BMI_CHECK(has_failed());
    if (phase_ == Phase::draining) phase_ = Phase::broken;
  }

  /// Returns the cause, for on_failed().
  [[nodiscard]] Error report() {
    BMI_CHECK(awaits_report());
    phase_ = Phase::reported;
    certainty_ = Cause::definite;
    return std::move(*cause_);
  }

  void retire() {
    BMI_CHECK(phase_ != Phase::retired);
    phase_ = Phase::retired;
    certainty_ = Cause::definite;
  }

 private:
  Phase phase_ = Phase::connecting;
  bool was_opened_ = false;
  Cause certainty_ = Cause::definite;
  std::optional<Error> cause_;
};

}  // namespace bmi::ib
