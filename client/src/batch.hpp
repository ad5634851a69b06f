#pragma once

#include "connection.hpp"

/// One request fills while the one before it is being served. With no more than that, order is kept.
struct [[gnu::visibility("hidden")]] pfs::Batch::State {
 public:
  State(client::Connection& connection, Listener listener) : connection_(connection), listener_(std::move(listener)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    client::attempt([this] { flush(); });
  }

  client::Connection& connection() { return connection_; }
  /// The edit's path need not have passed normalise().
  void add(protocol::Edit edit);
  void tell(const Outcome& outcome);
  void flush();
  /// Flushes if a directory that a later request may need is still in the batch.
  void flush_directories();

 private:
  struct Lot {
    protocol::Pool::Lease buffer;
    std::size_t bytes = sizeof(std::uint32_t);  ///< The count of edits comes first.
    std::vector<Outcome> outcomes;
    std::vector<std::size_t> starts;
    bool has_directory = false;
    client::CallPtr call;
  };

  void send_filling();
  void send(Lot& lot);
  void finish_sent();
  void fail_lot(Lot& lot, const Error& error);

  client::Connection& connection_;
  Listener listener_;
  std::mutex mutex_;
  Lot filling_;
  Lot sent_;
};

namespace pfs::client {

/// `batch` may be null.
Result<Writer> make_writer(Connection& connection, Batch::State* batch, std::string_view path, WriteOptions options);

}  // namespace pfs::client
