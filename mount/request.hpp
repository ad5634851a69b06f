// The kernel's requests that are being served. A program that is killed waits for its answer all the same, so it gets
// one at once, and the work goes on without it.
#pragma once

#include <fuse_lowlevel.h>

#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <pfs/result.hpp>

#include "inode_cache.hpp"

namespace pfs::mount {

class Requests;

enum class Effect : bool {
  none,
  changes,  ///< If its caller is killed, later changes wait for it, so that it cannot undo them.
};

/// It is answered once. If it ends unanswered, that is with EIO.
class Request : public boost::intrusive::list_base_hook<> {
 public:
  Request(Requests& requests, fuse_req_t request, Effect effect);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  /// Its `pid` is that of the thread, and 0 for one that this process cannot see.
  [[nodiscard]] const fuse_ctx& caller() const { return caller_; }
  [[nodiscard]] bool is_answered();
  /// Whether the caller has had a signal, or its answer.
  [[nodiscard]] bool is_interrupted();

  /// Gives the request to a function that answers it, unless it has been answered. False if that answer is not heard.
  template <class Answer, class... Args>
  bool reply(const Answer& answer, const Args&... args) {
    fuse_req* const request = take();
    if (request == nullptr) return false;
    try {
      return answer(request, args...) == 0;
    } catch (const std::bad_alloc&) {
      // Nobody else has the request now, and its caller would wait for ever.
      (void)fuse_reply_err(request, ENOMEM);
      return false;
    }
  }

  /// Answers with an errno value, or 0. The result is that of a call which has nothing left to report.
  Result<void> end(int number) {
    reply(fuse_reply_err, number);
    return {};
  }

  /// Passes the duty to answer to a request that can outlive this one.
  std::unique_ptr<Request> defer();

 private:
  friend Requests;

  Request(Requests& requests, const fuse_ctx& caller) : requests_(requests), caller_(caller) {}
  fuse_req_t take();

  Requests& requests_;
  fuse_ctx caller_;
  Effect effect_ = Effect::none;
  Instant began_ = Clock::now();
  fuse_req_t request_ = nullptr;
  bool is_abandoned_ = false;
};

/// Safe from any thread.
class Requests {
 public:
  /// Answers those that have waited a while, and whose callers are dying.
  void release_the_killed();

 private:
  friend Request;

  std::mutex mutex_;
  boost::intrusive::list<Request> open_;  ///< The oldest first.
  std::size_t abandoned_changes_ = 0;
  std::condition_variable has_ended_;
};

}  // namespace pfs::mount
