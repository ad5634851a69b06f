// A stream of gets or puts. The end that leads posts them, and the other owns the memory.
//
// The owner sends its token to start a round, and the leader an empty message to end it. The token goes once more after
// the last round. A run is one round, except under --verify: each window is then a round, so that the two ends can
// fill and check their buffers while nothing moves.
#pragma once

#include "perf_run.hpp"

namespace perf {

class OneSidedRun final : public Run {
 public:
  OneSidedRun(bmi::Context& context, const Setup& setup);

 private:
  enum class Purpose : std::uint8_t { transfer, signal_in, other };

  //   starting  -> waiting    the first advance()
  //   waiting   -> signalled  the other end's message arrives
  //   signalled -> moving     the leader starts a round
  //   signalled -> waiting    the owner starts a round
  //   moving    -> waiting    the round's last operation completes
  //   signalled -> complete   no round is left
  enum class State { starting, waiting, signalled, moving, complete };

  void post_more() override;
  void on_success(std::uint32_t label, std::size_t size) override;
  [[nodiscard]] bool is_complete() const override { return state_ == State::complete; }

  void advance_owner();
  void advance_leader();
  void transfer_next();
  void await_signal(bmi::Bytes room);
  /// Returns false if no round is left.
  bool begin_round();
  void check_round();
  [[nodiscard]] bool is_source() const { return leads() == (request().pattern == Pattern::put); }
  [[nodiscard]] std::size_t offset_of(std::uint64_t message) const;
  [[nodiscard]] bmi::Bytes buffer(std::uint64_t message) const;
  [[nodiscard]] bmi::PostOptions label(Purpose purpose) const { return labelled(static_cast<std::uint32_t>(purpose)); }

  std::uint64_t window_;
  State state_ = State::starting;
  bmi::Exposure exposure_;  ///< The leader has only its token.
  std::uint64_t round_begin_ = 0;
  std::uint64_t round_end_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t done_ = 0;
};

}  // namespace perf
