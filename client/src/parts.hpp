// A long range of a file, cut into parts that several threads take in turn.
#pragma once

#include "connection.hpp"

namespace pfs::client {

class Parts {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  /// What one thread does: it calls next() until that gives nothing. `is_caller` is set on the thread that calls run().
  using Work = std::function<Result<void>(bool is_caller)>;

  /// Takes as many helpers as the range can keep busy, if the client has them to spare. `progress` is borrowed.
  Parts(Connection& connection, Range whole, const Progress& progress);
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() { connection_.transfers().return_helpers(helpers_); }

  /// With the caller's.
  [[nodiscard]] std::size_t threads() const { return helpers_ + 1; }
  /// Returns when every thread has ended, with the first error. It passes on the first exception likewise.
  Result<void> run(const Work& work);

  // For the threads.

  /// Nothing once all are taken, or a thread has failed.
  [[nodiscard]] std::optional<Range> next();
  /// Counts bytes as done. It fails once another thread has, so that this one ends too.
  Result<void> advance(std::uint64_t bytes, bool is_caller);

 private:
  void perform(const Work& work, bool is_caller) noexcept;
  void report();

  Connection& connection_;
  Range whole_;
  const Progress& progress_;
  std::size_t helpers_;
  std::uint64_t part_bytes_;
  std::atomic<std::uint64_t> parts_taken_ = 0;
  std::atomic<std::uint64_t> unreported_bytes_ = 0;
  std::atomic<bool> has_failed_ = false;
  // Only the thread that sets `has_failed_` writes these.
  std::optional<Error> error_;
  std::exception_ptr exception_;
};

}  // namespace pfs::client
