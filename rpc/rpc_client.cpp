#include "rpc_client.hpp"

#include <base/blocked_signals.hpp>
#include <base/text.hpp>

#include "guard.hpp"

namespace pfs::rpc {
namespace {

using namespace std::chrono_literals;
using CallState = Call::Transit::State;

constexpr auto watch_interval = 25ms;
constexpr auto longest_attentive_gap = 500ms;
constexpr auto longest_unprobed = 500ms;
constexpr auto announce_after = 2s;
/// With several addresses to choose from, the first gets so long to answer, and each later round longer.
constexpr auto first_dial_patience = 500ms;
/// libbmi knows better why a server cannot be reached, so it gets to speak first.
constexpr auto head_start = 200ms;
/// A server that answers at all has this many timeouts for one request: its disk may be slow, but not hung.
constexpr int timeouts_per_request = 10;
/// An operation's user value is its call's address, with the number of its part in these bits.
constexpr std::uint64_t part_mask = 3;
constexpr std::size_t reply_part = 0;
constexpr std::size_t message_part = 1;
constexpr std::size_t body_part = 2;
static_assert(alignof(Call) > part_mask);

bool any_call(const Call& /*call*/) { return true; }
std::size_t lane_index(const Call& call) { return static_cast<std::size_t>(protocol::lane_of(call.op)); }

}  // namespace

RpcClient::RpcClient(bmi::Context context, const bmi::Options& network, bmi::LogLevel waits, LostServers& lost)
    : context_(std::move(context)),
      timeout_(network.timeout),
      log_(network.log),
      waits_level_(waits),
      lost_(lost),
      thread_([this] { run(); }) {}

RpcClient::~RpcClient() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  call_for_turn();
  thread_.join();
  for (Server& server : servers_) {
    for (Calls& queued : server.queued) {
      while (!queued.empty()) let_go(queued, queued.front());
    }
    while (!server.posted.empty()) let_go(server.posted, server.posted.front());
  }
}

void RpcClient::send(CallPtr call) {
  if (call->route->addresses.empty()) {
    return call->settle(Error{Errc::unlisted, "no address is known for it; add it to pfs.toml, and start it"});
  }
  Call& sent = *call;
  const bool is_plain = sent.pulled.empty() && !sent.listener;  // A pull takes steps of ours.
  sent.carrier = this;
  sent.transit.self = std::move(call);
  std::unique_lock lock(mutex_);
  mail_.push_back(sent);
  const bool is_first = mail_.size() == 1;
  lock.unlock();
  if (!is_first) return;
  if (is_plain && baton_.try_take()) return post_mail();
  call_for_turn();
}

void RpcClient::reroute(RoutePtr route) {
  std::unique_lock lock(mutex_);
  std::erase_if(new_routes_, [&](const RoutePtr& older) { return older->index == route->index; });
  new_routes_.push_back(std::move(route));
  lock.unlock();
  call_for_turn();
}

// A lone call that has gone out needs nothing more until its caller waits for it.
// NOLINTBEGIN(bugprone-exception-escape): as on our own thread, each step that can throw is guarded.
void RpcClient::post_mail() noexcept {
  advance_clock();
  move_calls();
  context_.flush();
  lay_down_baton(open_calls_ > 1);
}

void RpcClient::attend(const Call& call, Duration limit) noexcept {
  if (limit < watch_interval) return (void)baton_.summon_deputy();
  if (!baton_.try_take()) return is_baton_wanted_.store(true);
  advance_clock();
  move_calls();
  for (const Age ends = now_ + limit - watch_interval; !call.is_settled() && now_ <= ends;) turn(watch_interval);
  context_.flush();
  lay_down_baton(open_calls_ > 0);
}
// NOLINTEND(bugprone-exception-escape)

void RpcClient::call_for_turn() {
  if (!baton_.summon_deputy()) context_.wake();
}

// Under the mutex, so that whoever leaves mail later finds the baton lying, or with someone who has yet to look.
void RpcClient::lay_down_baton(bool has_work) {
  std::unique_lock lock(mutex_);
  baton_.lay_down();
  has_work = has_work || !mail_.empty() || !new_routes_.empty() || !rail_queries_.empty() || closing_;
  lock.unlock();
  if (has_work) baton_.summon_deputy();
}

void RpcClient::interrupt() {
  interrupted_ = true;
  context_.wake();
}

std::vector<bmi::RailCounters> RpcClient::rails() {
  std::unique_lock lock(mutex_);
  auto answer = rail_queries_.emplace_back().get_future();
  lock.unlock();
  call_for_turn();
  return answer.get();
}

void RpcClient::run() {
  base::block_signals();
  while (!stopping_) {
    if (open_calls_ > 0 || !is_baton_wanted_.exchange(false)) {
      turn(open_calls_ > 0 ? Age(watch_interval) : 1h);
      continue;
    }
    lay_down_baton(false);
    baton_.await();
    advance_clock();
    move_calls();
  }
  attempt([this] { (void)context_.close(500ms); });  // Every reply that mattered has come, so only the goodbye is left.
}

// Only messages are allocated here, ours or libbmi's. A step that throws leaves each call in one of its server's
// lists, but may leave it with nothing to wait for. Failing them all needs no memory.
template <class Step>
void RpcClient::guarded(const Step& step) {
  try {
    step();
  } catch (const std::bad_alloc&) {
    for (std::size_t index = 0; index < servers_.size(); ++index) {
      fail_where(index, any_call, out_of_memory());
      Calls& posted = servers_[index].posted;
      for (auto next = posted.begin(); next != posted.end();) finish_if_drained(*next++);
    }
  }
}

void RpcClient::turn(Duration limit) {
  std::array<bmi::Completion, 32> completions;
  std::size_t count = 0;
  guarded([&] { count = context_.wait(completions, limit); });
  advance_clock();
  for (const bmi::Completion& completion : std::span(completions).first(count)) {
    guarded([&] { on_completion(completion); });
  }
  move_calls();
}

void RpcClient::advance_clock() {
  const auto before = std::exchange(clock_, bmi::Clock::now());
  now_ += std::min<Age>(clock_ - before, longest_attentive_gap);
}

void RpcClient::move_calls() {
  take_mail();
  guarded([this] {
    while (context_.take_arrival()) {  // Servers send none.
    }
    const auto yields = [](const Call& call) { return !call.is_background(); };
    for (std::size_t index = 0; interrupted_ && index < servers_.size(); ++index) {
      fail_where(index, yields, {Errc::cancelled, "interrupted"});
    }
    if (open_calls_ > 0 && now_ >= next_watch_) {
      next_watch_ = now_ + watch_interval / 2;
      for (std::size_t index = 0; index < servers_.size(); ++index) {
        watch_silence(index);
        fail_overdue(index);
      }
    }
    while (!ready_.empty()) {
      const std::size_t index = ready_.back();
      ready_.pop_back();
      servers_[index].is_ready = false;
      post_queued(index);
    }
  });
}

void RpcClient::take_mail() {
  std::unique_lock lock(mutex_);
  Calls mail = std::move(mail_);
  auto queries = std::exchange(rail_queries_, {});
  const auto routes = std::exchange(new_routes_, {});
  stopping_ = closing_;
  lock.unlock();
  for (const RoutePtr& route : routes) attempt([&] { follow(route); });
  mail.clear_and_dispose([this](Call* call) {
    try {
      follow(call->route);
    } catch (const std::bad_alloc&) {
      call->settle(out_of_memory());
      const CallPtr last = std::move(call->transit.self);
      return;
    }
    accept(*call);
  });
  for (auto& query : queries) {
    try {
      query.set_value(context_.counters().rails);
    } catch (const std::bad_alloc&) {
      query.set_exception(std::current_exception());
    }
  }
}

// ---- Sending ----

void RpcClient::follow(const RoutePtr& route) {
  if (route->index >= servers_.size()) {
    ready_.reserve(2 * route->index + 1);
    while (route->index >= servers_.size()) servers_.emplace_back();
  }
  Server& server = servers_[route->index];
  if (server.route == route) return;
  // There is news of the server, so a dial that has been failing need not wait for its next turn.
  if (server.peer && !context_.is_linked(*server.peer)) hang_up(server);
  server.route = route;
}

// Its calls end as if they had been cut short, and so go again.
void RpcClient::hang_up(Server& server) {
  for (const Call& call : server.posted) cancel_operations(call);
  if (const auto peer = std::exchange(server.peer, std::nullopt)) context_.release(*peer);
}

void RpcClient::try_next_address(Server& server) {
  const std::size_t addresses = server.route->addresses.size();
  const Age patience = first_dial_patience * static_cast<int>(1 + server.dials / addresses);
  if (addresses == 1 || !server.peer || context_.is_linked(*server.peer) || now_ - server.dialled_at < patience) return;
  hang_up(server);
  ++server.dials;
}

// Brief calls may follow each other without a pause. If each began a new dial, none would last long enough to reach a
// slow server, or for the next address to get its turn.
void RpcClient::renew_dial(Server& server, const Call& call) {
  if (!server.peer || context_.is_linked(*server.peer)) return;
  const bool is_brief = call.need == Call::Need::brief_if_lost;
  const Age age = now_ - server.dialled_at;
  if (is_brief && age + short_patience < timeout_) return;
  hang_up(server);
  if (is_brief && age >= short_patience) ++server.dials;
}

void RpcClient::learn_of_loss(std::size_t index) {
  std::optional<Age>& lost_at = servers_[index].lost_at;
  if (!lost_.has(index)) {
    lost_at.reset();
  } else if (!lost_at) {
    lost_at = now_;
  }
}

void RpcClient::accept(Call& call) {
  const std::size_t index = call.route->index;
  Server& server = servers_[index];
  learn_of_loss(index);
  if (server.is_idle()) server.heard_at = now_;
  // The search for a keeper goes on greeting a lost server. A new call must not fail with a wait or a dial of that
  // one's.
  const auto is_work = [](const Call& each) { return each.op != protocol::Op::hello && !each.is_background(); };
  if (server.lost_at && call.need <= Call::Need::brief_if_lost && is_work(call) && !server.has_any(is_work)) {
    server.heard_at = now_;
    renew_dial(server, call);
  }
  ++open_calls_;
  call.transit.taken_at = now_;
  call.transit.expires = std::chrono::system_clock::now() + protocol::longest_retry;
  Calls& queued = server.queued.at(lane_index(call));
  queued.insert(call.need == Call::Need::probe ? queued.begin() : queued.end(), call);
  mark_ready(index);
  if (!server.lost_at) return;
  call.transit.is_hurried = call.need == Call::Need::brief_if_lost;
  if (call.is_background() && now_ < *server.lost_at + timeout_) {
    settle(call, Error{Errc::cancelled, "it was lost"});  // Short enough to need no memory.
    let_go(queued, call);
  } else if (call.need == Call::Need::unless_lost) {
    settle(call, Error{Errc::unreachable, "still no answer"});
    let_go(queued, call);
    if (!server.probing) attempt([&] { probe(index); });
  }
}

void RpcClient::mark_ready(std::size_t index) {
  if (servers_[index].is_ready) return;
  servers_[index].is_ready = true;
  ready_.push_back(index);
}

void RpcClient::post_queued(std::size_t index) {
  Server& server = servers_[index];
  if (server.is_mistaken && server.posted.empty()) {
    hang_up(server);
    ++server.dials;
    server.is_mistaken = false;
  }
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    Calls& queued = server.queued.at(lane);
    while (!queued.empty() && now_ >= server.resume_at) {
      Call& call = queued.front();
      const bool must_wait = server.is_mistaken || server.posted_in_lane.at(lane) >= protocol::max_open_requests;
      if (must_wait && call.need != Call::Need::probe) break;
      if (!server.peer) {
        const auto peer = context_.lookup(server.address());
        if (!peer) return lose(index, from_network(peer.error()));
        server.peer = *peer;
        server.dialled_at = now_;
      }
      server.posted.splice(server.posted.end(), queued, queued.begin());
      ++server.posted_in_lane.at(lane);
      call.transit.state = CallState::posted;
      post(call);
    }
  }
}

void RpcClient::post(Call& call) {
  Server& server = servers_[call.route->index];
  const auto posted = post_operations(call, *server.peer);
  if (posted) return;
  server.peer.reset();
  on_trouble(call, posted.error());
  finish_if_drained(call);
}

// Each attempt has a tag and a token of its own, so nothing that an earlier one left can be taken for it.
Result<void> RpcClient::post_operations(Call& call, bmi::PeerId peer) {
  const bmi::Tag tag{++next_tag_};
  const auto options = [&](std::size_t part) {
    return bmi::PostOptions{reinterpret_cast<std::uintptr_t>(&call) | part};
  };
  auto& operations = call.transit.operations;
  const auto reply = context_.post_receive(peer, tag, call.room, options(reply_part));
  if (!reply) return from_network(reply.error());
  operations[reply_part] = *reply;
  if (!call.pulled.empty()) {
    const auto exposure = context_.expose(peer, call.pulled, options(body_part));
    if (!exposure) return from_network(exposure.error());
    operations[body_part] = exposure->op;
    protocol::set_token(call.message, exposure->token);
  }
  const auto message = context_.post_unexpected(peer, tag, call.message, options(message_part));
  if (!message) return from_network(message.error());
  operations[message_part] = *message;
  return {};
}

// ---- Outcomes ----

void RpcClient::on_completion(const bmi::Completion& completion) {
  Call& call = *reinterpret_cast<Call*>(completion.user & ~part_mask);
  const std::size_t part = completion.user & part_mask;
  call.transit.operations.at(part).reset();
  // This attempt is over, but something may yet come with its tag: the reply that we have stopped waiting for, or the
  // word that follows one which the server has taken back.
  const bool is_cancelled = part == reply_part && completion.error && completion.error->code == bmi::Errc::cancelled;
  if (is_cancelled) (void)context_.discard(completion.peer, completion.tag);
  if (call.transit.reply_bytes) {
    if (part == body_part) settle(call, *call.transit.reply_bytes);
  } else if (completion.error) {
    on_trouble(call, from_network(*completion.error));
  } else if (part == reply_part) {
    on_reply(call, completion.size);
  }
  finish_if_drained(call);
}

void RpcClient::on_reply(Call& call, std::size_t size) {
  Server& server = servers_[call.route->index];
  server.heard_at = now_;
  server.announced = false;
  server.lost_at.reset();
  if (lost_.has(call.route->index)) lost_.set(call.route->index, false);
  server.last_trouble.clear();
  if (const auto failure = protocol::failure_in(call.room.first(size))) {
    call.transit.was_put_off = failure->code == Errc::busy;
    if (failure->code == Errc::again || failure->code == Errc::busy) {
      return on_trouble(call, {Errc::again, failure->message});
    }
    // Its name may have moved. But the right server says this too of a folder that the roster does not list.
    const bool names_folder = protocol::operation(call.op).scope == protocol::Scope::folder;
    if (failure->code == Errc::wrong_server && !names_folder) server.is_mistaken = true;
  }
  if (const auto exposure = call.transit.operations[body_part]) {
    // The word that frees the body may still be on another rail. Its buffer counts in the caller's window until then.
    call.transit.reply_bytes = size;
    context_.end_exposure({*exposure, {}});
    return;
  }
  settle(call, size);
}

void RpcClient::on_trouble(Call& call, const Error& error) {
  if (call.transit.state != CallState::posted) return;
  if (error.code == Errc::unreachable) return lose(call.route->index, error);
  Server& server = servers_[call.route->index];
  server.last_trouble = error.message;
  server.resume_at = now_ + watch_interval;
  call.transit.state = CallState::cut_short;
  cancel_operations(call);
  if (error.code != Errc::again) {
    settle(call, error);
  } else if (std::chrono::system_clock::now() > call.transit.expires) {
    settle(call, Error{Errc::unreachable, error.message + "; the request is too old to repeat safely"});
  }
}

void RpcClient::finish_if_drained(Call& call) {
  const auto is_pending = [](const std::optional<bmi::OpId>& operation) { return operation.has_value(); };
  if (std::ranges::any_of(call.transit.operations, is_pending)) return;
  Server& server = servers_[call.route->index];
  mark_ready(call.route->index);
  const bool goes_again = call.transit.state != CallState::settled;
  if (goes_again && !std::exchange(call.transit.was_put_off, false)) protocol::mark_as_repeat(call.message);
  --server.posted_in_lane.at(lane_index(call));  // Only now, since the step above may throw, and we then come again.
  if (!goes_again) return let_go(server.posted, call);
  call.transit.state = CallState::queued;
  Calls& queued = server.queued.at(lane_index(call));
  queued.splice(queued.begin(), server.posted, server.posted.iterator_to(call));
}

void RpcClient::let_go(Calls& calls, Call& call) {
  calls.erase(calls.iterator_to(call));
  --open_calls_;
  const CallPtr last = std::move(call.transit.self);
}

void RpcClient::settle(Call& call, Result<std::size_t> outcome) {
  if (call.transit.state == CallState::settled) return;
  call.transit.state = CallState::settled;
  if (call.need == Call::Need::probe) servers_[call.route->index].probing = false;
  if (call.transit.reply_bytes) outcome = *call.transit.reply_bytes;
  call.settle(std::move(outcome));
}

void RpcClient::cancel_operations(const Call& call) {
  for (const auto& operation : call.transit.operations) {
    if (operation) attempt([&] { context_.cancel(*operation); });
  }
}

template <class Chosen>
void RpcClient::fail_where(std::size_t index, const Chosen& is_chosen, const Error& error) {
  Server& server = servers_[index];
  for (Call& call : server.posted) {
    if (call.transit.state == CallState::settled || !is_chosen(call)) continue;
    settle(call, error);
    cancel_operations(call);
  }
  for (Calls& queued : server.queued) {
    for (auto next = queued.begin(); next != queued.end();) {
      Call& call = *next++;
      if (!is_chosen(call)) continue;
      settle(call, error);
      let_go(queued, call);
    }
  }
}

// ---- Time limits ----

void RpcClient::lose(std::size_t index, const Error& error) {
  Server& server = servers_[index];
  fail_where(index, any_call, error);
  server.lost_at = server.heard_at = now_;
  lost_.set(index, true);
  ++server.dials;
  hang_up(server);
}

// Each request has its own bound, since replies to others say nothing of the disk that this one waits for.
void RpcClient::fail_overdue(std::size_t index) {
  const Server& server = servers_[index];
  const Age longest = timeouts_per_request * timeout_;
  const auto is_overdue = [&](const Call& call) {
    Age bound = longest;
    if (call.need == Call::Need::notice) bound = std::min<Age>(short_patience, longest);
    if (call.is_impatient()) bound = timeout_;
    return call.transit.state != CallState::settled && now_ - call.transit.taken_at > bound + head_start;
  };
  if (!server.has_any(is_overdue)) return;
  const auto is_long_overdue = [&](const Call& call) {
    return is_overdue(call) && now_ - call.transit.taken_at > longest;
  };
  const std::string time = base::format_time(server.has_any(is_long_overdue) ? longest : Age(timeout_));
  fail_where(index, is_overdue,
             server.last_trouble.empty()
                 ? fail(Errc::unreachable, "it answers, but has not served a request in {}; check its disk", time)
                 : fail(Errc::unreachable, "{}, for {} now", server.last_trouble, time));
}

void RpcClient::watch_silence(std::size_t index) {
  Server& server = servers_[index];
  if (server.is_idle()) return;
  mark_ready(index);
  try_next_address(server);
  const auto timeout = timeout_;
  const Age silence = now_ - server.heard_at;
  if (silence < std::min<Age>(timeout / 4, longest_unprobed)) return;
  const std::string& address = server.address();
  const auto silent_for = [&](Age time) {
    const bool linked = server.peer && context_.is_linked(*server.peer);
    return fail(Errc::unreachable, "no answer from {} for {}{}{}; check that it is {}", address,
                base::format_time(time), server.last_trouble.empty() ? "" : " since: ", server.last_trouble,
                linked ? "not frozen or stopped" : "running");
  };
  if (silence >= timeout + head_start) return lose(index, silent_for(timeout));

  if (silence >= short_patience) {
    const auto gives_up = [this](const Call& call) {
      return call.is_background() || (call.is_impatient() && now_ - call.transit.taken_at >= short_patience);
    };
    if (server.has_any(gives_up)) fail_where(index, gives_up, silent_for(short_patience));
  }
  const auto is_awaited = [](const Call& call) { return call.need <= Call::Need::unless_lost && !call.is_impatient(); };
  if (silence >= announce_after && server.has_any(is_awaited) && log_ && !server.announced) {
    server.announced = true;
    log_(waits_level_, fmt::format("waiting up to {} for the server at {}", base::format_time(timeout), address));
  }
  if (!server.probing) probe(index);
}

void RpcClient::probe(std::size_t index) {
  const auto call = std::make_shared<Call>();
  call->route = servers_[index].route;
  call->op = protocol::Op::hello;
  call->need = Call::Need::probe;
  call->message = protocol::encode_request({protocol::Op::hello}, {});
  call->small_room.resize(protocol::reply_room(protocol::Op::hello));
  call->room = call->small_room;
  call->transit.self = call;
  servers_[index].probing = true;
  accept(*call);
}

}  // namespace pfs::rpc
