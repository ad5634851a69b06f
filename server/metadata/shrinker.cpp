#include "shrinker.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <protocol/fail.hpp>
#include <rpc/guard.hpp>

#include "free_list.hpp"

namespace pfs::server {
namespace {

/// A step ends at whichever comes first. Its commit then has that much to write.
constexpr std::chrono::milliseconds shrink_step_time{50};
constexpr std::uint64_t shrink_step_bytes = std::uint64_t{16} << 20U;
/// Less than this is not worth a copy.
constexpr std::uint64_t min_shrink_bytes = std::uint64_t{1} << 20U;
/// With more changes than this between two steps, the free pages may soon be needed, or be joined by more. The file
/// must then stay mostly free for so many steps.
constexpr std::uint64_t max_quiet_changes = 1000;
constexpr unsigned steps_when_busy = 300;
constexpr unsigned steps_after_success = 3;
constexpr unsigned min_steps_after_failure = 2;
constexpr unsigned max_steps_after_failure = 1024;
/// A copy that falls so far behind is given up.
constexpr std::size_t max_changed_keys = 100'000;
/// So is one that spends so many steps in a row on rows that have changed.
constexpr unsigned max_stalled_steps = 60;
/// No record is so long. Damage can claim any size.
constexpr std::size_t max_copied_value_bytes = std::size_t{16} << 20U;

std::string compact_name(const LmdbOptions& options) { return options.file + ".compact"; }

}  // namespace

Shrinker::Shrinker(const LmdbOptions& options, Reserve& reserve)
    : options_(options), reserve_(reserve), copy_path_(options.folder + "/" + compact_name(options)) {
  if (access(copy_path_.c_str(), F_OK) == 0) unlink(copy_path_.c_str());  // A crash has left it.
}

Shrinker::~Shrinker() { stop(); }

void Shrinker::note_change(std::string_view key) {
  ++changes_;
  const bool is_copied = stage_ == Stage::copying && (!next_key_ || key < *next_key_);
  if (is_copied && changed_.size() <= max_changed_keys) changed_.emplace(key);
}

bool Shrinker::step(int descriptor, std::size_t page_bytes) {
  step_ends_at_ = std::chrono::steady_clock::now() + shrink_step_time;
  step_bytes_ = 0;
  const auto has_replaced = rpc::catching([&] { return advance(descriptor, page_bytes); });
  changes_ = 0;
  if (has_replaced && !*has_replaced) return false;
  stop();
  steps_after_failure_ =
      has_replaced ? 0 : std::clamp(2 * steps_after_failure_, min_steps_after_failure, max_steps_after_failure);
  live_bytes_at_failure_ = has_replaced ? 0 : live_bytes_;
  steps_to_rest_ = has_replaced ? steps_after_success : steps_after_failure_;
  return static_cast<bool>(has_replaced);
}

void Shrinker::stop_resting() {
  live_bytes_at_failure_ = 0;
  steps_to_rest_ = steps_after_failure_ = 0;
}

Result<bool> Shrinker::advance(int descriptor, std::size_t page_bytes) {
  const auto pages = lmdb::Pages::open(descriptor, page_bytes);
  TRY(pages);
  const lmdb::TreeHeader& table = pages->meta().main_table;
  live_bytes_ = (table.branch_pages + table.leaf_pages + table.overflow_pages) * page_bytes;
  if (stage_ == Stage::idle) {
    if (!is_due((pages->meta().last_page + 1) * page_bytes)) return false;
    reserve_.refill();
    stage_ = has_room() ? Stage::copying : Stage::surveying;
    next_key_ = "";
  }
  if (stage_ == Stage::surveying) TRY(survey(*pages));
  if (stage_ == Stage::punching) TRY(punch(descriptor, *pages));
  if (stage_ != Stage::copying) return false;
  auto is_whole = copy(*pages);
  if (is_whole && *is_whole) TRY(replace(descriptor));
  return is_whole;
}

bool Shrinker::is_due(std::uint64_t file_bytes) {
  const bool is_mostly_free = file_bytes > live_bytes_ + std::max(live_bytes_, min_shrink_bytes);
  steps_mostly_free_ = is_mostly_free ? steps_mostly_free_ + 1 : 0;
  if (live_bytes_ < live_bytes_at_failure_ / 2) stop_resting();  // What has failed may well work now.
  if (steps_to_rest_ > 0) {
    --steps_to_rest_;
    return false;
  }
  return is_mostly_free && (changes_ <= max_quiet_changes || steps_mostly_free_ >= steps_when_busy);
}

// The copy needs some pages of its own to be free, as any LMDB file does.
bool Shrinker::has_room() const {
  return reserve_.available_bytes() >= live_bytes_ + live_bytes_ / 8 + min_shrink_bytes / 4;
}

bool Shrinker::is_step_over() const {
  return step_bytes_ >= shrink_step_bytes || (step_bytes_ > 0 && std::chrono::steady_clock::now() >= step_ends_at_);
}

void Shrinker::stop() {
  if (stage_ == Stage::copying) unlink(copy_path_.c_str());
  stage_ = Stage::idle;
  steps_mostly_free_ = 0;
  next_page_ = 0;
  stalled_steps_ = 0;
  copy_.reset();
  changed_.clear();
  pages_in_use_ = std::vector<bool>();
}

// ---- Making room ----

// The list of free pages has no checksum, and punching a page that it names wrongly would destroy that. A page that is
// in use from the survey's start until it is punched is one that the survey has seen.
Result<void> Shrinker::survey(const lmdb::Pages& pages) {
  const auto note_page = [this](lmdb::Word page) {
    if (page >= pages_in_use_.size()) pages_in_use_.resize(page + 1);
    pages_in_use_[page] = true;
  };
  const std::string first = next_key_.value_or("");
  const auto note_row = [&](const lmdb::Node& node) -> Result<bool> {
    if (is_step_over()) {
      next_key_ = node.key;
      return false;
    }
    ++step_bytes_;
    if (!node.overflows()) return true;
    const auto run = pages.find_overflow(node);
    TRY(run);
    for (lmdb::Word page = run->first; page < run->first + run->count; ++page) note_page(page);
    return true;
  };
  const auto has_ended = pages.scan(first, note_row, note_page);
  TRY(has_ended);
  if (*has_ended) stage_ = Stage::punching;
  return {};
}

// A removal could count on the free pages so far. So the reserve gets their room first, and takes their place.
Result<void> Shrinker::punch(int descriptor, const lmdb::Pages& pages) {
  const auto listed = lmdb::list_free_pages(pages);
  TRY(listed);
  // LMDB falls back on the commit before the last, which may use these pages, if the last has not reached the disk.
  if (options_.sync && fdatasync(descriptor) != 0) return fail_errno(errno, "cannot sync the namespace");
  const auto is_free = [this](lmdb::Word page) { return page >= pages_in_use_.size() || !pages_in_use_[page]; };
  step_ends_at_ = std::chrono::steady_clock::now() + shrink_step_time;
  for (auto next = std::ranges::lower_bound(*listed, next_page_); !has_room();) {
    if (is_step_over()) return {};
    next = std::find_if(next, listed->end(), is_free);
    if (next == listed->end()) return Error{Errc::no_space, "there is no room for a copy of the namespace"};
    const lmdb::Word first = *next;
    const lmdb::Word limit = first + 4 * shrink_step_bytes / pages.page_bytes();
    for (next_page_ = first; next != listed->end() && *next == next_page_ && is_free(*next) && *next < limit; ++next) {
      ++next_page_;
    }
    const auto offset = static_cast<off_t>(first * pages.page_bytes());
    const auto bytes = static_cast<off_t>((next_page_ - first) * pages.page_bytes());
    if (fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes) != 0) {
      return fail_errno(errno, "cannot free pages of the namespace");
    }
    ++step_bytes_;
    reserve_.refill();
  }
  stage_ = Stage::copying;
  next_key_ = "";
  return {};
}

// ---- Copying ----

/// Whether the copy has all that the file has.
Result<bool> Shrinker::copy(const lmdb::Pages& pages) {
  if (changed_.size() > max_changed_keys || stalled_steps_ >= max_stalled_steps) {
    return Error{Errc::busy, "the namespace changes too fast to be copied"};
  }
  if (!copy_) {
    unlink(copy_path_.c_str());
    auto opened =
        open_lmdb_store({options_.folder, compact_name(options_), options_.sync, IfMissing::create, "", true});
    TRY(opened);
    copy_ = *std::move(opened);
  }
  std::uint64_t rows = 0;
  const auto copy_some = [&](Transaction& copy) -> Result<void> {
    TRY(copy_changed(pages, copy));
    TRY(copy_next(pages, copy));
    rows = copy.count_rows();
    return {};
  };
  const std::optional<std::string> key_before = next_key_;
  TRY(copy_->transact(Store::Mode::remove, copy_some));
  stalled_steps_ = next_key_ == key_before ? stalled_steps_ + 1 : 0;
  if (next_key_ || !changed_.empty()) return false;
  if (rows != pages.meta().main_table.rows) return Error{Errc::damaged, "the namespace has lost rows"};
  return true;
}

Result<void> Shrinker::copy_changed(const lmdb::Pages& pages, Transaction& copy) {
  while (!changed_.empty() && !is_step_over()) {
    const std::string key = std::move(changed_.extract(changed_.begin()).value());
    copy.erase(key);
    step_bytes_ += pages.page_bytes();  // It may be alone on the page that it changes.
    const auto copy_if_there = [&](const lmdb::Node& node) -> Result<bool> {
      if (node.key == key) TRY(copy_row(pages, node, copy));
      return false;
    };
    TRY(pages.scan(key, copy_if_there));
  }
  return {};
}

Result<void> Shrinker::copy_next(const lmdb::Pages& pages, Transaction& copy) {
  if (!next_key_) return {};
  const std::string first = *next_key_;
  const auto has_ended = pages.scan(first, [&](const lmdb::Node& node) -> Result<bool> {
    if (is_step_over()) {
      next_key_ = node.key;
      return false;
    }
    TRY(copy_row(pages, node, copy));
    return true;
  });
  TRY(has_ended);
  if (*has_ended) next_key_.reset();
  return {};
}

Result<void> Shrinker::copy_row(const lmdb::Pages& pages, const lmdb::Node& node, Transaction& copy) {
  if (node.key.empty() || node.header.value_bytes > max_copied_value_bytes) {
    return Error{Errc::damaged, "a row of the namespace is malformed"};
  }
  std::string room;
  const auto value = pages.read_value(node, room);
  TRY(value);
  copy.put(node.key, *value);
  step_bytes_ += node.key.size() + value->size();
  return {};
}

// The store syncs the folder before its next write. Until then the two files hold the same rows.
Result<void> Shrinker::replace(int descriptor) {
  const std::string path = options_.folder + "/" + options_.file;
  struct stat named{};
  struct stat open{};
  if (lstat(path.c_str(), &named) != 0 || fstat(descriptor, &open) != 0) return fail_errno(errno, "{}", path);
  // It may be a link to another disk, or an administrator may be putting a backup in its place.
  if (named.st_dev != open.st_dev || named.st_ino != open.st_ino) return fail(Errc::changed, "{} has moved", path);
  copy_.reset();
  std::ignore = chown(copy_path_.c_str(), open.st_uid, open.st_gid);
  std::ignore = chmod(copy_path_.c_str(), open.st_mode & ACCESSPERMS);
  if (rename(copy_path_.c_str(), path.c_str()) != 0) return fail_errno(errno, "cannot replace {}", path);
  return {};
}

}  // namespace pfs::server
