#include "locker.hpp"

namespace sim {
namespace {

using StepNumber = Counter::StepNumber;

constexpr std::array<pfs::Lock, 1> whole_file{};

Result<StepNumber> read_counter(pfs::File& file) {
  StepNumber value = 0;
  TRY(file.read(0, std::as_writable_bytes(std::span(&value, 1))));
  return value;
}

}  // namespace

bool Counter::includes(StepNumber value, StepNumber step) const {
  while (value > step) value = steps.at(value).previous;
  return value == step;
}

void Counter::check_value(StepNumber value, StepNumber confirmed_before) const {
  require(value < steps.size(), "nobody has written {} to the counter", value);
  require(!steps.at(value).is_forbidden, "step {} was committed under a lock that another had taken", value);
  require(includes(value, confirmed_before), "the counter is at step {}, and has lost step {}", value,
          confirmed_before);
}

Result<pfs::File> Locker::open(Duration cache_time) {
  return client_.open_file(Counter::path, {.create = pfs::Create::if_missing,
                                           .cache_time = std::chrono::ceil<std::chrono::milliseconds>(cache_time)});
}

void Locker::judge(const Error& error, Instant asked_at) {
  if (error.code == Errc::lock_lost && excuses_.may_have_lost_lease(process_.host(), asked_at)) {
    return stage_.counts.add(Seen::lost_lock);
  }
  require_excuse(error, asked_at, Needs::all_servers);
}

void Locker::work_until(Instant end) {
  while (goes_on_until(end)) {
    const Instant start = world_.now();
    const bool caches = world_.percent(30);
    auto file = open(caches ? 1h : 0h);
    if (!file) require_excuse(file.error(), start);
    for (bool is_open = static_cast<bool>(file); is_open && goes_on_until(end);) {
      process_.sleep(stage_.any_time(600ms));
      is_open = take_turn(*file, caches);
    }
    process_.sleep(world_.up_to(100ms));
  }
}

bool Locker::take_turn(pfs::File& file, bool caches) {
  const Instant asked_at = world_.now();
  if (const auto locked = file.set_locks(whole_file); !locked) {
    if (locked.error().code != Errc::locked) require_excuse(locked.error(), asked_at);
    return !process_.is_dead();
  }
  world_.trace("{} has the lock", process_.name());
  supersede_others(asked_at);
  const auto tenure = counter_.tenures.insert(counter_.tenures.end(), {&process_, asked_at, world_.now()});
  std::optional<pfs::File> twin;
  if (world_.percent(25)) twin.emplace(*file.duplicate());
  auto outcome = count(twin ? *twin : file, caches, *tenure);
  counter_.tenures.erase(tenure);
  world_.trace("{} lets go of the lock", process_.name());
  const bool closes = !outcome || world_.percent(20);
  if (!closes) outcome = file.set_locks({});
  if (!outcome) judge(outcome.error(), asked_at);
  return outcome && !closes;
}

// Where two calls overlap, their replies do not tell which was granted first.
void Locker::supersede_others(Instant asked_at) {
  for (Counter::Tenure& other : counter_.tenures) {
    if (other.granted_at >= asked_at || other.is_superseded) continue;
    require(other.process->is_dead() || excuses_.may_have_lost_lease(other.process->host(), other.asked_at),
            "{} has got the lock that {} still has", process_.name(), other.process->name());
    other.is_superseded = true;
    stage_.counts.add(Seen::superseded_lock);
  }
}

Result<void> Locker::count(pfs::File& file, bool caches, const Counter::Tenure& tenure) {
  std::optional<StepNumber> known;
  for (std::size_t left = world_.between(1, 3); left > 0; --left) {
    const StepNumber confirmed_before = counter_.last_confirmed;
    const bool must_fail = tenure.is_superseded && !(known && caches);
    auto value = read_counter(file);
    TRY(value);
    world_.trace("{} reads step {}", process_.name(), *value);
    require(!must_fail, "{} has read under a lock that another had taken", process_.name());
    if (!known) counter_.check_value(*value, confirmed_before);
    require(*value == known.value_or(*value), "the counter has changed under the lock of {}", process_.name());
    process_.sleep(world_.up_to(1s));
    if (world_.percent(80)) value = raise(file, *value, tenure);
    TRY(value);
    known = *value;
  }
  return {};
}

// A long record goes to the data servers, and its splice comes well after its first request.
Result<StepNumber> Locker::raise(pfs::File& file, StepNumber value, const Counter::Tenure& tenure) {
  const StepNumber step = counter_.steps.size();
  counter_.steps.push_back({value, tenure.is_superseded});
  std::vector<std::byte> record(sizeof step + (world_.percent(10) ? pfs::max_inline_bytes : 0));
  std::memcpy(record.data(), &step, sizeof step);
  world_.trace("{} writes step {}, after {}", process_.name(), step, value);
  TRY(file.write(0, record));
  TRY(file.sync());
  // Its reply may have been slower than those to later steps.
  const StepNumber later = std::max(step, counter_.last_confirmed);
  counter_.check_value(step, 0);
  counter_.check_value(later, std::min(step, counter_.last_confirmed));
  counter_.last_confirmed = later;
  stage_.counts.add(Seen::locked_step);
  return step;
}

void Locker::check_the_end() {
  auto file = open(0s);
  require(file && file->set_locks(whole_file), "the counter cannot be locked");
  const auto value = read_counter(*file);
  require(static_cast<bool>(value), "the counter cannot be read");
  counter_.check_value(*value, counter_.last_confirmed);
}

}  // namespace sim
