#include "progress_bar.hpp"

#include <unistd.h>

#include <base/blocked_signals.hpp>
#include <base/text.hpp>
#include <cli/progress.hpp>
#include <condition_variable>
#include <deque>

namespace pfs::cp {
namespace {

constexpr std::chrono::milliseconds redraw_interval{200};
/// The rate and the rails are those of the last few seconds.
constexpr std::size_t samples_kept = 15;

/// Each level holds a descriptor, and the copy needs those more than the bar needs a total.
constexpr std::size_t most_levels_added = 64;

std::string rails_between(const Sample& before, const Sample& after) {
  std::string names;
  for (const bmi::RailCounters& rail : after.rails) {
    const bool is_idle = std::ranges::any_of(before.rails, [&](const bmi::RailCounters& old) {
      return old.method == rail.method && old.device == rail.device && old.bytes_sent == rail.bytes_sent;
    });
    if (is_idle) continue;
    names += (names.empty() ? "" : ", ") + rail.method + (rail.device == rail.method ? "" : " " + rail.device);
  }
  return base::printable(names);
}

}  // namespace

ProgressBar::ProgressBar(const Plan& plan, const Rules& rules, Tally& tally)
    : rules_(rules),
      tally_(tally),
      adder_([this, &plan](const std::stop_token& stop) {
        base::block_signals();
        try {
          is_total_known_ = add_up(plan, stop);
        } catch (const std::bad_alloc&) {
          is_total_known_ = false;
        }
      }),
      // The first sample is taken here, as the copy may be well under way before the thread runs.
      drawer_([this, first = Sample{bmi::Clock::now(), 0, tally.rails()}](const std::stop_token& stop) {
        draw(first, stop);
      }) {}

ProgressBar::~ProgressBar() {
  adder_.request_stop();
  drawer_.request_stop();
}

bool ProgressBar::add_up(const Plan& plan, const std::stop_token& stop) {
  Sources::Cursor cursor(plan.sources);
  while (!stop.stop_requested()) {
    auto page = cursor.next_page();
    if (!page || !*page) return static_cast<bool>(page);
    for (Result<Task>& source : **page) {
      if (source && (source->item.nature != Item::Nature::ordinary || !add_up(*std::move(source), stop))) return false;
    }
  }
  return false;
}

// What cannot be read counts for nothing. The copy reports it.
bool ProgressBar::add_up(Task source, const std::stop_token& stop) {
  struct Level {
    FolderPtr folder;
    Identity identity;
    std::size_t parent_path_bytes = 0;
    std::vector<Result<Task>> page;
  };
  std::vector<Level> levels(1);
  levels.back().page.emplace_back(std::move(source));
  std::string path;
  while (!levels.empty() && !stop.stop_requested()) {
    Level& level = levels.back();
    if (level.page.empty()) {
      auto page = level.folder ? list_tasks(level.folder, path, rules_, Contents::omit) : TaskPage();
      if (page && *page) {
        level.page = **std::move(page);
      } else {
        path.resize(level.parent_path_bytes);
        levels.pop_back();
      }
      continue;
    }
    Result<Task> task = std::move(level.page.back());
    level.page.pop_back();
    if (task && task->item.kind == Kind::file) total_bytes_ += task->item.size;
    if (!task || task->item.kind != Kind::directory) continue;
    if (levels.size() > most_levels_added) return false;
    const auto folder = task->from->enter(task->item);
    const Identity identity = task->item.identity();
    if (!folder || std::ranges::count(levels, identity, &Level::identity) > 0) continue;
    levels.push_back({*folder, identity, path.size()});
    path += path.empty() ? task->name : "/" + task->name;
  }
  return levels.empty();
}

void ProgressBar::draw(const Sample& start, const std::stop_token& stop) {
  base::block_signals();
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  std::deque<Sample> samples{start};
  while (!never.wait_for(lock, stop, redraw_interval, [&] { return stop.stop_requested(); })) {
    samples.push_back({bmi::Clock::now(), tally_.moved_bytes, tally_.rails()});
    if (samples.size() > samples_kept) samples.pop_front();
    const Sample& first = samples.front();
    const Sample& last = samples.back();
    const double rate = static_cast<double>(last.bytes - std::min(first.bytes, last.bytes)) /
                        std::chrono::duration<double>(last.time - first.time).count();
    tally_.show(line(rate, rails_between(first, last)).substr(0, cli::terminal_columns() - 1));
  }
  if (samples.size() > 1) tally_.show("");
}

std::string ProgressBar::line(double bytes_per_second, const std::string& rails) const {
  const std::uint64_t done = tally_.moved_bytes + tally_.skipped_bytes;
  if (is_total_known_) return fmt::format("{}  {}", cli::progress_line(done, total_bytes_, bytes_per_second), rails);
  return fmt::format("{}  {}  {}", base::format_size(done), cli::format_rate(bytes_per_second), rails);
}

}  // namespace pfs::cp
