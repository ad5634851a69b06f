#include "workers.hpp"

#include <boost/container/static_vector.hpp>

namespace pfs::server {
namespace {

constexpr std::size_t disk_threads = 8;
constexpr std::size_t max_group = 64;

}  // namespace

Workers::Workers(Service& service, std::function<void()> on_done) : service_(service), on_done_(std::move(on_done)) {
  busy_strands_.reserve(disk_threads + 1);
  threads_.emplace_back([this](const std::stop_token& stop) { run_names(stop); });
  for (std::size_t count = 0; count < disk_threads; ++count) {
    threads_.emplace_back([this](const std::stop_token& stop) { run_disk(stop); });
  }
}

Workers::~Workers() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

void Workers::submit(Job& job) {
  ++load_;
  job.disk_wait = -bmi::Clock::now().time_since_epoch();
  Queue& queue = job.lane == Lane::names ? names_ : disk_;
  std::unique_lock lock(mutex_);
  queue.jobs.push_back(job);
  const bool needs_thread = may_start(job);  // Otherwise the thread that is on its strand comes to it.
  lock.unlock();
  if (needs_thread) queue.ready.notify_one();
}

void Workers::reserve(Job& job) {
  ++load_;
  job.disk_wait = -bmi::Clock::now().time_since_epoch();
  const std::scoped_lock lock(mutex_);
  are_names_reserved_ = job.lane == Lane::names;
  if (job.strand) busy_strands_.push_back(*job.strand);
}

void Workers::perform_here(Job& job) {
  Jobs mine;
  mine.push_back(job);
  perform(mine);
  const std::scoped_lock lock(mutex_);
  are_names_reserved_ = false;
  if (job.strand) std::erase(busy_strands_, *job.strand);
  done_.splice(done_.end(), mine);
  for (Queue* const queue : {&disk_, &names_}) {
    if (!queue->jobs.empty()) queue->ready.notify_one();
  }
}

Jobs Workers::take_done() {
  const std::scoped_lock lock(mutex_);
  load_ -= done_.size();
  return std::move(done_);
}

bool Workers::may_start(const Job& job) const {
  return !job.strand || std::ranges::count(busy_strands_, *job.strand) == 0;
}

void Workers::run_disk(const std::stop_token& stop) {
  const auto next = [this] { return std::ranges::find_if(disk_.jobs, [this](Job& job) { return may_start(job); }); };
  const auto has_work = [&] { return next() != disk_.jobs.end(); };
  std::unique_lock lock(mutex_);
  while (disk_.ready.wait(lock, stop, has_work) && !stop.stop_requested()) {
    Jobs mine;
    mine.splice(mine.end(), disk_.jobs, next());
    const auto strand = mine.front().strand;
    if (strand) busy_strands_.push_back(*strand);
    if (has_work()) disk_.ready.notify_one();
    lock.unlock();
    perform(mine);
    finish(mine, lock);
    if (strand) std::erase(busy_strands_, *strand);
  }
}

void Workers::run_names(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (names_.ready.wait(lock, stop, [this] { return !names_.jobs.empty() && !are_names_reserved_; }) &&
         !stop.stop_requested()) {
    Jobs mine;
    while (!names_.jobs.empty() && mine.size() < max_group) mine.splice(mine.end(), names_.jobs, names_.jobs.begin());
    lock.unlock();
    perform(mine);
    finish(mine, lock);
  }
}

void Workers::perform(Jobs& jobs) {
  boost::container::static_vector<Exchange*, max_group> exchanges;
  for (Job& job : jobs) {
    if (!job.ends_connection) exchanges.push_back(&job);
  }
  try {
    for (const Job& job : jobs) {
      if (job.ends_connection) service_.end_connection(job.connection);
    }
    service_.serve({exchanges.data(), exchanges.size()});
  } catch (const std::bad_alloc&) {
    // Some may have been served, and a repeat finds that out. The text is short enough to need no memory.
    for (Exchange* const exchange : exchanges) exchange->refuse({Errc::again, "out of memory"});
  }
  for (Job& job : jobs) job.disk_wait += bmi::Clock::now().time_since_epoch();
}

void Workers::finish(Jobs& jobs, std::unique_lock<std::mutex>& lock) {
  lock.lock();
  const bool is_news = done_.empty();
  done_.splice(done_.end(), jobs);
  if (!is_news) return;
  lock.unlock();
  on_done_();
  lock.lock();
}

}  // namespace pfs::server
