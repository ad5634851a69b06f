#include "file_copier.hpp"

#include <base/text.hpp>
#include <climits>
#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

#include "compare.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// For a file whose upload a restart cuts short, or whose source is replaced while it is read.
constexpr int max_attempts = 8;

}  // namespace

void announce(const Rules& rules, Tally& tally, const std::string& line) {
  if (rules.dry_run) {
    fmt::print("{}\n", base::printable(line));
  } else {
    tally.log(bmi::LogLevel::info, line);
  }
}

std::string staged_name_of(const std::string& name) {
  std::string staged = ".pfs-cp.new." + name;
  if (staged.size() <= NAME_MAX) return staged;
  return fmt::format(".pfs-cp.{:08x}.new", protocol::crc32c(protocol::bytes_of(name)));
}

void FileCopier::announce_copy(const Task& task, const std::string& target) {
  announce(rules_, tally_, fmt::format("{} -> {}", task.from->shown(task.item.name), target));
}

void FileCopier::pretend(const Task& task, const std::string& target) {
  announce_copy(task, target);
  if (task.item.kind == Kind::file) tally_.count_file(task.item.size);
}

void FileCopier::copy(Task task, const FolderPtr& to, std::string name, const Item* old) {
  Verdict verdict = old != nullptr ? rules_.judge(task.item, *old, *to) : Verdict::replace;
  if (verdict == Verdict::mend && to->has_attributes(*old, task.item.attributes)) verdict = Verdict::leave;
  if (verdict == Verdict::leave && !to->syncs_each_file()) {
    tally_.skipped_bytes += task.item.size;
    if (!rules_.dry_run) tally_.note(to->keep(*old));
    return;
  }

  // Handing work to a thread costs more than work that waits for nothing.
  const bool is_small = task.item.size <= max_inline_bytes && task.from->is_at_hand(task.item);
  const bool reads_nothing = verdict == Verdict::leave || verdict == Verdict::mend;
  const bool is_quick = reads_nothing || (is_small && (verdict == Verdict::replace || to->is_at_hand(*old)));
  const bool is_inline = rules_.dry_run || task.item.kind == Kind::link || (is_quick && !to->syncs_each_file());

  Job job{std::move(task), to, std::move(name), old != nullptr ? std::optional(*old) : std::nullopt, verdict};
  if (is_inline) return tally_.note(carry_out(job));
  start(std::move(job));
}

void FileCopier::stage(Task task, const FolderPtr& to, std::string name) {
  Job job{std::move(task), to, std::move(name), std::nullopt, Verdict::replace, true};
  if (rules_.dry_run) return tally_.note(carry_out(job));
  start(std::move(job));
}

void FileCopier::wait() {
  crew_.wait();
  has_changes_under_way_ = false;
}

void FileCopier::wait_for_changes() {
  if (has_changes_under_way_) wait();
}

void FileCopier::start(Job job) {
  has_changes_under_way_ = has_changes_under_way_ || job.verdict != Verdict::leave;
  crew_.run([this, job = std::move(job)]() mutable {
    try {
      tally_.note(carry_out(job));
    } catch (const std::bad_alloc&) {
      tally_.fail({Errc::no_resources, "out of memory"});
    }
  });
}

Result<void> FileCopier::carry_out(Job& job) {
  const Item& item = job.task.item;
  if (job.verdict != Verdict::replace) {
    const auto is_kept = try_to_keep(job);
    TRY(is_kept);
    if (*is_kept) {
      tally_.skipped_bytes += item.size;
      return {};
    }
  }
  if (rules_.dry_run) {
    pretend(job.task, job.to->shown(job.name));
    return {};
  }
  if (rules_.verbose) announce_copy(job.task, job.to->shown(job.name));
  if (job.is_staged) job.name = staged_name_of(job.name);
  const Item* const old = job.old ? &*job.old : nullptr;
  if (item.kind == Kind::link) return job.to->make_link(job.name, item.link_target, rules_.making(item, old));
  return transfer(job.task, false,
                  [&](const Item& source) { return job.to->create(job.name, rules_.making(source, old)); });
}

// Whatever goes wrong in reading either file makes this false. The copy then mends it, or reports it.
Result<bool> FileCopier::try_to_keep(Job& job) {
  const Item& old = *job.old;
  const auto keep = [&]() -> Result<bool> {
    if (!rules_.dry_run) TRY(job.to->keep(old));
    return true;
  };
  if (job.verdict == Verdict::leave) return keep();

  Item listed = job.task.item;
  const auto source = job.task.from->open(listed);
  if (!source) return false;
  const Item& opened = (*source)->item();
  if (opened.size != listed.size || opened.attributes.modified != listed.attributes.modified) return false;
  if (job.verdict != Verdict::mend) {
    auto same = is_same(**source, job);
    if (!same || !*same) return same;
  }
  if (job.verdict == Verdict::leave_if_same) return keep();

  const bool differs = rules_.preserve && !job.to->has_attributes(old, opened.attributes);
  if (rules_.sync && !differs) return keep();
  if (old.has_other_names) return false;  // Those must keep the attributes that they have.
  auto mended = rules_.dry_run ? Result<bool>(true) : job.to->mend(rules_.making(opened, &old));
  if (mended && *mended && differs && (rules_.verbose || rules_.dry_run)) {
    announce(rules_, tally_, "set attributes of " + job.to->shown(job.name));
  }
  return mended;
}

Result<bool> FileCopier::is_same(Source& source, Job& job) {
  const auto copy = job.to->open(*job.old);
  if (!copy || (*copy)->item().identity() != job.old->identity()) return false;
  std::uint64_t compared = 0;
  auto same = have_same_bytes(source, **copy, [&](std::uint64_t bytes) {
    compared += bytes;
    tally_.skipped_bytes += bytes;
    return tally_.may_go_on();
  });
  tally_.skipped_bytes -= compared;
  if (!same && !cli::ends_the_run(same.error())) return false;
  return same;
}

Result<void> FileCopier::copy_to_stream(Task& task, int stream, const std::string& stream_name) {
  if (rules_.verbose) announce_copy(task, stream_name);
  struct stat status{};
  const bool is_file = fstat(stream, &status) == 0 && S_ISREG(status.st_mode);
  return transfer(task, true, [&](const Item& source) -> Result<std::unique_ptr<Sink>> {
    if (is_file && source.identity() == identity_of(status)) {
      return fail(Errc::exists, "{}: not copied to {}: they are the same file", task.from->shown(source.name),
                  stream_name);
    }
    return {std::make_unique<StreamSink>(stream, ShownPath(stream_name), tally_)};
  });
}

Result<void> FileCopier::transfer(Task& task, bool is_to_stream, const Opener& open) {
  for (int attempts = 1;; ++attempts) {
    std::uint64_t sent = 0;
    auto outcome = attempt(task, open, sent);
    if (outcome) return outcome;
    tally_.moved_bytes -= sent;
    const Error& error = outcome.error();
    const bool can_restart = task.item.nature == Item::Nature::ordinary && !(is_to_stream && sent > 0);
    if (!can_restart || attempts == max_attempts || (error.code != Errc::upload_lost && error.code != Errc::changed)) {
      tally_.skipped_bytes += task.item.size;
      return outcome;
    }
    tally_.log(bmi::LogLevel::info, error.message + "; starting it again");
    if (error.code == Errc::upload_lost) continue;
    auto now = task.from->find(task.item.name, task.item.followed);
    TRY(now);
    if (now->kind != Kind::file || now->nature != Item::Nature::ordinary) return outcome;
    task.item = *std::move(now);
  }
}

Result<void> FileCopier::attempt(Task& task, const Opener& open, std::uint64_t& sent) {
  TRY(tally_.may_go_on());
  const auto source = task.from->open(task.item);
  TRY(source);
  const auto sink = open((*source)->item());
  TRY(sink);
  TRY((*source)->send(**sink, [this, &sent](std::uint64_t bytes) {
    sent += bytes;
    tally_.moved_bytes += bytes;
    return tally_.may_go_on();
  }));
  // Ctrl-C also ends the program that feeds a pipe, and that looks like the end of the data.
  TRY(tally_.may_go_on());
  return (*sink)->commit();
}

}  // namespace pfs::cp
