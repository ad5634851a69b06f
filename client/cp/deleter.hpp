// --delete: notes what the source lacks during the walk, and removes it afterwards.
#pragma once

#include <set>

#include "file_copier.hpp"

namespace pfs::cp {

/// It removes only the very files that it noted, from the very directories that the walk was in.
class Deleter {
 public:
  Deleter(const Rules& rules, Tally& tally, FileCopier& files) : rules_(rules), tally_(tally), files_(files) {}

  // The walk tells of each directory that it enters and leaves, if the destination had it already.

  /// `path` is for Rules::excludes().
  void enter_top(FolderPtr from, FolderPtr to, std::string path);
  void enter(const std::string& name, Identity source, Identity target);
  void leave();
  /// Notes all in `to`, the current directory, that is not among `source_names` and is not excluded.
  Result<void> note_extras(Folder& to, const NameSet& source_names, std::string& path);
  /// Notes a directory that must go before the source's file or link of that name can be copied.
  void note_obstacle(const Item& directory);
  /// Nothing is removed that is `source`, lies in it, or holds it.
  void protect(Identity source) { protected_.insert(source); }

  [[nodiscard]] bool has_work() const { return !notes_.is_empty(); }
  void remove_all();

 private:
  struct Note {
    enum class Is : std::uint8_t { enter, leave, extra, obstacle };

    Is is;
    Kind kind;
    Identity target;
    Identity source;  ///< Of a directory that is entered.
  };

  /// A directory of the walk.
  struct Level {
    std::string name;
    Identity source;
    Identity target;
    FolderPtr to;    ///< Only during the removal. Null there if nothing below it is to be removed.
    FolderPtr from;  ///< Only once an obstacle needs it.
  };

  /// A directory that is being emptied.
  struct Doomed {
    Item item;
    FolderPtr folder;
    std::vector<Result<Item>> page;  ///< What is left of it, last first.
    bool stays = false;
  };

  void add_note(Note::Is is, const Item& item);
  Result<void> obey(const Note& note, const std::string& name);
  Result<FolderPtr> open_target(Folder& parent, const Item& directory) const;
  Result<void> replace_obstacle(const Item& directory);
  Result<FolderPtr> open_source();
  bool remove_tree(Folder& parent, const Item& top);
  bool begin_removal(Folder& parent, const Item& item, std::vector<Doomed>& stack);
  bool remove_name(Folder& parent, const Item& item);

  const Rules& rules_;
  Tally& tally_;
  FileCopier& files_;
  Spool<Note> notes_;
  std::set<Identity> protected_;
  std::vector<Level> levels_;     ///< The first is the top, which stays.
  std::size_t noted_levels_ = 1;  ///< How many of them the notes have entered. Most never need a note.
  std::string path_;
};

}  // namespace pfs::cp
