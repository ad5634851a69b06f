// Store::tidy() of an LMDB file: what it keeps, when it acts, and what it leaves alone.
#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <map>
#include <random>
#include <server/metadata/lmdb_store.hpp>
#include <support/must.hpp>
#include <support/process.hpp>

namespace {

struct ShrinkingStore {
  using Rows = std::map<std::string, std::string>;
  using Store = pfs::server::Store;
  using Transaction = pfs::server::Transaction;

  ShrinkingStore() { reopen(); }

  void reopen() {
    store.reset();
    store = test::must(pfs::server::open_lmdb_store(
        {.folder = folder.path(), .sync = false, .if_missing = pfs::server::IfMissing::create}));
  }

  /// An empty value removes the row.
  void commit(const Rows& changes) {
    test::must(store->transact(Store::Mode::remove, [&](Transaction& writer) {
      for (const auto& [key, value] : changes) {
        if (value.empty()) writer.erase(key);
        if (!value.empty()) writer.put(key, value);
      }
      return pfs::Result<void>();
    }));
    for (const auto& [key, value] : changes) {
      if (value.empty()) model.erase(key);
      if (!value.empty()) model[key] = value;
    }
  }

  void add_free_space(std::size_t bytes) {
    commit({{"spare", std::string(bytes, 's')}});
    commit({{"spare", ""}});
  }

  [[nodiscard]] Rows rows() const {
    Rows found;
    test::must(store->transact(Store::Mode::read, [&](Transaction& reader) {
      for (auto row = reader.seek("\1").at_or_after; row; row = reader.next()) found.emplace(row->key, row->value);
      return pfs::Result<void>();
    }));
    return found;
  }

  /// Whether that has replaced the file.
  [[nodiscard]] bool tidy() const {
    const std::uintmax_t before = std::filesystem::file_size(path);
    store->tidy();
    return std::filesystem::file_size(path) < before;
  }

  [[nodiscard]] bool tidies_within(int steps) const {
    while (steps > 0 && !tidy()) --steps;
    return steps > 0;
  }

  test::Folder folder;
  std::string path = folder / pfs::server::namespace_file;
  std::unique_ptr<Store> store;
  Rows model;
};

}  // namespace

TEST_CASE_METHOD(ShrinkingStore, "a store that is shrunk in steps keeps what is changed between them", "[shrink]") {
  std::mt19937 random(1);
  const auto some_changes = [&](std::size_t count) {
    Rows changes;
    while (changes.size() < count) {
      const std::size_t bytes = random() % 4 == 0 ? 0 : random() % (random() % 2 == 0 ? 300 : 60000);
      changes[std::to_string(random() % 4000)] = std::string(bytes, static_cast<char>('a' + random() % 26));
    }
    return changes;
  };
  commit(some_changes(3000));
  add_free_space(std::size_t{48} << 20U);
  int steps = 0;
  for (; steps < 1000 && !tidy(); ++steps) commit(some_changes(50));
  CHECK(steps > 1);
  CHECK(std::filesystem::file_size(path) < std::size_t{48} << 20U);
  CHECK((rows() == model));
  commit(some_changes(50));
  reopen();
  CHECK((rows() == model));
  test::must(store->check_writable());
}

TEST_CASE_METHOD(ShrinkingStore, "a store is shrunk only if most of it is free, and seldom while it is busy",
                 "[shrink]") {
  commit({{"kept", std::string(std::size_t{3} << 20U, 'k')}});
  add_free_space(std::size_t{2} << 20U);
  CHECK(!tidies_within(20));
  commit({{"kept", "little"}});
  Rows load;
  for (int number = 0; number < 1001; ++number) load[std::to_string(number)] = "";
  int steps = 0;
  for (commit(load); steps < 1000 && !tidy(); ++steps) commit(load);
  CHECK((steps > 100 && steps < 1000));
  CHECK((rows() == model));
}

TEST_CASE_METHOD(ShrinkingStore, "shrinking survives any damage, and changes no answer that a search gives",
                 "[shrink]") {
  Rows kept;
  for (std::size_t number = 0; number < 300; ++number) {
    kept[fmt::format("key {:03}", number)] = std::string(number % 100 == 0 ? 5000 : 20, 'v');
  }
  commit(kept);
  const std::size_t used_bytes = std::filesystem::file_size(path);
  add_free_space(std::size_t{5} << 18U);
  store.reset();
  const std::string healthy = test::read_file(path);
  std::mt19937 random(1);
  std::size_t refusals = 0;
  for (int round = 0; round < 150; ++round) {
    // Mostly in the header and the index of a page, and otherwise in its last rows.
    const std::size_t page = 2 + random() % (used_bytes / 4096 + 2);
    const std::size_t offset = page * 4096 + (round % 3 == 0 ? 4095 - random() % 64 : random() % 48);
    CAPTURE(offset);
    std::string image = healthy;
    image.at(offset) = static_cast<char>(image.at(offset) ^ (1 << random() % 8));
    test::write_file(path, image);
    reopen();
    if (!tidies_within(3)) {
      ++refusals;
      CHECK((test::read_file(path) == image));
      CHECK(!std::filesystem::exists(path + ".compact"));
      continue;
    }
    const Rows copied = rows();
    store.reset();
    test::write_file(path, image);
    reopen();
    CHECK(copied.size() == kept.size());
    test::must(store->transact(Store::Mode::read, [&](Transaction& reader) {
      CHECK(std::ranges::all_of(copied, [&](const auto& row) { return reader.get(row.first) == row.second; }));
      return pfs::Result<void>();
    }));
  }
  CHECK((refusals > 15 && refusals < 135));
}

TEST_CASE_METHOD(ShrinkingStore, "a copy that never catches up with the changes is given up", "[shrink]") {
  Rows load;
  for (int number = 0; number < 5000; ++number) load[std::to_string(number)] = "busy";
  commit(load);
  for (char last = 'a'; last < 'g'; ++last) commit({{{'z', last}, std::string(std::size_t{4} << 20U, last)}});
  add_free_space(std::size_t{32} << 20U);
  const std::string copy = path + ".compact";
  // Until the copy has passed the small rows.
  for (int steps = 0; !std::filesystem::exists(copy) || std::filesystem::file_size(copy) < 4U << 20U; ++steps) {
    REQUIRE((steps < 1000 && !tidy()));
  }
  for (int steps = 0; std::filesystem::exists(copy); ++steps) {
    commit(load);
    REQUIRE((steps < 70 && !tidy()));
  }
  CHECK(tidies_within(1000));
  CHECK((rows() == model));
}
