#include "tally.hpp"

#include <cli/operand.hpp>
#include <protocol/rails.hpp>

namespace pfs::cp {
namespace {

constexpr std::uint64_t most_named_unavailable = 100;

}  // namespace

void Tally::stop() {
  stopped_ = true;
  for (const Client* const client : watched_) client->interrupt();
}

Result<void> Tally::may_go_on() const {
  if (stopped_) return Error{Errc::cancelled, "interrupted"};
  return {};
}

void Tally::fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (stopped_ && cli::ends_the_run(error)) return;
  ++failures;
  if (error.code == Errc::unavailable && program_.verbosity() == 0) {
    ++unavailable_files_;
    if (unavailable_files_ > most_named_unavailable) return;
  }
  clear_line();
  if (report(program_, error) == base::Exit::usage) misused_ = true;
  if (cli::ends_the_run(error)) stop();
}

base::Exit Tally::status() const {
  if (misused_) return base::Exit::usage;
  return stopped_ || failures > 0 ? base::Exit::failure : base::Exit::success;
}

void Tally::log(bmi::LogLevel level, std::string_view line) {
  if (level != bmi::LogLevel::warning && program_.verbosity() == 0) return;
  const std::scoped_lock lock(mutex_);
  clear_line();
  log_(level, line);
}

void Tally::say(std::string_view line) { log(bmi::LogLevel::warning, line); }

void Tally::warn_of_loss(std::string_view what, const Error& first) {
  {
    const std::scoped_lock lock(mutex_);
    if (!losses_.emplace(what).second) return;
  }
  say(fmt::format("{}; going on without such {}", first.message, what));
}

void Tally::sum_up() {
  std::unique_lock lock(mutex_);
  const std::uint64_t unnamed = unavailable_files_ - std::min(unavailable_files_, most_named_unavailable);
  lock.unlock();
  if (unnamed > 0) say(fmt::format("a lost server has a part of {} more; -v names each file", unnamed));
}

void Tally::show(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  (void)std::fputs(("\r" + line + "\033[K").c_str(), stderr);
  line_is_shown_ = !line.empty();
}

void Tally::clear_line() {
  if (std::exchange(line_is_shown_, false)) (void)std::fputs("\r\033[K", stderr);
}

std::vector<bmi::RailCounters> Tally::rails() const {
  std::vector<bmi::RailCounters> used;
  for (const Client* const client : watched_) protocol::add_rails(used, client->rails());
  for (bmi::RailCounters& rail : used) rail.bytes_sent += std::exchange(rail.bytes_received, 0);
  std::erase_if(used, [](const bmi::RailCounters& rail) { return rail.bytes_sent == 0; });
  return used;
}

}  // namespace pfs::cp
