// One end of one measurement. Both ends run this same code, driven by completions.
//
// The receiver sends an empty message to start the run, and another each time it has taken half
// a window. So a window counts messages that the receiver has not confirmed.
#pragma once

#include <base/pages.hpp>
#include <bmi/context.hpp>
#include <boost/endian/arithmetic.hpp>

namespace perf {

/// What a client asks of the listener, as an unexpected message whose tag numbers the run.
struct Request {
  static constexpr std::uint32_t this_version = 1;
  static constexpr std::uint64_t max_window = 65536;
  static constexpr std::uint64_t max_memory_bytes = std::uint64_t{8} << 30U;

  boost::endian::little_uint32_t version{this_version};
  std::uint8_t ping_pong = 0;
  std::uint8_t reverse = 0;
  std::uint8_t verify = 0;
  boost::endian::little_uint64_t size{0};
  boost::endian::little_uint64_t window{1};
  boost::endian::little_uint64_t iterations{1};
  boost::endian::little_uint64_t seed{0};  ///< Unless 0, each message has a size of its own, up to `size`.

  [[nodiscard]] bmi::Result<void> check() const;
  /// Checked messages each need a buffer of their own. Others share one, as a hot buffer is the usual case.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// That much ordinary memory, which libbmi has not been told of, with every page present.
  [[nodiscard]] bmi::Result<base::Pages> allocate() const;
  [[nodiscard]] std::size_t size_of(std::uint64_t message) const;
};

class Run {
 public:
  enum class Side { client, listener };

  /// `memory` holds request.memory_bytes(). `slot` comes back from slot_of() for each completion.
  Run(bmi::Context& context, bmi::PeerId peer, bmi::Tag number, const Request& request, Side side, bmi::Bytes memory,
      std::uint32_t slot);

  [[nodiscard]] static std::uint32_t slot_of(const bmi::Completion& completion) {
    return static_cast<std::uint32_t>(completion.user >> 32U);
  }

  /// Posts what can be posted. Call it first, and after each batch of completions.
  void advance();
  void on_completion(const bmi::Completion& completion);

  [[nodiscard]] bool is_over() const { return pending_ == 0 && (error_ || is_complete()); }
  [[nodiscard]] const std::optional<bmi::Error>& error() const { return error_; }
  [[nodiscard]] bmi::PeerId peer() const { return peer_; }

  [[nodiscard]] bmi::Clock::duration elapsed() const { return ended_ - started_; }
  /// Of a client's ping-pong.
  std::vector<bmi::Clock::duration> round_trips;

 private:
  enum class Purpose : std::uint8_t { data_out, data_in, signal_out, signal_in };

  [[nodiscard]] bool is_complete() const;
  [[nodiscard]] std::uint64_t confirmed() const;
  void advance_ping_pong();
  void advance_sender();
  void advance_receiver();
  void send_next();
  void receive_next();
  void signal(Purpose purpose);
  void note_posted(const bmi::Result<bmi::OpId>& op);
  [[nodiscard]] bmi::Bytes buffer(std::uint64_t message, bool outgoing) const;
  [[nodiscard]] bmi::PostOptions label(Purpose purpose, std::uint64_t message) const;
  void check(std::uint64_t message, std::size_t size);

  bmi::Context& context_;
  bmi::PeerId peer_;
  bmi::Tag data_tag_;
  bmi::Tag signal_tag_;
  Request request_;
  std::uint64_t iterations_;
  std::uint64_t window_;
  std::uint64_t step_;  ///< Messages that one signal confirms.
  Side side_;
  bool sends_first_;
  bmi::Bytes memory_;
  std::uint32_t slot_;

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
  std::size_t pending_ = 0;
  std::optional<bmi::Error> error_;
  bmi::Clock::time_point started_;
  bmi::Clock::time_point ended_;
};

}  // namespace perf
