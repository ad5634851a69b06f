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
  /// What a job has found out.
  struct Report {
    std::atomic<bool> is_kept = false;           ///< `old` stays, as a good copy.
    std::atomic<bool> has_other_source = false;  ///< It has copied another file than the one that was listed.
  };

  struct Job {
    Task task;
    FolderPtr to;
    std::string name;
    std::optional<Item> old;  ///< The file or link that has `name` now.
    Verdict verdict = Verdict::replace;
    std::shared_ptr<Report> report{};  ///< May be null.
    bool is_staged = false;
  };

  FileCopier(const Rules& rules, Tally& tally) : rules_(rules), tally_(tally) {}

  /// This may return before the work is done.
  void copy(Task task, const FolderPtr& to, std::string name, const Item* old);
  /// The same, with a verdict that is not the rules' own.
  void copy(Job job);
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
  using Opener = std::function<Result<std::unique_ptr<Sink>>(Source& source, Resuming resuming)>;

  /// One file's way through its attempts.
  struct Transfer {
    Task& task;
    Opener open;
    bool is_to_stream = false;
    std::unique_ptr<Source> source{};
    std::unique_ptr<Sink> sink{};         ///< Of the last attempt that got so far.
    std::atomic<std::uint64_t> sent = 0;  ///< In this attempt.
    int attempts = 0;
    int lost_uploads = 0;
  };

  /// Whether `old` stays as it is, and that is known without reading anything.
  [[nodiscard]] bool is_left(const Item& source, const Item* old, const Folder& to, Verdict verdict) const;
  void start(Job job);
  Result<void> carry_out(Job& job);
  Result<Making> making_of(const Job& job, Source* source);
  Result<bool> try_to_keep(Job& job);
  Result<bool> is_same(Source& source, Job& job);
  Result<void> run(Transfer transfer);
  Result<void> attempt_until_done(Transfer& transfer);
  Result<void> attempt(Transfer& transfer);
  [[nodiscard]] Resuming resuming_for(const Transfer& transfer, const Item& source) const;
  void announce_copy(const Task& task, const std::string& target);

  static constexpr std::size_t files_at_once = 8;

  const Rules& rules_;
  Tally& tally_;
  bool has_changes_under_way_ = false;
  Crew crew_{files_at_once};
};

}  // namespace pfs::cp
