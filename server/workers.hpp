// The threads that wait for the disk, so that the network's threads never do.
#pragma once

#include <boost/intrusive/set.hpp>
#include <condition_variable>
#include <server/job.hpp>
#include <server/service.hpp>
#include <thread>

namespace pfs::server {

/// Safe from any thread.
class Workers {
 public:
  Workers(Service& service, std::size_t disk_threads);
  /// Waits for the jobs that have started, and drops the rest.
  ~Workers();

  /// Borrows `job` until it is in its inbox.
  void submit(Job& job);
  /// Likewise, but for perform_here(). False, and nothing is borrowed, if it would have to wait for another.
  [[nodiscard]] bool try_reserve(Job& job);
  /// Does a reserved job on this thread, and puts it in its inbox quietly.
  void perform_here(Job& job);

 private:
  struct Queue {
    Jobs jobs;
    std::condition_variable ready;
  };
  struct StrandOf {
    using type = protocol::ObjectId;  // NOLINT(readability-identifier-naming): Boost's name.
    const type& operator()(const Job& job) const { return *job.strand; }
  };
  using Leaders =
      boost::intrusive::set<Job,
                            boost::intrusive::member_hook<Job, boost::intrusive::set_member_hook<>, &Job::in_leaders>,
                            boost::intrusive::key_of_value<StrandOf>>;

  void stop();
  void prepare(Job& job);
  void run_disk();
  void run_names();
  void perform(Jobs& jobs);
  /// Makes the next job of its strand ready, unless it has done so before. True if there was one. It needs the lock.
  bool pass_strand(Job& job);
  void leave_strand(Job& job);

  Service& service_;
  std::mutex mutex_;
  Queue disk_;  ///< Only jobs that may start.
  Queue names_;
  Leaders leaders_;
  bool are_names_busy_ = false;
  bool is_stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace pfs::server
