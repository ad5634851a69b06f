#include "runtime/resolver.hpp"

#include <poll.h>

namespace bmi::core {
namespace {

constexpr std::chrono::milliseconds min_name_retry_interval{100};
constexpr std::chrono::milliseconds max_name_retry_interval{1000};
/// A name whose server is silent holds its thread for many seconds, again and again. Such names get only half of the
/// threads, so that they keep no other waiting.
constexpr std::size_t max_name_retries = Resolver::max_queries / 2;
/// An answer that is collected later than this after its query may have lain for hours, while nobody polled.
constexpr std::chrono::minutes longest_query{1};

}  // namespace

Resolver::Watch::Watch(Resolver& resolver, const std::string& name, std::function<void()> on_answer)
    : resolver_(resolver), entry_(resolver.find_or_add(name)), on_answer_(std::move(on_answer)) {
  entry_.watches.push_back(*this);
}

Resolver::Watch::~Watch() {
  in_entry_.unlink();
  if (entry_.watches.empty()) resolver_.on_unwatched(entry_);
}

void Resolver::Watch::outdate(Clock::duration pause) {
  const Clock::time_point now = resolver_.platform_.now();
  if (now - outdated_at_ >= pause) outdated_at_ = now;
}

Resolver::Resolver(Platform& platform, Clock::duration timeout)
    : platform_(platform),
      retry_interval_(std::clamp<Clock::duration>(timeout / 8, min_name_retry_interval, max_name_retry_interval)) {}

Result<void> Resolver::open() {
  wakeup_ = std::make_shared<base::Wakeup>();
  return wakeup_->open();
}

// ---- Entries ----

Resolver::Entry& Resolver::find_or_add(const std::string& name) {
  std::string copy = name;  // Made first, so that no entry is left without its name.
  Entry& entry = entries_[name];
  entry.name = std::move(copy);
  if (entry.in_unwatched.is_linked()) {
    entry.in_unwatched.unlink();
    --unwatched_count_;
  }
  return entry;
}

void Resolver::on_unwatched(Entry& entry) noexcept {
  if (entry.state == Entry::State::queued) {
    entry.in_queue.unlink();
    entry.state = Entry::State::idle;
  }
  unwatched_.push_back(entry);
  ++unwatched_count_;
  if (unwatched_count_ <= max_unwatched) return;
  static_assert(max_unwatched > max_queries, "so that one of them is idle");
  const auto oldest = std::ranges::find(unwatched_, Entry::State::idle, &Entry::state);
  entries_.erase(entries_.find(oldest->name));
  --unwatched_count_;
}

bool Resolver::has_hosts(const std::string& name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() && !found->second.hosts.empty();
}

void Resolver::remember(const std::string& name, NameAnswer answer) {
  const Watch watch(*this, name, {});
  take_answer(watch.entry_, std::move(answer), platform_.now());
}

void Resolver::take_answer(Entry& entry, NameAnswer answer, Clock::time_point asked_at) {
  entry.asked_at = asked_at;
  entry.answered_at = std::min(platform_.now(), asked_at + longest_query);
  if (answer) {
    entry.hosts = *std::move(answer);
    entry.failure.reset();
  } else {
    if (answer.error().code == Errc::unreachable) entry.hosts.clear();
    try {
      entry.failure = answer.error();
    } catch (const std::bad_alloc&) {
      entry.failure = base::out_of_memory();
    }
  }
  for (const Watch& watch : entry.watches) {
    if (watch.on_answer_) watch.on_answer_();
  }
}

// ---- Queries ----

void Resolver::refresh(Entry& entry, Clock::duration max_age) {
  const bool is_fresh = entry.answered_at && platform_.now() - *entry.answered_at < max_age;
  if (entry.state == Entry::State::idle && !is_fresh) {
    entry.state = Entry::State::queued;
    (entry.failure ? retries_ : queue_).push_back(entry);
  }
  start_queued();
}

void Resolver::start_queued() {
  while (running_.size() < max_queries) {
    const bool is_retry = queue_.empty();
    const auto retries = static_cast<std::size_t>(std::ranges::count(running_, true, &Running::is_retry));
    if (is_retry && (retries_.empty() || retries >= max_name_retries)) return;
    Entry& entry = (is_retry ? retries_ : queue_).front();
    // If memory runs out, the entry stays queued for the next call.
    running_.reserve(max_queries);
    auto query = std::make_shared<NameQuery>(entry.name, wakeup_);
    platform_.resolve(query);
    running_.push_back({&entry, std::move(query), platform_.now(), is_retry});
    entry.in_queue.unlink();
    entry.state = Entry::State::running;
  }
}

void Resolver::collect() {
  wakeup_->clear();
  for (auto next = running_.begin(); next != running_.end();) {
    NameAnswer* const answer = next->query->answer();
    if (answer == nullptr) {
      ++next;
      continue;
    }
    next->entry->state = Entry::State::idle;
    take_answer(*next->entry, std::move(*answer), next->started_at);
    next = running_.erase(next);
  }
  start_queued();
}

void Resolver::await(Clock::duration limit, const std::function<bool()>& is_done) {
  constexpr int step_milliseconds = 100;
  const Clock::time_point deadline = platform_.now() + limit;
  while (!is_done() && platform_.now() < deadline) {
    pollfd wakeup{descriptor(), POLLIN, 0};
    poll(&wakeup, 1, step_milliseconds);
    collect();
  }
}

}  // namespace bmi::core
