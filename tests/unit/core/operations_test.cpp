#include <set>

#include "unit/core/fakes.hpp"

namespace parts {
namespace {

TEST_CASE("the slots of a burst are freed once it is over, and its ids stay stale") {
  Operations operations;
  std::set<OpId> ids;
  std::vector<Completion> done(1000);
  const auto burst = [&] {
    for (std::size_t count = 0; count < done.size(); ++count) {
      Op& op = *operations.acquire();
      REQUIRE(ids.insert(op.id).second);
      op.state = Op::State::posted;
      operations.complete(op);
    }
  };
  Op& lasting = *operations.acquire();
  lasting.state = Op::State::done;
  lasting.internal = true;
  const std::size_t least = operations.capacity();
  for (int bursts = 0; bursts < 3; ++bursts) {
    burst();
    for (int ticks = 0; ticks < 20; ++ticks) operations.tick();
    REQUIRE(operations.collect(done) == done.size());
    operations.tick();
    CHECK(operations.capacity() > done.size());  // It may be one of many.
    for (int ticks = 0; ticks < 20; ++ticks) operations.tick();
    CHECK(operations.capacity() == least);
    CHECK(operations.find(lasting.id) == &lasting);
    CHECK(operations.find(done.back().op) == nullptr);
    operations.check_invariants();
  }
}

}  // namespace
}  // namespace parts
