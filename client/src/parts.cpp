#include "parts.hpp"

#include "write_stream.hpp"

namespace pfs::client {
namespace {

/// Parts are multiples of this. A thread with less to do would spend much of its time on connecting.
constexpr std::uint64_t part_unit_bytes = std::uint64_t{16} << 20U;

std::size_t helpers_for(Connection& connection, std::uint64_t bytes) {
  const std::uint64_t units = bytes / part_unit_bytes;
  return units < 2 ? 0 : connection.transfers().take_helpers(std::min<std::uint64_t>(units - 1, max_threads));
}

std::uint64_t part_size(std::uint64_t bytes, std::size_t threads) {
  return std::clamp(bytes / threads / part_unit_bytes * part_unit_bytes, part_unit_bytes, max_segment_bytes);
}

}  // namespace

Parts::Parts(Connection& connection, Range whole, const Progress& progress)
    : connection_(connection),
      whole_(whole),
      progress_(progress),
      helpers_(helpers_for(connection, whole.size)),
      part_bytes_(part_size(whole.size, helpers_ + 1)) {}

Result<void> Parts::run(const Work& work) {
  std::vector<std::unique_ptr<rpc::Thread>> threads;
  threads.reserve(helpers_);
  // The threads that could be had do it all.
  rpc::attempt([&] {
    while (threads.size() < helpers_) threads.push_back(connection_.runtime().start([&] { perform(work, false); }));
  });
  perform(work, true);
  threads.clear();
  if (exception_) std::rethrow_exception(exception_);
  if (error_) return *error_;
  report();
  return {};
}

void Parts::perform(const Work& work, bool is_caller) noexcept try {
  auto outcome = work(is_caller);
  if (outcome) return;
  Error error = outcome.error();
  if (!has_failed_.exchange(true)) error_ = std::move(error);
} catch (...) {
  if (!has_failed_.exchange(true)) exception_ = std::current_exception();
}

std::optional<Parts::Range> Parts::next() {
  const std::uint64_t start = parts_taken_++ * part_bytes_;
  if (has_failed_ || start >= whole_.size) return std::nullopt;
  return Range{whole_.offset + start, std::min(part_bytes_, whole_.size - start)};
}

Result<void> Parts::advance(std::uint64_t bytes, bool is_caller) {
  if (has_failed_) return Error{Errc::cancelled, "interrupted"};
  unreported_bytes_ += bytes;
  if (is_caller) report();
  return {};
}

void Parts::report() {
  const std::uint64_t bytes = unreported_bytes_.exchange(0);
  if (progress_ && bytes > 0) progress_(bytes);
}

}  // namespace pfs::client
