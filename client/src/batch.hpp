#pragma once

#include <deque>

#include "change.hpp"

/// Only one request is out at a time, which keeps the order. A few more fill meanwhile, so that neither side waits
/// for the other's slow moments.
struct [[gnu::visibility("hidden")]] pfs::Batch::State {
 public:
  State(client::Connection& opened, Listener listener) : connection(opened), listener_(std::move(listener)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    client::attempt([this] { flush(); });
  }

  /// Queues a file. The start of its target is filled in when it is sent.
  void add(const client::Place& place, protocol::Edit edit);
  /// As above, from a name and an action that may be wrong, which the listener then hears. An action that makes a
  /// directory comes with `made`, which gets its id.
  void add(const Directory& directory, std::string_view name, FileId only, Result<protocol::Action> action,
           Outcome outcome, std::optional<Directory> made = std::nullopt);
  /// As add(), and returns once the edit is made or has failed. The listener hears only of a success.
  Result<void> add_and_wait(const client::Place& place, protocol::Edit edit);
  void flush();

  client::Connection& connection;

 private:
  struct Change {
    Directory directory;
    protocol::Edit edit;
    Outcome outcome;
    std::optional<Directory> made;
    std::shared_ptr<std::optional<Result<void>>> waiter;
    bool is_done = false;
    std::size_t bytes = 0;  ///< Of `edit`, in a request.

    void fail(const Error& error) noexcept;
  };

  static constexpr std::size_t max_waiting_requests = 4;

  void queue(Change change);
  void take_first_waiting();
  /// Sends the first request's worth of `filling_`, once the last request is finished.
  void send_filling();
  /// Takes one step towards an empty `sent_`: hears a reply, tells the listener of one change, or sends.
  void advance();
  /// Takes the reply, or sends. What fails is marked as done.
  void talk();
  /// Tells the listener of the first.
  void announce(std::deque<Change>& changes);
  Result<void> send();
  Result<void> take_reply();
  void fail_for_lack_of_space(const Error& error);

  Listener listener_;
  std::mutex mutex_;
  std::deque<Change> filling_;
  std::size_t filling_bytes_ = 0;
  std::deque<Change> done_;                       ///< Of the request before, while the listener hears of them.
  std::deque<Change> sent_;                       ///< Those that are done come first.
  std::optional<client::PendingChange> pending_;  ///< The request that holds all of `sent_`, if there is one.
};

namespace pfs::client {

/// `batch` may be null.
Result<Writer> make_writer(Connection& connection, Batch::State* batch, const Directory& directory,
                           std::string_view name, WriteOptions options);

}  // namespace pfs::client
