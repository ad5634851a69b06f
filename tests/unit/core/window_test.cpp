#include "bulk/window.hpp"

#include <catch2/catch.hpp>

namespace {

using bmi::core::Window;
using namespace std::chrono_literals;
constexpr std::size_t kib = 1024;

/// Moves one message alone over a link that takes `per_kib`, and returns the number of its pieces.
std::size_t move_message(Window& window, std::size_t size, std::chrono::microseconds per_kib) {
  std::size_t count = 0;
  while (size > 0) {
    std::vector<std::size_t> asked;
    for (; size > 0 && window.has_room(); size -= asked.back()) {
      asked.push_back(std::min(size, window.piece_bytes()));
      window.on_asked(asked.back());
    }
    std::size_t moved = 0;
    for (const std::size_t piece : asked) {
      moved += piece;
      window.on_answered(piece, per_kib * (moved / kib));
    }
    count += asked.size();
  }
  return count;
}

}  // namespace

TEST_CASE("a quick link soon moves a lone message of up to 256 KiB as one piece") {
  const std::size_t size = GENERATE(32 * kib + 1, 48 * kib, 64 * kib, 200 * kib, 256 * kib);
  Window window;
  for (int message = 0; message < 20; ++message) move_message(window, size, 1us);
  CHECK(move_message(window, size, 1us) == 1);
}

TEST_CASE("a lone message of 1 MiB stays in pieces, for other rails to share") {
  Window window;
  for (int message = 0; message < 20; ++message) move_message(window, 1024 * kib, 1us);
  CHECK(move_message(window, 1024 * kib, 1us) > 1);
}

TEST_CASE("a slow link keeps its pieces short") {
  const std::size_t size = GENERATE(48 * kib, 256 * kib, 4096 * kib);
  Window window;
  for (int message = 0; message < 50; ++message) move_message(window, size, 2ms);
  CHECK(window.piece_bytes() <= 128 * kib);
}

TEST_CASE("a window passes 8 MiB only where the time goes into distance, and not into a queue") {
  const bool is_distant = GENERATE(true, false);
  Window window;
  window.on_asked(kib);
  window.on_answered(kib, is_distant ? 20ms : 10us);
  for (int pieces = 0; pieces < 1000; ++pieces) {
    while (window.has_room()) window.on_asked(window.piece_bytes());
    window.on_answered(window.piece_bytes(), 21ms);
  }
  CHECK(window.size() == (is_distant ? 64 : 8) * kib * kib);
}
