#include <random>

#include "unit/core/fakes.hpp"

namespace parts {
namespace {

/// The far end of a stream.
struct Reader {
  bool read(ConstBytes frame) {
    wire::StreamHeader header;
    return wire::take(frame, header) &&
           stream.receive(header.offset, frame, [&](const auto& /*record*/, ConstBytes body) {
             messages.emplace_back(body.begin(), body.end());
             return true;
           });
  }

  Stream stream;
  std::vector<Data> messages;
};

void append(Stream& stream, const Data& message) {
  Scatter memory;
  memory.assign(message);
  stream.append_message(wire::RecordKind::eager, Tag{}, memory);
}

TEST_CASE("a stream delivers each record once and in order, whatever its carriers lose") {
  std::mt19937 random(GENERATE(1U, 2U, 3U, 4U));
  Host host;
  Stream stream;
  Reader reader;
  std::vector<Data> sent;
  std::size_t built_in_place = 0;
  for (int carriers = 0; carriers < 30; ++carriers) {
    Cable& cable = host.open_link();
    stream.rewind();
    for (int count = 0; count < 20; ++count) {
      const Data& message = sent.emplace_back(pattern(random() % (random() % 8 == 0 ? 9000 : 60), sent.size()));
      const bool is_small = message.size() < 60 && stream.can_append_small(message.size());
      if (is_small && stream.unsent() == 0) {
        REQUIRE(stream.try_send_small(*cable.link, wire::RecordKind::eager, Tag{}, message));
      } else if (is_small) {
        stream.append_small(wire::RecordKind::eager, Tag{}, message);
      } else {
        append(stream, message);
      }
      if (random() % 2 == 0) stream.transmit(*cable.link);
    }
    stream.transmit(*cable.link);
    built_in_place += cable.built_in_place;
    if (carriers < 29) cable.frames.resize(random() % cable.frames.size());
    for (const Data& frame : cable.frames) REQUIRE(reader.read(frame));
    if (random() % 2 == 0) REQUIRE(stream.acknowledge(reader.stream.received()));
    stream.check_invariants();
  }
  CHECK(reader.messages == sent);
  CHECK(built_in_place > 30);
}

TEST_CASE("a stream refuses a gap, an acknowledgement of what never left, and a record that is too long") {
  Host host;
  Cable& cable = host.open_link();
  Stream stream;
  append(stream, pattern(3000, 1));
  CHECK(!stream.acknowledge(1));
  stream.transmit(*cable.link);
  CHECK(!stream.acknowledge(stream.end() + 1));
  REQUIRE(cable.frames.size() == 2);
  CHECK(!Reader().read(cable.frames[1]));

  const auto header = wire::RecordHeader::of(wire::RecordKind::eager, 0, wire::max_record_bytes + 1);
  CHECK(!Stream().receive(0, wire::bytes_of(header), [](const auto&, ConstBytes) { return true; }));
}

TEST_CASE("bytes that come twice call for an acknowledgement") {
  Host host;
  Cable& cable = host.open_link();
  Stream stream;
  append(stream, pattern(8, 1));
  stream.transmit(*cable.link);
  Reader reader;
  REQUIRE(reader.read(cable.frames.at(0)));
  CHECK(!reader.stream.must_acknowledge());
  REQUIRE(reader.read(cable.frames.at(0)));
  CHECK(reader.messages.size() == 1);
  reader.stream.hurry();  // As a close does, which must not make it forget.
  CHECK(reader.stream.must_acknowledge());
}

TEST_CASE("small messages stop at the window, as others do") {
  Host host;
  Cable& cable = host.open_link();
  Stream stream;
  const Data message = pattern(1000, 1);
  while (stream.has_room()) {
    append(stream, message);
    stream.transmit(*cable.link);
  }
  CHECK(!stream.can_append_small(0));
}

}  // namespace
}  // namespace parts
