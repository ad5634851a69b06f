// What one context knows of host names. Only await() ever waits for a name server.
#pragma once

#include <functional>
#include <map>

#include "runtime/platform.hpp"
#include "util/containers.hpp"

namespace bmi::core {

class Resolver {
  struct Entry;

 public:
  /// How many names are being resolved at once, each on a thread of its own.
  static constexpr std::size_t max_queries = 32;
  /// How many names that nobody watches keep their last answer, for a peer that is released and looked up again.
  static constexpr std::size_t max_unwatched = 1024;

  /// One user's interest in one name. It must end before the Resolver.
  class Watch {
   public:
    /// `on_answer` may be empty. It runs like a method's event, and must not throw.
    Watch(Resolver& resolver, const std::string& name, std::function<void()> on_answer);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    /// Asks again, unless that is under way or the last answer is current, and younger than `max_age`.
    void refresh(Clock::duration max_age) { resolver_.refresh(entry_, is_current() ? max_age : Clock::duration{}); }
    /// From now on only an answer that is yet to be asked for is current. Does nothing within `pause` of the last time.
    void outdate(Clock::duration pause);
    /// Whether the last answer, or failure, was asked for since outdate().
    [[nodiscard]] bool is_current() const { return entry_.asked_at && *entry_.asked_at >= outdated_at_; }
    [[nodiscard]] bool is_pending() const { return entry_.state != Entry::State::idle; }
    /// Its IP addresses. They outlast any failure but the answer that the name has none.
    [[nodiscard]] const std::vector<std::string>& hosts() const { return entry_.hosts; }
    /// Why the last query failed, if it did.
    [[nodiscard]] const std::optional<Error>& failure() const { return entry_.failure; }

   private:
    friend class Resolver;

    Resolver& resolver_;
    Entry& entry_;
    std::function<void()> on_answer_;
    Clock::time_point outdated_at_;
    Hook in_entry_;
  };

  Resolver(Platform& platform, Clock::duration timeout);
  Result<void> open();

  /// The least time from one answer to the next query for the same name.
  [[nodiscard]] Clock::duration retry_interval() const { return retry_interval_; }

  /// Readable when collect() has something to do.
  [[nodiscard]] int descriptor() const { return wakeup_->descriptor(); }
  /// Takes in the answers that have come, and starts the queries that were waiting for a thread.
  void collect();
  /// Sleeps and collects until `is_done()`, for at most `limit`.
  void await(Clock::duration limit, const std::function<bool()>& is_done);

  [[nodiscard]] bool has_hosts(const std::string& name) const;
  /// Takes an answer that the caller has got by itself.
  void remember(const std::string& name, NameAnswer answer);

 private:
  struct Entry {
    ///   idle    -> queued    refresh()
    ///   queued  -> running   a thread is free
    ///   queued  -> idle      its last watch ends
    ///   running -> idle      the answer is collected
    enum class State : std::uint8_t { idle, queued, running };

    std::string name;
    State state = State::idle;
    std::vector<std::string> hosts;
    std::optional<Error> failure;
    std::optional<Clock::time_point> asked_at;  ///< Of the last query that has ended.
    std::optional<Clock::time_point> answered_at;
    List<Watch, &Watch::in_entry_> watches;
    Hook in_queue;
    Hook in_unwatched;
  };
  using Queue = List<Entry, &Entry::in_queue>;

  struct Running {
    Entry* entry;
    std::shared_ptr<NameQuery> query;
    Clock::time_point started_at;
    bool is_retry;
  };

  Entry& find_or_add(const std::string& name);
  void on_unwatched(Entry& entry) noexcept;
  void refresh(Entry& entry, Clock::duration max_age);
  void start_queued();
  void take_answer(Entry& entry, NameAnswer answer, Clock::time_point asked_at);

  Platform& platform_;
  const Clock::duration retry_interval_;
  std::shared_ptr<base::Wakeup> wakeup_;
  std::map<std::string, Entry> entries_;
  Queue queue_;
  Queue retries_;  ///< Names whose last query failed.
  std::vector<Running> running_;
  List<Entry, &Entry::in_unwatched> unwatched_;  ///< Oldest first.
  std::size_t unwatched_count_ = 0;
};

}  // namespace bmi::core
