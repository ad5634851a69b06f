#include "row_copier.hpp"

namespace pfs::server {
namespace {

constexpr std::size_t rows_per_batch = 8192;
constexpr std::size_t bytes_per_batch = std::size_t{4} << 20U;
constexpr std::size_t max_changed_rows = 1'000'000;
/// Then clients wait for whatever is left.
constexpr std::size_t max_catch_up_steps = 16;

}  // namespace

RowCopier::RowCopier(Keeper& keeper, Store& target) : keeper_(keeper), target_(target) {
  keeper.access().names.on_change = [this](std::string_view key) {
    is_overrun_ = is_overrun_ || changed_.size() >= max_changed_rows;
    if (!is_overrun_ && (!next_key_ || key < *next_key_)) changed_.emplace(key);
  };
}

RowCopier::~RowCopier() { keeper_.access().names.on_change = nullptr; }

Result<RowCopier::Batch> RowCopier::read(Namespace& names) {
  TRY(names.check_current());
  if (names.staleness()) return *names.staleness();
  if (is_overrun_)
    return Error{Errc::limit, "the namespace changes faster than it can be copied; try again when it is less busy"};
  Batch batch;
  std::size_t changed_rows = 0;
  std::optional<std::string> next_key;
  TRY(names.store().transact(Store::Mode::read, [&](Transaction& source) -> Result<void> {
    batch.clear();
    std::size_t bytes = 0;
    const auto has_room = [&](std::size_t batches) {
      return batch.size() < batches * rows_per_batch && bytes < batches * bytes_per_batch;
    };
    for (auto key = changed_.begin(); key != changed_.end() && has_room(1); ++key) {
      const auto value = source.get(*key);
      batch.emplace_back(*key, value);
      bytes += value.value_or("").size();
    }
    changed_rows = batch.size();
    next_key = next_key_;
    if (!next_key) return source.status();
    std::optional<Row> row = source.seek(*next_key).at_or_after;
    for (; row && has_room(changed_rows > 0 ? 2 : 1); row = source.next()) {
      if (row->key < *next_key || row->value.size() > 2 * protocol::buffer_bytes)
        return namespace_is_damaged("its rows cannot be read in order");
      batch.emplace_back(row->key, row->value);
      bytes += row->value.size();
      next_key = std::string(row->key) + '\0';
    }
    if (!row) next_key.reset();
    return source.status();
  }));
  changed_.erase(changed_.begin(), std::next(changed_.begin(), static_cast<std::ptrdiff_t>(changed_rows)));
  next_key_ = std::move(next_key);
  return batch;
}

Result<void> RowCopier::write(const Batch& batch) {
  return target_.transact(Store::Mode::write, [&](Transaction& target) {
    for (const auto& [key, value] : batch) {
      if (value) {
        target.put(key, *value);
      } else {
        target.erase(key);
      }
    }
    return target.status();
  });
}

Result<bool> RowCopier::step() {
  const auto batch = read(keeper_.access().names);
  TRY(batch);
  TRY(write(*batch));
  const Keeper::Access keeper = keeper_.access();
  if (next_key_) return false;
  if (changed_.size() < rows_per_batch) return true;
  ++steps_since_end_;
  return steps_since_end_ > max_catch_up_steps;
}

// A commit that is in doubt is settled first, or the two stores could each keep another outcome.
Result<void> RowCopier::finish(Namespace& names) {
  if (names.staleness()) return *names.staleness();
  TRY(names.settle());
  do {
    const auto batch = read(names);
    TRY(batch);
    TRY(write(*batch));
  } while (!changed_.empty());
  return {};
}

}  // namespace pfs::server
