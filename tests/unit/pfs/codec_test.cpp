// Structures as bytes, between versions that know different fields.
#include <catch2/catch.hpp>
#include <protocol/keeper_messages.hpp>

using namespace pfs::protocol;

namespace {

struct Older {
  static constexpr bool is_extensible = true;
  std::uint16_t number = 0;
  friend bool operator==(const Older&, const Older&) = default;
  static auto fields(auto& m) { return std::tie(m.number); }
};

struct Newer {
  static constexpr bool is_extensible = true;
  std::uint16_t number = 0;
  std::string text = "default";
  std::optional<std::variant<bool, Older>> choice{};
  friend bool operator==(const Newer&, const Newer&) = default;
  static auto fields(auto& m) { return std::tie(m.number, m.text, m.choice); }
};

}  // namespace

TEST_CASE("an extensible structure is its length and then its fields") {
  CHECK(text_of(encode(Newer{0x0201, "a", Older{3}})) ==
        std::string_view("\17\0\0\0\1\2\1\0\0\0a\1\1\2\0\0\0\3\0", 19));
}

TEST_CASE("a reader passes over the fields that it does not know, and keeps its defaults for those that are missing") {
  const std::vector<Newer> newer{{1, "one", Older{9}}, {2, "", true}};
  const std::vector<Older> older{{1}, {2}};
  CHECK((decode<std::vector<Newer>>(encode(newer)) == newer));
  CHECK((decode<std::vector<Older>>(encode(newer)) == older));
  CHECK((decode<std::vector<Newer>>(encode(older)) == std::vector<Newer>{{1}, {2}}));
}

TEST_CASE("a structure that is cut short, or ends within a field, is refused") {
  const std::vector<std::byte> whole = encode(Newer{1, "text", true});
  for (std::size_t size = 0; size < whole.size(); ++size) CHECK_FALSE(decode<Older>(std::span(whole).first(size)));

  for (std::uint32_t length = 0; length < whole.size() - sizeof length; ++length) {
    std::vector<std::byte> shorter = whole;
    encode(length, shorter);
    CAPTURE(length);
    CHECK(decode_message<Newer>(shorter).has_value() == (length == 0 || length == 2 || length == 10));
  }
}

TEST_CASE("a message may have more at its end, but no alternative that is unknown") {
  std::vector<std::byte> longer = encode(Members{"after"});
  longer.push_back(std::byte{1});
  CHECK(decode_message<Members>(longer).value_or(Members{}).after == "after");
  CHECK_FALSE(decode<Members>(longer));
  CHECK_FALSE(decode_message<Action>(encode(std::uint8_t{std::variant_size_v<Action>})));
}

TEST_CASE("an encoder counts what does not fit its room, and writes none of it") {
  const Newer value{1, "text", Older{2}};
  for (std::size_t room = 0; room < size_of(value); ++room) {
    std::vector<std::byte> memory(size_of(value), std::byte{0xee});
    CHECK(encode(value, std::span(memory).first(room)) == memory.size());
    CHECK(text_of(memory).find_first_not_of('\xee', room) == std::string_view::npos);
  }
}

TEST_CASE("bulk data starts where the messages say that it does") {
  CHECK(size_of(Write{}) == Write::slots_offset);
  CHECK(size_of(Read::Reply{}) == Read::Reply::slots_offset);
}
