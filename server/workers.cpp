#include "workers.hpp"

#include <boost/container/static_vector.hpp>

namespace pfs::server {
namespace {

constexpr std::size_t max_group = 64;

}  // namespace

Workers::Workers(Service& service, std::size_t disk_threads) : service_(service) {
  try {
    threads_.emplace_back([this] { run_names(); });
    while (threads_.size() <= disk_threads) threads_.emplace_back([this] { run_disk(); });
  } catch (...) {
    stop();
    throw;
  }
}

Workers::~Workers() {
  stop();
  leaders_.clear_and_dispose([](Job* leader) { leader->followers.clear(); });
}

void Workers::stop() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  disk_.ready.notify_all();
  names_.ready.notify_all();
  threads_.clear();
}

// ---- Taking jobs in ----

void Workers::prepare(Job& job) {
  job.disk_wait = -bmi::Clock::now().time_since_epoch();
  if (job.strand) job.leave_strand = [this, &job] { leave_strand(job); };
}

void Workers::submit(Job& job) {
  prepare(job);
  Queue& queue = job.lane == Lane::names ? names_ : disk_;
  std::unique_lock lock(mutex_);
  if (job.strand) {
    const auto [leader, is_first] = leaders_.insert(job);
    if (!is_first) return leader->followers.push_back(job);
  }
  queue.jobs.push_back(job);
  lock.unlock();
  queue.ready.notify_one();
}

bool Workers::try_reserve(Job& job) {
  prepare(job);
  const std::scoped_lock lock(mutex_);
  if (job.lane != Lane::names) return !job.strand || leaders_.insert(job).second;
  if (are_names_busy_ || !names_.jobs.empty()) return false;
  are_names_busy_ = true;
  return true;
}

// ---- Strands ----

bool Workers::pass_strand(Job& job) {
  if (!job.in_leaders.is_linked()) return false;
  if (job.followers.empty()) {
    leaders_.erase(leaders_.iterator_to(job));
    return false;
  }
  Job& next = job.followers.front();
  job.followers.pop_front();
  next.followers.swap(job.followers);
  leaders_.insert(leaders_.erase(leaders_.iterator_to(job)), next);
  disk_.jobs.push_back(next);
  return true;
}

void Workers::leave_strand(Job& job) {
  std::unique_lock lock(mutex_);
  const bool has_next = pass_strand(job);
  lock.unlock();
  if (has_next) disk_.ready.notify_one();
}

// ---- Working ----

void Workers::perform_here(Job& job) {
  Jobs mine;
  mine.push_back(job);
  perform(mine);
  mine.clear();
  if (job.strand) leave_strand(job);
  if (job.lane == Lane::names) {
    const std::scoped_lock lock(mutex_);
    are_names_busy_ = false;
    if (!names_.jobs.empty()) names_.ready.notify_one();
  }
  job.home->put_quietly(job);
}

// The thread that ends a job goes on with the next of its strand, so no other has to be woken for that.
void Workers::run_disk() {
  while (true) {
    std::unique_lock lock(mutex_);
    disk_.ready.wait(lock, [this] { return is_stopping_ || !disk_.jobs.empty(); });
    if (is_stopping_) return;
    Jobs mine;
    mine.splice(mine.end(), disk_.jobs, disk_.jobs.begin());
    lock.unlock();
    perform(mine);
    Job& job = mine.front();
    mine.clear();
    if (job.strand) {
      const std::scoped_lock passing(mutex_);
      pass_strand(job);
    }
    job.home->put(job);
  }
}

void Workers::run_names() {
  std::unique_lock lock(mutex_);
  while (true) {
    names_.ready.wait(lock, [this] { return is_stopping_ || (!names_.jobs.empty() && !are_names_busy_); });
    if (is_stopping_) return;
    Jobs mine;
    while (!names_.jobs.empty() && mine.size() < max_group) mine.splice(mine.end(), names_.jobs, names_.jobs.begin());
    are_names_busy_ = true;
    lock.unlock();
    perform(mine);
    lock.lock();
    are_names_busy_ = false;  // Before the replies, so that a client's next request can be served where it arrives.
    lock.unlock();
    mine.clear_and_dispose([](Job* job) { job->home->put(*job); });
    lock.lock();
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

}  // namespace pfs::server
