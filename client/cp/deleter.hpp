// --delete: notes what the source lacks during the walk, and removes it afterwards.
#pragma once

#include <set>

#include "file_copier.hpp"

namespace pfs::cp {

/// It removes only the very files that it noted, from the very directories that the walk was in.
class Deleter {
 public:
  Deleter(const Rules& rules, Tally& tally) : rules_(rules), tally_(tally) {}

  // The walk tells of each directory that it enters and leaves, if the destination had it already.

  /// `path` is for Rules::excludes().
  void enter_top(FolderPtr from, FolderPtr to, std::string path);
  void enter(const std::string& name, const Folder& to, Identity target);
  void leave();
  /// Notes all in `to`, the current directory, that is not among `source_names` and is not excluded. `from` has
  /// been listed to its end; this fails if that listing missed one of them.
  Result<void> note_extras(const FolderPtr& from, Folder& to, const NameSet& source_names, std::string& path);
  /// Notes a directory that must go before the file or link that is staged beside it can have its name.
  void note_obstacle(const Item& directory);

  // Nothing is removed that is a part of the source, lies in one, or holds one.

  /// For each directory of the source.
  void note_source(const Folder& from, Identity source);
  /// For the top of the source, and for what a link in it leads to. The links on the way are a part of it too.
  void protect_way_to(Folder& from, const Item& source);

  [[nodiscard]] bool has_work() const { return !notes_.is_empty(); }
  /// The top of the destination, once there is work.
  [[nodiscard]] Folder& top() const { return *levels_.front().to; }
  /// After any failure, this removes only what was staged.
  void remove_all();

 private:
  struct Note {
    enum class Is : std::uint8_t { enter, leave, extra, obstacle };

    Is is;
    Kind kind;
    Identity target;
  };

  /// What one reading of the notes does.
  enum class Pass : std::uint8_t { check_obstacles, replace_obstacles, remove_extras, discard_staged };

  /// A directory of the walk.
  struct Level {
    std::string name;
    Identity target;
    FolderPtr to;  ///< Only during a pass. Null there if nothing below it is to be removed.
  };

  /// A directory that is being emptied.
  struct Doomed {
    Item item;
    FolderPtr folder;
    std::vector<Result<Item>> page;  ///< What is left of it, last first.
    bool stays = false;
    bool has_shrunk = false;  ///< In this listing.
    int listings = 1;

    void note_removal(bool is_gone) {
      has_shrunk = has_shrunk || is_gone;
      stays = stays || !is_gone;
    }
  };

  void add_note(Note::Is is, const Item& item);
  [[nodiscard]] bool has_failed() const { return tally_.failures > 0 || tally_.is_stopped(); }
  Result<void> protect_mounted_sources();
  void run(Pass pass);
  Result<void> obey(const Note& note, const std::string& name);
  Result<FolderPtr> open_target(Folder& parent, const Item& directory) const;
  Result<void> handle_obstacle(Folder& parent, const Item& directory);
  Result<std::vector<Result<Item>>> next_page_of(Doomed& doomed);
  bool remove_tree(Folder& parent, const Item& top);
  bool begin_removal(Folder& parent, const Item& item, std::vector<Doomed>& stack);
  bool remove_name(Folder& parent, const Item& item);

  const Rules& rules_;
  Tally& tally_;
  FolderPtr source_;  ///< Its top.
  Spool<Note> notes_;
  bool has_obstacles_ = false;
  Pass pass_ = Pass::check_obstacles;
  Spool<Identity> source_directories_;
  std::set<Identity> target_mounts_;
  std::set<Identity> protected_;
  std::vector<Level> levels_;     ///< The first is the top, which stays.
  std::size_t noted_levels_ = 1;  ///< How many of them the notes have entered. Most never need a note.
  std::string path_;
};

}  // namespace pfs::cp
