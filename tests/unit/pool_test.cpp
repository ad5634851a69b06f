#include <bmi/memory.hpp>
#include <catch2/catch.hpp>
#include <filesystem>

#include "support/huge_pages.hpp"
#include "support/must.hpp"

namespace {

using test::must;

constexpr std::size_t mib = std::size_t{1} << 20U;

// Whether it then gets any depends on the host's settings and its free memory.
bool asks_for_huge_pages(const bmi::Buffer& buffer) {
  return test::mapping_field(buffer.bytes().data(), "VmFlags").find(" hg") != std::string::npos;
}

TEST_CASE("the pool asks for huge pages, but not for a program that needs little") {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage")) {
    WARN("not testing: the kernel has no transparent huge pages");
    return;
  }
  const auto tiny = must(bmi::Buffer::allocate(100));
  const auto small = must(bmi::Buffer::allocate(mib));
  CHECK_FALSE(asks_for_huge_pages(tiny));
  CHECK_FALSE(asks_for_huge_pages(small));

  // One starts a shared arena, and the other is an arena by itself.
  for (const std::size_t size : {3 * mib, 9 * mib + 1}) {
    CAPTURE(size);
    const auto large = must(bmi::Buffer::allocate(size));
    CHECK(asks_for_huge_pages(large));
    CHECK(reinterpret_cast<std::uintptr_t>(large.bytes().data()) % test::huge_page_bytes == 0);
    large.bytes().back() = std::byte{1};
  }
}

}  // namespace
