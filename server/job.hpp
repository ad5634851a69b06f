// What a network loop hands to other threads, and the box that it comes back to. Handing over allocates nothing.
#pragma once

#include <bmi/counters.hpp>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set_hook.hpp>
#include <mutex>
#include <server/exchange.hpp>

namespace pfs::server {

class Inbox;
struct Job;
using Jobs = boost::intrusive::list<Job, boost::intrusive::base_hook<boost::intrusive::list_base_hook<>>>;

/// What each loop adds to a request that asks about all of them.
struct Census {
  std::vector<protocol::SessionId> sessions;  ///< One for each connection. None where it has named none.
  std::vector<bmi::RailCounters> rails;
  bool is_whole = true;  ///< Otherwise a loop has run out of memory.
};

/// An exchange, or the end of a connection.
struct Job : Exchange, boost::intrusive::list_base_hook<> {
  Inbox* home = nullptr;
  protocol::Lane lane = protocol::Lane::prompt;
  bool ends_connection = false;
  std::unique_ptr<Census> census;    ///< Set while it goes from loop to loop.
  bmi::Clock::duration disk_wait{};  ///< From being handed over until done. Meanwhile, minus the start.

  // The jobs of one strand start one after another. The one whose turn it is keeps the rest.
  std::optional<protocol::ObjectId> strand;
  boost::intrusive::set_member_hook<> in_leaders;
  Jobs followers;
};

/// Safe from any thread. It borrows its jobs.
class Inbox {
 public:
  /// `on_news` is called when it stops being empty.
  explicit Inbox(std::function<void()> on_news) : on_news_(std::move(on_news)) {}

  void put(Job& job) {
    std::unique_lock lock(mutex_);
    const bool is_news = jobs_.empty();
    jobs_.push_back(job);
    lock.unlock();
    if (is_news) on_news_();
  }

  /// For a thread that will see to the taking itself.
  void put_quietly(Job& job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(job);
  }

  [[nodiscard]] Jobs take() {
    const std::scoped_lock lock(mutex_);
    return std::move(jobs_);
  }

 private:
  std::function<void()> on_news_;
  std::mutex mutex_;
  Jobs jobs_;
};

}  // namespace pfs::server
