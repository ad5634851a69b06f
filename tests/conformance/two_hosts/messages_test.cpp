#include "conformance/sizes.hpp"
#include "conformance/two_hosts/pair.hpp"

namespace conformance::two_hosts {

TEST_CASE("messages of every size around each threshold cross intact") {
  const Host dialler = GENERATE(Host::here, Host::there);
  Pair pair;
  pair.connect(dialler);
  for (const Host sender : {Host::here, Host::there}) {
    CAPTURE(dialler, sender);
    for (const std::size_t threshold : thresholds) {
      for (const std::size_t size : {threshold - 1, threshold, threshold + 1}) {
        CAPTURE(size);
        pair.from(sender).exchange({.size = size, .seed = size});
      }
    }
    pair.from(sender).exchange({.size = 9 * mib + 5});
  }
  pair.require_healthy();
}

TEST_CASE("unequal lists put every byte in place, and leave the bytes between untouched") {
  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    const auto [from, to] = pair.from(sender);
    for (const auto& [size, sent_pieces, room_pieces] : list_shapes) {
      CAPTURE(sender, size, sent_pieces, room_pieces);
      const Batch receive = to.receive({.size = size, .seed = size, .pieces = room_pieces});
      from.finish(from.send({.size = size, .seed = size, .pieces = sent_pieces}));
      to.finish(receive);
    }
  }
  pair.require_healthy();
}

TEST_CASE("messages meet receives by tag, in posting order, whichever comes first") {
  std::vector<Messages> messages;
  for (const std::size_t size : std::array<std::size_t, 6>{10, 200 * kib, 0, 5 * kib, 70 * kib, 1}) {
    for (const std::uint64_t tag : {0U, 1U}) {
      messages.push_back({.tag = tag, .size = size, .seed = messages.size(), .room = 256 * kib});
    }
  }
  const auto post_receives = [&](Side& side) {
    std::vector<Batch> receives;
    for (const std::uint64_t tag : {1U, 0U}) {
      for (const Messages& message : messages) {
        if (message.tag == tag) receives.push_back(side.receive(message));
      }
    }
    return receives;
  };

  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    for (const bool receives_first : {false, true}) {
      CAPTURE(sender, receives_first);
      const Direction direction = pair.from(sender);
      std::vector<Batch> receives;
      if (receives_first) receives = post_receives(direction.to);
      std::vector<Batch> sends;
      sends.reserve(messages.size());
      for (const Messages& message : messages) sends.push_back(direction.from.send(message));
      direction.exchange({.tag = 2, .size = 1});  // Once this has crossed, the others are waiting there.
      if (!receives_first) receives = post_receives(direction.to);
      for (const Batch receive : receives) direction.to.finish(receive);
      for (const Batch send : sends) direction.from.finish(send);
    }
  }
  pair.require_healthy();
}

TEST_CASE("unexpected messages arrive in order, from one peer id") {
  constexpr std::array<std::size_t, 5> sizes{0, 1, bmi::max_unexpected_bytes, 3 * kib, 9};
  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    CAPTURE(sender);
    const auto [from, to] = pair.from(sender);
    for (const std::size_t size : sizes) from.tell({.tag = size, .size = size, .seed = size, .count = 10});
    for (const std::size_t size : sizes) to.require_arrivals({.tag = size, .size = size, .seed = size, .count = 10});
  }
  pair.require_healthy();
}

TEST_CASE("a message longer than its receive fails it, writes nothing, and leaves the channel usable") {
  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    for (const std::size_t size : {std::size_t{100}, 300 * kib}) {
      CAPTURE(sender, size);
      const Direction direction = pair.from(sender);
      const Batch receive = direction.to.receive({.size = size, .room = size - 1});
      const Batch send = direction.from.send({.size = size});
      direction.to.require_failure(receive, Errc::truncated);
      if (size > 64 * kib) direction.from.require_failure(send, Errc::truncated);
      direction.exchange({.size = size, .seed = 2});
      direction.to.require_blank(receive);
    }
  }
  pair.require_healthy();
}

}  // namespace conformance::two_hosts
