#include "request.hpp"

#include <fmt/core.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

namespace pfs::mount {
namespace {

constexpr std::chrono::milliseconds usual_wait{200};

// The kernel says only that a signal has come, and only once. A fatal one shows as a pending SIGKILL and, once the
// thread is closing its files, as a flag. proc_pid_stat(5) numbers the fields.
bool is_dying(pid_t thread) {
  constexpr int first_after_name = 3;
  constexpr int flags_field = 9;
  constexpr int pending_field = 31;
  constexpr std::uint64_t killed_flags = 0x404;  // PF_SIGNALED alone is set while it dumps core.
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{0}/task/{0}/stat", thread)), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string field;
  for (int number = first_after_name; number <= pending_field && fields >> field; ++number) {
    const std::uint64_t bits = std::strtoull(field.c_str(), nullptr, 10);
    if (number == flags_field && (bits & killed_flags) == killed_flags) return true;
    if (number == pending_field) return (bits & (1U << (SIGKILL - 1))) != 0;
  }
  return false;
}

}  // namespace

Request::Request(Requests& requests, fuse_req_t request, Effect effect)
    : requests_(requests), caller_(*fuse_req_ctx(request)), effect_(effect), request_(request) {
  std::unique_lock lock(requests_.mutex_);
  requests_.open_.push_back(*this);
  if (effect == Effect::none) return;
  // Until it has begun it holds up no other, and if it is abandoned meanwhile it has nothing to do.
  effect_ = Effect::none;
  requests_.has_ended_.wait(lock, [this] { return requests_.abandoned_changes_ == 0 || is_abandoned_; });
  if (!is_abandoned_) effect_ = effect;
}

Request::~Request() {
  reply(fuse_reply_err, EIO);
  const std::scoped_lock lock(requests_.mutex_);
  requests_.open_.erase(requests_.open_.iterator_to(*this));
  if (is_abandoned_ && effect_ == Effect::changes && --requests_.abandoned_changes_ == 0) {
    requests_.has_ended_.notify_all();
  }
}

fuse_req_t Request::take() {
  const std::scoped_lock lock(requests_.mutex_);
  return std::exchange(request_, nullptr);
}

bool Request::is_answered() {
  const std::scoped_lock lock(requests_.mutex_);
  return request_ == nullptr;
}

bool Request::is_interrupted() {
  const std::scoped_lock lock(requests_.mutex_);
  return request_ == nullptr || fuse_req_interrupted(request_) != 0;
}

std::unique_ptr<Request> Request::defer() {
  std::unique_ptr<Request> heir(new Request(requests_, caller_));
  const std::scoped_lock lock(requests_.mutex_);
  heir->request_ = std::exchange(request_, nullptr);
  requests_.open_.push_back(*heir);
  return heir;
}

void Requests::release_the_killed() {
  std::set<pid_t> threads;
  std::unique_lock lock(mutex_);
  const Instant before = Clock::now() - usual_wait;
  for (const Request& request : open_) {
    if (request.began_ < before && request.request_ != nullptr) threads.insert(request.caller_.pid);
  }
  lock.unlock();
  std::erase_if(threads, [](pid_t thread) { return thread == 0 || !is_dying(thread); });
  if (threads.empty()) return;
  lock.lock();
  for (Request& request : open_) {
    if (request.began_ >= before || request.request_ == nullptr || !threads.contains(request.caller_.pid)) continue;
    (void)fuse_reply_err(std::exchange(request.request_, nullptr), EINTR);
    request.is_abandoned_ = true;
    if (request.effect_ == Effect::changes) ++abandoned_changes_;
  }
  has_ended_.notify_all();
}

}  // namespace pfs::mount
