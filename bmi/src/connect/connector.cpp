#include "connect/connector.hpp"

#include <base/text.hpp>

#include "connect/joining.hpp"

namespace bmi::core {

Result<Link*> Connector::open_link(Dialler& dialler, OpenMethod& method, method::Route route) {
  route.passwords = credentials_.passwords(route.remote);
  route.dialler = dialler_id(credentials_.identity);
  return links_.dial(method, route, std::make_unique<Attempt>(*this, dialler, route.introduction_only));
}

void Connector::on_frame(Attempt& attempt, Link& link, ConstBytes frame) {
  try {
    const bool is_first = attempt.state == Attempt::State::awaiting_challenge;
    const Result<void> step = is_first ? on_challenge(attempt, link, frame) : on_welcome(attempt, link, frame);
    if (!step) link.fail(step.error());
  } catch (const std::bad_alloc&) {
    link.on_out_of_memory();
  }
}

Result<void> Connector::on_challenge(Attempt& attempt, Link& link, ConstBytes frame) {
  Handshake& handshake = attempt.handshake;
  TRY(handshake.read_greeting(frame));
  TRY(attempt.dialler.expect(link, handshake.peer_identity()));
  Voucher proof{.introduction_only = attempt.introduction_only || link.info().introduction_only,
                .text = without_zone(link.info().remote)};
  if (!proof.introduction_only) {
    TRY(attempt.dialler.claim_rail(link));
    // Made before the listener has proved itself, so that two contexts that dial each other at
    // once name the same channel on both links. It holds nothing until a handshake ends.
    const Channel& channel = channels_.find_or_make(handshake.peer_identity());
    attempt.offered_epoch = channel.ends.epoch;
    proof.epoch = channel.ends.epoch;
    proof.peer_epoch = channel.ends.peer_epoch;
  }
  link.queue(handshake.vouch(proof));
  attempt.state = Attempt::State::awaiting_welcome;
  return {};
}

Result<void> Connector::on_welcome(Attempt& attempt, Link& link, ConstBytes frame) {
  const auto welcome = attempt.handshake.read_voucher(frame);
  TRY(welcome);
  if (welcome->verdict == wire::Verdict::relayed) {
    return base::fail(Errc::authentication,
                      "it listens on {}, and does not know that {} leads to it; if that is forwarded to it, list it in "
                      "the listener's BMI_REACHABLE_AT",
                      base::printable(welcome->text), without_zone(link.info().remote));
  }
  if (welcome->verdict == wire::Verdict::barred) {
    return base::fail(Errc::authentication, "it admits nobody: {}", base::printable(welcome->text));
  }
  const wire::Token identity = attempt.handshake.peer_identity();
  Dialler& dialler = attempt.dialler;
  Peer& peer = dialler.peer();
  TRY(dialler.expect(link, identity));
  if (Channel* const old = peer.live_channel(); old != nullptr && old->ends.peer_identity != identity) {
    old->fail(base::fail(Errc::peer_lost, "lost {}: it has restarted", peer.name));
  }
  if (welcome->introduction_only) {
    dialler.learn(identity, methods_.read_advertisement(welcome->text, welcome->same_host));
    return introduced();
  }

  const auto chosen = choose_channel(attempt, *welcome);
  TRY(chosen);
  Channel& channel = **chosen;
  const bool is_first_link = channel.ends.peer_epoch == 0;
  // Changes of address come in the channel's stream, which the welcome of a further link may lag behind.
  const bool follows_stream = !is_first_link && peer.channel.get() == &channel;
  peers_.attach(peer, channel);
  if (!follows_stream) dialler.learn(identity, methods_.read_advertisement(welcome->text, welcome->same_host));
  dialler.on_link_up(link);
  join_channel(methods_, link, attempt.handshake, *welcome, channel);
  if (is_first_link) tell_addresses(channel);
  return {};
}

// A dialler that listens too says where, as the other end may have looked it up. A group's addresses lead each peer
// to one context, so no other may give them as its own.
void Connector::tell_addresses(Channel& channel) {
  if (membership_.group() != nullptr) {
    channel.assignment = membership_.claim(dialler_id(channel.ends.peer_identity));
    if (!channel.assignment) return;
  }
  const std::string& text = methods_.advertisement();
  if (!text.empty()) channel.send_record(wire::RecordKind::addresses, 0, std::as_bytes(std::span(text)));
}

Result<Channel*> Connector::choose_channel(const Attempt& attempt, const Voucher& welcome) {
  const Error not_now{Errc::unreachable, "it cannot take another link just now"};
  Channel* const channel = channels_.find(attempt.handshake.peer_identity());
  if (channel == nullptr || channel->ends.epoch != attempt.offered_epoch) return not_now;
  const std::uint64_t known_epoch = channel->ends.peer_epoch;
  const bool accepted = welcome.verdict == wire::Verdict::accepted;
  if (welcome.verdict == wire::Verdict::forgotten || (accepted && known_epoch != 0 && welcome.epoch > known_epoch)) {
    channel->fail(dropped_by_peer(*channel));
    return not_now;
  }
  if (!accepted || welcome.epoch < known_epoch || channel->links().all().size() >= LinkSet::max_links) return not_now;
  if (welcome.epoch == 0) return Error{Errc::protocol, "its welcome names no channel"};
  const Peer& peer = attempt.dialler.peer();
  if (peer.channel.get() != channel && (peer.released || channel->life().is_closing())) return not_now;
  return channel;
}

}  // namespace bmi::core
