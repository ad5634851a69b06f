// Brings single files and links up to date, several at a time.
#pragma once

#include "crew.hpp"
#include "sources.hpp"

namespace pfs::cp {

/// Tells of a change: under -v on stderr, and in a dry run on stdout.
void announce(const Rules& rules, Tally& tally, const std::string& line);

/// Where a file or link waits until the directory that has its name is gone.
[[nodiscard]] std::string staged_name_of(const std::string& name);

/// For one caller. The tally hears of what fails.
class FileCopier {
 public:
  FileCopier(const Rules& rules, Tally& tally) : rules_(rules), tally_(tally) {}

  /// `old` is the file or link that has `name` now, if any. This may return before the work is done.
  void copy(Task task, const FolderPtr& to, std::string name, const Item* old);
  /// As copy(), but to staged_name_of(name).
  void stage(Task task, const FolderPtr& to, std::string name);
  /// Says what a dry run would copy to `target`.
  void pretend(const Task& task, const std::string& target);
  Result<void> copy_to_stream(Task& task, int stream, const std::string& stream_name);
  /// Returns when each file so far has failed, or is in the hands of its side.
  void wait();
  /// As wait(), unless each file so far is to stay as it is.
  void wait_for_changes();

 private:
  struct Job {
    Task task;
    FolderPtr to;
    std::string name;
    std::optional<Item> old;
    Verdict verdict;
    bool is_staged = false;
  };
  using Opener = std::function<Result<std::unique_ptr<Sink>>(const Item& source)>;

  void start(Job job);
  Result<void> carry_out(Job& job);
  Result<bool> try_to_keep(Job& job);
  Result<bool> is_same(Source& source, Job& job);
  Result<void> transfer(Task& task, bool is_to_stream, const Opener& open);
  Result<void> attempt(Task& task, const Opener& open, std::uint64_t& sent);
  void announce_copy(const Task& task, const std::string& target);

  static constexpr std::size_t files_at_once = 8;

  const Rules& rules_;
  Tally& tally_;
  bool has_changes_under_way_ = false;
  Crew crew_{files_at_once};
};

}  // namespace pfs::cp
