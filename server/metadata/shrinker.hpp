// Replaces an LMDB file that is mostly free with a compact copy, since LMDB never gives a page back.
//
// The copy is made in steps, between transactions, and rows that change behind it are copied again. Rows are copied as
// they are, so their checksums and links show the same damage afterwards. The old file is the true one until a rename,
// so a crash or a failure at any step loses only the copy.
#pragma once

#include <chrono>
#include <server/metadata/lmdb_pages.hpp>
#include <server/metadata/lmdb_store.hpp>
#include <server/metadata/reserve.hpp>
#include <set>

namespace pfs::server {

class Shrinker {
 public:
  /// Borrows both, which are those of the store that it shrinks.
  Shrinker(const LmdbOptions& options, Reserve& reserve);
  Shrinker(const Shrinker&) = delete;
  Shrinker& operator=(const Shrinker&) = delete;
  ~Shrinker();

  /// Call this before each put or erase.
  void note_change(std::string_view key);
  /// Call this about once a second, between transactions. True if it has replaced the file, so that `descriptor` is
  /// that of the old one.
  bool step(int descriptor, std::size_t page_bytes);
  /// Ends the wait after a failed try. For when only a shrink can give removals the room that they need.
  void stop_resting();

 private:
  //   idle      -> copying    most of the file is free, and the disk has room for a copy
  //   idle      -> surveying  most of the file is free, and the disk is too full
  //   surveying -> punching   it has seen every page that is in use
  //   punching  -> copying    enough free pages have gone back to the disk
  //   any       -> idle       the file is replaced, or a step fails
  enum class Stage : std::uint8_t { idle, surveying, punching, copying };

  Result<bool> advance(int descriptor, std::size_t page_bytes);
  bool is_due(std::uint64_t file_bytes);
  [[nodiscard]] bool has_room() const;
  [[nodiscard]] bool is_step_over() const;
  void stop();

  Result<void> survey(const lmdb::Pages& pages);
  Result<void> punch(int descriptor, const lmdb::Pages& pages);
  Result<bool> copy(const lmdb::Pages& pages);
  Result<void> copy_changed(const lmdb::Pages& pages, Transaction& copy);
  Result<void> copy_next(const lmdb::Pages& pages, Transaction& copy);
  Result<void> copy_row(const lmdb::Pages& pages, const lmdb::Node& node, Transaction& copy);
  Result<void> replace(int descriptor);

  const LmdbOptions& options_;
  Reserve& reserve_;
  std::string copy_path_;
  Stage stage_ = Stage::idle;

  // When to start. Times are counted in steps.
  std::uint64_t live_bytes_ = 0;
  std::uint64_t changes_ = 0;  ///< Since the last step.
  unsigned steps_mostly_free_ = 0;
  unsigned steps_to_rest_ = 0;
  unsigned steps_after_failure_ = 0;
  std::uint64_t live_bytes_at_failure_ = 0;

  // The present step.
  std::chrono::steady_clock::time_point step_ends_at_;
  std::uint64_t step_bytes_ = 0;

  std::optional<std::string> next_key_;  ///< Where the scan goes on. None once it has reached the end.
  std::vector<bool> pages_in_use_;       ///< At some time during the survey.
  lmdb::Word next_page_ = 0;             ///< To punch.
  unsigned stalled_steps_ = 0;           ///< Of the copy, since `next_key_` last moved.
  std::unique_ptr<Store> copy_;
  std::set<std::string, std::less<>> changed_;  ///< Since the scan passed them.
};

}  // namespace pfs::server
