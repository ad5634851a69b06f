#include "file_copier.hpp"

#include <base/text.hpp>
#include <climits>
#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

#include "compare.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// For a file whose upload is lost, or whose source is replaced while it is read.
constexpr int max_attempts = 8;
/// Looking for a smaller file's draft would cost more than it can save.
constexpr std::uint64_t least_resumed_bytes = std::uint64_t{8} << 20U;

/// Whether the same command could go on from where this error stopped a file.
bool may_pass(const Error& error) {
  return cli::ends_the_run(error) || error.code == Errc::unavailable || error.code == Errc::upload_lost;
}

Result<bool> false_unless_final(const Error& error) { return cli::ends_the_run(error) ? Result<bool>(error) : false; }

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

bool FileCopier::is_left(const Item& source, const Item* old, const Folder& to, Verdict verdict) const {
  if (verdict != Verdict::mend) return verdict == Verdict::leave;
  return to.has_attributes(*old, source.attributes) && !rules_.minds_extended(source, old);
}

void FileCopier::copy(Task task, const FolderPtr& to, std::string name, const Item* old) {
  const Verdict verdict = old != nullptr ? rules_.judge(task.item, *old, *to) : Verdict::replace;
  if (is_left(task.item, old, *to, verdict) && !to->syncs_each_file()) {  // Most of a sync goes this way.
    tally_.skipped_bytes += task.item.size;
    if (!rules_.dry_run) tally_.note(to->keep(*old));
    return;
  }
  copy({std::move(task), to, std::move(name), old != nullptr ? std::optional(*old) : std::nullopt, verdict});
}

void FileCopier::copy(Job job) {
  const Item& item = job.task.item;
  const Item* const old = job.old ? &*job.old : nullptr;
  if (is_left(item, old, *job.to, job.verdict)) job.verdict = Verdict::leave;

  // Handing work to a thread costs more than work that waits for nothing.
  const bool is_small = item.size <= max_inline_bytes && job.task.from->is_at_hand(item);
  const bool reads_no_data = job.verdict == Verdict::leave || job.verdict == Verdict::mend;
  const bool has_data = reads_no_data || (is_small && (job.verdict == Verdict::replace || job.to->is_at_hand(*old)));
  const bool is_quick = job.verdict == Verdict::leave || (has_data && !rules_.minds_extended(item, old));
  const bool is_inline = rules_.dry_run || item.kind == Kind::link || (is_quick && !job.to->syncs_each_file());
  if (is_inline) return tally_.note(carry_out(job));
  start(std::move(job));
}

void FileCopier::stage(Task task, const FolderPtr& to, std::string name) {
  Job job{std::move(task), to, std::move(name), std::nullopt, Verdict::replace, nullptr, true};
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
      tally_.fail(out_of_memory());
    }
  });
}

Result<void> FileCopier::carry_out(Job& job) {
  const Item& item = job.task.item;
  if (job.verdict != Verdict::replace) {
    const auto is_kept = try_to_keep(job);
    TRY(is_kept);
    if (*is_kept) {
      if (job.report) job.report->is_kept = true;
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
  if (item.kind == Kind::link) {
    const auto making = making_of(job, nullptr);
    TRY(making);
    return job.to->make_link(job.name, item.link_target, *making);
  }
  const Identity listed = item.identity();  // A later attempt changes `item`.
  return run({job.task, [&](Source& source, Resuming resuming) -> Result<std::unique_ptr<Sink>> {
                if (job.report) job.report->has_other_source = source.item().identity() != listed;
                auto making = making_of(job, &source);
                TRY(making);
                making->resuming = resuming;
                making->reread = source.rereader();
                return job.to->create(job.name, *making);
              }});
}

// A link has no `source`.
Result<Making> FileCopier::making_of(const Job& job, Source* source) {
  const Item& item = source != nullptr ? source->item() : job.task.item;
  Making making = rules_.making(item, job.old ? &*job.old : nullptr);
  if (!rules_.minds_extended(item, making.old)) return making;
  auto own = source != nullptr ? source->extended_attributes() : job.task.from->extended_attributes(item);
  TRY(rules_.add_extended(making, std::move(own), *job.to));
  return making;
}

// Whatever goes wrong in reading either file makes this false. The copy then mends it, or reports it.
Result<bool> FileCopier::try_to_keep(Job& job) {
  const Item& old = *job.old;
  const auto keep = [&]() -> Result<bool> {
    if (!rules_.dry_run) TRY(job.to->keep(old));
    return true;
  };
  if (job.verdict == Verdict::leave) return keep();

  std::unique_ptr<Source> source;
  if (old.kind == Kind::file) {
    Item listed = job.task.item;
    auto opened = job.task.from->open(listed);
    if (!opened) return false_unless_final(opened.error());
    source = *std::move(opened);
    if (job.report && source->item().identity() != listed.identity()) return false;
    if (source->item().size != listed.size || source->item().attributes.modified != listed.attributes.modified) {
      return false;
    }
  }
  if (job.verdict != Verdict::mend) {
    auto same = is_same(*source, job);
    if (!same || !*same) return same;
  }
  if (job.verdict == Verdict::leave_if_same) return keep();

  const auto making = making_of(job, source.get());
  if (!making) return false_unless_final(making.error());
  const auto is_current = rules_.preserve ? job.to->has_all_attributes(*making) : Result<bool>(true);
  TRY(is_current);
  if (*is_current && (rules_.sync || old.has_other_names())) return keep();
  // Its other names may lie outside the copy, in a snapshot say, and must keep the attributes that they have.
  if (old.has_other_names() || old.kind == Kind::link) return false;
  auto mended = rules_.dry_run ? Result<bool>(true) : job.to->mend(*making);
  if (mended && *mended && !*is_current && (rules_.verbose || rules_.dry_run)) {
    announce(rules_, tally_, "set attributes of " + job.to->shown(job.name));
  }
  return mended;
}

Result<bool> FileCopier::is_same(Source& source, Job& job) {
  const auto copy = job.to->open(*job.old);
  if (!copy) return false_unless_final(copy.error());
  if ((*copy)->item().identity() != job.old->identity()) return false;
  std::uint64_t compared = 0;
  auto same = have_same_bytes(source, **copy, [&](std::uint64_t bytes) {
    compared += bytes;
    tally_.skipped_bytes += bytes;
    return tally_.may_go_on();
  });
  tally_.skipped_bytes -= compared;
  return same ? same : false_unless_final(same.error());
}

Result<void> FileCopier::copy_to_stream(Task& task, int stream, const std::string& stream_name) {
  if (rules_.verbose) announce_copy(task, stream_name);
  struct stat status{};
  const bool is_file = fstat(stream, &status) == 0 && S_ISREG(status.st_mode);
  const auto open = [&](Source& source, Resuming /*resuming*/) -> Result<std::unique_ptr<Sink>> {
    if (is_file && source.item().identity() == identity_of(status)) {
      return fail(Errc::exists, "{}: not copied to {}: they are the same file", task.from->shown(source.item().name),
                  stream_name);
    }
    return {std::make_unique<StreamSink>(stream, ShownPath(stream_name), tally_)};
  };
  return run({task, open, true});
}

Result<void> FileCopier::run(Transfer transfer) {
  auto outcome = attempt_until_done(transfer);
  if (outcome) return outcome;
  tally_.skipped_bytes += transfer.task.item.size;
  if (transfer.sink && !may_pass(outcome.error())) transfer.sink->discard();
  return outcome;
}

Result<void> FileCopier::attempt_until_done(Transfer& transfer) {
  Task& task = transfer.task;
  while (true) {
    ++transfer.attempts;
    transfer.sent = 0;
    auto outcome = attempt(transfer);
    if (outcome) return outcome;
    tally_.moved_bytes -= transfer.sent;
    const Error& error = outcome.error();
    const bool can_restart = task.item.nature == Item::Nature::ordinary &&
                             !(transfer.is_to_stream && transfer.sent > 0) && transfer.attempts < max_attempts;
    if (!can_restart || (error.code != Errc::upload_lost && error.code != Errc::changed)) return outcome;
    tally_.log(bmi::LogLevel::info, error.message + "; trying it again");
    if (error.code == Errc::upload_lost) {
      ++transfer.lost_uploads;
      continue;
    }
    auto now = task.from->find(task.item.name, task.item.followed);
    TRY(now);
    if (now->kind != Kind::file || now->nature != Item::Nature::ordinary) return outcome;
    task.item = *std::move(now);
  }
}

Resuming FileCopier::resuming_for(const Transfer& transfer, const Item& source) const {
  const bool is_ordinary = source.nature == Item::Nature::ordinary;
  if (is_ordinary && source.size < least_resumed_bytes) return Resuming::none;
  // Two copies to one name would take the draft from each other for ever.
  if (transfer.lost_uploads > 1) return Resuming::none;
  // A pipe gives all its bytes anyway, so a local draft would save nothing.
  if (rules_.resume && is_ordinary) return Resuming::any;
  return rules_.resume || rules_.sync || transfer.sink ? Resuming::remote : Resuming::none;
}

Result<void> FileCopier::attempt(Transfer& transfer) {
  TRY(tally_.may_go_on());
  auto source = transfer.task.from->open(transfer.task.item);
  TRY(source);
  const Resuming resuming = resuming_for(transfer, (*source)->item());
  if (transfer.sink && resuming == Resuming::none) transfer.sink->discard();
  transfer.sink.reset();
  transfer.source = *std::move(source);
  auto sink = transfer.open(*transfer.source, resuming);
  TRY(sink);
  transfer.sink = *std::move(sink);
  TRY(transfer.sink->fill(*transfer.source, [this, &transfer](std::uint64_t bytes) {
    transfer.sent += bytes;
    tally_.moved_bytes += bytes;
    return tally_.may_go_on();
  }));
  // Ctrl-C also ends the program that feeds a pipe, and that looks like the end of the data.
  TRY(tally_.may_go_on());
  return transfer.sink->commit();
}

}  // namespace pfs::cp
