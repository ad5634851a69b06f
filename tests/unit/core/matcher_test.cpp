#include <map>
#include <random>

#include "unit/core/fakes.hpp"

namespace parts {
namespace {

TEST_CASE("receives are matched oldest first within each tag, whatever order messages come in") {
  std::mt19937 random(GENERATE(1U, 2U, 3U));
  std::deque<Op> receives;
  Matcher matcher;
  std::map<Tag, std::deque<Op*>> model;
  for (int step = 0; step < 3000; ++step) {
    const Tag tag{random() % 5};
    std::deque<Op*>& expected = model[tag];
    const auto choice = random() % 8;
    if (choice < 3) {
      Op& receive = receives.emplace_back();
      receive.tag = tag;
      matcher.post(receive);
      expected.push_back(&receive);
    } else if (expected.empty()) {
      REQUIRE(matcher.predict_receive(tag) == nullptr);
      if (choice == 3) REQUIRE(matcher.take_receive(tag) == nullptr);
    } else if (choice == 3) {
      matcher.unpost(*expected.back());
      expected.pop_back();
    } else if (Op* const predicted = matcher.predict_receive(tag)) {
      REQUIRE(predicted == expected.front());
      matcher.take_predicted();
      expected.pop_front();
    } else {
      REQUIRE(matcher.take_receive(tag) == expected.front());
      expected.pop_front();
    }
    REQUIRE(matcher.has_posted() == std::ranges::any_of(model, [](const auto& one) { return !one.second.empty(); }));
  }
}

TEST_CASE("receives that are met in posting order need no search, whatever their tags") {
  std::deque<Op> receives(100);
  Matcher matcher;
  std::uint64_t tag = 0;
  for (Op& receive : receives) {
    receive.tag = Tag{++tag};
    matcher.post(receive);
  }
  for (Op& receive : receives) {
    REQUIRE(matcher.predict_receive(receive.tag) == &receive);
    matcher.take_predicted();
  }
}

TEST_CASE("messages that a new channel inherits come before its own") {
  Matcher older;
  Matcher newer;
  older.hold(Tag{1}, pattern(10, 1));
  older.hold(Tag{2}, pattern(20, 2));
  REQUIRE(older.first_unmatched(Tag{2}) != nullptr);  // The first is now in the table.
  older.hold(Tag{1}, pattern(30, 3));
  newer.hold(Tag{1}, pattern(40, 4));
  newer.inherit(older);
  CHECK(!older.has_unmatched());
  CHECK(newer.held_bytes() == 100);
  for (const std::size_t size : {10U, 30U, 40U}) {
    UnmatchedMessage* const message = newer.first_unmatched(Tag{1});
    REQUIRE(message != nullptr);
    CHECK(message->data == pattern(size, size / 10));
    CHECK(message->inherited == (size != 40));
    newer.drop(*message);
  }
  CHECK(newer.held_bytes() == 20);
}

}  // namespace
}  // namespace parts
