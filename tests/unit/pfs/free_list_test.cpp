// A store whose list of free pages is damaged takes no writes, and no healthy store is taken for one.
#include <lmdb.h>

#include <catch2/catch.hpp>
#include <cstring>
#include <fstream>
#include <map>
#include <random>
#include <server/metadata/lmdb_store.hpp>
#include <support/must.hpp>
#include <support/process.hpp>

namespace {

using pfs::server::Store;
using test::must;

void lmdb_must(int code) {
  if (code != MDB_SUCCESS) throw std::runtime_error(mdb_strerror(code));
}

/// Uses LMDB directly, to make lists of more shapes than a Store makes in a short time.
class LmdbWriter {
 public:
  /// `table` names a table, as stored format 1 did, or is null for the main one.
  explicit LmdbWriter(const test::Folder& folder, const char* table = nullptr) : table_(table) {
    MDB_env* made = nullptr;
    lmdb_must(mdb_env_create(&made));
    environment_.reset(made);
    lmdb_must(mdb_env_set_maxdbs(made, 1));
    lmdb_must(mdb_env_set_mapsize(made, std::size_t{1} << 30U));
    lmdb_must(mdb_env_open(made, (folder / pfs::server::namespace_file).c_str(), MDB_NOSUBDIR | MDB_NOSYNC | MDB_NOTLS,
                           0600));
  }

  /// While a reader is open no page is reused, so each commit adds a record to the list.
  void open_reader() { reader_ = begin(MDB_RDONLY); }
  void close_reader() { reader_.reset(); }

  /// One transaction. Each edit is a key and the size of its value, where 0 removes the row.
  void commit(const std::vector<std::pair<std::string, std::size_t>>& edits) {
    Handle writer = begin(0);
    MDB_dbi table = 0;
    lmdb_must(mdb_dbi_open(writer.get(), table_, MDB_CREATE, &table));
    for (auto [name, bytes] : edits) {
      std::string text(bytes, 'v');
      MDB_val key{name.size(), name.data()};
      MDB_val value{text.size(), text.data()};
      const int code =
          bytes > 0 ? mdb_put(writer.get(), table, &key, &value, 0) : mdb_del(writer.get(), table, &key, nullptr);
      if (code != MDB_NOTFOUND) lmdb_must(code);
    }
    lmdb_must(mdb_txn_commit(writer.release()));
  }

  [[nodiscard]] MDB_stat free_list() const {
    MDB_stat shape{};
    lmdb_must(mdb_stat(begin(MDB_RDONLY).get(), 0, &shape));
    return shape;
  }

 private:
  using Handle = std::unique_ptr<MDB_txn, void (*)(MDB_txn*)>;

  [[nodiscard]] Handle begin(unsigned flags) const {
    MDB_txn* begun = nullptr;
    lmdb_must(mdb_txn_begin(environment_.get(), nullptr, flags, &begun));
    return {begun, mdb_txn_abort};
  }

  const char* table_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_{nullptr, mdb_env_close};
  Handle reader_{nullptr, mdb_txn_abort};
};

std::unique_ptr<Store> open_store(const test::Folder& folder) {
  return must(pfs::server::open_lmdb_store({.folder = folder.path(), .sync = false}));
}

/// A transaction that does nothing.
pfs::Result<void> try_mode(Store& store, Store::Mode mode) {
  return store.transact(mode, [](pfs::server::Transaction& /*transaction*/) { return pfs::Result<void>(); });
}

/// A 64-bit host's file, whose free list has a branch page and ends with a record on overflow pages. The members are
/// offsets in it.
struct Specimen {
  Specimen() {
    LmdbWriter writer(folder);
    page_bytes = writer.free_list().ms_psize;
    writer.commit({{"kept", 3}, {"large", page_bytes * page_bytes / 8}});
    writer.open_reader();
    while (writer.free_list().ms_depth < 2) writer.commit({{"small", 1}});
    writer.commit({{"large", 0}});
    image = test::read_file(path);

    meta = get(144) < get(page_bytes + 144) ? page_bytes : 0;
    branch = get(meta + 80) * page_bytes;
    leaf = child(0);
    record = node(leaf, 2);
    next_record = node(leaf, 3);
    large_record = node(child(1), count_nodes(child(1)) - 1);
    overflow = get(large_record + 16) * page_bytes;
    REQUIRE(get(record + 16) >= 2);
    REQUIRE(get<std::uint16_t>(large_record + 4) == 1);
  }

  template <class T = std::uint64_t>
  [[nodiscard]] T get(std::size_t offset) const {
    T value{};
    std::memcpy(&value, &image.at(offset), sizeof value);
    return value;
  }

  template <class T = std::uint64_t>
  void set(std::size_t offset, std::uint64_t value) {
    const auto narrow = static_cast<T>(value);
    std::memcpy(&image.at(offset), &narrow, sizeof narrow);
  }

  template <class T = std::uint64_t>
  void add(std::size_t offset, std::uint64_t amount) {
    set<T>(offset, get<T>(offset) + amount);
  }

  [[nodiscard]] std::size_t count_nodes(std::size_t page) const { return (get<std::uint16_t>(page + 12) - 16U) / 2; }
  [[nodiscard]] std::size_t node(std::size_t page, std::size_t index) const {
    return page + get<std::uint16_t>(page + 16 + 2 * index);
  }
  [[nodiscard]] std::size_t child(std::size_t index) const {
    return get<std::uint32_t>(node(branch, index)) * page_bytes;
  }

  /// Leaves the record well formed, with `page` as its only one.
  void list_only(std::uint64_t page) {
    set(record + 16, 1);
    set(record + 24, page);
  }

  test::Folder folder;
  std::string path = folder / pfs::server::namespace_file;
  std::string image;
  std::size_t page_bytes, meta, branch, leaf, record, next_record, large_record, overflow;
};

}  // namespace

TEST_CASE_METHOD(Specimen, "a store with a damaged free list can be read, and refuses writes", "[free-list]") {
  using std::uint16_t;
  using std::uint32_t;
  const std::map<std::string, std::function<void()>> injuries{
      {"a count beyond its record", [&] { add(record + 16, 1); }},
      {"a count whose size in bytes wraps", [&] { add(record + 16, std::uint64_t{1} << 61U); }},
      {"a count beyond its overflow record", [&] { add(overflow + 16, 1); }},
      {"pages that ascend", [&] { std::swap_ranges(&image[record + 24], &image[record + 32], &image[record + 32]); }},
      {"a page twice in a record", [&] { set(record + 32, get(record + 24)); }},
      {"a page in two records", [&] { list_only(get(next_record + 24)); }},
      {"a meta page as free", [&] { list_only(1); }},
      {"a page past the last as free", [&] { list_only(get(meta + 136) + 1); }},
      {"its own leaf as free", [&] { list_only(leaf / page_bytes); }},
      {"its own overflow page as free", [&] { list_only(overflow / page_bytes + 1); }},
      {"the main table's root as free", [&] { list_only(get(meta + 128)); }},
      {"a key of 0", [&] { set(node(leaf, 0) + 8, 0); }},
      {"a key twice", [&] { set(record + 8, get(next_record + 8)); }},
      {"a key from the future", [&] { add(large_record + 8, 1); }},
      {"a key of another size", [&] { set<uint16_t>(record + 6, 0); }},
      {"a branch key above its child's", [&] { add(node(branch, 1) + 8, 1); }},
      {"a branch key below its neighbour's", [&] { set(node(branch, 1) + 8, 3); }},
      {"a record that runs into the next", [&] { add<uint32_t>(record, 8); }},
      {"a record that runs off its page", [&] { add<uint32_t>(record, 1U << 20U); }},
      {"a record that runs off its overflow pages", [&] { add<uint32_t>(large_record, 1U << 30U); }},
      {"a record of part of a word", [&] { add<uint32_t>(large_record, 1); }},
      {"a record marked as having duplicates", [&] { set<uint16_t>(record + 4, 4); }},
      {"a node off its page", [&] { set<uint16_t>(leaf + 16, 0xfffe); }},
      {"a zeroed leaf", [&] { image.replace(leaf, page_bytes, page_bytes, '\0'); }},
      {"a page with another's number", [&] { add(leaf, 1); }},
      {"a page marked dirty", [&] { add<uint16_t>(leaf + 10, 0x10); }},
      {"free space that starts too late", [&] { add<uint16_t>(leaf + 12, 0x8000); }},
      {"free space that ends too late", [&] { add<uint16_t>(leaf + 14, 2); }},
      {"too many overflow pages", [&] { add<uint32_t>(overflow + 12, 1); }},
      {"a branch that is its own child", [&] { set<uint32_t>(node(branch, 0), branch / page_bytes); }},
      {"a root past the last page", [&] { set(meta + 80, get(meta + 136) + 1); }},
      {"a wrong depth", [&] { add<uint16_t>(meta + 46, 1); }},
      {"a table marked as having duplicates", [&] { add<uint16_t>(meta + 44, MDB_DUPSORT); }},
  };
  REQUIRE(try_mode(*open_store(folder), Store::Mode::write));
  const std::string healthy = image;
  for (const auto& [name, injure] : injuries) {
    INFO(name);
    image = healthy;
    injure();
    test::write_file(path, image);
    const auto store = open_store(folder);
    for (const Store::Mode mode : {Store::Mode::write, Store::Mode::remove}) {
      const auto begun = try_mode(*store, mode);
      const pfs::Error refusal = begun ? pfs::Error{pfs::Errc::ok, "it takes writes"} : begun.error();
      CHECK(refusal.code == pfs::Errc::damaged);
      CHECK_THAT(refusal.message, Catch::Contains("list of free pages") && Catch::Contains("restore"));
    }
    store->tidy();
    CHECK((test::read_file(path) == image));
    must(store->transact(Store::Mode::read, [](pfs::server::Transaction& reader) {
      CHECK(reader.get("kept") == "vvv");
      return pfs::Result<void>();
    }));
  }
}

TEST_CASE_METHOD(Specimen, "a free list's record may be larger than its count needs", "[free-list]") {
  set(record + 16, GENERATE(0U, 1U));
  test::write_file(path, image);
  const auto store = open_store(folder);
  CHECK(store->transact(Store::Mode::write, [](pfs::server::Transaction& writer) {
    writer.put("new", "row");
    return pfs::Result<void>();
  }));
}

TEST_CASE("a healthy store takes writes after any commit, and after a crash in any", "[free-list]") {
  const unsigned seed = GENERATE(1U, 2U, 3U, 4U);
  std::mt19937 random(seed);
  const test::Folder folder;
  LmdbWriter writer(folder, seed % 2 == 0 ? "entries" : nullptr);
  const std::size_t page_bytes = writer.free_list().ms_psize;
  std::fstream file;
  file.rdbuf()->pubsetbuf(nullptr, 0);
  file.open(folder / pfs::server::namespace_file, std::ios::in | std::ios::out | std::ios::binary);
  const auto read_metas = [&] {
    std::string metas(2 * page_bytes, '\0');
    REQUIRE(file.seekg(0).read(metas.data(), std::ssize(metas)));
    return metas;
  };
  const auto check_with = [&](const std::string& metas) {
    REQUIRE(file.seekp(0).write(metas.data(), std::ssize(metas)));
    must(try_mode(*open_store(folder), Store::Mode::remove));
  };

  bool had_branch = false;
  bool had_overflow = false;
  for (unsigned step = 0; step < 400; ++step) {
    CAPTURE(seed, step);
    if (step == 100) writer.open_reader();
    if (step == 250) writer.close_reader();
    // A large transaction fills the table and then empties most of it, which leaves loose pages.
    const std::size_t count = step % 50 == 25 ? 3000 : 1 + random() % 20;
    std::vector<std::pair<std::string, std::size_t>> edits;
    for (std::size_t edit = 0; edit < count; ++edit) {
      const std::size_t most_bytes = random() % 8 == 0 ? 8 * page_bytes : 500;
      const bool removes = random() % count < edit;
      edits.emplace_back(std::to_string(random() % 1000), removes ? 0 : 1 + random() % most_bytes);
    }
    const std::string before = read_metas();
    writer.commit(edits);
    const std::string after = read_metas();
    check_with(before);  // A crash just before the commit's last write, which is to a meta page.
    check_with(after);
    had_branch = had_branch || writer.free_list().ms_branch_pages > 0;
    had_overflow = had_overflow || writer.free_list().ms_overflow_pages > 0;
  }
  CHECK(had_branch);
  CHECK(had_overflow);
}
