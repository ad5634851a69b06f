#include "deleter.hpp"

#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::cp {
namespace {

/// Each listing of a directory that is being emptied shows at least half of what is left.
constexpr int max_listings = 64;

/// The source answers to the `doubted` names, though its listing lacked them. If it has not merely excluded them, or
/// ignored their spelling, it changed during that listing, and their copies are no extras. A second listing tells.
Result<void> check_unlisted(const FolderPtr& from, const NameSet& doubted, std::string& path, const Rules& rules) {
  if (doubted.is_empty()) return {};
  TRY(from->rewind());
  while (true) {
    const auto page = list_tasks(from, path, rules, Contents::omit);
    TRY(page);
    if (!*page) return {};
    for (const Result<Task>& task : **page) {
      if (!task || !doubted.contains(task->name)) continue;
      return fail(Errc::changed, "{}: not copied, as its directory changed while it was listed",
                  from->shown(task->name));
    }
  }
}

}  // namespace

void Deleter::enter_top(FolderPtr from, FolderPtr to, std::string path) {
  source_ = std::move(from);
  levels_.push_back({.to = std::move(to)});
  path_ = std::move(path);
}

void Deleter::enter(const std::string& name, const Folder& to, Identity target) {
  if (to.is_mount_point()) target_mounts_.insert(target);
  levels_.push_back({name, target});
}

void Deleter::leave() {
  if (levels_.size() == 1) return;
  levels_.pop_back();
  if (noted_levels_ <= levels_.size()) return;
  notes_.add({Note::Is::leave}, "");
  --noted_levels_;
}

void Deleter::add_note(Note::Is is, const Item& item) {
  for (; noted_levels_ < levels_.size(); ++noted_levels_) {
    const Level& level = levels_[noted_levels_];
    notes_.add({Note::Is::enter, Kind::directory, level.target}, level.name);
  }
  notes_.add({is, item.kind, item.identity()}, item.name);
}

void Deleter::note_obstacle(const Item& directory) {
  has_obstacles_ = true;
  add_note(Note::Is::obstacle, directory);
}

// The two trees can meet only at the source's top, at the end of a link, or at a mount in either of them.
void Deleter::note_source(const Folder& from, Identity source) {
  if (from.is_mount_point()) protected_.insert(source);
  source_directories_.add(source, "");
}

Result<void> Deleter::protect_mounted_sources() {
  if (target_mounts_.empty()) return {};
  Spool<Identity>::Cursor cursor(source_directories_);
  while (true) {
    const auto record = cursor.next();
    TRY(record);
    if (!*record) return {};
    if (target_mounts_.contains((*record)->header)) protected_.insert((*record)->header);
  }
}

void Deleter::protect_way_to(Folder& from, const Item& source) {
  protected_.insert(source.identity());
  std::string path = source.name;
  std::size_t start = 0;  // No name before this is a link.
  for (int links = 0; start < path.size() && links <= protocol::max_links_followed;) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const auto item = end > start ? from.find(path.substr(0, end), false) : Item();
    if (!item) return tally_.fail(item.error());
    if (item->kind != Kind::link) {
      start = end + 1;
      continue;
    }
    protected_.insert(item->identity());
    ++links;
    if (item->link_target.starts_with('/')) start = 0;
    path.replace(start, end - start, item->link_target);
  }
}

Result<void> Deleter::note_extras(const FolderPtr& from, Folder& to, const NameSet& source_names, std::string& path) {
  NameSet doubted;
  while (true) {
    TRY(tally_.may_go_on());
    const auto page = to.next_page(Contents::omit, &source_names);
    TRY(page);
    if (page->empty()) return check_unlisted(from, doubted, path, rules_);
    std::vector<std::string> extras;
    for (const Result<Item>& item : *page) {
      // A draft of ours may have got its name since it was listed.
      if (!item && item.error().code != Errc::not_found) tally_.fail(item.error());
      if (!item || rules_.excludes(path, item->name, item->kind)) continue;
      const auto is_alias = to.is_alias(item->name);
      TRY(is_alias);
      if (*is_alias) continue;
      add_note(Note::Is::extra, *item);
      extras.push_back(item->name);
    }
    for (const Result<Item>& source : from->look(extras)) {
      if (source) doubted.add(source->name);
    }
  }
}

// After any failure, what looks like an extra may be the only good copy of something.
void Deleter::remove_all() {
  if (!has_failed()) tally_.note(protect_mounted_sources());
  const auto current = has_failed() ? Result<void>() : source_->check_history();
  if (!current) tally_.fail(about("nothing was deleted", current.error()));
  if (!has_failed() && has_obstacles_) run(Pass::check_obstacles);
  if (has_failed()) {
    if (has_obstacles_ && !rules_.dry_run) run(Pass::discard_staged);
    if (current && !tally_.is_stopped()) tally_.say("nothing was deleted, as not all of the source was copied");
    return;
  }
  if (has_obstacles_) run(Pass::replace_obstacles);
  if (!has_failed()) run(Pass::remove_extras);
}

void Deleter::run(Pass pass) {
  pass_ = pass;
  const std::size_t top_path_bytes = path_.size();
  Spool<Note>::Cursor cursor(notes_);
  while (pass == Pass::discard_staged || !tally_.is_stopped()) {
    if (pass == Pass::replace_obstacles && has_failed()) break;
    const auto record = cursor.next();
    if (!record) tally_.fail(record.error());
    if (!record || !*record) break;
    tally_.note(obey((*record)->header, (*record)->text));
  }
  levels_.resize(1);
  path_.resize(top_path_bytes);
}

Result<void> Deleter::obey(const Note& note, const std::string& name) {
  if (note.is == Note::Is::leave) {
    path_.resize(path_.rfind('/'));
    levels_.pop_back();
    return {};
  }
  const FolderPtr parent = levels_.back().to;
  const Item item{{.name = name, .kind = note.kind, .id = note.target.id}, {}, false, note.target.device};
  if (note.is == Note::Is::enter) {
    path_ += "/" + name;
    levels_.push_back({name, note.target});
    if (!parent || (protected_.contains(note.target) && pass_ != Pass::discard_staged)) return {};
    const auto opened = open_target(*parent, item);
    TRY(opened);
    levels_.back().to = *opened;
    return {};
  }
  if (note.is == Note::Is::extra) {
    if (parent && pass_ == Pass::remove_extras) remove_tree(*parent, item);
    return {};
  }
  if (parent) return handle_obstacle(*parent, item);
  if (pass_ == Pass::discard_staged) return {};
  return fail(Errc::is_directory, "{}/{}: not copied, as a directory is in its way", path_, name);
}

Result<FolderPtr> Deleter::open_target(Folder& parent, const Item& directory) const {
  Item opened = directory;
  return rules_.dry_run ? parent.enter(opened) : parent.reopen(directory);
}

Result<void> Deleter::handle_obstacle(Folder& parent, const Item& directory) {
  if (pass_ == Pass::remove_extras) return {};
  const std::string staged = staged_name_of(directory.name);
  if (pass_ == Pass::discard_staged) {
    if (const auto found = parent.find(staged, false)) TRY(parent.remove(*found));
    return {};
  }
  if (!remove_tree(parent, directory)) {
    TRY(tally_.may_go_on());
    return fail(Errc::not_empty, "{}: not copied, as that is a directory, and not all in it may be deleted",
                parent.shown(directory.name));
  }
  if (pass_ == Pass::check_obstacles || rules_.dry_run) return {};
  return parent.rename(staged, directory.name);
}

// After a failure, another listing would only meet it again.
Result<std::vector<Result<Item>>> Deleter::next_page_of(Doomed& doomed) {
  TRY(tally_.may_go_on());
  auto page = doomed.folder->next_page(Contents::omit, nullptr);
  const bool may_have_missed =
      doomed.has_shrunk && doomed.folder->listing_may_shift() && pass_ != Pass::check_obstacles && !rules_.dry_run;
  if (!page || !page->empty() || !may_have_missed || has_failed() || doomed.listings == max_listings) return page;
  doomed.has_shrunk = false;
  ++doomed.listings;
  TRY(doomed.folder->rewind());
  return doomed.folder->next_page(Contents::omit, nullptr);
}

// Returns whether all of it is gone.
bool Deleter::remove_tree(Folder& parent, const Item& top) {
  std::vector<Doomed> stack;
  bool is_gone = begin_removal(parent, top, stack);
  while (!stack.empty()) {
    const std::size_t depth = stack.size() - 1;
    Doomed& current = stack.back();
    if (current.page.empty() || tally_.is_stopped()) {
      auto page = next_page_of(current);
      if (!page) tally_.fail(page.error());
      current.stays = current.stays || !page;
      current.page = page ? *std::move(page) : std::vector<Result<Item>>();
      std::ranges::reverse(current.page);
    }
    if (current.page.empty()) {
      const Item emptied = std::move(current.item);
      const bool stays = current.stays;
      stack.pop_back();
      path_.resize(path_.rfind('/'));
      is_gone = !stays && remove_name(stack.empty() ? parent : *stack.back().folder, emptied);
      if (!stack.empty()) stack.back().note_removal(is_gone);
      continue;
    }
    const Result<Item> item = std::move(current.page.back());
    current.page.pop_back();
    if (!item) tally_.fail(item.error());
    const bool may_go = item && !rules_.excludes(path_, item->name, item->kind);
    const bool is_going = may_go && begin_removal(*current.folder, *item, stack);
    if (stack.size() == depth + 1) stack.back().note_removal(is_going);
  }
  return is_gone;
}

// Removes a file or a link, or puts a directory on the stack. Returns false if it stays.
bool Deleter::begin_removal(Folder& parent, const Item& item, std::vector<Doomed>& stack) {
  if (protected_.contains(item.identity())) return false;
  if (item.kind != Kind::directory) return remove_name(parent, item);
  auto folder = open_target(parent, item);
  if (!folder && folder.error().code == Errc::not_found) return true;
  // It could not be removed in the end, and what is mounted there may even be a part of the source.
  if (folder && (*folder)->is_mount_point()) {
    folder = fail(Errc::system, "{}: not deleted, as it is a mount point", parent.shown(item.name));
  }
  if (!folder) {
    tally_.fail(folder.error());
    return false;
  }
  path_ += "/" + item.name;
  stack.push_back({item, *std::move(folder)});
  return true;
}

bool Deleter::remove_name(Folder& parent, const Item& item) {
  if (pass_ == Pass::check_obstacles) return true;
  const auto was_there = rules_.dry_run ? Result<bool>(true) : parent.remove(item);
  if (!was_there) {
    tally_.fail(was_there.error());
    return false;
  }
  if (*was_there && (rules_.verbose || rules_.dry_run)) announce(rules_, tally_, "delete " + parent.shown(item.name));
  return true;
}

}  // namespace pfs::cp
