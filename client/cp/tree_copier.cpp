#include "tree_copier.hpp"

#include <sys/stat.h>

#include <protocol/fail.hpp>

namespace pfs::cp {
namespace {

/// Each preview holds a descriptor and a page.
constexpr std::size_t previews_per_level = 3;
constexpr std::size_t most_levels_read_ahead = 16;
/// A shorter page is likely to be its directory's last.
constexpr std::size_t long_page_tasks = 256;

}  // namespace

TreeCopier::TreeCopier(FolderPtr to, std::optional<std::string> new_name, const Rules& rules, Sides& sides,
                       Tally& tally)
    : new_name_(std::move(new_name)),
      rules_(rules),
      sides_(sides),
      tally_(tally),
      read_ahead_(rules),
      files_(rules, tally),
      hard_links_(to, rules, files_, sides, tally),
      deleter_(rules, tally) {
  ShownPath shown(to->shown("."));
  levels_.push_back({.to = std::move(to), .shown = std::move(shown)});
}

void TreeCopier::copy(std::vector<Task> sources) {
  set_page(std::move(sources));
  while (!tally_.is_stopped()) {
    const Level& level = levels_.back();
    if (level.next < level.tasks.size()) {
      tally_.note(copy_next());
    } else if (is_at_top()) {
      return;
    } else {
      turn_page();
    }
  }
  while (!is_at_top()) leave();
}

void TreeCopier::settle() {
  read_ahead_.wait();
  hard_links_.finish();
  files_.wait();
  sides_.flush();
}

void TreeCopier::prepare_merge() {
  settle();
  hard_links_.forget();
}

void TreeCopier::finish() {
  hard_links_.finish();
  if (!rules_.deletes) return;
  settle();
  if (!deleter_.has_work()) return;
  if (!tally_.is_stopped() && !rules_.dry_run) {
    tally_.note(deleter_.top().sync_early());
    sides_.finish();
  }
  deleter_.remove_all();
}

const std::string& TreeCopier::target_name(const Task& task) const {
  return is_at_top() && new_name_ ? *new_name_ : task.name;
}

Error TreeCopier::refusal_of(const Task& task, Errc code, std::string_view why) const {
  return fail(code, "{}: not copied to {}: {}", task.from->shown(task.item.name),
              (levels_.back().shown / target_name(task)).text(), why);
}

// Small files' contents are worth bringing along only if most of them will be needed.
Contents TreeCopier::contents_for(bool is_new) const {
  const bool skips_by_time =
      !is_new && (rules_.update || rules_.sync) && !rules_.checksum && !(rules_.sync && rules_.resume);
  return rules_.dry_run || skips_by_time ? Contents::omit : Contents::include;
}

bool TreeCopier::reads_ahead() const { return !is_at_top() && levels_.size() <= most_levels_read_ahead; }

// `olds` may be empty, if they are still to be looked up.
void TreeCopier::set_page(std::vector<Task> tasks, std::vector<Result<Item>> olds) {
  Level& level = levels_.back();
  level.tasks = std::move(tasks);
  level.olds = std::move(olds);
  level.next = 0;
  level.previews.clear();
  level.next_preview = 0;
  if (reads_ahead() && level.tasks.size() >= long_page_tasks) {
    level.next_page = read_ahead_.next_page(level.from, path_, contents_for(level.is_new));
  }
  if (level.is_new || level.tasks.empty()) return;
  if (rules_.deletes) {
    for (const Task& task : level.tasks) level.source_names.add(task.name);
  }
  if (!level.olds.empty()) return;
  std::vector<std::string> names;
  names.reserve(level.tasks.size());
  for (const Task& task : level.tasks) names.push_back(target_name(task));
  level.olds = level.to->look(names);
}

// Starts those of the next few directories, and returns that of the task at `index`, if it has one.
std::optional<Preview> TreeCopier::take_preview(std::size_t index) {
  Level& level = levels_.back();
  if (!reads_ahead()) return std::nullopt;
  auto own = level.previews.extract(index);
  level.previews.erase(level.previews.begin(), level.previews.lower_bound(index));
  level.next_preview = std::max(level.next_preview, index + 1);
  for (; level.next_preview < level.tasks.size() && level.previews.size() < previews_per_level; ++level.next_preview) {
    const Task& task = level.tasks[level.next_preview];
    if (task.item.kind != Kind::directory) continue;
    std::optional<Item> copy;
    if (!level.is_new) {
      const Result<Item>& old = level.olds[level.next_preview];
      if (old && old->kind == Kind::directory) copy = *old;
    }
    level.previews[level.next_preview] =
        read_ahead_.preview(task, level.to, copy, path_ + "/" + task.name, contents_for(!copy));
  }
  return own ? own.mapped().get() : std::nullopt;
}

void TreeCopier::turn_page() {
  Level& level = levels_.back();
  take_page(level.next_page.valid() ? level.next_page.get()
                                    : list_tasks(level.from, path_, rules_, contents_for(level.is_new)));
}

void TreeCopier::take_page(Result<TaskPage> page, std::vector<Result<Item>> olds) {
  if (page && *page) return set_page(tally_.sift(**std::move(page)), std::move(olds));
  const Level& level = levels_.back();
  if (!page) {
    tally_.fail(page.error());
  } else if (rules_.deletes && !level.is_new && level.unmatched != 0U) {
    if (level.replaces_damage) settle();                           // Until then the listing would not be whole.
    if (level.to->listing_may_shift()) files_.wait_for_changes();  // Until then drafts are losing their names.
    tally_.note(deleter_.note_extras(level.from, *level.to, level.source_names, path_));
  }
  leave();
}

Result<void> TreeCopier::copy_next() {
  Level& level = levels_.back();
  const std::size_t index = level.next++;
  Task& task = level.tasks[index];
  if (task.item.nature == Item::Nature::special && rules_.recursive) {
    return refusal_of(task, Errc::system, "it is a pipe, a socket or a device");
  }
  const bool may_be_anywhere = is_at_top() ? task.item.kind == Kind::directory : task.item.followed;
  if (rules_.deletes && may_be_anywhere) deleter_.protect_way_to(*task.from, task.item);

  if (level.to && level.to->keep_from_drafts(target_name(task))) {
    settle();
    if (!level.is_new) level.olds[index] = level.to->find(target_name(task), false);
  }

  Item* old = nullptr;
  if (!level.is_new) {
    Result<Item>& found = level.olds[index];
    const Errc outcome = found ? Errc::ok : found.error().code;
    if (outcome != Errc::ok && outcome != Errc::not_found && outcome != Errc::damaged) return found.error();
    if (outcome == Errc::damaged) level.replaces_damage = true;
    if (found) old = &*found;
    if (found && level.unmatched) --*level.unmatched;
  }
  if (old != nullptr) {
    TRY(check_pair(task, *old));
    TRY(level.to->claim(target_name(task)));
  }
  if (old != nullptr && (old->kind == Kind::directory) != (task.item.kind == Kind::directory)) {
    const auto is_free = make_way(task, *old);
    TRY(is_free);
    if (!*is_free) return {};
    old = nullptr;
  }

  if (task.item.kind == Kind::directory) {
    if (old != nullptr && remove_if_stub(task, *old)) old = nullptr;
    return enter(task, old, take_preview(index));
  }
  std::string name = target_name(task);
  if (hard_links_.concerns(task.item, old)) {
    ShownPath path = level.way / name;
    hard_links_.copy({std::move(task), level.to, std::move(name), std::move(path),
                      old != nullptr ? std::optional(*old) : std::nullopt});
  } else if (level.to) {
    files_.copy(std::move(task), level.to, std::move(name), old);
  } else {
    files_.pretend(task, (level.shown / name).text());
  }
  return {};
}

Result<void> TreeCopier::check_pair(const Task& task, const Item& old) const {
  const Item& item = task.item;
  // Below its top, a sync takes the destination as it comes: hard links to the source, and names of any kind.
  const bool is_inside_sync = rules_.sync && !is_at_top();
  if (old.identity() == item.identity() && (!is_inside_sync || item.kind == Kind::directory)) {
    return refusal_of(task, Errc::exists, "they are the same file");
  }
  if (item.kind == Kind::link && old.kind != Kind::link) {
    const auto target = task.from->find(item.name, true);
    if (!target && cli::ends_the_run(target.error())) return target.error();
    if (target && target->identity() == old.identity()) return refusal_of(task, Errc::exists, "they are the same file");
  }
  if (is_inside_sync) return {};
  if (item.followed && old.kind == Kind::link) {
    const auto link = task.from->find(item.name, false);
    TRY(link);
    if (link->identity() == old.identity()) return refusal_of(task, Errc::exists, "they are the same file");
  }
  if (old.nature == Item::Nature::special)
    return refusal_of(task, Errc::exists, "that is a pipe, a socket or a device");
  if ((old.kind == Kind::directory) == (item.kind == Kind::directory)) return {};
  if (old.kind == Kind::directory) return refusal_of(task, Errc::is_directory, "that is a directory");
  return refusal_of(task, Errc::not_directory, "that is not a directory");
}

// Removes a directory that another kind is to replace, or the reverse. Returns false if that is left to the deleter.
Result<bool> TreeCopier::make_way(const Task& task, Item& old) {
  Folder& to = *levels_.back().to;
  if (old.kind == Kind::directory && rules_.deletes) {
    if (rules_.excludes(path_, old.name, old.kind)) {
      return refusal_of(task, Errc::is_directory, "that is a directory which --exclude spares");
    }
    const std::string staged = staged_name_of(old.name);
    const auto rival = task.from->find(staged, false);
    if (!rival && rival.error().code != Errc::not_found) return rival.error();
    if (rival) {
      return refusal_of(
          task, Errc::exists,
          fmt::format("that is a directory, and to replace it takes the name of {}", task.from->shown(staged)));
    }
    deleter_.note_obstacle(old);
    levels_.back().source_names.add(staged);
    files_.stage(task, levels_.back().to, old.name);
    return false;
  }
  if (old.kind == Kind::directory) {
    const auto obstacle = to.enter(old);
    TRY(obstacle);
    const auto page = (*obstacle)->next_page(Contents::omit, nullptr);
    TRY(page);
    if (!page->empty()) return refusal_of(task, Errc::not_empty, "that is a directory; pass --delete to replace it");
  } else {
    // The file goes only for a source that can be read.
    Item directory = task.item;
    const auto from = task.from->enter(directory);
    TRY(from);
    const auto page = (*from)->next_page(Contents::omit, nullptr);
    TRY(page);
    const auto is_found = [](const Result<Item>& item) { return static_cast<bool>(item); };
    if (!page->empty() && std::ranges::none_of(*page, is_found)) return page->front().error();
  }
  if (rules_.verbose || rules_.dry_run) announce(rules_, tally_, "delete " + to.shown(old.name));
  if (!rules_.dry_run) TRY(to.remove(old));
  return true;
}

// A source directory that was closed to an earlier run has left a copy that is empty, and just as closed. Without -p
// a directory keeps its mode, so that one is made anew. Returns whether it has gone.
bool TreeCopier::remove_if_stub(const Task& task, const Item& old) {
  const bool has_opened = (task.item.attributes.mode & ~old.attributes.mode & (S_IRUSR | S_IXUSR)) != 0;
  if (!has_opened || !rules_.resume || rules_.preserve || rules_.dry_run || target_name(task) == ".") return false;
  Folder& to = *levels_.back().to;
  {
    const auto stub = to.reopen(old);
    if (!stub) return false;
    const auto page = (*stub)->next_page(Contents::omit, nullptr);
    if (!page || !page->empty()) return false;
  }
  return static_cast<bool>(to.remove(old));
}

// Paths cannot tell, since links and bind mounts give a directory many. A loop through a bind mount is found only
// when the walk comes upon the destination.
Result<void> TreeCopier::check_for_loop(const Task& task, const Item* old) {
  if (lineage_.empty()) {
    auto lineage = levels_.front().to->lineage();
    TRY(lineage);
    lineage_ = *std::move(lineage);
  }
  const Identity source = task.item.identity();
  if (open_targets_.contains(source) || std::ranges::find(lineage_, source) != lineage_.end()) {
    return refusal_of(task, Errc::loop, "a directory cannot be copied into itself");
  }
  if (open_sources_.contains(source)) return refusal_of(task, Errc::loop, "it leads back to a directory above it");
  if (old != nullptr && open_sources_.contains(old->identity())) {
    return refusal_of(task, Errc::loop, "that is a directory which is being copied");
  }
  return {};
}

Result<void> TreeCopier::enter(Task& task, Item* old, std::optional<Preview> preview) {
  if (preview) task.item = std::move(preview->source);
  const auto from = preview ? preview->from : task.from->enter(task.item);
  TRY(from);
  TRY(check_for_loop(task, old));
  Level level{*from, nullptr, levels_.back().shown / target_name(task), old == nullptr, task.item.identity()};
  if (old != nullptr && old->is_remote) level.unmatched = old->children;
  if (rules_.archive && target_name(task) != ".") level.way = levels_.back().way / target_name(task);
  const auto to = open_target(task, old, level);
  TRY(to);
  level.to = *to;
  if (level.is_new) tally_.has_made_directories = true;

  // Asking a new remote directory for its identity waits for a commit. Below the top, only a link can lead to one.
  const bool may_be_met = level.source.device == lineage_.front().device && (is_at_top() || rules_.follow_links);
  if (level.to && (!level.is_new || may_be_met)) {
    const auto target = level.to->identity();
    TRY(target);
    level.target = *target;
    open_targets_.insert(*target);
  }
  open_sources_.insert(level.source);

  level.parent_path_bytes = path_.size();
  path_ += is_at_top() ? task.name : "/" + task.name;
  if (rules_.deletes) deleter_.note_source(*level.from, level.source);
  if (rules_.deletes && !level.is_new && is_at_top()) {
    deleter_.enter_top(level.from, level.to, path_);
  } else if (rules_.deletes && !level.is_new) {
    deleter_.enter(task.name, *level.to, *level.target);
  }
  if (preview && level.target != preview->target) preview->olds.clear();
  levels_.push_back(std::move(level));
  if (preview) take_page(std::move(preview->page), std::move(preview->olds));
  return {};
}

Result<FolderPtr> TreeCopier::open_target(const Task& task, Item* old, const Level& level) {
  const FolderPtr& parent = levels_.back().to;
  Making making = rules_.making(task.item, old);
  if (parent && rules_.minds_extended(task.item, old)) {
    Item itself = task.item;
    itself.name = ".";
    tally_.note(rules_.add_extended(making, level.from->extended_attributes(itself), *parent));
  }
  if (rules_.verbose || rules_.dry_run) {
    if (old == nullptr) {
      announce(rules_, tally_, fmt::format("{} -> {}", task.from->shown(task.item.name), level.shown.text()));
    } else if (rules_.sync) {
      const auto is_current = parent->has_all_attributes(making);
      TRY(is_current);
      if (!*is_current) announce(rules_, tally_, "set attributes of " + level.shown.text());
    }
  }
  if (!rules_.dry_run) return parent->make_directory(target_name(task), making);
  return old != nullptr ? parent->enter(*old) : FolderPtr();
}

void TreeCopier::leave() {
  const Level& level = levels_.back();
  if (rules_.deletes && !level.is_new) deleter_.leave();
  open_sources_.erase(level.source);
  if (level.target) open_targets_.erase(open_targets_.find(*level.target));
  path_.resize(level.parent_path_bytes);
  levels_.pop_back();
}

}  // namespace pfs::cp
