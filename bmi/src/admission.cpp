#include "admission.hpp"

#include <base/text.hpp>

#include "engine.hpp"

namespace bmi::core {
namespace {

Error gave_up(const Channel& channel) {
  const std::string& loss = channel.last_loss();
  return base::fail(Errc::peer_lost, "lost {}: it has dropped its end of the connection{}", channel.name(),
                    loss.empty() ? "" : " (" + loss + ")");
}

Error introduced() {
  return {Errc::unreachable, "`devices` leaves this rail out, so it only serves to learn addresses"};
}

}  // namespace

void Admission::on_frame(Link& link, ConstBytes frame) {
  if (link.turned_away) return;
  const bool greeted = link.handshake().greeted();
  if (link.role() == Role::dialler) {
    if (const auto step = greeted ? on_welcome(link, frame) : on_challenge(link, frame); !step) link.fail(step.error());
  } else if (const auto step = greeted ? on_proof(link, frame) : on_hello(link, frame); !step) {
    turn_away(link, step.error());
  }
}

Channel* Admission::find(const wire::Token& identity) const {
  const auto found = channels_.find(identity);
  return found == channels_.end() ? nullptr : found->second;
}

Channel& Admission::find_or_make(const wire::Token& identity) {
  if (Channel* const known = find(identity)) return *known;
  Channel& made = engine_.add_channel(std::make_shared<Channel>(engine_, identity, ++last_epoch_));
  channels_.emplace(identity, &made);
  return made;
}

void Admission::forget(const Channel& channel) {
  if (find(channel.identity) == &channel) channels_.erase(channel.identity);
}

void Admission::join(Link& link, Channel& channel, const Voucher& voucher) {
  const bool first = std::exchange(channel.peer_epoch, voucher.epoch) == 0;
  channel.same_host = voucher.same_host;
  engine_.on_handshake_done(link);
  link.join(channel);
  // A dialler that listens too says where, as the other end may have looked it up.
  if (const std::string& text = engine_.advertisement(); first && link.role() == Role::dialler && !text.empty()) {
    channel.send_record(wire::RecordKind::addresses, 0, std::as_bytes(std::span(text)));
  }
}

// ---- The listener's side ----

// The link stays until the dialler, having read why, closes it; or until its time is up.
void Admission::turn_away(Link& link, const Error& why) {
  link.turned_away = true;
  const auto now = engine_.attentive_now();
  const bool warn = why.code != Errc::protocol && why.code != Errc::unreachable && now >= warn_after_;
  if (warn) warn_after_ = now + std::chrono::seconds(1);
  engine_.log(warn ? LogLevel::warning : LogLevel::debug, "turned away {}: {}", to_string(link.info().remote),
              why.message);
  if (why.code == Errc::protocol) link.fail(why);
}

Result<void> Admission::on_hello(Link& link, ConstBytes frame) {
  link.queue(link.handshake().greeting());
  return link.handshake().read_greeting(frame);
}

wire::Verdict Admission::judge(const Link& link, const Voucher& proof) {
  const bool from_elsewhere = link.method().plugin->traits().host_local && !proof.same_host;
  if (engine_.credentials.key && (from_elsewhere || proof.text != without_zone(link.info().local))) {
    return wire::Verdict::relayed;
  }
  if (proof.introduction_only || link.info().introduction_only) return wire::Verdict::accepted;
  Channel* channel = find(link.handshake().peer_identity());
  if (channel != nullptr && channel->peer_epoch != 0 && channel->peer_epoch != proof.epoch) {
    if (proof.epoch < channel->peer_epoch) return wire::Verdict::later;
    channel->fail(gave_up(*channel));
    channel = nullptr;
  }
  if (proof.peer_epoch != 0 && (channel == nullptr || channel->epoch != proof.peer_epoch))
    return wire::Verdict::forgotten;
  if (channel == nullptr || channel->peer_epoch == 0) {
    return engine_.is_closing() || engine_.peers.full() ? wire::Verdict::later : wire::Verdict::accepted;
  }
  return channel->links().size() < Channel::max_links ? wire::Verdict::accepted : wire::Verdict::later;
}

Result<void> Admission::on_proof(Link& link, ConstBytes frame) {
  Handshake& handshake = link.handshake();
  const auto proof = handshake.read_voucher(frame);
  if (!proof) {
    link.queue(handshake.vouch({.verdict = wire::Verdict::wrong_secret}));
    return proof.error();
  }
  if (barred_because_) {
    link.queue(handshake.vouch({.verdict = wire::Verdict::barred, .text = *barred_because_}));
    return Error{Errc::authentication, *barred_because_};
  }
  const bool introduction = proof->introduction_only || link.info().introduction_only;
  if (proof->epoch == 0 && !proof->introduction_only) return Error{Errc::protocol, "its proof names no channel"};
  Voucher welcome{.verdict = judge(link, *proof), .introduction_only = introduction};
  if (welcome.verdict == wire::Verdict::relayed) {
    welcome.text = without_zone(link.info().local);
    link.queue(handshake.vouch(welcome));
    return base::fail(Errc::authentication, "it dialled {}, which is not this address", base::printable(proof->text));
  }
  welcome.text = engine_.advertisement();
  if (welcome.verdict != wire::Verdict::accepted || introduction) {
    link.queue(handshake.vouch(welcome));
    return introduction ? introduced() : Error{Errc::unreachable, "its channel cannot take the link"};
  }
  Channel& channel = find_or_make(handshake.peer_identity());
  welcome.epoch = channel.epoch;
  welcome.peer_epoch = proof->epoch;
  link.queue(handshake.vouch(welcome));
  if (channel.peers.empty()) engine_.peers.attach(**engine_.peers.add(to_string(link.info().remote)), channel);
  join(link, channel, *proof);
  return {};
}

// ---- The dialler's side ----

Result<void> Admission::on_challenge(Link& link, ConstBytes frame) {
  Handshake& handshake = link.handshake();
  TRY(handshake.read_greeting(frame));
  TRY(link.dialler->expect(link, handshake.peer_identity()));
  Voucher proof{.introduction_only = link.introduction || link.info().introduction_only,
                .text = without_zone(link.info().remote)};
  if (!proof.introduction_only) {
    // Made before the listener has proved itself, so that two contexts that dial each other at
    // once name the same channel on both links. It holds nothing until a handshake ends.
    const Channel& channel = find_or_make(handshake.peer_identity());
    proof.epoch = link.offered_epoch = channel.epoch;
    proof.peer_epoch = channel.peer_epoch;
  }
  link.queue(handshake.vouch(proof));
  return {};
}

Result<void> Admission::on_welcome(Link& link, ConstBytes frame) {
  const auto welcome = link.handshake().read_voucher(frame);
  TRY(welcome);
  const wire::Token identity = link.handshake().peer_identity();
  if (welcome->verdict == wire::Verdict::relayed) {
    return base::fail(Errc::authentication, "it listens on {}; with a secret, a relay or NAT cannot stand between",
                      base::printable(welcome->text));
  }
  if (welcome->verdict == wire::Verdict::barred) {
    return base::fail(Errc::authentication, "it admits nobody: {}", base::printable(welcome->text));
  }
  Dialler& dialler = *link.dialler;
  Peer& peer = dialler.peer();
  TRY(dialler.expect(link, identity));
  if (Channel* const old = peer.live_channel(); old != nullptr && old->identity != identity) {
    old->fail(base::fail(Errc::peer_lost, "lost {}: it has restarted", peer.name));
  }
  if (welcome->introduction_only) {
    dialler.learn(identity, read_advertisement(welcome->text, welcome->same_host));
    return introduced();
  }

  const Error not_now{Errc::unreachable, "it cannot take another link just now"};
  Channel* const channel = find(identity);
  if (channel == nullptr || channel->epoch != link.offered_epoch) return not_now;
  const bool accepted = welcome->verdict == wire::Verdict::accepted;
  if (welcome->verdict == wire::Verdict::forgotten ||
      (accepted && channel->peer_epoch != 0 && welcome->epoch > channel->peer_epoch)) {
    channel->fail(gave_up(*channel));
    return not_now;
  }
  if (!accepted || welcome->epoch < channel->peer_epoch || channel->links().size() >= Channel::max_links)
    return not_now;
  if (welcome->epoch == 0) return Error{Errc::protocol, "its welcome names no channel"};
  if (peer.channel.get() != channel && (peer.released || channel->is_closing())) return not_now;

  engine_.peers.attach(peer, *channel);
  dialler.learn(identity, read_advertisement(welcome->text, welcome->same_host));
  dialler.on_link_up(link);
  join(link, *channel, *welcome);
  return {};
}

}  // namespace bmi::core
