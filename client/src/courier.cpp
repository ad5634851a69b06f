#include "courier.hpp"

#include <base/text.hpp>
#include <csignal>

namespace pfs::client {
namespace {

using namespace std::chrono_literals;

constexpr auto watch_interval = 25ms;
constexpr auto longest_attentive_gap = 500ms;
constexpr auto longest_unprobed = 500ms;
constexpr auto announce_after = 2s;
constexpr auto cleanup_patience = 2s;
/// libbmi knows better why a server cannot be reached, so it gets to speak first.
constexpr auto head_start = 200ms;
/// A server that answers probes has this many timeouts for one request: its disk may be slow, but not hung.
constexpr int timeouts_per_request = 10;

Error interrupted() { return {Errc::cancelled, "interrupted"}; }

}  // namespace

Courier::Courier(bmi::Context context, const Config& config, const ClientOptions& options)
    : context_(std::move(context)),
      config_(config),
      announce_waits_(options.announce_waits),
      lines_(config.servers.size()),
      thread_([this] { run(); }) {}

Courier::~Courier() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  context_.wake();
  thread_.join();
}

void Courier::send(CallPtr call) {
  std::unique_lock lock(mutex_);
  mail_.push_back(std::move(call));
  const bool is_first = mail_.size() == 1;
  lock.unlock();
  if (is_first) context_.wake();
}

void Courier::interrupt() {
  interrupted_ = true;
  context_.wake();
}

std::vector<bmi::RailCounters> Courier::rails() {
  std::unique_lock lock(mutex_);
  auto answer = rail_queries_.emplace_back().get_future();
  lock.unlock();
  context_.wake();
  return answer.get();
}

void Courier::run() {
  sigset_t all;  // Signals are for the program's own threads.
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  while (!stopping_ || cleanups_ > 0) turn();
  (void)context_.close(500ms);  // Every reply that mattered has come, so only the goodbye is left.
}

void Courier::turn() {
  std::array<bmi::Completion, 32> completions;
  const std::size_t count = context_.wait(completions, errands_ > 0 ? Age(watch_interval) : 1h);
  const auto before = std::exchange(clock_, bmi::Clock::now());
  now_ += std::min<Age>(clock_ - before, longest_attentive_gap);
  for (const bmi::Completion& completion : std::span(completions).first(count)) on_completion(completion);
  while (context_.take_arrival()) {  // Servers send none.
  }
  take_mail();
  if (interrupted_)
    fail_where([](const Errand& errand) { return errand.call->need != Call::Need::cleanup; }, interrupted());
  if (errands_ > 0 && now_ >= next_watch_) {
    next_watch_ = now_ + watch_interval / 2;
    for (std::size_t server = 0; server < lines_.size(); ++server) watch(server);
  }
  while (!stirred_.empty()) {
    const std::size_t server = stirred_.back();
    stirred_.pop_back();
    post_queued(server);
  }
}

void Courier::take_mail() {
  std::unique_lock lock(mutex_);
  auto mail = std::exchange(mail_, {});
  auto queries = std::exchange(rail_queries_, {});
  stopping_ = closing_;
  lock.unlock();
  for (CallPtr& call : mail) accept(std::move(call));
  for (auto& query : queries) query.set_value(context_.counters().rails);
}

// ---- Sending ----

void Courier::accept(CallPtr call) {
  Line& line = lines_.at(call->server);
  const bool is_cleanup = call->need == Call::Need::cleanup;
  if (is_cleanup && line.lost_at && now_ < *line.lost_at + config_.network.timeout) {
    return call->settle(Error{Errc::cancelled, "it was lost a moment ago"});
  }
  if (line.is_idle()) line.heard_at = now_;
  ++errands_;
  if (is_cleanup) ++cleanups_;
  stirred_.push_back(call->server);
  Errand errand{std::move(call), now_, std::chrono::system_clock::now() + protocol::longest_retry};
  errand.call->need == Call::Need::probe ? line.queued.push_front(errand) : line.queued.push_back(errand);
}

void Courier::post_queued(std::size_t server) {
  Line& line = lines_[server];
  while (!line.queued.empty() && now_ >= line.resume_at) {
    if (line.posted >= protocol::max_open_requests && line.queued.front().call->need != Call::Need::probe) return;
    if (!line.peer) {
      const auto peer = context_.lookup(config_.servers[server].address);
      if (!peer) return lose(server, from_network(peer.error()));
      line.peer = *peer;
    }
    Errand errand = std::move(line.queued.front());
    line.queued.pop_front();
    post(std::move(errand));
  }
}

// Each attempt has a tag of its own, so nothing that an earlier one left can be taken for it.
void Courier::post(Errand errand) {
  const std::uint64_t tag = ++next_tag_;
  Errand& posted = posted_[tag] = std::move(errand);
  const Call& call = *posted.call;
  Line& line = lines_[call.server];
  ++line.posted;
  const bmi::PeerId peer = *line.peer;
  const auto start = [&](std::size_t part) {
    const bmi::PostOptions options{tag * posted.operations.size() + part};
    if (part == 0) return context_.post_receive(peer, bmi::Tag{tag}, call.room, options);
    if (part == 1) return context_.post_unexpected(peer, bmi::Tag{tag}, call.message, options);
    return context_.post_send(peer, bmi::Tag{tag}, call.body, options);
  };
  for (std::size_t part = 0; part < (call.body.empty() ? 2U : 3U); ++part) {
    const auto operation = start(part);
    if (!operation) {
      line.peer.reset();
      on_trouble(posted, from_network(operation.error()));
      return finish_if_drained(tag);
    }
    posted.operations.at(part) = *operation;
  }
}

// ---- Outcomes ----

void Courier::on_completion(const bmi::Completion& completion) {
  constexpr std::size_t parts = std::tuple_size_v<decltype(Errand::operations)>;
  const std::uint64_t tag = completion.user / parts;
  Errand& errand = posted_.at(tag);
  errand.operations.at(completion.user % parts).reset();
  if (completion.error) {
    on_trouble(errand, from_network(*completion.error));
  } else if (completion.user % parts == 0) {
    on_reply(errand, completion.size);
  }
  finish_if_drained(tag);
}

void Courier::on_reply(Errand& errand, std::size_t size) {
  Line& line = lines_[errand.call->server];
  line.heard_at = now_;
  line.announced = false;
  line.lost_at.reset();
  line.last_trouble.clear();
  if (const auto failure = protocol::failure_in(errand.call->room.first(size))) {
    if (failure->code == Errc::again) return on_trouble(errand, *failure);
    cancel_operations(errand);  // The server may not have taken the body.
  }
  settle(errand, size);
}

void Courier::on_trouble(Errand& errand, const Error& error) {
  if (errand.settled || errand.cut_short) return;
  if (error.code == Errc::unreachable) return lose(errand.call->server, error);
  Line& line = lines_[errand.call->server];
  line.last_trouble = error.message;
  line.resume_at = now_ + watch_interval;
  errand.cut_short = true;
  cancel_operations(errand);
  if (error.code != Errc::again) {
    settle(errand, error);
  } else if (const Age longest = timeouts_per_request * config_.network.timeout; now_ - errand.taken_at > longest) {
    settle(errand, fail(Errc::unreachable, "{}, for {} now", error.message, base::format_time(longest)));
  } else if (std::chrono::system_clock::now() > errand.expires) {
    settle(errand, Error{Errc::unreachable, error.message + "; the request is too old to repeat safely"});
  }
}

void Courier::finish_if_drained(std::uint64_t tag) {
  const auto found = posted_.find(tag);
  Errand& errand = found->second;
  if (std::ranges::any_of(errand.operations, [](const auto& operation) { return operation.has_value(); })) return;
  Line& line = lines_[errand.call->server];
  --line.posted;
  stirred_.push_back(errand.call->server);
  if (errand.settled) {
    --errands_;
  } else {
    errand.cut_short = false;
    line.queued.push_front(std::move(errand));
  }
  posted_.erase(found);
}

void Courier::settle(Errand& errand, Result<std::size_t> outcome) {
  if (std::exchange(errand.settled, true)) return;
  if (errand.call->need == Call::Need::cleanup) --cleanups_;
  if (errand.call->need == Call::Need::probe) lines_[errand.call->server].probing = false;
  errand.call->settle(std::move(outcome));
}

void Courier::cancel_operations(const Errand& errand) {
  for (const auto& operation : errand.operations) {
    if (operation) context_.cancel(*operation);
  }
}

void Courier::fail_where(const std::function<bool(const Errand&)>& chosen, const Error& error) {
  for (auto& [tag, errand] : posted_) {
    if (errand.settled || !chosen(errand)) continue;
    settle(errand, error);
    cancel_operations(errand);
  }
  for (Line& line : lines_) {
    for (Errand& errand : line.queued) {
      if (chosen(errand)) settle(errand, error);
    }
    errands_ -= std::erase_if(line.queued, [](const Errand& errand) { return errand.settled; });
  }
}

// ---- Silence ----

void Courier::lose(std::size_t server, const Error& error) {
  Line& line = lines_[server];
  fail_where([&](const Errand& errand) { return errand.call->server == server; }, error);
  if (line.peer) context_.release(*line.peer);
  line.peer.reset();
  line.lost_at = line.heard_at = now_;
}

void Courier::watch(std::size_t server) {
  Line& line = lines_[server];
  if (line.is_idle()) return;
  stirred_.push_back(server);
  const auto timeout = config_.network.timeout;
  const Age silence = now_ - line.heard_at;
  if (silence < std::min<Age>(timeout / 4, longest_unprobed)) return;
  const auto silent_for = [&](Age time) {
    const bool linked = line.peer && context_.is_linked(*line.peer);
    return fail(Errc::unreachable, "no answer from {} for {}{}{}; check that it is {}", config_.servers[server].address,
                base::format_time(time), line.last_trouble.empty() ? "" : " since: ", line.last_trouble,
                linked ? "not frozen or stopped" : "running");
  };
  if (silence >= timeout + head_start) return lose(server, silent_for(timeout));

  const auto ours = [&](const Errand& errand) { return errand.call->server == server; };
  if (silence >= cleanup_patience && cleanups_ > 0) {
    fail_where([&](const Errand& errand) { return ours(errand) && errand.call->need == Call::Need::cleanup; },
               silent_for(cleanup_patience));
  }
  if (silence >= announce_after && config_.network.log && !std::exchange(line.announced, true)) {
    config_.network.log(announce_waits_ ? bmi::LogLevel::warning : bmi::LogLevel::info,
                        fmt::format("waiting up to {} for the server at {}", base::format_time(timeout),
                                    config_.servers[server].address));
  }
  if (std::exchange(line.probing, true)) return;
  const Age longest = timeouts_per_request * timeout;
  fail_where([&](const Errand& errand) { return ours(errand) && now_ - errand.taken_at > longest; },
             fail(Errc::unreachable, "it answers, but has not served a request in {}; check its disk",
                  base::format_time(longest)));
  auto probe = std::make_shared<Call>();
  probe->server = server;
  probe->need = Call::Need::probe;
  probe->message = protocol::encode_request({protocol::Op::hello}, {});
  probe->small_room.resize(protocol::reply_room(protocol::Op::hello));
  probe->room = probe->small_room;
  accept(std::move(probe));
}

}  // namespace pfs::client
