// One request and its reply.
#pragma once

#include <array>
#include <bmi/types.hpp>
#include <boost/intrusive/list.hpp>
#include <protocol/pool.hpp>

#include "runtime.hpp"

namespace pfs::rpc {

/// The way to one server. A new Route with the same index takes the old one's place.
struct Route {
  std::size_t index = 0;               ///< Counts the servers that one transport knows, from 0.
  std::string name;                    ///< Empty: whoever is there.
  std::vector<std::string> addresses;  ///< Where it may be, the likeliest first. Each is a list of libbmi's.
};

using RoutePtr = std::shared_ptr<const Route>;

/// How long a server may be silent before the calls that are not awaited give up on it.
inline constexpr std::chrono::seconds short_patience{2};

/// One of a transport's network threads, each of which has connections of its own.
enum class ThreadIndex : std::uint8_t { first };

struct Call;
using CallPtr = std::shared_ptr<Call>;
/// The writes of a column's copies share one.
using SharedBuffer = std::shared_ptr<const protocol::Pool::Lease>;

/// A transport that puts a waiting thread to work.
class Attended {
 public:
  /// It may return before the call is settled, and does so within about `limit`.
  virtual void attend(const Call& call, Duration limit) noexcept = 0;

 protected:
  ~Attended() = default;
};

/// One request, until it has its reply. Whoever made it may let go of it at any time.
struct Call : boost::intrusive::list_base_hook<> {
  enum class Need {
    awaited,
    brief_if_lost,  ///< As awaited, but as impatient if the server has been silent for `timeout`, and still is.
    unless_lost,    ///< As awaited, but fails at once if the server has been silent for `timeout`, and still is.
    impatient,  ///< Soon gives up on a silent server, and after `timeout` on a slow one: there is another to turn to.
    cleanup,    ///< Outlasts an interrupt, but soon gives up on a silent server.
    notice,     ///< As cleanup, and gives up as soon on a server that answers others.
    probe,      ///< Only there to hear from the server.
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
    std::array<std::optional<bmi::OpId>, 3> operations;  ///< The reply, the message and the body's exposure.
    std::optional<std::size_t> reply_bytes;  ///< Of a success that waits for that to end. No error outranks it.
    bool is_hurried = false;                 ///< Its need is brief_if_lost, and its server was lost.
    bool was_put_off = false;                ///< The server has said that the last attempt did nothing.
  };

  RoutePtr route;
  protocol::Serial serial{};
  Need need = Need::awaited;
  ThreadIndex thread{};

  protocol::Op op{};
  std::vector<std::byte> message;
  bmi::ConstBytes pulled;  ///< What `message` lacks of the body. It lies in `body_buffer`.
  bmi::Bytes room;         ///< In one of the other two.
  SharedBuffer body_buffer;
  protocol::Pool::Lease reply_buffer;
  std::vector<std::byte> small_room;
  std::shared_ptr<Signal> listener;  ///< Is set too when the call is settled.
  Attended* carrier = nullptr;
  Transit transit;

  [[nodiscard]] bool is_background() const { return need == Need::cleanup || need == Need::notice; }

  [[nodiscard]] bool is_impatient() const { return need == Need::impatient || transit.is_hurried; }

  /// The first outcome counts: the size of the reply, or why there is none. For one thread.
  void settle(Result<std::size_t> outcome) {
    if (outcome_) return;
    outcome_ = std::move(outcome);
    settled_.set();
    if (listener) listener->set();
  }

  [[nodiscard]] bool is_settled() const { return settled_.is_set(); }

  bool wait_for(Runtime& runtime, Duration limit) {
    if (carrier == nullptr || is_settled()) return runtime.wait(settled_, limit);
    const Instant ends = runtime.now() + limit;
    carrier->attend(*this, limit);
    return is_settled() || runtime.wait(settled_, ends - runtime.now());
  }

  /// The reply, which lasts as long as the call. The transport bounds this wait.
  Result<bmi::ConstBytes> wait(Runtime& runtime) {
    while (!wait_for(runtime, std::chrono::hours(1))) {
    }
    TRY(*outcome_);
    return bmi::ConstBytes(room.first(**outcome_));
  }

 private:
  Signal settled_;
  std::optional<Result<std::size_t>> outcome_;
};

}  // namespace pfs::rpc
