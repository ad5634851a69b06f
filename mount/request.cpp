#include "request.hpp"

#include <set>

#include "callers.hpp"

namespace pfs::mount {
namespace {

constexpr std::chrono::milliseconds usual_wait{200};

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
