// The threads that wait for the disk, so that the network's thread never does.
#pragma once

#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <server/service.hpp>
#include <thread>

namespace pfs::server {

/// What a worker is handed: an exchange, or the end of a connection. Handing it over allocates nothing.
struct Job : Exchange, boost::intrusive::list_base_hook<> {
  Lane lane = Lane::prompt;
  bool ends_connection = false;
  std::optional<protocol::ObjectId> strand;
  bmi::Clock::duration disk_wait{};  ///< From being handed over until done. Meanwhile, minus the start.
};

using Jobs = boost::intrusive::list<Job>;

class Workers {
 public:
  /// `on_done` is called on a worker's thread when take_done() has something new.
  Workers(Service& service, std::function<void()> on_done);
  /// Waits for the jobs that have started, and drops the rest.
  ~Workers();

  /// Borrows `job` until take_done() returns it.
  void submit(Job& job);
  /// Likewise, but for perform_here(). No other job may be waiting or running.
  void reserve(Job& job);
  /// Does a reserved job on this thread, and does not call `on_done`.
  void perform_here(Job& job);
  [[nodiscard]] Jobs take_done();
  /// Jobs that are waiting or running.
  [[nodiscard]] std::size_t load() const { return load_; }

 private:
  struct Queue {
    Jobs jobs;
    std::condition_variable_any ready;
  };

  void run_disk(const std::stop_token& stop);
  void run_names(const std::stop_token& stop);
  void perform(Jobs& jobs);
  void finish(Jobs& jobs, std::unique_lock<std::mutex>& lock);
  [[nodiscard]] bool may_start(const Job& job) const;

  Service& service_;
  std::function<void()> on_done_;
  std::size_t load_ = 0;
  std::mutex mutex_;
  Queue disk_;
  Queue names_;
  Jobs done_;
  bool are_names_reserved_ = false;
  std::vector<protocol::ObjectId> busy_strands_;
  std::vector<std::jthread> threads_;
};

}  // namespace pfs::server
