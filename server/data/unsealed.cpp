#include "unsealed.hpp"

#include <rpc/guard.hpp>

namespace pfs::server {
namespace {

constexpr std::uint64_t writeback_bytes = std::uint64_t{8} << 20U;
/// How many writes may wait for one that they overtook.
constexpr std::size_t max_runs_ahead = 4096;

}  // namespace

Error upload_lost() { return {Errc::upload_lost, "it restarted or lost sight of this client during the upload"}; }

Result<bool> Unsealed::begin_write(const protocol::Write& request) {
  const std::uint64_t first = request.first_block;
  const std::uint64_t end = first + blocks_of(request);
  const auto meets = [&](const Runs& runs) {
    const auto after = runs.lower_bound(end);
    return after != runs.begin() && std::prev(after)->second > first;
  };
  const std::scoped_lock lock(mutex_);
  if (failure_) return *failure_;
  if (blocks_ < request.confirmed_blocks) return upload_lost();
  if (meets(runs_under_way_)) return Error{Errc::again, "an earlier try at this write is still under way"};
  // If it is not a true repeat, the seal finds the digest wrong.
  if (first < next_block_ || meets(runs_ahead_)) return false;
  if (runs_ahead_.size() >= max_runs_ahead) return Error{Errc::limit, "too many writes are out of order"};
  runs_under_way_.emplace(first, end);
  return true;
}

Result<void> Unsealed::write(const protocol::Write& request, std::uint64_t digest,
                             const std::function<void()>& on_started) {
  const auto is_new = begin_write(request);
  TRY(is_new);
  if (!*is_new) return {};
  const ConstBytes slots = request.slots.bytes;
  const std::uint64_t offset = request.first_block * protocol::slot_bytes;
  auto written = rpc::catching([&] { return file_->write_overlapped(offset, slots, on_started); });

  std::unique_lock lock(mutex_);
  auto run = runs_under_way_.extract(request.first_block);
  if (!written) {
    failure_ = out_of_memory();  // This stands if the copy throws. The file may hold any part of the write.
    failure_ = written.error();
    return written;
  }
  blocks_ += blocks_of(request);
  runs_ahead_.insert(std::move(run));
  while (const auto joined = runs_ahead_.extract(next_block_)) next_block_ = joined.mapped();
  digest_ += digest;
  end_ = std::max(end_, offset + slots.size());
  bytes_ += slots.size();
  const bool is_writeback_due = bytes_ % writeback_bytes < slots.size();
  lock.unlock();
  if (is_writeback_due) file_->start_writeback();
  return {};
}

bool Unsealed::is_being_written() const {
  const std::scoped_lock lock(mutex_);
  return !runs_under_way_.empty();
}

Result<void> Unsealed::sync_whole(const protocol::Seal& request) {
  std::unique_lock lock(mutex_);
  if (failure_) return *failure_;
  const std::uint64_t length = protocol::with_checksums(request.data_bytes);
  if (bytes_ < length) return upload_lost();
  if (bytes_ != length || end_ != length || digest_ != request.digest) {
    return Error{Errc::damaged, "its object does not match the length and digest that the client sent"};
  }
  lock.unlock();
  return file_->sync();
}

}  // namespace pfs::server
