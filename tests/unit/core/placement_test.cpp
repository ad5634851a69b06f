#include "group/placement.hpp"

#include <poll.h>

#include "support/must.hpp"
#include "unit/core/fakes.hpp"

namespace parts {
namespace {

struct CountedIncoming final : method::Incoming {
  explicit CountedIncoming(std::shared_ptr<int> counter) : alive(std::move(counter)) {}
  std::shared_ptr<int> alive;
};

struct TwoMembers {
  TwoMembers() { test::must(placement.open()); }

  void deliver(std::uint64_t peer) {
    placement.deliver(method::DiallerId{peer}, "fast", std::make_unique<CountedIncoming>(counter));
  }
  /// Delivers a connection, and takes it wherever it has gone.
  std::pair<MemberId, Assignment> place(std::uint64_t peer) {
    deliver(peer);
    const MemberId member{is_rung(MemberId{0}) ? 0U : 1U};
    return {member, std::move(placement.take(member).value().assignment)};
  }
  [[nodiscard]] bool is_rung(MemberId member) const {
    pollfd bell{placement.descriptor(member), POLLIN, 0};
    return ::poll(&bell, 1, 0) == 1;
  }
  [[nodiscard]] long waiting() const { return counter.use_count() - 1; }

  std::shared_ptr<int> counter = std::make_shared<int>();
  Clock::time_point start{std::chrono::hours(1)};
  Placement placement{2, std::chrono::seconds(10), start};
};

}  // namespace

TEST_CASE("a peer keeps its context while it is held and for a timeout after, whatever the load") {
  TwoMembers group;
  auto [home, held] = group.place(1);
  const Assignment other = group.placement.claim(home, method::DiallerId{2});
  CHECK(other);
  group.placement.tick(group.start + std::chrono::seconds(60));
  CHECK(group.place(1).first == home);
  CHECK_FALSE(group.placement.claim(MemberId{1}, method::DiallerId{1}));

  held = {};
  group.placement.tick(group.start + std::chrono::seconds(69));
  CHECK(group.place(1).first == home);
  group.placement.tick(group.start + std::chrono::seconds(80));
  CHECK(group.place(1).first != home);
}

TEST_CASE("peers that leave before the next one comes are still spread") {
  TwoMembers group;
  const MemberId first = group.place(1).first;
  CHECK(group.place(2).first != first);
}

TEST_CASE("a closing context gets only the peers that it holds, and one that has gone gets none") {
  TwoMembers group;
  auto [home, held] = group.place(1);
  const auto busy = std::array{group.place(2), group.place(3)};
  group.placement.begin_leaving(home);
  CHECK(group.place(1).first == home);
  for (std::uint64_t peer = 4; peer < 8; ++peer) CHECK(group.place(peer).first != home);

  group.deliver(1);
  group.placement.leave(home);
  CHECK(group.waiting() == 0);
  CHECK(group.place(1).first != home);
}

TEST_CASE("connections that a context does not take are bounded in number and in time") {
  TwoMembers group;
  for (int count = 0; count < 1100; ++count) group.deliver(1);
  CHECK(group.waiting() == 1024);
  group.placement.tick(group.start + std::chrono::seconds(9));
  CHECK(group.is_rung(MemberId{0}));
  group.placement.tick(group.start + std::chrono::seconds(11));
  CHECK(group.waiting() == 0);
  CHECK_FALSE(group.is_rung(MemberId{0}));
}

}  // namespace parts
