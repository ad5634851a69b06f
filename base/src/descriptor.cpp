#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <base/descriptor.hpp>
#include <bit>
#include <cstdint>

namespace base {
namespace {

// One bit for each descriptor that a child closes. A fork handler may take no lock, hence atomics.
// It covers the kernel's default ceiling, fs.nr_open.
constexpr std::size_t word_bits = 64;
std::array<std::atomic<std::uint64_t>, (std::size_t{1} << 20) / word_bits> closed_on_fork;

void mark(int number, bool on) {
  const auto index = static_cast<std::size_t>(number);
  if (index / word_bits >= closed_on_fork.size()) return;
  const auto bit = std::uint64_t{1} << (index % word_bits);
  if (on) {
    closed_on_fork[index / word_bits] |= bit;
  } else {
    closed_on_fork[index / word_bits] &= ~bit;
  }
}

void close_marked() {
  for (std::size_t word = 0; word < closed_on_fork.size(); ++word) {
    if (closed_on_fork[word] == 0) continue;
    for (auto bits = closed_on_fork[word].exchange(0); bits != 0; bits &= bits - 1) {
      ::close(static_cast<int>(word * word_bits) + std::countr_zero(bits));
    }
  }
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, close_marked);

}  // namespace

Descriptor::Descriptor(int number, OnFork on_fork) : number_(number) {
  if (number >= 0 && on_fork == OnFork::close) mark(number, true);
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  mark(number_, false);
  ::close(number_);
}

ClosedOnFork::ClosedOnFork(int number) : number_(number) { mark(number, true); }

ClosedOnFork::~ClosedOnFork() { mark(number_, false); }

}  // namespace base
