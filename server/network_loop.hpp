// The network's work on one context: it takes requests in, pulls their bodies, and sends replies. Two threads take
// turns at it, so that one can serve a lone request itself, and the other step in if that meets a slow disk.
#pragma once

#include <bmi/context.hpp>
#include <rpc/baton.hpp>
#include <server/buffer_shares.hpp>
#include <server/workers.hpp>
#include <unordered_map>

namespace pfs::server {

class NetworkLoop {
 public:
  /// What all loops of a server have in common.
  struct Shared {
    Service& service;
    Workers& workers;
    bmi::LogSink log;
    std::chrono::milliseconds timeout;
    std::atomic<std::uint64_t> connections_made = 0;
    std::atomic<bmi::Clock::time_point> next_log{};
  };

  /// Borrows `shared`.
  NetworkLoop(Shared& shared, bmi::Context context);
  ~NetworkLoop();

  /// The loops form a ring, round which a census goes.
  void set_next(NetworkLoop& next) { next_inbox_ = &next.inbox_; }
  // Each of these two is for a thread of its own, and serves until stop().
  void run() noexcept;
  void stand_by() noexcept;
  /// Safe from any thread, and from a signal handler.
  void stop();
  /// For when no thread runs, and before any loop of the ring ends.
  void drop_inbox() { inbox_.take().clear(); }

 private:
  struct Connection;

  struct Request : Job, BufferShares::Claim {
    Connection* client = nullptr;
    std::uint64_t number = 0;
    bmi::Tag tag{};
    std::vector<std::byte> message;
    std::vector<std::byte> small_room;
    bmi::Token token;
    std::optional<bmi::OpId> transfer;  ///< The get of its body or, once it is answered, the send of its reply.
    bool is_taken_back = false;
    bool answered = false;
  };

  struct Connection : BufferShares::Client {
    ConnectionId id{};
    bmi::PeerId peer{};
    protocol::SessionId session{};  ///< The last that a request has named.
    std::size_t requests = 0;
    bool departed = false;
    Job farewell;  ///< Clears away the objects that it has left unsealed.
  };

  void turn();
  void serve_here(Request& request);
  void take_done();
  template <class Step>
  void guarded(Request& request, const Step& step);
  void send_away(bmi::PeerId peer);
  void on_arrival(bmi::Arrival& arrival);
  void admit(Connection& connection, bmi::Arrival arrival);
  void open_request(Request& request);
  void share_buffers();
  void take_back(BufferShares::Client& client);
  void ask_for_repeat(Request& request, const std::string& why);
  void release_buffer_if_small_reply(Request& request);
  [[nodiscard]] bmi::PostOptions options_for(const Request& request) const;
  void start(Request& request);
  void dispatch(Request& request);
  void hand_over(Request& request);
  void submit(Job& job);
  void count_in(Job& job);
  void end_census(Request& request);
  void on_done(Job& job);
  void reply(Request& request);
  void on_completion(Request& request, const bmi::Completion& completion);
  void on_failed_transfer(Request& request, const bmi::Error& error);
  void retire(Request& request);
  void depart(Connection& connection);
  void end_if_idle(Connection& connection);
  void note_failure(const Request& request);

  Shared& shared_;
  std::atomic<bool> stopping_ = false;
  protocol::Status::Reply totals_;
  bmi::Clock::time_point next_take_back_;
  std::uint64_t next_number_ = 0;
  std::size_t jobs_out_ = 0;  ///< With the workers.
  rpc::Baton baton_;
  Request* lone_ = nullptr;  ///< It is to be served at the end of this turn.
  /// For each operation, until when it is left to the workers.
  std::array<std::atomic<bmi::Clock::time_point>, protocol::operations.size() + 1> slow_until_{};

  // Operations and workers borrow from the requests, so those are declared first and end last.
  BufferShares buffers_;
  std::unordered_map<std::uint64_t, Request> requests_;
  std::unordered_map<ConnectionId, Connection> connections_;
  std::unordered_map<bmi::PeerId, Connection*> present_;
  bmi::Context context_;
  Inbox inbox_{[this] { context_.wake(); }};
  Inbox* next_inbox_ = &inbox_;
};

}  // namespace pfs::server
