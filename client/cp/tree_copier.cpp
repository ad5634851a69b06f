#include "tree_copier.hpp"

#include <sys/stat.h>

#include <protocol/fail.hpp>

#include "compare.hpp"

namespace pfs::cp {

TreeCopier::TreeCopier(FolderPtr to, std::optional<std::string> new_name, const Rules& rules, Sides& sides,
                       Tally& tally)
    : new_name_(std::move(new_name)),
      rules_(rules),
      sides_(sides),
      tally_(tally),
      files_(rules, tally),
      deleter_(rules, tally, files_) {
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
  files_.wait();
  sides_.flush();
}

void TreeCopier::delete_extras() {
  settle();
  if (tally_.is_stopped() || !deleter_.has_work()) return;
  sides_.finish();
  // After any failure, what looks like an extra may be the only good copy of something.
  if (tally_.failures > 0) return tally_.say("nothing was deleted, as not all of the source was copied");
  deleter_.remove_all();
}

const std::string& TreeCopier::target_name(const Task& task) const {
  return is_at_top() && new_name_ ? *new_name_ : task.name;
}

Error TreeCopier::refusal_of(const Task& task, Errc code, std::string_view why) const {
  return fail(code, "{}: not copied to {}: {}", task.from->shown(task.item.name),
              (levels_.back().shown / target_name(task)).text(), why);
}

void TreeCopier::set_page(std::vector<Task> tasks) {
  Level& level = levels_.back();
  level.tasks = std::move(tasks);
  level.next = 0;
  if (level.is_new || level.tasks.empty()) return;
  std::vector<std::string> names;
  names.reserve(level.tasks.size());
  for (const Task& task : level.tasks) {
    names.push_back(target_name(task));
    if (rules_.deletes) level.source_names.add(task.name);
  }
  level.olds = level.to->look(names);
}

void TreeCopier::turn_page() {
  Level& level = levels_.back();
  // Small files' contents are worth bringing along only if most of them will be needed.
  const bool skips_by_time = !level.is_new && (rules_.update || rules_.sync) && !rules_.checksum;
  auto page =
      list_tasks(level.from, path_, rules_, rules_.dry_run || skips_by_time ? Contents::omit : Contents::include);
  if (page && *page) return set_page(tally_.sift(**std::move(page)));
  if (!page) {
    tally_.fail(page.error());
  } else if (rules_.deletes && !level.is_new) {
    if (level.replaces_damage) settle();  // Until then the listing would not be whole.
    tally_.note(deleter_.note_extras(*level.to, level.source_names, path_));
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
  if (rules_.deletes && task.item.followed) deleter_.protect(task.item.identity());

  Item* old = nullptr;
  if (!level.is_new) {
    Result<Item>& found = level.olds[index];
    const Errc outcome = found ? Errc::ok : found.error().code;
    if (outcome != Errc::ok && outcome != Errc::not_found && outcome != Errc::damaged) return found.error();
    if (outcome == Errc::damaged) level.replaces_damage = true;
    if (found) old = &*found;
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
    return enter(task, old != nullptr && remove_if_stub(task, *old) ? nullptr : old);
  }
  std::string name = target_name(task);
  if (level.to) {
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
    // This file is copied only during the deletion, which must not begin unless all of the source can be read.
    if (task.item.kind == Kind::file) {
      TRY(check_readable(*task.from, task.item, [this](std::uint64_t) { return tally_.may_go_on(); }));
    }
    deleter_.note_obstacle(old);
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
    TRY((*from)->next_page(Contents::omit, nullptr));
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

Result<void> TreeCopier::enter(Task& task, Item* old) {
  const auto from = task.from->enter(task.item);
  TRY(from);
  TRY(check_for_loop(task, old));
  Level level{*from, nullptr, levels_.back().shown / target_name(task), old == nullptr, task.item.identity()};
  const auto to = open_target(task, old, level.shown);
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
  if (rules_.deletes && !level.is_new && is_at_top()) {
    deleter_.protect(level.source);
    deleter_.enter_top(level.from, level.to, path_);
  } else if (rules_.deletes && !level.is_new) {
    deleter_.enter(task.name, level.source, *level.target);
  }
  levels_.push_back(std::move(level));
  return {};
}

Result<FolderPtr> TreeCopier::open_target(const Task& task, Item* old, const ShownPath& shown) {
  const FolderPtr& parent = levels_.back().to;
  if (rules_.verbose || rules_.dry_run) {
    if (old == nullptr) {
      announce(rules_, tally_, fmt::format("{} -> {}", task.from->shown(task.item.name), shown.text()));
    } else if (rules_.sync && !parent->has_attributes(*old, task.item.attributes)) {
      announce(rules_, tally_, "set attributes of " + shown.text());
    }
  }
  if (!rules_.dry_run) return parent->make_directory(target_name(task), rules_.making(task.item, old));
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
