// Stands in for Server and Workers: it queues the requests that reach one run of a server, and has threads serve them.
#pragma once

#include <deque>
#include <protocol/pool.hpp>
#include <server/service.hpp>
#include <set>

#include "stage.hpp"

namespace sim {

class Dispatcher;

/// The server hears of its end once the client and all its requests have let go of it.
struct Connection {
  Connection(std::shared_ptr<Dispatcher> to, Host from);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  std::shared_ptr<Dispatcher> server;
  Host client;
  pfs::server::ConnectionId id;
  bool is_open = true;
};

struct Request : pfs::server::Exchange {
  std::shared_ptr<Connection> via;  ///< None: this only says that `connection` has ended.
  std::vector<std::byte> bytes;     ///< The body.
  protocol::Pool::Lease reply_buffer;
  std::function<void(std::shared_ptr<Request>)> on_reply;
};

using RequestPtr = std::shared_ptr<Request>;

class Dispatcher {
 public:
  Dispatcher(Stage& stage, Process& process, pfs::server::Service& service)
      : stage_(stage), process_(&process), service_(service), host_(process.host()) {}

  [[nodiscard]] Host host() const { return host_; }
  [[nodiscard]] bool is_running() const { return process_ != nullptr && !process_->is_dead(); }
  [[nodiscard]] bool is_responsive() const { return is_running() && !process_->is_suspended(); }

  /// Waits for its threads, once its process is dead. Only then may that and the service end.
  void join();
  void submit(RequestPtr request);

 private:
  friend Connection;

  struct Worker {
    rpc::Signal has_work;
    bool is_idle = false;
    std::unique_ptr<rpc::Thread> thread;
  };

  struct Lane {
    std::size_t max_workers;
    std::deque<RequestPtr> requests{};
    std::list<Worker> workers{};
  };

  void wake_a_worker(Lane& lane);
  void work(Lane& lane, Worker& worker);
  // These are false if there was nothing to do.
  bool serve_names();
  bool serve_disk();
  void serve(std::span<const RequestPtr> requests);
  void observe(const Request& request);
  void observe(const protocol::Edit& edit, Errc outcome);

  Stage& stage_;
  Process* process_;
  pfs::server::Service& service_;
  Host host_;
  Lane names_{1};
  Lane disk_{3};
  std::set<protocol::ObjectId> busy_objects_;
  std::map<pfs::server::ConnectionId, const Connection*> connections_;
  std::uint64_t connections_made_ = 0;
  std::set<pfs::FileId> written_;  ///< Since their compaction began.
};

}  // namespace sim
