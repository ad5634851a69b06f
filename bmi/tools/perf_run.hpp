// One end of one measurement. Both ends run the same code, driven by completions.
#pragma once

#include <bmi/context.hpp>

#include "perf_request.hpp"

namespace perf {

class Run {
 public:
  enum class Side { client, listener };

  struct Setup {
    bmi::PeerId peer{};
    bmi::Tag number{};
    Request request;
    Side side = Side::client;
    bmi::Bytes memory;       ///< Holds request.memory_bytes().
    std::uint32_t slot = 0;  ///< Comes back from slot_of() for each completion.
  };

  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  virtual ~Run() = default;

  [[nodiscard]] static std::uint32_t slot_of(const bmi::Completion& completion) {
    return static_cast<std::uint32_t>(completion.user >> 32U);
  }

  /// Posts what can be posted. Call it first, and after each batch of completions.
  void advance() {
    if (!error_) post_more();
  }
  void on_completion(const bmi::Completion& completion) {
    --pending_;
    if (completion.error) return fail(*completion.error);
    on_success(static_cast<std::uint32_t>(completion.user), completion.size);
  }

  [[nodiscard]] bool is_over() const { return pending_ == 0 && (error_ || is_complete()); }
  [[nodiscard]] const std::optional<bmi::Error>& error() const { return error_; }
  [[nodiscard]] bmi::PeerId peer() const { return setup_.peer; }
  [[nodiscard]] const Request& request() const { return setup_.request; }

  [[nodiscard]] bmi::Clock::duration elapsed() const { return ended_ - started_; }
  /// Of a client's ping-pong.
  std::vector<bmi::Clock::duration> round_trips;

 protected:
  Run(bmi::Context& context, const Setup& setup) : context_(context), setup_(setup) {}

  [[nodiscard]] bmi::Context& context() const { return context_; }
  [[nodiscard]] bmi::Bytes memory() const { return setup_.memory; }
  [[nodiscard]] bool is_client() const { return setup_.side == Side::client; }
  /// Whether this end sends first, or posts the gets or puts.
  [[nodiscard]] bool leads() const { return is_client() == (request().reverse == 0); }
  [[nodiscard]] bmi::Tag data_tag() const { return bmi::Tag{2 * static_cast<std::uint64_t>(setup_.number)}; }
  [[nodiscard]] bmi::Tag signal_tag() const { return bmi::Tag{2 * static_cast<std::uint64_t>(setup_.number) + 1}; }

  /// `label` comes back in on_success().
  [[nodiscard]] bmi::PostOptions labelled(std::uint32_t label) const {
    return {.user = std::uint64_t{setup_.slot} << 32U | label};
  }
  template <class Posted>
  void note_posted(const bmi::Result<Posted>& posted) {
    if (!posted) return fail(posted.error());
    ++pending_;
  }
  /// The first error stands.
  void fail(const bmi::Error& why);
  void fail_wrong_bytes(std::uint64_t message);

  void start_clock() { started_ = bmi::Clock::now(); }
  void stop_clock() { ended_ = bmi::Clock::now(); }

 private:
  virtual void post_more() = 0;
  virtual void on_success(std::uint32_t label, std::size_t size) = 0;
  [[nodiscard]] virtual bool is_complete() const = 0;

  bmi::Context& context_;
  Setup setup_;
  std::size_t pending_ = 0;
  std::optional<bmi::Error> error_;
  bmi::Clock::time_point started_;
  bmi::Clock::time_point ended_;
};

}  // namespace perf
