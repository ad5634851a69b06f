#include "hard_links.hpp"

#include <boost/container_hash/hash.hpp>
#include <protocol/fail.hpp>

namespace pfs::cp {
namespace {

/// The names that wait share one sync or commit, and one request for proofs. Each of their folders holds two
/// descriptors.
constexpr std::size_t most_waiting_names = 1024;
constexpr std::size_t most_waiting_folders = 16;

std::size_t hash_of_identity(Identity identity) {
  return boost::hash_value(std::pair(identity.device, static_cast<std::uint64_t>(identity.id)));
}

bool has_stamp_of(const Item& copy, const Item& source, const Folder& folder) {
  return copy.kind == source.kind && copy.size == source.size && copy.link_target == source.link_target &&
         folder.match_time(source.attributes.modified, copy) != TimeMatch::different;
}

}  // namespace

bool HardLinks::concerns(const Item& source, const Item* old) const {
  if (!rules_.archive || source.nature != Item::Nature::ordinary) return false;
  return source.has_other_names() || (old != nullptr && old->has_other_names());
}

void HardLinks::copy(Name name) {
  place(std::move(name));
  if (waiting_.size() >= most_waiting_names || waiting_folders_ >= most_waiting_folders) finish();
}

void HardLinks::finish() {
  while (!waiting_.empty()) {
    if (std::ranges::any_of(waiting_, [this](const Waiting& one) { return one.first->round == round_; })) {
      files_.wait();
      sides_.flush();
      ++round_;
    }
    prove_awaited();
    waiting_folders_ = 0;
    for (Waiting& one : std::exchange(waiting_, {})) {
      if (!tally_.is_stopped()) place(std::move(one.name));
    }
  }
}

void HardLinks::forget() {
  firsts_.clear();
  takers_.clear();
}

HardLinks::Stamp HardLinks::stamp_of(const Item& source) {
  return {source.size, source.version, source.attributes.modified, source.status_changed};
}

void HardLinks::place(Name name) {
  const Item& source = name.task.item;
  Verdict verdict = name.old ? rules_.judge(source, *name.old, *name.to) : Verdict::replace;
  const bool is_skipped = rules_.update && (verdict == Verdict::leave || verdict == Verdict::leave_if_same);
  const auto known = firsts_.find(source.identity());
  std::uint32_t names_left = source.links - 1;

  if (known != firsts_.end() && known->second->stamp == stamp_of(source)) {
    const std::shared_ptr<First> first = known->second;
    if (!is_skipped && !first->report.is_kept && first->proof == Proof::none && !rules_.dry_run) {
      if (waiting_.empty() || waiting_.back().name.to != name.to) ++waiting_folders_;
      waiting_.push_back({std::move(name), first});
      return;
    }
    // Under -L the walk may meet a file more often than it has names.
    if (!rules_.follow_links) --first->names_left;
    names_left = first->names_left;
    if (names_left == 0) firsts_.erase(known);
    if (is_skipped) return copy_alone(std::move(name), verdict);
    const auto is_linked = link(*first, name);
    if (!is_linked) tally_.fail(is_linked.error());
    if (!is_linked || *is_linked) {
      tally_.skipped_bytes += source.size;
      return;
    }
  }

  if (!is_skipped && verdict != Verdict::replace && !takes_old(name)) verdict = Verdict::replace;
  const bool is_another_file = is_skipped && !has_stamp_of(*name.old, source, *name.to);
  if (!source.has_other_names() || names_left == 0 || is_another_file) return copy_alone(std::move(name), verdict);
  copy_first(std::move(name), verdict, names_left);
}

// Two sources that look alike must not stay one file.
bool HardLinks::takes_old(const Name& name) {
  if (!name.old->has_other_names()) return true;
  const std::size_t source = hash_of_identity(name.task.item.identity());
  return takers_.try_emplace(hash_of_identity(name.old->identity()), source).first->second == source;
}

void HardLinks::copy_alone(Name name, Verdict verdict, std::shared_ptr<FileCopier::Report> report) {
  if (!name.to) return files_.pretend(name.task, shown(name));
  files_.copy({std::move(name.task), name.to, std::move(name.name), std::move(name.old), verdict, std::move(report)});
}

void HardLinks::copy_first(Name name, Verdict verdict, std::uint32_t names_left) {
  const auto first = std::make_shared<First>();
  first->stamp = stamp_of(name.task.item);
  first->path = name.path;
  first->round = round_;
  first->names_left = names_left;
  if (name.old) {
    first->found = name.old->identity();
    first->links = name.old->links;
  }
  firsts_[name.task.item.identity()] = first;
  copy_alone(std::move(name), verdict, {first, &first->report});
}

// If the copy has failed, its name still has the old file, and if the source has changed, some other version.
void HardLinks::prove_awaited() {
  std::vector<const Waiting*> askers;
  std::vector<std::string> paths;
  for (const Waiting& one : waiting_) {
    if (one.first->report.is_kept || one.first->proof != Proof::none) continue;
    one.first->proof = Proof::asked_for;
    askers.push_back(&one);
    paths.push_back(one.first->path.text());
  }
  const std::vector<Result<Item>> copies = top_->look_below(paths);
  for (std::size_t index = 0; index < copies.size(); ++index) {
    const Result<Item>& copy = copies[index];
    const Name& name = askers[index]->name;
    First& first = *askers[index]->first;
    if (!copy && cli::ends_the_run(copy.error())) tally_.fail(copy.error());
    const bool is_good = copy && !first.report.has_other_source && copy->identity() != first.found &&
                         has_stamp_of(*copy, name.task.item, *name.to);
    first.proof = is_good ? Proof::good : Proof::bad;
    if (!is_good) continue;
    first.found = copy->identity();
    first.links = copy->links;
  }
}

// False if the name needs a copy of its own.
Result<bool> HardLinks::link(First& first, const Name& name) {
  const Item& source = name.task.item;
  const auto tell = [&] {
    announce(rules_, tally_, fmt::format("{} -> {} (hard link)", name.task.from->shown(source.name), shown(name)));
  };
  const auto has_copy = [&] { return name.old && name.old->identity() == first.found; };
  if (rules_.dry_run) {
    if (!first.report.is_kept || !has_copy()) tell();
    return true;
  }
  if (!first.report.is_kept && first.proof != Proof::good) return false;
  if (has_copy()) {
    TRY(name.to->keep(*name.old));
    return true;
  }
  Item copy{{.name = first.path.text(), .kind = source.kind, .id = first.found->id, .links = first.links}};
  copy.device = first.found->device;
  auto is_linked = name.to->make_hard_link(name.name, name.old ? &*name.old : nullptr, *top_, copy);
  if (!is_linked || !*is_linked) return is_linked;
  ++first.links;
  if (rules_.verbose) tell();
  return true;
}

}  // namespace pfs::cp
