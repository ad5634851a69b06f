// What a run has done, what has gone wrong, and whether it is to go on. It owns stderr.
#pragma once

#include <atomic>
#include <mutex>
#include <pfs/client.hpp>
#include <protocol/program.hpp>
#include <set>

namespace pfs::cp {

/// Safe from any thread.
class Tally {
 public:
  explicit Tally(const base::Program& program) : program_(program), log_(program.log_sink()) {}

  /// Stopping interrupts `client`. Call this before any other thread or a signal handler uses the tally.
  void watch(Client& client) { watched_.push_back(&client); }
  /// Safe from a signal handler too.
  void stop();
  [[nodiscard]] bool is_stopped() const { return stopped_; }
  /// Errc::cancelled, once stopped.
  [[nodiscard]] Result<void> may_go_on() const;

  void count_file(std::uint64_t size) {
    ++files;
    bytes += size;
  }
  /// Reports the error. One that ends the run stops it, and is the last that is reported. Of the files that
  /// need a lost server, only the first are named, unless the run is verbose.
  void fail(const Error& error);
  void note(const Result<void>& outcome) {
    if (!outcome) fail(outcome.error());
  }
  /// Reports the errors among `results`, and returns the rest.
  template <class T>
  std::vector<T> sift(std::vector<Result<T>> results) {
    std::vector<T> values;
    values.reserve(results.size());
    for (Result<T>& result : results) {
      if (result) {
        values.push_back(std::move(*result));
      } else {
        fail(result.error());
      }
    }
    return values;
  }
  [[nodiscard]] base::Exit status() const;

  void log(bmi::LogLevel level, std::string_view line);
  void say(std::string_view line);
  /// Says that `what` is not kept, for the first file that this befalls.
  void warn_of_loss(std::string_view what, const Error& first);
  /// Says how many failures have not been reported.
  void sum_up();
  /// Keeps `line` at the foot of the terminal, until another replaces it.
  void show(const std::string& line);

  /// The clients' rails that have carried anything, with all their bytes in `bytes_sent`.
  [[nodiscard]] std::vector<bmi::RailCounters> rails() const;

  std::atomic<std::uint64_t> files = 0;  ///< Whole, and under their names.
  std::atomic<std::uint64_t> bytes = 0;  ///< Of those files.
  std::atomic<std::uint64_t> failures = 0;
  std::atomic<std::uint64_t> moved_bytes = 0;    ///< Of files in flight too.
  std::atomic<std::uint64_t> skipped_bytes = 0;  ///< Of files that were up to date, or failed.
  std::atomic<bool> has_made_directories = false;

 private:
  void clear_line();

  const base::Program& program_;
  bmi::LogSink log_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> misused_ = false;
  std::vector<Client*> watched_;
  std::mutex mutex_;
  bool line_is_shown_ = false;
  std::uint64_t unavailable_files_ = 0;
  std::set<std::string, std::less<>> losses_;
};

}  // namespace pfs::cp
