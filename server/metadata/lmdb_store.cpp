#include <fcntl.h>
#include <lmdb.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <base/descriptor.hpp>
#include <protocol/fail.hpp>

#include "store.hpp"

namespace pfs::server {
namespace {

constexpr std::array<const char*, table_count> table_names{"meta",    "entries", "contents",
                                                           "striped", "results", "expiry"};
/// More than any one transaction adds. The map cannot grow while one is open.
constexpr std::size_t headroom_bytes = std::size_t{256} << 20U;
constexpr std::size_t reserve_bytes = std::size_t{1} << 20U;
/// About how much of the map may become resident before it is dropped.
constexpr std::size_t resident_bytes = std::size_t{8} << 20U;
/// What a lookup counts for. It may fault in many pages, but neighbouring lookups share them.
constexpr std::size_t lookup_bytes = 8192;

MDB_val value_of(std::string_view text) { return {text.size(), const_cast<char*>(text.data())}; }
std::string_view view_of(const MDB_val& value) { return {static_cast<const char*>(value.mv_data), value.mv_size}; }

class LmdbStore final : public Store {
 public:
  LmdbStore(std::string folder, bool sync) : folder_(std::move(folder)), sync_(sync) {}

  [[nodiscard]] std::string path() const { return folder_ + "/namespace.mdb"; }

  Result<void> open(IfMissing if_missing) {
    MDB_env* made = nullptr;
    TRY(check(mdb_env_create(&made)));
    std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment(made, mdb_env_close);
    TRY(check(mdb_env_set_maxdbs(made, table_count)));
    // The folder's lock keeps other processes out, and no two transactions overlap here.
    TRY(check(mdb_env_open(made, path().c_str(), MDB_NOSUBDIR | MDB_NOLOCK | (sync_ ? 0U : MDB_NOSYNC), 0600)));
    const bool create = if_missing == IfMissing::create;
    MDB_txn* transaction = nullptr;
    TRY(check(mdb_txn_begin(made, nullptr, create ? 0U : MDB_RDONLY, &transaction)));
    for (std::size_t index = 0; index < table_count; ++index) {
      if (const int code = mdb_dbi_open(transaction, table_names[index], create ? MDB_CREATE : 0U, &tables_[index])) {
        mdb_txn_abort(transaction);
        return check(code);
      }
    }
    TRY(check(mdb_txn_commit(transaction)));  // Only a commit keeps the tables' handles, even for a reader.
    environment_ = std::move(environment);
    lowest_seen_ = nullptr;
    return {};
  }

  Result<std::unique_ptr<Transaction>> begin(Mode mode) override;

  void release_reserve() override {
    unlink((folder_ + "/reserve").c_str());
    has_reserve_ = false;
  }

 private:
  friend class LmdbTransaction;

  Result<void> check(int code) const {
    if (code == MDB_SUCCESS) return {};
    // LMDB reports a short write as EIO.
    if (code == EIO && available_bytes() < reserve_bytes) code = ENOSPC;
    if (code > 0) return fail_errno(code, "the namespace {}", path());
    return fail(Errc::system, "the namespace {}: {}", path(), mdb_strerror(code));
  }

  [[nodiscard]] std::uint64_t available_bytes() const {
    struct statvfs status{};
    return statvfs(folder_.c_str(), &status) == 0 ? status.f_bavail * status.f_frsize : UINT64_MAX;
  }

  void keep_reserve() {
    if (has_reserve_ || available_bytes() < 2 * reserve_bytes) return;
    const base::Descriptor file(::open((folder_ + "/reserve").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    has_reserve_ = file && posix_fallocate(file.get(), 0, reserve_bytes) == 0;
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
    MDB_txn* reader = nullptr;
    if (lowest_seen_ != nullptr || mdb_txn_begin(environment_.get(), nullptr, MDB_RDONLY, &reader) != MDB_SUCCESS)
      return;
    MDB_val key = value_of("file-system");
    MDB_val value{};
    if (mdb_get(reader, tables_[0], &key, &value) == MDB_SUCCESS) note_mapped(value);
    mdb_txn_abort(reader);
  }

  // The map is shared and read-only, so dropping its pages changes nothing that a transaction sees.
  void touch(std::size_t bytes) {
    touched_bytes_ += bytes;
    if (touched_bytes_ < resident_bytes || lowest_seen_ == nullptr) return;
    touched_bytes_ = 0;
    const auto [used, mapped] = extent();
    if (mapped < 2 * used) return;
    const auto page_bytes = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
    (void)madvise(lowest_seen_ - reinterpret_cast<std::uintptr_t>(lowest_seen_) % page_bytes, used, MADV_DONTNEED);
  }

  void note_mapped(const MDB_val& value) {
    char* const place = static_cast<char*>(value.mv_data);
    if (value.mv_size > 0 && (lowest_seen_ == nullptr || place < lowest_seen_)) lowest_seen_ = place;
  }

  std::string folder_;
  bool sync_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_{nullptr, mdb_env_close};
  std::array<MDB_dbi, table_count> tables_{};
  bool has_reserve_ = false;
  char* lowest_seen_ = nullptr;
  std::size_t touched_bytes_ = 0;
};

class LmdbTransaction final : public Transaction {
 public:
  using Handle = std::unique_ptr<MDB_txn, void (*)(MDB_txn*)>;

  LmdbTransaction(LmdbStore& store, Handle handle, Store::Mode mode)
      : store_(store), handle_(std::move(handle)), mode_(mode) {}

  std::optional<std::string_view> get(Table table, std::string_view key) override {
    MDB_val wanted = value_of(key);
    MDB_val value{};
    store_.touch(lookup_bytes);
    if (failure_ != 0 || !found(mdb_get(handle_.get(), handle_of(table), &wanted, &value))) return std::nullopt;
    return seen(value);
  }

  void put(Table table, std::string_view key, std::string_view value) override {
    MDB_val place = value_of(key);
    MDB_val data = value_of(value);
    store_.touch(value.size());
    if (failure_ == 0) failure_ = mdb_put(handle_.get(), handle_of(table), &place, &data, 0);
  }

  void erase(Table table, std::string_view key) override {
    MDB_val place = value_of(key);
    if (failure_ == 0) found(mdb_del(handle_.get(), handle_of(table), &place, nullptr));
  }

  void scan(Table table, std::string_view first, const Visitor& visit) override {
    MDB_cursor* opened = nullptr;
    if (failure_ != 0 || !found(mdb_cursor_open(handle_.get(), handle_of(table), &opened))) return;
    const std::unique_ptr<MDB_cursor, void (*)(MDB_cursor*)> cursor(opened, mdb_cursor_close);
    MDB_val key = value_of(first);
    MDB_val value{};
    MDB_cursor_op step = first.empty() ? MDB_FIRST : MDB_SET_RANGE;  // LMDB takes no empty key.
    while (failure_ == 0 && found(mdb_cursor_get(opened, &key, &value, step)) && visit(view_of(key), seen(value))) {
      step = MDB_NEXT;
    }
  }

  Result<void> finish() override {
    // A commit frees the handle whether or not it succeeds.
    if (failure_ == 0 && mode_ == Store::Mode::write) failure_ = mdb_txn_commit(handle_.release());
    handle_.reset();
    return store_.check(failure_);
  }

 private:
  [[nodiscard]] MDB_dbi handle_of(Table table) const { return store_.tables_.at(static_cast<std::size_t>(table)); }

  bool found(int code) {
    if (code != MDB_SUCCESS && code != MDB_NOTFOUND) failure_ = code;
    return code == MDB_SUCCESS;
  }

  std::string_view seen(const MDB_val& value) {
    if (mode_ == Store::Mode::read) store_.note_mapped(value);  // A writer's results may be on the heap.
    store_.touch(value.mv_size + 256);
    return view_of(value);
  }

  LmdbStore& store_;
  Handle handle_;
  Store::Mode mode_;
  int failure_ = 0;
};

Result<std::unique_ptr<Transaction>> LmdbStore::begin(Mode mode) {
  if (!environment_) TRY(open(IfMissing::fail));
  TRY(make_room());
  find_map();
  if (mode == Mode::write) keep_reserve();
  MDB_txn* handle = nullptr;
  const int code = mdb_txn_begin(environment_.get(), nullptr, mode == Mode::read ? MDB_RDONLY : 0U, &handle);
  if (code == MDB_PANIC) {  // A meta page could not be written, and only a fresh start mends that.
    environment_.reset();
    return begin(mode);
  }
  TRY(check(code));
  return {std::make_unique<LmdbTransaction>(*this, LmdbTransaction::Handle(handle, mdb_txn_abort), mode)};
}

}  // namespace

Result<std::unique_ptr<Store>> open_lmdb_store(const std::string& folder, bool sync, IfMissing if_missing) {
  auto store = std::make_unique<LmdbStore>(folder, sync);
  struct stat status{};
  if (if_missing == IfMissing::fail && (stat(store->path().c_str(), &status) != 0 || status.st_size == 0)) {
    return fail(Errc::damaged, "this server keeps the namespace, but {} is missing or empty; restore it",
                store->path());
  }
  auto opened = store->open(if_missing);
  if (!opened && if_missing == IfMissing::create) {  // An earlier creation was cut short.
    unlink(store->path().c_str());
    opened = store->open(if_missing);
  }
  TRY(opened);
  return {std::move(store)};
}

}  // namespace pfs::server
