#include "conformance/two_hosts/pair.hpp"

namespace conformance::two_hosts {

TEST_CASE("10,000 sends to a receiver that pauses all arrive in order") {
  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    CAPTURE(sender);
    const auto [from, to] = pair.from(sender);
    const Messages numbers{.size = 8, .count = 10'000};
    to.pause();
    const Batch sends = from.send(numbers);
    pair.run_for(200ms);
    to.resume();
    to.finish(to.receive(numbers));
    from.finish(sends);
  }
  pair.require_healthy();
}

TEST_CASE("unmatched messages take bounded memory, and do not block a posted receive") {
  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    CAPTURE(sender);
    const Direction direction = pair.from(sender);
    const Messages flood{.size = 16 * kib, .count = 400};
    const Batch sends = direction.from.send(flood);
    direction.exchange({.tag = 2, .size = 10});
    CHECK(direction.to.buffered_bytes() <= 4 * mib);
    direction.to.finish(direction.to.receive(flood));
    direction.from.finish(sends);
  }
  pair.require_healthy();
}

TEST_CASE("large and small messages cross in both directions at once") {
  Pair pair;
  pair.connect();
  pair.here.pause();
  pair.there.pause();
  std::vector<std::pair<Side*, Batch>> batches;
  std::uint64_t seed = 0;
  for (const Host sender : {Host::here, Host::there}) {
    const auto [from, to] = pair.from(sender);
    for (Messages messages :
         {Messages{.tag = 1, .size = mib + 1, .count = 12}, Messages{.tag = 2, .size = 3 * kib, .count = 500}}) {
      messages.seed = seed;
      seed += messages.count;
      batches.emplace_back(&to, to.receive(messages));
      batches.emplace_back(&from, from.send(messages));
    }
  }
  pair.there.resume();
  pair.here.resume();
  for (const auto& [side, batch] : batches) side->finish(batch);
  pair.require_healthy();
}

TEST_CASE("a peer that stops polling for several timeouts loses nothing", "[slow]") {
  Pair pair;
  pair.connect(Host::here, 3s);
  const Transfer transfer = pair.stop_halfway(pair.from(Host::here));
  pair.here.resume();
  pair.run_for(7s);
  pair.there.resume();
  pair.here.finish(transfer.send);
  pair.there.finish(transfer.receive);
  pair.require_healthy();
}

}  // namespace conformance::two_hosts
