// A ping-pong or a stream of messages.
//
// The receiver sends an empty message to start the run, and another each time it has taken half
// a window. So a window counts messages that the receiver has not confirmed.
#pragma once

#include "perf_run.hpp"

namespace perf {

class MessageRun final : public Run {
 public:
  MessageRun(bmi::Context& context, const Setup& setup);

 private:
  enum class Purpose : std::uint8_t { data_out, data_in, signal_out, signal_in };

  void post_more() override;
  void on_success(std::uint32_t label, std::size_t size) override;
  [[nodiscard]] bool is_complete() const override;

  [[nodiscard]] std::uint64_t confirmed() const;
  void advance_ping_pong();
  void advance_sender();
  void advance_receiver();
  void send_next();
  void receive_next();
  void signal(Purpose purpose);
  [[nodiscard]] bmi::Bytes buffer(std::uint64_t message, bool outgoing) const;
  [[nodiscard]] bmi::PostOptions label(Purpose purpose, std::uint64_t message) const;
  void check(std::uint64_t message, std::size_t size);

  std::uint64_t iterations_;
  std::uint64_t window_;
  std::uint64_t step_;  ///< Messages that one signal confirms.

  /// Operations may complete out of order. `done` counts those with none pending before them.
  struct Progress {
    std::uint64_t posted = 0;
    std::uint64_t done = 0;
    std::vector<std::size_t> sizes;  ///< By message, modulo a power of two; 0 while pending, else the size plus 1.

    [[nodiscard]] std::size_t& entry(std::uint64_t message) { return sizes[message & (sizes.size() - 1)]; }
  };
  Progress out_;
  Progress in_;
  std::uint64_t signals_ = 0;
  std::uint64_t signals_awaited_ = 0;  ///< Receives posted for them, ended or not.
  bmi::Clock::time_point last_sent_;
};

}  // namespace perf
