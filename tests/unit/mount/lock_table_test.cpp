#include <catch2/catch.hpp>
#include <mount/lock_table.hpp>
#include <random>

using namespace pfs;
using namespace pfs::mount;

TEST_CASE("a table of locks excludes what a mode for each owner and byte does, and so does its sum") {
  constexpr std::size_t owners = 3;
  constexpr std::uint64_t bytes = 12;
  std::mt19937_64 random(1);
  LockTable table;
  std::array<std::array<std::optional<LockMode>, bytes>, owners> model{};
  const auto draw = [&] {
    const std::uint64_t first = random() % bytes;
    return Lock{LockFamily::fcntl, static_cast<LockMode>(random() % 2), first, first + 1 + random() % (bytes - first)};
  };
  const auto is_excluded = [&](std::size_t asker, const Lock& lock) {
    bool found = false;
    for (std::size_t owner = 0; owner < owners; ++owner) {
      for (std::uint64_t byte = lock.start; byte < lock.end && owner != asker; ++byte) {
        const auto mode = model.at(owner).at(byte);
        found = found || (mode && (*mode == LockMode::exclusive || lock.mode == LockMode::exclusive));
      }
    }
    return found;
  };
  for (int step = 0; step < 3000; ++step) {
    const std::size_t owner = random() % owners;
    const Lock lock = draw();
    REQUIRE(table.find_obstacle(LockOwner{owner}, lock).has_value() == is_excluded(owner, lock));
    const bool removes = random() % 2 == 0 || is_excluded(owner, lock);
    removes ? (void)table.remove(LockOwner{owner}, lock) : table.add({lock, LockOwner{owner}});
    std::fill_n(&model.at(owner).at(lock.start), lock.end - lock.start,
                removes ? std::nullopt : std::optional(lock.mode));

    std::size_t runs = 0;
    for (const auto& modes : model) {
      for (std::size_t byte = 0; byte < bytes; ++byte) {
        if (modes.at(byte) && (byte == 0 || modes.at(byte - 1) != modes.at(byte))) ++runs;
      }
    }
    REQUIRE(table.size() == runs);
    const Lock foreign = draw();
    REQUIRE(std::ranges::any_of(table.sum(), [&](const Lock& held) { return held.excludes(foreign); }) ==
            is_excluded(owners, foreign));
  }
}
