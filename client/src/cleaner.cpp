#include "cleaner.hpp"

#include "connection.hpp"
#include "history.hpp"

namespace pfs::client {
namespace {

/// Past this much waiting work, callers wait too.
constexpr std::size_t max_waiting_work = 65536;
/// So few that a request needs no buffer.
constexpr std::size_t files_per_discard = 1000;
/// As many as the keeper holds for one client.
constexpr std::size_t max_unheard_aborts = 256;
/// An abort's reply needs a large buffer, so few may wait.
constexpr std::size_t work_per_abort = max_waiting_work / 16;

}  // namespace

Cleaner::~Cleaner() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

template <class Step>
void Cleaner::add(const Step& step) noexcept {
  attempt([&] {
    std::unique_lock lock(mutex_);
    if (!thread_.joinable()) thread_ = std::thread([this] { run(); });
    changed_.wait(lock, [this] { return waiting_.size < max_waiting_work; });
    ++waiting_.size;
    changed_.notify_all();
    step(waiting_);
  });
}

void Cleaner::follow_up(const protocol::Change::Reply& reply) noexcept {
  if (reply.opens_epoch) add([](Work& work) { work.opens_epoch = true; });
  discard(reply.garbage);
}

void Cleaner::discard(const protocol::Garbage& garbage) noexcept {
  if (!garbage.files.empty()) add([&](Work& work) { add_discards(work, garbage); });
}

void Cleaner::add_discards(Work& work, const protocol::Garbage& garbage) const {
  for (const auto& [file, servers] : garbage.files) {
    for (const std::string& name : servers) {
      const auto server = connection_.server_named(name);
      if (!server) continue;
      std::vector<protocol::Discard>& requests = work.discards[*server];
      const bool has_room = !requests.empty() && requests.back().files.size() < files_per_discard &&
                            requests.back().decided.epoch == garbage.position.epoch;
      protocol::Discard& request = has_room ? requests.back() : requests.emplace_back();
      request.decided = {garbage.position.epoch, std::max(request.decided.commits, garbage.position.commits)};
      request.files.push_back(file);
      ++work.size;
    }
  }
}

void Cleaner::abort(FileId upload, Objects objects) noexcept {
  add([&](Work& work) {
    unheard_.push_back({upload, objects});
    for (; !unheard_.empty(); unheard_.pop_back()) {
      Abort& next = unheard_.back();
      next.call = connection_.start(*connection_.keeper(), protocol::Abort{next.upload}, Call::Need::cleanup);
      work.aborts.push_back(next);
      work.size += work_per_abort;
    }
  });
}

void Cleaner::run() {
  block_signals();
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return waiting_.size > 0 || is_ending_; });
    if (waiting_.size == 0) return;
    Work work = std::exchange(waiting_, {});
    changed_.notify_all();
    lock.unlock();
    attempt([&] { perform(work); });
    work = {};
    lock.lock();
  }
}

void Cleaner::finish_aborts(Work& work) {
  for (auto& [upload, objects, call] : work.aborts) {
    const auto garbage = connection_.await<protocol::Abort>(call);
    call.reset();
    if (garbage && objects == Objects::discard) add_discards(work, *garbage);
    if (garbage) continue;
    const std::scoped_lock lock(mutex_);
    if (unheard_.size() < max_unheard_aborts) unheard_.push_back({upload, objects});
  }
}

void Cleaner::perform(Work& work) {
  finish_aborts(work);
  if (work.opens_epoch) {
    const auto reached = HistoryCheck(connection_, Call::Need::notice).advance();
    if (!reached && reached.error().code == Errc::stale) warn_once(*connection_.keeper(), reached.error());
  }
  std::vector<std::pair<CallPtr, const protocol::Discard*>> discards;
  for (const auto& [server, requests] : work.discards) {
    for (const protocol::Discard& request : requests) {
      discards.emplace_back(connection_.start(server, request, Call::Need::cleanup), &request);
    }
  }
  for (const auto& [call, request] : discards) {
    const auto done = finish_discard(connection_, call, *request);
    if (!done) warn_once(call->server, done.error());
  }
}

void Cleaner::warn_once(std::size_t server, const Error& error) {
  const Config& config = connection_.config();
  if (!config.network.log) return;
  if (error.code == Errc::stale) {
    if (!has_warned_of_history_) config.network.log(bmi::LogLevel::warning, error.message);
    has_warned_of_history_ = true;
    return;
  }
  if (!warned_of_.insert(server).second) return;
  // These two have been reported by the call that first met them.
  const bool is_known = error.code == Errc::cancelled || error.code == Errc::wrong_server;
  config.network.log(is_known ? bmi::LogLevel::info : bmi::LogLevel::warning,
                     fmt::format("unused objects remain on {}, for `pfs check --reclaim` to remove ({})",
                                 config.servers[server].name, error.message));
}

}  // namespace pfs::client
