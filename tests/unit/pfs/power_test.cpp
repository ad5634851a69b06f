// An overwrite, with each write and sync failing in turn, and the power lost before each.
#include <deque>
#include <random>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;

namespace {

using Images = std::array<Image, 2>;

/// Two servers' disks, whose steps are counted together.
class Machine {
 public:
  explicit Machine(const Images& images, std::size_t failing_step = SIZE_MAX) {
    for (const Image& image : images) {
      disks_.emplace_back(image, [this, failing_step] {
        const std::scoped_lock lock(mutex_);
        if (on_step) on_step();
        return is_broken || (is_armed && steps++ == failing_step);
      });
    }
  }

  [[nodiscard]] std::unique_ptr<Servers> boot() {
    std::vector<pfs::server::Backing> backings;
    backings.reserve(disks_.size());
    for (ModelDisk& disk : disks_) backings.push_back(disk.backing());
    return std::make_unique<Servers>(std::move(backings));
  }

  /// The worst that may survive, the most, and something between.
  [[nodiscard]] std::vector<Images> lose_power() {
    std::vector<Images> outcomes;
    for (const unsigned luck : {0U, 2U, 1U}) {
      const auto lucky = [&] { return random_() % 2 < luck; };
      outcomes.push_back({disks_[0].after_power_loss(lucky), disks_[1].after_power_loss(lucky)});
    }
    return outcomes;
  }

  std::atomic<bool> is_armed = false;
  std::atomic<bool> is_broken = false;
  std::atomic<std::size_t> steps = 0;
  std::function<void()> on_step;

 private:
  std::mutex mutex_;
  std::mt19937 random_{1};
  std::deque<ModelDisk> disks_;
};

struct Overwrite {
  Overwrite(std::size_t old_bytes, std::size_t new_bytes)
      : old_data(old_bytes > 0 ? std::optional(seeded_text(old_bytes, 1)) : std::nullopt),
        new_data(seeded_text(new_bytes, 2)) {
    if (!old_data) return;
    Machine machine(start);
    {
      const auto servers = machine.boot();
      pfs::Client client = servers->client();
      must(put(client, "/f", *old_data, {.strip_bytes = 32768}));
    }
    start = machine.lose_power().front();
  }

  [[nodiscard]] bool run(const Servers& servers) const {
    pfs::Client client = servers.client();
    return static_cast<bool>(put(client, "/f", new_data, {.strip_bytes = 32768}));
  }

  void verify(const Servers& servers, bool has_succeeded) const {
    pfs::Client client = servers.client();
    for (const char* const server : {"s0", "s1"}) {
      // If its disk failed as it was joining, the keeper tries again a little later.
      wait_until("the server to join", [&] {
        const auto reclaimed = client.find_orphans(server, true);
        if (!reclaimed && reclaimed.error().code == pfs::Errc::wrong_server) return false;
        must(reclaimed);
        return true;
      });
    }
    const auto found = get(client, "/f");
    INFO((found ? "another file is there" : found.error().message));
    const bool is_old = found ? *found == old_data : !old_data && found.error().code == pfs::Errc::not_found;
    REQUIRE(((found && *found == new_data) || (is_old && !has_succeeded)));
  }

  void verify(const std::vector<Images>& outcomes, bool has_succeeded) {
    for (const Images& images : outcomes) {
      if (std::pair(images, has_succeeded) == last_verified) continue;
      verify(*Machine(images).boot(), has_succeeded);
      last_verified = {images, has_succeeded};
    }
  }

  std::optional<std::string> old_data;  ///< None: the disks are blank, so the file system's creation is tried too.
  std::string new_data;
  Images start;
  std::optional<std::pair<Images, bool>> last_verified;
};

Overwrite each_overwrite() {
  const auto [old_bytes, new_bytes] =
      GENERATE(table<std::size_t, std::size_t>({{70000, 1050000}, {70000, 10}, {0, 70000}}));
  return {old_bytes, new_bytes};
}

}  // namespace

TEST_CASE("a loss of power at any step leaves the old file or the new", "[slow]") {
  Overwrite overwrite = each_overwrite();
  Machine machine(overwrite.start);
  std::vector<std::vector<Images>> moments;
  machine.on_step = [&] { moments.push_back(machine.lose_power()); };
  REQUIRE(overwrite.run(*machine.boot()));
  REQUIRE(moments.size() > 8);
  for (const auto& outcomes : moments) overwrite.verify(outcomes, false);
  overwrite.verify(machine.lose_power(), true);
}

TEST_CASE("a disk error at any step leaves the old file or the new, even after a loss of power", "[slow]") {
  Overwrite overwrite = each_overwrite();
  std::size_t step = 0;
  for (;; ++step) {
    INFO("step " << step);
    Machine machine(overwrite.start, step);
    const auto servers = machine.boot();
    machine.is_armed = true;
    const bool has_succeeded = overwrite.run(*servers);
    machine.is_armed = false;
    if (machine.steps <= step) break;
    overwrite.verify(machine.lose_power(), has_succeeded);
    overwrite.verify(*servers, has_succeeded);
    overwrite.verify({machine.lose_power().at(1)}, has_succeeded);
    REQUIRE(overwrite.run(*servers));
    overwrite.verify({machine.lose_power().front()}, true);
  }
  CHECK(step > 8);
}

// A single error may be ridden out, wherever it falls.
TEST_CASE("a disk that goes on failing fails the overwrite, and leaves the old file", "[slow]") {
  Overwrite overwrite = each_overwrite();
  Machine machine(overwrite.start);
  const auto servers = machine.boot();
  machine.is_broken = true;
  REQUIRE(!overwrite.run(*servers));
  overwrite.verify(machine.lose_power(), false);
}
