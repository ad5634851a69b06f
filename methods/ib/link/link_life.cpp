#include <base/fail.hpp>
#include <base/text.hpp>

#include "ib/link/link.hpp"

namespace bmi::ib {
namespace {

/// Copying this much three times takes about as long as a rendezvous's three round trips.
constexpr std::size_t eager_bytes = std::size_t{32} << 10U;

std::string_view advice_for(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR: return "; the peer has gone, or the path drops packets: check cables, switches and MTUs";
    case IBV_WC_REM_ACCESS_ERR: return "; the peer no longer offers that memory";
    default: return "";
  }
}

}  // namespace

Link::Link(Agenda& agenda, Origin origin, Owned<rdma_cm_id> id, method::LinkInfo info, Role role)
    : agenda_(agenda),
      origin_(std::move(origin)),
      info_(std::move(info)),
      role_(role),
      sends_(pool(), device().limits()),
      connection_(std::move(id), device().limits()) {
  connection_.id()->context = this;
  info_.frame_bytes = buffer_bytes - sizeof(Header);
  info_.eager_bytes = eager_bytes;
  // The dialler exposes its memory and the listener drives, so a server hands out no key.
  info_.inbound = role == Role::dialler ? method::Bulk::sender_writes : method::Bulk::receiver_reads;
  info_.outbound = role == Role::dialler ? method::Bulk::receiver_reads : method::Bulk::sender_writes;
  agenda_.all.push_back(*this);
}

Link::~Link() {
  connection_.stop_request();
  if (receives_ != nullptr) hold({}, 0);
  if (pair_) group_->remove(std::move(pair_));
}

// ---- Opening ----

/// Returns what this end can offer.
Result<Hello> Link::make_queues() {
  const auto port = device().query(origin_.port);
  TRY(port);
  max_request_bytes_ = port->max_msg_sz != 0 ? port->max_msg_sz : UINT32_MAX;
  const auto group = origin_.adapter->admit();
  TRY(group);
  group_ = *group;
  const unsigned floor = group_->shape().floor;
  const bool shares = group_->receives() != nullptr;
  ibv_qp_init_attr wanted = group_->queue_pair_terms(device().limits());
  auto pair = device().create_queue_pair(wanted);
  TRY(pair);
  pair_ = std::move(*pair);
  group_->add(*this, *pair_);
  sends_.attach(pair_.get(), wanted.cap.max_inline_data);
  TRY(connection_.prepare(*pair_, role_ == Role::dialler));

  if (!shares) own_receives_.emplace(pool(), floor + 1).attach(pair_.get());
  receives_ = shares ? group_->receives() : &*own_receives_;
  credits_ = Credits(floor);
  const bool covered = receives_->prepare(credits_.promised()) == credits_.promised();
  account();
  TRY(receives_->post());
  if (!covered) return base::fail(Errc::no_resources, "no buffers are left on {}; raise ulimit -l", device().name());
  const Extent beacon = origin_.adapter->beacon(true);
  return Hello{.credits = static_cast<std::uint8_t>(floor),
               .reads = device().limits().reads,
               .mtu = static_cast<std::uint8_t>(std::clamp(port->active_mtu, IBV_MTU_256, IBV_MTU_4096)),
               .beacon_key = beacon.key,
               .beacon_address = beacon.address,
               .password = role_ == Role::dialler ? passwords_.dialler : passwords_.listener};
}

void Link::adopt(const Hello& peer) {
  credits_.start(peer.credits);
  if (device().limits().quirks.probe_reads_a_byte) peer_beacon_ = {peer.beacon_address, 1, peer.beacon_key};
}

Result<void> Link::dial(const base::SocketAddress& target, const method::Passwords& passwords) {
  passwords_ = passwords;
  return connection_.resolve_address(origin_.address, target);
}

Result<void> Link::accept(const Hello& offer, const method::Passwords& passwords) {
  passwords_ = passwords;
  auto agreed = make_queues();
  if (!agreed) reject(connection_.id(), Refusal::resources);
  TRY(agreed);
  agreed->reads = std::min(agreed->reads, offer.reads);
  agreed->mtu = std::min(agreed->mtu, offer.mtu);
  adopt(offer);
  return connection_.accept(*pair_, *agreed);
}

void Link::on_event(const ConnectionEvent& event) {
  connection_.note_event(event.type);
  if (cause_ && !cause_is_vague_) return;
  if (const auto step = advance(event); !step) fail(step.error());
}

Result<void> Link::advance(const ConnectionEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (is_bound_to(*connection_.id(), device().id(), origin_.port)) return connection_.resolve_route();
      return base::fail(Errc::unreachable, "the kernel routes it through another HCA; see `ip route get {} from {}`",
                        info_.remote.host, origin_.address.host());
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      const auto offer = make_queues();
      TRY(offer);
      return connection_.request(*pair_, *offer, agenda_.bell);
    }
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
      if (role_ == Role::dialler && !open_) {
        connection_.stop_request();
        const auto agreed = parse_hello(event.private_data);
        TRY(agreed);
        TRY(check_password(*agreed, passwords_.listener));
        if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE) TRY(connection_.establish(*pair_, *agreed));
        adopt(*agreed);
      }
      if (!open_) open();
      return {};
    default: return event.as_failure();
  }
}

void Link::on_bell() {
  if (auto error = connection_.request_failure()) fail(std::move(*error));
}

void Link::open() {
  open_ = true;
  if (role_ == Role::dialler) nudges_left_ = device().limits().quirks.startup_probes;
  checked_at_ = sent_at_ = Clock::now();
  events_->on_open();
}

// ---- Liveness ----

void Link::check(Clock::time_point now) {
  if (!open_ || cause_) return;
  // What was heard may be as old as the last check, which on an idle link is long ago.
  const auto last_check = std::exchange(checked_at_, now);
  if (std::exchange(heard_since_check_, false)) {
    heard_at_ = last_check;
    probed_at_.reset();
    verdict_horizon_.reset();
  }
  if (!probed_at_) {
    if (now - heard_at_ < agenda_.silence_limit / 5) return;
    probed_at_ = now;
    // Behind a READ, a probe would make rxe refuse that READ if it is ever sent again.
    if (!sends_.awaits_answer()) probe();
    return;
  }
  if (now - *probed_at_ < agenda_.silence_limit) return;
  // The answer may be waiting behind other links' completions.
  if (!verdict_horizon_) verdict_horizon_ = group_->horizon();
  if (!group_->has_passed(*verdict_horizon_)) return;
  fail(base::fail(Errc::timed_out, "the peer's HCA has not answered {} for {}; check cables, switches and MTUs",
                  info_.device, base::format_time(agenda_.silence_limit)));
}

// ---- Failing ----

void Link::on_error(const ibv_wc& completion) {
  if ((completion.wr_id & send_queue_bit) == 0) deaf_ = true;
  if (completion.status != IBV_WC_WR_FLUSH_ERR) {
    fail(base::fail(completion.status == IBV_WC_RETRY_EXC_ERR ? Errc::timed_out : Errc::system,
                    "{} (vendor code {:#x}){}", ibv_wc_status_str(completion.status), completion.vendor_err,
                    advice_for(completion.status)));
  } else if (!cause_) {
    const bool iwarp = device().limits().iwarp;  // There, every close looks like this.
    fail({iwarp ? Errc::peer_lost : Errc::unreachable, "the connection was reset"});
    cause_is_vague_ = true;
    agenda_.ports_in_doubt |= !iwarp;
  }
}

void Link::fail(Error cause) {
  if (cause_ && !std::exchange(cause_is_vague_, false)) return;
  // A port that rejects a connection does not show that the listener is gone from its other ports.
  if (cause.code == Errc::refused) cause.code = Errc::peer_lost;
  if (!cause_) agenda_.failed.push_back(*this);
  cause_ = std::move(cause);
}

bool Link::awaits_driver(Clock::time_point now) {
  connection_.stop_late_request(now);
  return connection_.awaits_driver();
}

bool Link::park() {
  if (!awaits_driver(Clock::now())) return false;
  cause_ = Error{Errc::cancelled, {}};
  cause_is_vague_ = false;
  deaf_ = true;
  failed.unlink();
  all.unlink();
  agenda_.parked.push_back(*this);
  return true;
}

std::optional<Remains> Link::leave_remains(Clock::time_point until) {
  if (!open_ || !device().limits().quirks.linger_on_dead_path || connection_.has_ended()) return std::nullopt;
  hold({}, 0);
  receives_ = nullptr;
  return Remains{origin_.adapter, connection_.give_up_id(), group_->put_to_rest(std::move(pair_)), until};
}

void Link::raise_failure() {
  if (pair_) group_->poll_all();
  deaf_ = true;
  cause_is_vague_ = false;
  events_->on_failed(*cause_);
}

}  // namespace bmi::ib
