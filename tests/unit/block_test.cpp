#include <sys/mman.h>

#include <base/block.hpp>
#include <catch2/catch.hpp>
#include <random>

#include "support/pattern.hpp"

namespace {

TEST_CASE("a byte queue holds what a vector would, as it grows, drains and is trimmed") {
  std::mt19937 random(1);
  base::ByteQueue queue;
  std::vector<std::byte> model;
  for (std::uint64_t step = 0; step < 300; ++step) {
    const auto more = test::pattern(random() % (std::size_t{1} << (step % 16)), step);
    queue.append(more);
    model.insert(model.end(), more.begin(), more.end());
    const std::size_t dropped = step % 7 == 0 ? model.size() : random() % (model.size() / 2 + 1);
    queue.drop_front(dropped);
    model.erase(model.begin(), model.begin() + static_cast<std::ptrdiff_t>(dropped));
    queue.trim();
    REQUIRE(std::ranges::equal(queue.bytes(), model));
  }
}

TEST_CASE("a large queue that is empty gives its pages back to the kernel") {
  base::ByteQueue queue;
  queue.append(test::pattern(20'000, 1));
  void* const start = const_cast<std::byte*>(queue.bytes().data());
  queue.clear();
  const int before = msync(start, 1, MS_ASYNC);
  queue.trim();
  const int after = msync(start, 1, MS_ASYNC);
  CHECK(before == 0);
  CHECK(after == -1);
}

}  // namespace
