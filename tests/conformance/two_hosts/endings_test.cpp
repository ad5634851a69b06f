#include "conformance/two_hosts/pair.hpp"

namespace conformance::two_hosts {

TEST_CASE("a cancelled receive leaves its message to the next, and a cancelled send is never delivered") {
  Pair pair;
  pair.connect();
  for (const Host sender : {Host::here, Host::there}) {
    CAPTURE(sender);
    const Direction direction = pair.from(sender);
    const Batch receive = direction.to.receive({.size = mib});
    direction.to.cancel(receive);
    direction.to.require_failure(receive, Errc::cancelled);
    const Batch send = direction.from.send({.size = mib});
    direction.from.cancel(send);
    direction.from.require_failure(send, Errc::cancelled);
    direction.exchange({.tag = 2, .size = 1});  // Once this has crossed, so has the cancel.
    direction.exchange({.size = mib, .seed = 2});
    direction.to.require_blank(receive);
  }
  pair.require_healthy();
}

TEST_CASE("a transfer cancelled halfway ends, is not touched again, and disturbs no other") {
  const Host sender = GENERATE(Host::here, Host::there);
  const bool by_sender = GENERATE(false, true);
  const bool other_is_stopped = GENERATE(false, true);
  CAPTURE(sender, by_sender, other_is_stopped);
  Pair pair;
  pair.connect();
  const Direction direction = pair.from(sender);
  const Transfer transfer = pair.stop_halfway(direction);
  const Messages bystander{.tag = 2, .size = 300 * kib, .seed = 2};
  const Batch bystander_receive = direction.to.receive(bystander);
  const Batch bystander_send = direction.from.send(bystander);

  Side& canceller = by_sender ? direction.from : direction.to;
  Side& other = by_sender ? direction.to : direction.from;
  const Batch cancelled = by_sender ? transfer.send : transfer.receive;
  canceller.cancel(cancelled);
  canceller.resume();
  if (!other_is_stopped) other.resume();
  canceller.require_failure(cancelled, Errc::cancelled);
  canceller.wipe(cancelled);
  other.resume();

  other.require_failure(by_sender ? transfer.receive : transfer.send, Errc::cancelled);
  direction.to.finish(bystander_receive);
  direction.from.finish(bystander_send);
  direction.exchange({.size = mib, .seed = 3});
  canceller.require_blank(cancelled);
}

TEST_CASE("what was sent before a close is still received") {
  const Host closer = GENERATE(Host::here, Host::there);
  CAPTURE(closer);
  Pair pair;
  pair.connect(closer);
  const auto [from, to] = pair.from(closer);
  const Messages last_words{.tag = 2, .size = kib, .count = 20};
  from.tell({.size = 9});
  from.finish(from.send(last_words));
  from.close();
  to.require_arrivals({.size = 9});
  to.finish(to.receive(last_words));
  to.require_departure();
}

TEST_CASE("closing halfway ends the transfer on both sides") {
  const Host sender = GENERATE(Host::here, Host::there);
  const bool by_sender = GENERATE(false, true);
  CAPTURE(sender, by_sender);
  Pair pair;
  pair.connect();
  const Direction direction = pair.from(sender);
  const Transfer transfer = pair.stop_halfway(direction);
  Side& closer = by_sender ? direction.from : direction.to;
  Side& other = by_sender ? direction.to : direction.from;
  other.resume();
  closer.abandon();
  const Batch abandoned = by_sender ? transfer.send : transfer.receive;
  closer.require_failure(abandoned, Errc::cancelled);
  closer.wipe(abandoned);
  other.require_failure(by_sender ? transfer.receive : transfer.send);
  closer.require_blank(abandoned);
}

TEST_CASE("a peer that is killed halfway fails the transfer, and what waits for it") {
  const Host sender = GENERATE(Host::here, Host::there);
  CAPTURE(sender);
  Pair pair;
  pair.connect(Host::here, 5s);  // Over ib, a dead peer is given all of its timeout to return.
  const Batch waiting = pair.here.receive({.tag = 2, .size = 8});
  const Transfer transfer = pair.stop_halfway(pair.from(sender));
  pair.kill_there();
  pair.here.resume();
  pair.here.require_failure(sender == Host::here ? transfer.send : transfer.receive, Errc::peer_lost);
  pair.here.require_failure(waiting, Errc::peer_lost);
  pair.here.require_blank(waiting);
}

TEST_CASE("a wrong secret is turned away, and the listener hears no message") {
  const Host dialler = GENERATE(Host::here, Host::there);
  CAPTURE(dialler);
  Pair pair;
  const auto [stranger, listener] = pair.from(dialler);
  stranger.open({.wrong_secret = true});
  stranger.look_up(listener.open({.listens = true}));
  stranger.require_failure(stranger.tell({}), Errc::authentication);
  listener.require_no_peer();
}

}  // namespace conformance::two_hosts
