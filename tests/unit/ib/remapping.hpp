// The ways in which an address comes to hold other pages. The host's tests run them against a fake
// HCA, and the lab's against real ones.
#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <base/descriptor.hpp>
#include <functional>
#include <stdexcept>
#include <string_view>

#include "support/huge_pages.hpp"
#include "support/pattern.hpp"

namespace test {

/// Above the eager limit, so the memory is registered and not copied.
inline constexpr std::size_t remapped_bytes = std::size_t{64} << 10U;

class Mapping {
 public:
  explicit Mapping(std::size_t size = remapped_bytes, int file = -1) : bytes_(map(nullptr, size, file), size) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] bmi::Bytes bytes() const { return bytes_; }

  static std::byte* map(void* at, std::size_t size, int file = -1) {
    const int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (at != nullptr ? MAP_FIXED : 0);
    void* const start = mmap(at, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (start == MAP_FAILED) throw std::runtime_error("cannot map memory");
    return static_cast<std::byte*>(start);
  }

 private:
  bmi::Bytes bytes_;
};

/// Is given the memory of each round.
using Use = std::function<void(bmi::Bytes)>;

/// One mapping, changed in place before each use.
inline void change_and_use(int rounds, const Use& use, const Use& change, int file = -1) {
  const Mapping mapping(remapped_bytes, file);
  for (int round = 0; round < rounds; ++round) {
    use(mapping.bytes());
    change(mapping.bytes());
  }
}

inline void unmap_whole(int rounds, const Use& use) {
  for (int round = 0; round < rounds; ++round) use(Mapping().bytes());
}

inline void unmap_part(int rounds, const Use& use) {
  change_and_use(rounds, use, [](bmi::Bytes bytes) {
    const bmi::Bytes part = bytes.subspan(remapped_bytes / 2, remapped_bytes / 4);
    munmap(part.data(), part.size());
    Mapping::map(part.data(), part.size());
  });
}

inline void map_over(int rounds, const Use& use) {
  change_and_use(rounds, use, [](bmi::Bytes bytes) { Mapping::map(bytes.data(), bytes.size()); });
}

inline void move_away(int rounds, const Use& use) {
  const Mapping elsewhere;
  change_and_use(rounds, use, [&](bmi::Bytes bytes) {
    constexpr int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
    if (mremap(bytes.data(), bytes.size(), bytes.size(), flags, elsewhere.bytes().data()) == MAP_FAILED) {
      throw std::runtime_error("mremap refused memory that the cache watches");
    }
  });
}

inline void discard(int rounds, const Use& use) {
  change_and_use(rounds, use, [](bmi::Bytes bytes) { madvise(bytes.data(), bytes.size(), MADV_DONTNEED); });
}

/// Replaces the pages of `bytes`. False before Linux 6.13, and for memory that takes no guard.
inline bool install_and_remove_guard(bmi::Bytes bytes) {
  constexpr int guard_install = 102;
  constexpr int guard_remove = 103;
  return madvise(bytes.data(), bytes.size(), guard_install) == 0 &&
         madvise(bytes.data(), bytes.size(), guard_remove) == 0;
}

inline void guard_whole(int rounds, const Use& use) { change_and_use(rounds, use, install_and_remove_guard); }

inline void guard_one_page(int rounds, const Use& use) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  change_and_use(rounds, use, [&](bmi::Bytes bytes) { install_and_remove_guard(bytes.last(page)); });
}

inline void trim_heap(int rounds, const Use& use) {
  for (int round = 0; round < rounds; ++round) {
    use(*std::make_unique<std::array<std::byte, remapped_bytes>>());
    malloc_trim(0);
  }
}

inline void truncate_memfd(int rounds, const Use& use) {
  const base::Descriptor file(memfd_create("remapping", MFD_CLOEXEC));
  const auto empty_it = [&](bmi::Bytes /*mapped*/) {
    if (ftruncate(file.get(), 0) != 0 || ftruncate(file.get(), remapped_bytes) != 0) {
      throw std::runtime_error("cannot truncate a memfd");
    }
  };
  empty_it({});
  change_and_use(rounds, use, empty_it, file.get());
}

/// Private memory that starts on a huge page and has asked for transparent ones, all of it written.
class TransparentHugeMapping {
 public:
  explicit TransparentHugeMapping(std::size_t size) : mapping_(size + huge_page_bytes) {
    const auto start = reinterpret_cast<std::uintptr_t>(mapping_.bytes().data());
    bytes_ = mapping_.bytes().subspan(-start % huge_page_bytes, size);
    madvise(bytes_.data(), size, MADV_HUGEPAGE);
    fill(bytes_, 1);
  }

  [[nodiscard]] bmi::Bytes bytes() const { return bytes_; }

 private:
  Mapping mapping_;
  bmi::Bytes bytes_;
};

struct Remapping {
  std::string_view name;
  void (*run)(int rounds, const Use& use);
};

inline constexpr std::array<Remapping, 9> remappings{{{"munmap", unmap_whole},
                                                      {"a partial munmap", unmap_part},
                                                      {"MAP_FIXED", map_over},
                                                      {"mremap", move_away},
                                                      {"MADV_DONTNEED", discard},
                                                      {"a guard", guard_whole},
                                                      {"a guard on one page", guard_one_page},
                                                      {"malloc_trim", trim_heap},
                                                      {"a truncated memfd", truncate_memfd}}};

}  // namespace test
