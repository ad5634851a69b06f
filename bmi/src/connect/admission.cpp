#include "connect/admission.hpp"

#include <base/text.hpp>

#include "connect/joining.hpp"

namespace bmi::core {
namespace {

// Above any burst of honest clients. Past it the oldest is dropped, and an honest one dials again.
constexpr std::size_t max_strangers = 1024;
constexpr std::chrono::seconds handshake_limit{5};
constexpr int adoptions_per_scan = 16;

}  // namespace

// ---- Strangers ----

method::LinkEvents& Admission::accept(std::unique_ptr<method::Link> transport) {
  OpenMethod& method = *methods_.find(transport->info().local.method);
  if (stranger_count_ == max_strangers) drop_oldest();
  auto owner = std::make_unique<Stranger>(*this);
  Stranger& stranger = *owner;
  stranger.assignment = std::move(adopted_);
  stranger.link = &links_.accept(method, std::move(transport), std::move(owner));
  strangers_.push_back(stranger);
  ++stranger_count_;
  return *stranger.link;
}

void Admission::adopt_from(const Membership& membership) {
  for (int count = 0; count < adoptions_per_scan; ++count) {
    std::optional<Placement::Delivery> delivery = membership.take();
    if (!delivery) return;
    OpenMethod* const open = methods_.find(delivery->method);
    if (open == nullptr) continue;
    open->touch();
    adopted_ = std::move(delivery->assignment);
    try {
      open->method->adopt(std::move(delivery->connection), *this);
    } catch (const std::bad_alloc&) {
      open->interrupted = true;
      adopted_ = {};
      throw;
    }
    adopted_ = {};
  }
}

void Admission::forget(Stranger& stranger) {
  if (!stranger.in_list.is_linked()) return;
  stranger.in_list.unlink();
  --stranger_count_;
}

void Admission::drop_oldest() {
  Stranger& oldest = strangers_.front();
  oldest.link->fail({Errc::timed_out, "its handshake took too long"});
  forget(oldest);
}

void Admission::tick() {
  const auto now = runtime_.clock.attentive_now();
  while (!strangers_.empty() && now - strangers_.front().link->created_at() > handshake_limit) drop_oldest();
  if (credentials_.key) outer_addresses_.tick();
}

// ---- The handshake ----

void Admission::on_frame(Stranger& stranger, Link& link, ConstBytes frame) {
  if (stranger.state == Stranger::State::turned_away) return;
  try {
    const bool is_first = stranger.state == Stranger::State::awaiting_hello;
    const Result<void> step = is_first ? on_hello(stranger, frame) : on_proof(stranger, frame);
    if (!step) turn_away(stranger, step.error());
  } catch (const std::bad_alloc&) {
    link.on_out_of_memory();
  }
}

// The link stays until the dialler, having read why, closes it; or until its time is up.
void Admission::turn_away(Stranger& stranger, const Error& why) {
  stranger.state = Stranger::State::turned_away;
  const auto now = runtime_.clock.attentive_now();
  const bool warn = why.code != Errc::protocol && why.code != Errc::unreachable && now >= warn_after_;
  if (warn) warn_after_ = now + std::chrono::seconds(1);
  runtime_.log(warn ? LogLevel::warning : LogLevel::debug, "turned away {}: {}",
               to_string(stranger.link->info().remote), why.message);
  if (why.code == Errc::protocol) stranger.link->fail(why);
}

Result<void> Admission::on_hello(Stranger& stranger, ConstBytes frame) {
  stranger.state = Stranger::State::awaiting_proof;
  // Any hello is answered, so that a dialler of another version can name ours.
  stranger.link->queue(stranger.handshake.greeting());
  return stranger.handshake.read_greeting(frame);
}

Result<void> Admission::check_dialled_address(const Stranger& stranger, const Voucher& proof) {
  using Match = OuterAddresses::Match;
  if (!credentials_.key) return {};
  Link& link = *stranger.link;
  const std::string local = without_zone(link.info().local);
  Match match = Match::no;
  if (link.method().plugin->traits().host_local) {
    if (proof.same_host && proof.text == local) match = Match::yes;
  } else if (proof.text == local) {
    match = Match::yes;
  } else if (proof.text.starts_with(link.method().name + "://")) {
    match = outer_addresses_.match(proof.text);
  }
  if (match == Match::yes) return {};

  const std::string dialled = base::printable(proof.text);
  const std::string why = outer_addresses_.explain();
  if (match == Match::not_yet_known) {
    link.queue(stranger.handshake.vouch({.verdict = wire::Verdict::later}));
    if (why.empty()) return base::fail(Errc::unreachable, "it dialled {}, and reachable_at is being resolved", dialled);
    return base::fail(Errc::timed_out, "it dialled {}, which cannot be compared with reachable_at yet: {}", dialled,
                      why);
  }
  link.queue(stranger.handshake.vouch({.verdict = wire::Verdict::relayed, .text = local}));
  return base::fail(Errc::authentication, "it dialled {}, which is not this address; {}", dialled,
                    why.empty() ? "if that is forwarded here, list it in BMI_REACHABLE_AT" : why);
}

wire::Verdict Admission::judge(const Stranger& stranger, const Voucher& proof) {
  const Link& link = *stranger.link;
  if (proof.introduction_only || link.info().introduction_only) return wire::Verdict::accepted;
  Channel* channel = channels_.find(stranger.handshake.peer_identity());
  if (channel != nullptr && channel->ends.peer_epoch != 0 && channel->ends.peer_epoch != proof.epoch) {
    if (proof.epoch < channel->ends.peer_epoch) return wire::Verdict::later;
    channel->fail(dropped_by_peer(*channel));
    channel = nullptr;
  }
  if (proof.peer_epoch != 0 && (channel == nullptr || channel->ends.epoch != proof.peer_epoch)) {
    return wire::Verdict::forgotten;
  }
  const bool is_new = channel == nullptr || channel->ends.peer_epoch == 0;
  const bool has_room =
      is_new ? !runtime_.closing && !peers_.is_full() : channel->links().all().size() < LinkSet::max_links;
  return has_room ? wire::Verdict::accepted : wire::Verdict::later;
}

Result<void> Admission::on_proof(Stranger& stranger, ConstBytes frame) {
  Link& link = *stranger.link;
  const Handshake& handshake = stranger.handshake;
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
  TRY(check_dialled_address(stranger, *proof));
  Voucher welcome{.verdict = judge(stranger, *proof), .introduction_only = introduction};
  welcome.text = methods_.advertisement();
  if (welcome.verdict != wire::Verdict::accepted || introduction) {
    link.queue(handshake.vouch(welcome));
    return introduction ? introduced() : Error{Errc::unreachable, "its channel cannot take the link"};
  }
  Channel& channel = channels_.find_or_make(handshake.peer_identity());
  welcome.epoch = channel.ends.epoch;
  welcome.peer_epoch = proof->epoch;
  link.queue(handshake.vouch(welcome));
  if (channel.peers.empty()) peers_.add_caller(to_string(link.info().remote), channel);
  channel.assignment = std::move(stranger.assignment);
  forget(stranger);
  join_channel(methods_, link, handshake, *proof, channel);
  return {};
}

}  // namespace bmi::core
