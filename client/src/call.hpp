#pragma once

#include <array>
#include <condition_variable>
#include <protocol/pool.hpp>

namespace pfs::client {

/// One request, until it has its reply. Whoever made it may let go of it at any time.
struct Call {
  enum class Need {
    awaited,
    cleanup,  ///< Outlasts an interrupt and holds up the client's end, but soon gives up on a silent server.
    probe,    ///< Only there to hear from the server.
  };

  std::size_t server = 0;
  Need need = Need::awaited;
  protocol::Op op{};
  std::vector<std::byte> message;
  bmi::ConstBytes body;  ///< In `body_buffer`; empty if `message` holds it.
  bmi::Bytes room;       ///< In one of the other two.
  protocol::Pool::Lease body_buffer;
  protocol::Pool::Lease reply_buffer;
  std::vector<std::byte> small_room;

  /// The first outcome counts: the size of the reply, or why there is none.
  void settle(Result<std::size_t> outcome) {
    {
      const std::scoped_lock lock(mutex_);
      if (!outcome_) outcome_ = std::move(outcome);
    }
    settled_.notify_all();
  }

  bool wait_for(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    return settled_.wait_for(lock, limit, [this] { return outcome_.has_value(); });
  }

  /// The reply, which lasts as long as the call. The courier bounds this wait.
  Result<bmi::ConstBytes> wait() {
    std::unique_lock lock(mutex_);
    settled_.wait(lock, [this] { return outcome_.has_value(); });
    TRY(*outcome_);
    return bmi::ConstBytes(room.first(**outcome_));
  }

 private:
  std::mutex mutex_;
  std::condition_variable settled_;
  std::optional<Result<std::size_t>> outcome_;
};

using CallPtr = std::shared_ptr<Call>;

/// For a destructor's last requests. What they leave undone for lack of memory, `pfs check --reclaim` clears away.
template <class Step>
void attempt(const Step& step) noexcept try {
  step();
} catch (...) {
  return;
}

}  // namespace pfs::client
