#pragma once

#include <array>
#include <bmi/types.hpp>
#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <protocol/pool.hpp>

namespace pfs::client {

struct Call;
using CallPtr = std::shared_ptr<Call>;

/// One request, until it has its reply. Whoever made it may let go of it at any time.
struct Call : boost::intrusive::list_base_hook<> {
  enum class Need {
    awaited,
    cleanup,  ///< Outlasts an interrupt, but soon gives up on a silent server.
    notice,   ///< As cleanup, and gives up as soon on a server that answers others.
    probe,    ///< Only there to hear from the server.
  };

  /// What the network thread knows of the call. It lies here so that the thread allocates nothing for it.
  struct Transit {
    //   queued     -> posted     its server has room for another request
    //   posted     -> cut_short  a restart or a lost link; it is queued again once libbmi has let go of it
    //   any        -> settled    it has its outcome, and is let go once libbmi has let go of it
    enum class State { queued, posted, cut_short, settled };

    State state = State::queued;
    CallPtr self;  ///< Keeps the buffers for as long as libbmi may use them.
    bmi::Clock::duration taken_at{};
    std::chrono::system_clock::time_point expires;
    std::array<std::optional<bmi::OpId>, 3> operations;  ///< The reply, the message and the body.
    std::optional<std::size_t> reply_bytes;  ///< Of a success that waits for the body's send. No error outranks it.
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
  Transit transit;

  [[nodiscard]] bool is_background() const { return need == Need::cleanup || need == Need::notice; }

  /// The first outcome counts: the size of the reply, or why there is none.
  void settle(Result<std::size_t> outcome) {
    {
      const std::scoped_lock lock(mutex_);
      if (!outcome_) outcome_ = std::move(outcome);
    }
    settled_.notify_all();
  }

  bool is_settled() {
    const std::scoped_lock lock(mutex_);
    return outcome_.has_value();
  }

  bool wait_for(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    return settled_.wait_for(lock, limit, [this] { return outcome_.has_value(); });
  }

  /// The reply, which lasts as long as the call. The RpcClient bounds this wait.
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

}  // namespace pfs::client
