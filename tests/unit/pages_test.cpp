#include <unistd.h>

#include <algorithm>
#include <base/pages.hpp>
#include <catch2/catch.hpp>

#include "support/must.hpp"

namespace {

TEST_CASE("a block loses the pages that lie wholly inside it, and its neighbours lose nothing") {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto [start, size, lost] = GENERATE_COPY(table<std::size_t, std::size_t, std::size_t>(
      {{page, 0, 0}, {1, page, 0}, {page, page - 1, 0}, {page, page, 1}, {1, 3 * page, 2}, {page, 2 * page + 1, 2}}));
  const base::Pages pages = test::must(base::Pages::map(5 * page));
  const bmi::Bytes block = pages.bytes().subspan(start, size);
  std::ranges::fill(pages.bytes(), std::byte{1});
  base::discard_pages(block);
  CHECK(static_cast<std::size_t>(std::ranges::count(block, std::byte{0})) == lost * page);
  CHECK(static_cast<std::size_t>(std::ranges::count(pages.bytes(), std::byte{0})) == lost * page);
}

TEST_CASE("a buffer is given back only when it is empty") {
  std::vector buffer(100'000, std::byte{1});
  base::give_back(buffer);
  CHECK(std::ranges::count(buffer, std::byte{1}) == 100'000);
  buffer.clear();
  base::give_back(buffer);
  CHECK(buffer.capacity() == 0);
}

}  // namespace
