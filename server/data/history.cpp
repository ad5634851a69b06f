#include "history.hpp"

#include <charconv>
#include <protocol/fail.hpp>

namespace pfs::server {
namespace {

using protocol::Epoch;
using protocol::Position;

constexpr const char* history_folder = "history";
constexpr std::size_t number_digits = 16;

std::string marker_name(Position position) {
  return fmt::format("{:016x}-{:016x}", static_cast<std::uint64_t>(position.epoch), position.commits);
}

std::string marker_path(Position position) { return fmt::format("{}/{}", history_folder, marker_name(position)); }

std::optional<Position> parse_marker(const std::string& name) {
  if (name.size() != 2 * number_digits + 1) return std::nullopt;
  std::uint64_t epoch = 0;
  std::uint64_t commits = 0;
  std::from_chars(name.data(), name.data() + number_digits, epoch, 16);
  std::from_chars(name.data() + number_digits + 1, name.data() + name.size(), commits, 16);
  const Position position{Epoch{epoch}, commits};
  return name == marker_name(position) ? std::optional(position) : std::nullopt;
}

// The folder is made only now, so that a server can start on a full disk.
Result<void> create_marker(Disk& disk, Position position) {
  TRY(disk.make_directory(history_folder));
  TRY(disk.sync_directory("."));
  TRY(disk.create(marker_path(position)));
  return {};
}

}  // namespace

Result<void> History::start() {
  auto names = disk_.list(history_folder);
  TRY(names);
  std::ranges::sort(*names);
  const std::scoped_lock lock(mutex_);
  for (const std::string& name : *names) {
    const auto position = parse_marker(name);
    if (!position) continue;
    // A backup that was unpacked over the folder leaves its older positions beside ours.
    const auto [known, is_new] = commits_.emplace(position->epoch, position->commits);
    if (!is_new) TRY(disk_.remove(marker_path({known->first, known->second})));
    known->second = position->commits;
  }
  return {};
}

std::vector<Position> History::positions() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Position> all;
  for (const auto& [epoch, commits] : commits_) {
    if (all.size() < protocol::max_positions) all.push_back({epoch, commits});
  }
  return all;
}

/// A new epoch takes over the file of `spent`, if there is one.
Result<void> History::note_locked(Position reached, std::optional<Position> spent) {
  if (reached.epoch == Epoch::none) return {};
  if (const auto known = commits_.find(reached.epoch); known != commits_.end()) {
    if (reached.commits <= known->second) return {};
    auto moved = disk_.rename(marker_path({known->first, known->second}), marker_path(reached));
    if (!moved && moved.error().code != Errc::not_found) return moved;
    if (!moved) TRY(create_marker(disk_, reached));
    known->second = reached.commits;
    return {};
  }
  if (spent && disk_.rename(marker_path(*spent), marker_path(reached))) {
    commits_.erase(spent->epoch);
  } else if (spent || commits_.size() < protocol::max_positions) {
    TRY(create_marker(disk_, reached));
  } else {
    return fail(Errc::limit, "it remembers {} runs of the keeper that were never confirmed; run `pfs recover`",
                commits_.size());
  }
  commits_.emplace(reached.epoch, reached.commits);
  return disk_.sync_directory(history_folder);
}

Result<void> History::note(Position reached) {
  const std::scoped_lock lock(mutex_);
  return note_locked(reached, std::nullopt);
}

Result<void> History::advance(Position reached, std::span<const Position> confirmed) {
  if (reached.epoch == Epoch::none) return {};
  const std::scoped_lock lock(mutex_);
  std::vector<Position> spent;
  for (const auto& [epoch, commits] : confirmed) {
    const auto known = commits_.find(epoch);
    if (epoch != reached.epoch && known != commits_.end() && known->second <= commits) {
      spent.push_back({epoch, known->second});
    }
  }
  TRY(note_locked(reached, spent.empty() ? std::nullopt : std::optional(spent.front())));
  for (const Position& position : spent) {
    TRY(disk_.remove(marker_path(position)));
    commits_.erase(position.epoch);
  }
  return {};
}

Result<void> History::allow_removal(Position decided) {
  const std::scoped_lock lock(mutex_);
  if (commits_.size() > commits_.count(decided.epoch)) {
    return Error{Errc::stale, "it has yet to be shown that the namespace is as new as it remembers"};
  }
  (void)note_locked(decided, std::nullopt);  // A disk that is too full for that must still be emptied.
  return {};
}

}  // namespace pfs::server
