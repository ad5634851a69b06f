#include "deleter.hpp"

#include <protocol/fail.hpp>

namespace pfs::cp {
namespace {

Error replaced_meanwhile(const Folder& parent, const std::string& name) {
  return fail(Errc::changed, "{}: it was replaced during the copy", parent.shown(name));
}

}  // namespace

void Deleter::enter_top(FolderPtr from, FolderPtr to, std::string path) {
  levels_.push_back({.to = std::move(to), .from = std::move(from)});
  path_ = std::move(path);
}

void Deleter::enter(const std::string& name, Identity source, Identity target) {
  levels_.push_back({name, source, target});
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
    notes_.add({Note::Is::enter, Kind::directory, level.target, level.source}, level.name);
  }
  notes_.add({is, item.kind, item.identity()}, item.name);
}

void Deleter::note_obstacle(const Item& directory) { add_note(Note::Is::obstacle, directory); }

Result<void> Deleter::note_extras(Folder& to, const NameSet& source_names, std::string& path) {
  while (true) {
    TRY(tally_.may_go_on());
    const auto page = to.next_page(Contents::omit, &source_names);
    TRY(page);
    if (page->empty()) return {};
    for (const Result<Item>& item : *page) {
      // A draft of ours may have got its name since it was listed.
      if (!item && item.error().code != Errc::not_found) tally_.fail(item.error());
      if (!item || rules_.excludes(path, item->name, item->kind)) continue;
      // Where case is ignored, this may be the copy of a source that is spelled otherwise.
      if (to.claim(item->name)) add_note(Note::Is::extra, *item);
    }
  }
}

void Deleter::remove_all() {
  if (const auto current = levels_.front().from->check_history(); !current) {
    return tally_.fail(about("nothing was deleted", current.error()));
  }
  Spool<Note>::Cursor cursor(notes_);
  while (!tally_.is_stopped()) {
    const auto record = cursor.next();
    if (!record) return tally_.fail(record.error());
    if (!*record) return;
    tally_.note(obey((*record)->header, (*record)->text));
  }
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
    levels_.push_back({name, note.source, note.target});
    if (!parent || protected_.contains(note.target)) return {};
    const auto opened = open_target(*parent, item);
    TRY(opened);
    levels_.back().to = *opened;
    return {};
  }
  if (note.is == Note::Is::extra) {
    if (parent) remove_tree(*parent, item);
    return {};
  }
  if (parent) return replace_obstacle(item);
  return fail(Errc::is_directory, "{}/{}: not copied, as a directory is in its way", path_, name);
}

Result<FolderPtr> Deleter::open_target(Folder& parent, const Item& directory) const {
  Item opened = directory;
  return rules_.dry_run ? parent.enter(opened) : parent.reopen(directory);
}

Result<FolderPtr> Deleter::open_source() {
  std::size_t index = levels_.size();
  while (!levels_[index - 1].from) --index;
  for (; index < levels_.size(); ++index) {
    Level& level = levels_[index];
    Folder& parent = *levels_[index - 1].from;
    auto directory = parent.find(level.name, rules_.follow_links);
    TRY(directory);
    if (directory->kind != Kind::directory) return replaced_meanwhile(parent, level.name);
    const auto entered = parent.enter(*directory);
    TRY(entered);
    if (directory->identity() != level.source) return replaced_meanwhile(parent, level.name);
    level.from = *entered;
  }
  return levels_.back().from;
}

Result<void> Deleter::replace_obstacle(const Item& directory) {
  const auto from = open_source();
  TRY(from);
  auto item = (*from)->find(directory.name, rules_.follow_links);
  TRY(item);
  if (item->kind == Kind::directory || item->nature != Item::Nature::ordinary) {
    return replaced_meanwhile(**from, directory.name);
  }
  const FolderPtr& to = levels_.back().to;
  if (!remove_tree(*to, directory)) {
    return fail(Errc::not_empty, "{}: not copied to {}: that is a directory, and not all in it may be deleted",
                (*from)->shown(directory.name), to->shown(directory.name));
  }
  files_.copy({*from, *std::move(item), directory.name}, to, directory.name, nullptr);
  return {};
}

// Returns whether all of it is gone.
bool Deleter::remove_tree(Folder& parent, const Item& top) {
  std::vector<Doomed> stack;
  bool is_gone = begin_removal(parent, top, stack);
  while (!stack.empty()) {
    const std::size_t depth = stack.size() - 1;
    Doomed& current = stack.back();
    if (current.page.empty() || tally_.is_stopped()) {
      auto page = tally_.is_stopped() ? tally_.may_go_on().error() : current.folder->next_page(Contents::omit, nullptr);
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
      if (!is_gone && !stack.empty()) stack.back().stays = true;
      continue;
    }
    const Result<Item> item = std::move(current.page.back());
    current.page.pop_back();
    if (!item) tally_.fail(item.error());
    const bool may_go = item && !rules_.excludes(path_, item->name, item->kind);
    if (!may_go || !begin_removal(*current.folder, *item, stack)) stack[depth].stays = true;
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
  const auto was_there = rules_.dry_run ? Result<bool>(true) : parent.remove(item);
  if (!was_there) {
    tally_.fail(was_there.error());
    return false;
  }
  if (*was_there && (rules_.verbose || rules_.dry_run)) announce(rules_, tally_, "delete " + parent.shown(item.name));
  return true;
}

}  // namespace pfs::cp
