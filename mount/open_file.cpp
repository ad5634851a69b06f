#include "open_file.hpp"

#include <protocol/fail.hpp>

namespace pfs::mount {
namespace {

using namespace std::chrono_literals;
using Interval = boost::icl::interval<std::uint64_t>;

constexpr std::size_t mib = std::size_t{1} << 20U;
/// Past this for all files, a write commits its own file before it returns.
constexpr std::size_t max_gathered_bytes = 192 * mib;
/// A File commits by itself before it holds more than this.
constexpr std::size_t max_stream_bytes = 48 * mib;
constexpr std::size_t max_appended_bytes = 8 * mib;
/// With more gathered ranges than this, a read waits for a commit if it lies anywhere among them.
constexpr std::size_t max_gathered_ranges = 4096;
constexpr Clock::duration longest_pause = 1s;
constexpr Clock::duration longest_gathering = 5s;

/// It leaves room in the client's lease for the segments that are being written.
constexpr std::size_t max_holds = 30'000;

constexpr std::size_t max_readers_per_file = 16;
/// For all files. Each may hold read-ahead, and a stretch of a map.
constexpr std::size_t max_idle_readers = 64;
/// A read that meets a change of this host's locks goes again.
constexpr int max_read_tries = 8;

// The kernel asks for whole pages, and a File asks the keeper whenever a read goes past the end.
Result<std::size_t> read_to_known_end(File& file, std::uint64_t offset, bmi::Bytes room) {
  const std::uint64_t size = file.last_size();
  if (offset >= size || size - offset >= room.size()) return file.read(offset, room);
  const auto count = file.read(offset, room.first(size - offset));
  return count && file.last_size() > size ? file.read(offset, room) : count;
}

}  // namespace

Result<void> Holdings::check_room() const {
  return holds < max_holds ? Result<void>()
                           : fail(Errc::limit, "a mount has at most {} files open or locked", max_holds);
}

OpenFile::OpenFile(File anchor, InodeCache& cache, Holdings& holdings, const bmi::LogSink& log)
    : cache_(cache),
      holdings_(holdings),
      log_(log),
      id_(anchor.last_stat().id),
      anchor_(std::move(anchor)),
      pages_version_(cache.exchange_pages(id_, std::nullopt)) {
  ++holdings_.holds;
}

OpenFile::~OpenFile() {
  holdings_.holds -= has_been_locked_ ? 2 : 1;
  set_cost(0);
  end_readers();
}

// ---- Handles ----

bool OpenFile::add_handle(HandleId handle, File opened, Access access) {
  const std::uint64_t version = opened.last_stat().version;
  note_latest_version(version);
  std::unique_lock lock(mutex_);
  if (under_locks_) {  // If those have been lost unnoticed, that must not fail this handle too.
    lock.unlock();
    (void)with_reader(HandleId::none, 0, 0, [](File& file) { return file.stat(); });
    lock.lock();
  }
  handles_.emplace(handle, Handle{{version, edits_}, access});
  const bool may_keep_pages = pages_version_ == version_;
  const bool is_usable = access.will_read && !under_locks_ && version == version_ && edits_ == 0;
  const std::uint64_t generation = generation_;
  lock.unlock();
  if (is_usable) put_back({std::move(opened), generation});
  return may_keep_pages;
}

// The kernel drops the pages after our answer to an open, so only a later call on that handle shows that it has.
void OpenFile::vouch_for_pages(const Handle& handle) {
  const bool is_newer = pages_version_ < handle.at_open.version;
  if (is_newer && handle.at_open.edits == edits_) pages_version_ = handle.at_open.version;
}

void OpenFile::remove_handle(HandleId handle) {
  std::unique_lock lock(mutex_);
  const bool needs_turn = handles_.at(handle).has_gathered || !locks_.is_empty();
  lock.unlock();
  Turn turn(turn_, std::defer_lock);
  if (needs_turn) {
    turn.lock();
    (void)commit(turn);
  }
  lock.lock();
  vouch_for_pages(handles_.extract(handle).mapped());
  if (handles_.empty()) cache_.exchange_pages(id_, pages_version_);
  LockTable left = locks_;
  lock.unlock();
  if (turn && left.remove(handle)) (void)reduce_locks(std::move(left));
}

Result<void> OpenFile::check(HandleId handle, bool is_change) {
  if (handle == HandleId::none) return {};
  const std::scoped_lock lock(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return Error{Errc::cancelled, "it has been closed"};
  const Handle& state = found->second;
  return state.failure && (is_change || state.has_lost_locks) ? *state.failure : Result<void>();
}

bool OpenFile::is_direct(HandleId handle) {
  const std::scoped_lock lock(mutex_);
  const auto found = handles_.find(handle);
  return found != handles_.end() && found->second.access.is_direct;
}

std::optional<OpenFile::PageMark> OpenFile::stale_pages(HandleId handle) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = handles_.find(handle); found != handles_.end()) vouch_for_pages(found->second);
  return pages_version_ == version_ ? std::nullopt : std::optional(PageMark{version_, edits_});
}

void OpenFile::note_pages_dropped(PageMark mark) {
  const std::scoped_lock lock(mutex_);
  vouch_for_pages({mark});
}

// ---- Reading ----

void OpenFile::end_readers() {
  ++generation_;
  holdings_.idle_readers -= readers_.size();
  readers_.clear();
}

void OpenFile::note_version(std::uint64_t version) {
  const std::scoped_lock lock(mutex_);
  if (version <= version_) return;
  version_ = version;
  end_readers();
}

// A restore can set it back. If another answer has merely overtaken this one, that costs only the pages.
void OpenFile::note_latest_version(std::uint64_t version) {
  note_version(version);
  const std::scoped_lock lock(mutex_);
  if (version >= version_) return;
  version_ = told_version_ = version;
  ++edits_;
  pages_version_.reset();
  end_readers();
}

bool OpenFile::note_status(const Entry& entry, Pages pages) {
  note_version(entry.version);
  const std::scoped_lock lock(mutex_);
  if (entry.version < told_version_) return false;
  const bool is_new = std::exchange(told_version_, entry.version) != entry.version;
  const bool is_hidden = std::exchange(told_time_, entry.attributes.modified) == entry.attributes.modified;
  return is_new && (is_hidden || pages == Pages::stay) &&
         std::ranges::any_of(handles_, [](const auto& each) { return each.second.access.may_read; });
}

std::uint64_t OpenFile::version() {
  const std::scoped_lock lock(mutex_);
  return version_;
}

// Each stream of reads keeps to the reader that has read ahead for it.
Result<OpenFile::Reader> OpenFile::take_reader(std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  auto chosen = std::ranges::find(readers_, offset, &Reader::next_offset);
  if (chosen == readers_.end()) chosen = std::ranges::find(readers_, false, &Reader::is_streaming);
  if (chosen == readers_.end() && readers_.size() >= max_readers_per_file) chosen = readers_.begin();
  if (chosen == readers_.end()) {
    auto fresh = (under_locks_ ? *under_locks_ : anchor_).duplicate();
    TRY(fresh);
    return Reader{*std::move(fresh), generation_};
  }
  Reader reader = std::move(*chosen);
  readers_.erase(chosen);
  --holdings_.idle_readers;
  return reader;
}

void OpenFile::put_back(Reader reader) {
  const std::scoped_lock lock(mutex_);
  if (reader.generation != generation_ || readers_.size() >= max_readers_per_file) return;
  if (holdings_.idle_readers >= max_idle_readers) return;
  reader.used_at = Clock::now();
  readers_.push_back(std::move(reader));
  ++holdings_.idle_readers;
}

template <class Step>
std::invoke_result_t<Step, File&> OpenFile::with_reader(HandleId handle, std::uint64_t offset, std::uint64_t end,
                                                        const Step& step) {
  for (int tries = 1;; ++tries) {
    TRY(check(handle, false));
    auto reader = take_reader(offset);
    TRY(reader);
    auto outcome = step(reader->file);
    if (outcome) {
      note_version(reader->file.last_version());
      reader->is_streaming = reader->next_offset == offset && offset > 0;
      reader->next_offset = end;
      put_back(*std::move(reader));
      return outcome;
    }
    if (outcome.error().code != Errc::lock_lost || tries == max_read_tries) return outcome;
    const Turn turn(turn_);
    std::unique_lock lock(mutex_);
    const bool is_current = reader->generation == generation_;
    lock.unlock();
    if (is_current) lose_locks(outcome.error());
  }
}

bool OpenFile::has_gathered_in(std::uint64_t start, std::uint64_t end) {
  const std::scoped_lock lock(mutex_);
  return has_appends_ || boost::icl::intersects(gathered_, Interval::right_open(start, end));
}

Result<std::size_t> OpenFile::read(HandleId handle, std::uint64_t offset, bmi::Bytes room) {
  const std::uint64_t end = offset + room.size();
  const auto read_now = [&] {
    return with_reader(handle, offset, end, [&](File& file) { return read_to_known_end(file, offset, room); });
  };
  if (has_gathered_in(offset, end)) commit();
  const bool has_writes_beyond = has_gathered_in(end, UINT64_MAX);
  auto count = read_now();
  if (!count || *count == room.size() || !has_writes_beyond) return count;
  commit();  // The file ends where it does only because those are not part of it yet.
  return read_now();
}

Result<std::uint64_t> OpenFile::seek(HandleId handle, std::uint64_t offset, Seek wanted) {
  commit();
  return with_reader(handle, 0, 0, [&](File& file) -> Result<std::uint64_t> {
    auto found = file.seek(offset, wanted);
    const std::uint64_t size = file.last_size();
    if (!found || (offset < size && (wanted == Seek::hole || *found < size))) return found;
    return UINT64_MAX;
  });
}

// ---- Writing ----

Result<File*> OpenFile::writer() {
  if (!writer_) {
    const std::scoped_lock lock(mutex_);
    auto fresh = (under_locks_ ? *under_locks_ : anchor_).duplicate();
    TRY(fresh);
    writer_.emplace(*std::move(fresh));
  }
  return &*writer_;
}

void OpenFile::set_cost(std::size_t bytes) { holdings_.gathered_bytes += bytes - std::exchange(cost_, bytes); }

Result<void> OpenFile::gather(std::optional<std::uint64_t> offset, bmi::ConstBytes data) try {
  last_gathered_at_ = Clock::now();
  if (gathered_bytes_ == 0) first_gathered_at_ = last_gathered_at_;
  gathered_bytes_ += data.size();
  // A large segment takes whole buffers, and a vector up to twice what it holds.
  const bool is_doubled = !offset || gathered_bytes_ <= max_inline_bytes;
  set_cost(is_doubled ? 2 * gathered_bytes_ : std::min(gathered_bytes_, max_stream_bytes) + mib);
  if (offset) return writer_->write(*offset, data);
  appended_.insert(appended_.end(), data.begin(), data.end());
  return {};
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

Result<void> OpenFile::write(HandleId handle, std::optional<std::uint64_t> offset, bmi::ConstBytes data) {
  if (data.empty()) return {};
  const Turn turn(turn_);
  if (offset.has_value() != appended_.empty()) (void)commit(turn);
  TRY(check(handle, true));
  TRY(writer());
  {
    const std::scoped_lock lock(mutex_);
    if (offset) gathered_.add(Interval::right_open(*offset, *offset + data.size()));
    if (gathered_.iterative_size() > max_gathered_ranges) gathered_.add(boost::icl::hull(gathered_));
    has_appends_ = !offset;
    if (const auto found = handles_.find(handle); found != handles_.end()) found->second.has_gathered = true;
    ++edits_;
    pages_version_.reset();
  }
  if (auto gathered = gather(offset, data); !gathered) {
    end_gathering(gathered);
    return gathered;
  }
  const bool is_due = holdings_.gathered_bytes > max_gathered_bytes || appended_.size() >= max_appended_bytes ||
                      last_gathered_at_ - first_gathered_at_ > longest_gathering;
  return is_due ? commit(turn) : Result<void>();
}

Result<void> OpenFile::commit(const Turn& /*turn*/) {
  if (gathered_bytes_ == 0) return {};
  Result<void> outcome = writer_->sync();
  if (!appended_.empty()) {
    const auto offset = writer_->append(appended_);
    if (!offset) outcome = offset.error();
  }
  end_gathering(outcome);
  return outcome;
}

void OpenFile::end_gathering(const Result<void>& outcome) {
  if (appended_.empty() && outcome) {
    cache_.note_change(id_, Clock::now());
  } else {
    cache_.expire(id_, Clock::now());
  }
  writer_.reset();
  appended_ = std::vector<std::byte>();
  gathered_bytes_ = 0;
  set_cost(0);
  if (!outcome && outcome.error().code == Errc::lock_lost) lose_locks(outcome.error());
  const std::scoped_lock lock(mutex_);
  for (auto& [id, handle] : handles_) {
    const bool is_author = std::exchange(handle.has_gathered, false);
    if (!outcome && !handle.failure) (is_author ? handle.failure : handle.others_loss) = outcome.error();
  }
  gathered_.clear();
  has_appends_ = false;
  ++edits_;
  pages_version_.reset();
  end_readers();
  if (!outcome) log_(bmi::LogLevel::warning, "writes were lost: " + outcome.error().message);
}

bool OpenFile::has_gathered() {
  const std::scoped_lock lock(mutex_);
  return has_appends_ || !gathered_.empty();
}

bool OpenFile::has_appends() {
  const std::scoped_lock lock(mutex_);
  return has_appends_;
}

void OpenFile::commit() {
  if (has_gathered()) (void)commit(Turn(turn_));
}

Result<void> OpenFile::sync(HandleId handle) {
  commit();
  TRY(check(handle, true));
  const std::scoped_lock lock(mutex_);
  const auto found = handles_.find(handle);
  const auto loss = found != handles_.end() ? std::exchange(found->second.others_loss, std::nullopt) : std::nullopt;
  return loss ? *loss : Result<void>();
}

// The kernel writes mapped pages back through any handle that could have mapped them.
Result<void> OpenFile::close(HandleId handle) {
  std::unique_lock lock(mutex_);
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return {};
  found->second.has_been_closed = true;
  if (!found->second.access.may_write) return {};
  lock.unlock();
  return sync(handle);
}

Result<void> OpenFile::edit(HandleId handle, const std::function<Result<void>(File&)>& step) {
  const Turn turn(turn_);
  (void)commit(turn);
  TRY(check(handle, true));
  const auto file = writer();
  TRY(file);
  Result<void> outcome = step(**file);
  end_gathering({});
  if (!outcome && outcome.error().code == Errc::lock_lost) lose_locks(outcome.error());
  return outcome;
}

bool OpenFile::tend(Instant now) {
  if (const Turn turn(turn_, std::try_to_lock); turn && gathered_bytes_ > 0) {
    if (now - last_gathered_at_ > longest_pause || now - first_gathered_at_ > longest_gathering) (void)commit(turn);
  }
  const std::scoped_lock lock(mutex_);
  holdings_.idle_readers -=
      std::erase_if(readers_, [&](const Reader& reader) { return now - reader.used_at > longest_pause; });
  return has_appends_ || !gathered_.empty() || !readers_.empty();
}

}  // namespace pfs::mount
