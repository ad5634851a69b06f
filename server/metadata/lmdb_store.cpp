#include "lmdb_store.hpp"

#include <fcntl.h>
#include <lmdb.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <base/blocked_signals.hpp>
#include <base/descriptor.hpp>
#include <base/pages.hpp>
#include <csignal>
#include <protocol/fail.hpp>
#include <rpc/guard.hpp>
#include <thread>

#include "free_list.hpp"
#include "reserve.hpp"
#include "shrinker.hpp"

namespace pfs::server {
namespace {

/// More than any one transaction adds. The map cannot grow while one is open.
constexpr std::size_t headroom_bytes = std::size_t{256} << 20U;
/// About how much of the map may become resident before it is dropped.
constexpr std::size_t resident_bytes = std::size_t{8} << 20U;
/// A fault maps about so much around its address, so the rows of one such region count only once.
constexpr std::size_t region_bytes = std::size_t{64} << 10U;
/// The largest transactions copy about this much.
constexpr std::uint64_t ample_bytes = std::uint64_t{32} << 20U;

thread_local volatile std::sig_atomic_t lmdb_users = 0;
std::atomic<bool> has_met_damage = false;

/// Makes is_lmdb_suspect() true while it lives.
struct UsingLmdb {
  UsingLmdb() { lmdb_users = lmdb_users + 1; }
  UsingLmdb(const UsingLmdb&) = delete;
  UsingLmdb& operator=(const UsingLmdb&) = delete;
  ~UsingLmdb() { lmdb_users = lmdb_users - 1; }
};

/// Damage can make LMDB spoil its own heap, which may show only when it frees it.
void close_environment(MDB_env* environment) {
  const UsingLmdb using_lmdb;
  mdb_env_close(environment);
}

using TransactionHandle = std::unique_ptr<MDB_txn, void (*)(MDB_txn*)>;
using CursorHandle = std::unique_ptr<MDB_cursor, void (*)(MDB_cursor*)>;

MDB_val value_of(std::string_view text) { return {text.size(), const_cast<char*>(text.data())}; }
std::string_view view_of(const MDB_val& value) { return {static_cast<const char*>(value.mv_data), value.mv_size}; }

class LmdbStore final : public Store {
 public:
  explicit LmdbStore(const LmdbOptions& options)
      : options_(options), path_(options.folder + "/" + options.file), reserve_(options.folder) {}

  [[nodiscard]] const std::string& path() const { return path_; }

  [[nodiscard]] std::size_t file_bytes() const {
    struct stat status{};
    return stat(path_.c_str(), &status) == 0 ? static_cast<std::size_t>(status.st_size) : 0;
  }

  Result<void> open() {
    const UsingLmdb using_lmdb;
    MDB_env* made = nullptr;
    TRY(check(mdb_env_create(&made)));
    environment_.reset(made);
    lowest_seen_ = nullptr;
    auto opened = open_file();
    if (opened) opened = open_table();
    if (opened) opened = inspect_free_list();
    if (!opened) environment_.reset();
    return opened;
  }

  Result<void> transact(Mode mode, const std::function<Result<void>(Transaction&)>& work) override;
  [[nodiscard]] Result<void> check_writable() const override { return writable_; }
  [[nodiscard]] bool is_nearly_full() const override { return is_nearly_full_; }
  void tidy() override;

 private:
  friend class LmdbTransaction;

  Result<TransactionHandle> begin(Mode mode);

  Result<void> open_file() {
    TRY(check(mdb_env_set_maxdbs(environment_.get(), 1)));
    TRY(check(mdb_env_set_mapsize(environment_.get(), headroom_bytes)));  // Or it believes the size in the file.
    // The folder's lock keeps other processes out, and no two transactions overlap here.
    const unsigned flags = MDB_NOSUBDIR | MDB_NOLOCK | (options_.sync ? 0U : MDB_NOSYNC);
    const int code = mdb_env_open(environment_.get(), path_.c_str(), flags, 0600);
    if (code == ENOMEM || code == EINVAL) {
      return namespace_is_damaged(path_ + " cannot be mapped, unless `ulimit -v` is the cause");
    }
    TRY(check(code));
    // The last pages need not have been written, if the transaction that made them also freed them.
    if (extent().first > file_bytes() + headroom_bytes) return namespace_is_damaged(path_ + " is cut short");
    return {};
  }

  Result<void> open_table() {
    MDB_txn* begun = nullptr;
    TRY(check(mdb_txn_begin(environment_.get(), nullptr, MDB_RDONLY, &begun)));
    TransactionHandle reader(begun, mdb_txn_abort);
    TRY(check(mdb_dbi_open(begun, options_.table.empty() ? nullptr : options_.table.c_str(), 0, &table_)));
    unsigned flags = 0;
    TRY(check(mdb_dbi_flags(begun, table_, &flags)));
    if (flags != 0) return check(MDB_INCOMPATIBLE);
    return check(mdb_txn_commit(reader.release()));  // Only a commit keeps a table's handle, even for a reader.
  }

  // Only a write uses the list, so damage to it leaves the store open for reading.
  Result<void> inspect_free_list() {
    MDB_stat shape{};
    TRY(check(mdb_env_get_fd(environment_.get(), &descriptor_)));
    TRY(check(mdb_env_stat(environment_.get(), &shape)));
    page_bytes_ = shape.ms_psize;
    const auto pages = lmdb::Pages::open(descriptor_, page_bytes_);
    writable_ = pages ? lmdb::check_free_list(*pages) : pages.error();
    if (!writable_) {
      writable_ = namespace_is_damaged(
          fmt::format("{} is read-only, as its list of free pages is corrupt: {}", path_, writable_.error().message));
    }
    return {};
  }

  // The file may have got its name from a rename, in this run or the last, that a loss of power could still undo.
  Result<void> sync_name() {
    if (is_name_synced_ || !options_.sync || options_.is_draft) return {};
    const base::Descriptor folder(::open(options_.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!folder || fsync(folder.get()) != 0) return fail_errno(errno, "cannot sync {}", options_.folder);
    is_name_synced_ = true;
    return {};
  }

  Result<void> check(int code) const {
    if (code == MDB_SUCCESS) return {};
    // LMDB reports a short write as EIO.
    if (code == EIO && reserve_.available_bytes() < Reserve::whole_bytes) code = ENOSPC;
    if (code > 0) return fail_errno(code, "the namespace {}", path_);
    has_met_damage = true;
    return namespace_is_damaged(fmt::format("{}: {}", path_, mdb_strerror(code)));
  }

  /// How much the table could still grow, in the file's free pages and on the disk.
  [[nodiscard]] std::uint64_t room_left(MDB_txn* transaction) const {
    MDB_stat table{};
    (void)mdb_stat(transaction, table_, &table);
    const std::uint64_t live = (table.ms_branch_pages + table.ms_leaf_pages + table.ms_overflow_pages) * table.ms_psize;
    struct stat status{};
    (void)fstat(descriptor_, &status);
    // Free pages may have been punched out.
    const auto held = static_cast<std::uint64_t>(std::min<std::int64_t>(status.st_size, status.st_blocks * S_BLKSIZE));
    return held - std::min(held, live) + reserve_.held_bytes() + reserve_.available_bytes();
  }

  // Until the file is shrunk, a reserve that removals have used lives on as free pages inside it. Those must stay
  // free, or the next removal would find no room.
  Result<void> check_room(MDB_txn* transaction, Mode mode) {
    is_nearly_full_ = false;
    if (reserve_.is_whole()) return {};
    const std::uint64_t room = room_left(transaction);
    is_nearly_full_ = room < ample_bytes;
    return check(mode == Mode::write && room < Reserve::whole_bytes ? ENOSPC : MDB_SUCCESS);
  }

  /// The bytes in use, and the size of the map.
  [[nodiscard]] std::pair<std::size_t, std::size_t> extent() const {
    MDB_envinfo info{};
    MDB_stat pages{};
    (void)mdb_env_info(environment_.get(), &info);
    (void)mdb_env_stat(environment_.get(), &pages);
    return {(info.me_last_pgno + 1) * pages.ms_psize, info.me_mapsize};
  }

  Result<void> make_room() {
    const auto [used, mapped] = extent();
    if (mapped >= 2 * used + headroom_bytes) return {};
    lowest_seen_ = nullptr;
    auto grown = check(mdb_env_set_mapsize(environment_.get(), 4 * used + 2 * headroom_bytes));
    if (!grown) environment_.reset();  // It has lost its old map too.
    return grown;
  }

  // Pages of the map stay in the page cache, but need not count against this process for ever. LMDB does not
  // tell where its map is. A reader's results lie in it, though, and it is twice as long as the part in use.
  void find_map() {
    MDB_txn* begun = nullptr;
    if (lowest_seen_ != nullptr || mdb_txn_begin(environment_.get(), nullptr, MDB_RDONLY, &begun) != MDB_SUCCESS)
      return;
    const TransactionHandle reader(begun, mdb_txn_abort);
    MDB_cursor* opened = nullptr;
    if (mdb_cursor_open(begun, table_, &opened) != MDB_SUCCESS) return;
    const CursorHandle cursor(opened, mdb_cursor_close);
    MDB_val key{};
    MDB_val value{};
    if (mdb_cursor_get(opened, &key, &value, MDB_FIRST) == MDB_SUCCESS) note_mapped(value);
  }

  // The map is shared and read-only, so dropping its pages changes nothing that a transaction sees.
  void touch(std::size_t bytes) {
    touched_bytes_ += bytes;
    if (touched_bytes_ < resident_bytes || lowest_seen_ == nullptr) return;
    touched_bytes_ = 0;
    recent_regions_ = {};
    const auto [used, mapped] = extent();
    if (mapped < 2 * used) return;
    (void)madvise(lowest_seen_ - reinterpret_cast<std::uintptr_t>(lowest_seen_) % base::page_bytes(), used,
                  MADV_DONTNEED);
  }

  void touch(const MDB_val& value) {
    const std::uintptr_t region = reinterpret_cast<std::uintptr_t>(value.mv_data) / region_bytes;
    const bool is_new = std::exchange(recent_regions_.at(region % recent_regions_.size()), region) != region;
    if (is_new) touch(std::max(value.mv_size, region_bytes));
  }

  void note_mapped(const MDB_val& value) {
    char* const place = static_cast<char*>(value.mv_data);
    if (value.mv_size > 0 && (lowest_seen_ == nullptr || place < lowest_seen_)) lowest_seen_ = place;
  }

  LmdbOptions options_;
  std::string path_;
  Reserve reserve_;
  Shrinker shrinker_{options_, reserve_};
  std::jthread closer_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_{nullptr, close_environment};
  MDB_dbi table_{};
  int descriptor_ = -1;  ///< The environment's.
  std::size_t page_bytes_ = 0;
  bool is_name_synced_ = false;
  Result<void> writable_;
  bool is_nearly_full_ = false;
  char* lowest_seen_ = nullptr;
  std::size_t touched_bytes_ = 0;
  std::array<std::uintptr_t, 256> recent_regions_{};
};

class LmdbTransaction final : public Transaction {
 public:
  LmdbTransaction(LmdbStore& store, TransactionHandle handle, Store::Mode mode)
      : store_(store), handle_(std::move(handle)), mode_(mode) {}

  std::optional<std::string_view> get(std::string_view key) override {
    MDB_val wanted = value_of(key);
    MDB_val value{};
    if (failure_ != 0 || !found(mdb_get(handle_.get(), store_.table_, &wanted, &value))) return std::nullopt;
    return seen(value);
  }

  std::optional<std::string_view> get_nearby(std::string_view key) override {
    MDB_cursor* const cursor = cursor_for(key, readers_);
    MDB_val wanted = value_of(key);
    MDB_val value{};
    if (failure_ != 0 || !found(mdb_cursor_get(cursor, &wanted, &value, MDB_SET))) return std::nullopt;
    return seen(value);
  }

  void put(std::string_view key, std::string_view value) override {
    MDB_val place = value_of(key);
    MDB_val data = value_of(value);
    store_.touch(value.size());
    store_.shrinker_.note_change(key);
    MDB_cursor* const cursor = cursor_for(key, seekers_);
    if (failure_ == 0) failure_ = mdb_cursor_put(cursor, &place, &data, 0);
  }

  // A removal can merge pages, and it is cheaper to forget the cursors' places than to have LMDB keep them all.
  void erase(std::string_view key) override {
    MDB_val place = value_of(key);
    store_.shrinker_.note_change(key);
    close_cursors();
    if (failure_ == 0) found(mdb_del(handle_.get(), store_.table_, &place, nullptr));
  }

  Neighbours seek(std::string_view key) override {
    cursor_ = cursor_for(key, seekers_);
    Neighbours rows;
    rows.at_or_after = move(MDB_SET_RANGE, key);
    is_past_end_ = !rows.at_or_after;
    rows.before = move(is_past_end_ ? MDB_LAST : MDB_PREV);
    if (!is_past_end_) move(rows.before ? MDB_NEXT : MDB_FIRST);
    return rows;
  }

  std::optional<Row> next() override { return is_past_end_ ? std::nullopt : move(MDB_NEXT); }

  std::uint64_t count_rows() override {
    MDB_stat table{};
    if (failure_ == 0) failure_ = mdb_stat(handle_.get(), store_.table_, &table);
    return table.ms_entries;
  }

  [[nodiscard]] Result<void> status() const override { return store_.check(failure_); }

  Result<void> finish() {
    close_cursors();
    if (failure_ == 0 && mode_ != Store::Mode::read) {
      TRY(store_.check_room(handle_.get(), mode_));
      failure_ = mdb_txn_commit(handle_.release());  // It frees the handle whether or not it succeeds.
    }
    handle_.reset();
    return store_.check(failure_);
  }

 private:
  /// One for each first byte of a key. LMDB looks first in the page that a cursor is on, and the edits of a batch go to
  /// neighbouring rows of a few tables in turn.
  using Cursors = std::vector<std::pair<char, CursorHandle>>;

  MDB_cursor* cursor_for(std::string_view key, Cursors& cursors) {
    const auto known = std::ranges::find(cursors, key.front(), &Cursors::value_type::first);
    if (known != cursors.end()) return known->second.get();
    MDB_cursor* opened = nullptr;
    if (failure_ != 0 || !found(mdb_cursor_open(handle_.get(), store_.table_, &opened))) return nullptr;
    cursors.emplace_back(key.front(), CursorHandle(opened, mdb_cursor_close));
    return opened;
  }

  void close_cursors() {
    seekers_.clear();
    readers_.clear();
    is_past_end_ = true;
  }

  std::optional<Row> move(MDB_cursor_op step, std::string_view wanted = {}) {
    MDB_val key = value_of(wanted);
    MDB_val value{};
    if (failure_ != 0 || !found(mdb_cursor_get(cursor_, &key, &value, step))) return std::nullopt;
    return Row{view_of(key), seen(value)};
  }

  bool found(int code) {
    if (code != MDB_SUCCESS && code != MDB_NOTFOUND) failure_ = code;
    return code == MDB_SUCCESS;
  }

  std::string_view seen(const MDB_val& value) {
    if (mode_ == Store::Mode::read) store_.note_mapped(value);  // A writer's results may be on the heap.
    store_.touch(value);
    return view_of(value);
  }

  UsingLmdb using_lmdb_;
  LmdbStore& store_;
  TransactionHandle handle_;
  Cursors seekers_;
  Cursors readers_;
  MDB_cursor* cursor_ = nullptr;  ///< That of the last seek.
  Store::Mode mode_;
  bool is_past_end_ = true;
  int failure_ = 0;
};

Result<TransactionHandle> LmdbStore::begin(Mode mode) {
  const UsingLmdb using_lmdb;
  if (!environment_) TRY(open());
  if (mode != Mode::read) TRY(check_writable());
  if (mode != Mode::read) TRY(sync_name());
  TRY(make_room());
  find_map();
  if (mode == Mode::write && !options_.is_draft) reserve_.refill();
  MDB_txn* begun = nullptr;
  const int code = mdb_txn_begin(environment_.get(), nullptr, mode == Mode::read ? MDB_RDONLY : 0U, &begun);
  if (code == MDB_PANIC) {  // A meta page could not be written, and only a fresh start mends that.
    environment_.reset();
    return begin(mode);
  }
  TRY(check(code));
  return TransactionHandle(begun, mdb_txn_abort);
}

// Each try has a smaller reserve, so the loop ends.
Result<void> LmdbStore::transact(Mode mode, const std::function<Result<void>(Transaction&)>& work) {
  while (true) {
    auto handle = begin(mode);
    TRY(handle);
    LmdbTransaction transaction(*this, *std::move(handle), mode);
    auto outcome = work(transaction);
    if (outcome) outcome = transaction.finish();
    const bool may_use_reserve = !outcome && outcome.error().code == Errc::no_space && mode == Mode::remove;
    if (!may_use_reserve || options_.is_draft) return outcome;
    if (reserve_.release_slice()) continue;
    shrinker_.stop_resting();
    return outcome;
  }
}

// A file whose list of free pages is damaged is left as it is, for the administrator to restore.
void LmdbStore::tidy() {
  if (!environment_ || !writable_ || options_.is_draft || !shrinker_.step(descriptor_, page_bytes_)) return;
  // The last close of a large file takes long, so that is left to a thread, if there is one to be had.
  base::Descriptor old_file(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  environment_.reset();  // The next transaction opens the new file.
  is_name_synced_ = false;
  is_nearly_full_ = false;
  (void)sync_name();
  rpc::attempt([&] {
    closer_ = std::jthread([file = std::move(old_file)]() mutable {
      base::block_signals();
      file = base::Descriptor();
    });
  });
}

}  // namespace

bool is_lmdb_suspect() { return lmdb_users > 0 || has_met_damage; }

Result<std::unique_ptr<Store>> open_lmdb_store(const LmdbOptions& options) {
  auto store = std::make_unique<LmdbStore>(options);
  if (options.if_missing == IfMissing::fail && store->file_bytes() == 0) {
    return fail(Errc::damaged, "this server keeps the namespace, but {} is missing or empty; restore it",
                store->path());
  }
  auto opened = store->open();
  if (!opened && options.if_missing == IfMissing::create) {  // An earlier creation was cut short.
    unlink(store->path().c_str());
    opened = store->open();
  }
  TRY(opened);
  return {std::move(store)};
}

}  // namespace pfs::server
