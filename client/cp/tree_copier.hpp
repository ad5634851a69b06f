// Walks sources and their destination side by side.
#pragma once

#include <deque>

#include "deleter.hpp"
#include "hard_links.hpp"
#include "read_ahead.hpp"

namespace pfs::cp {

/// The tally hears of what fails, and the walk goes on.
class TreeCopier {
 public:
  /// Each source goes into `to`, as `new_name` or else under its own name.
  TreeCopier(FolderPtr to, std::optional<std::string> new_name, const Rules& rules, Sides& sides, Tally& tally);

  void copy(std::vector<Task> sources);
  /// Comes before a source that may go to the same names as earlier ones.
  void prepare_merge();
  /// Comes after all sources.
  void finish();

 private:
  /// A source directory, and the one that it is copied to. The first level has only the latter.
  struct Level {
    FolderPtr from;
    FolderPtr to;  ///< In a dry run, null if it does not exist.
    ShownPath shown;
    bool is_new = false;
    Identity source;
    std::optional<Identity> target;  ///< If the walk of the source could come upon it.
    std::size_t parent_path_bytes = 0;

    std::vector<Task> tasks;         ///< The current page.
    std::vector<Result<Item>> olds;  ///< What has their names in `to`, unless that is new.
    std::size_t next = 0;
    NameSet source_names;  ///< For --delete.
    /// How many of the names in `to` the source has not matched yet, if that side counts them. At 0 there is no extra.
    std::optional<std::uint64_t> unmatched;
    bool replaces_damage = false;
    ShownPath way;  ///< To `to`, from that of the first level.

    std::map<std::size_t, std::future<std::optional<Preview>>> previews;  ///< By the index of their tasks.
    std::size_t next_preview = 0;
    std::future<Result<TaskPage>> next_page;  ///< If that is being read ahead.
  };

  [[nodiscard]] bool is_at_top() const { return levels_.size() == 1; }
  [[nodiscard]] const std::string& target_name(const Task& task) const;
  [[nodiscard]] Error refusal_of(const Task& task, Errc code, std::string_view why) const;
  [[nodiscard]] Contents contents_for(bool is_new) const;
  [[nodiscard]] bool reads_ahead() const;
  /// Waits until all that has been copied is in place.
  void settle();
  void set_page(std::vector<Task> tasks, std::vector<Result<Item>> olds = {});
  void turn_page();
  void take_page(Result<TaskPage> page, std::vector<Result<Item>> olds = {});
  std::optional<Preview> take_preview(std::size_t index);
  Result<void> copy_next();
  Result<void> check_pair(const Task& task, const Item& old) const;
  Result<bool> make_way(const Task& task, Item& old);
  bool remove_if_stub(const Task& task, const Item& old);
  Result<void> check_for_loop(const Task& task, const Item* old);
  Result<void> enter(Task& task, Item* old, std::optional<Preview> preview);
  Result<FolderPtr> open_target(const Task& task, Item* old, const Level& level);
  void leave();

  std::optional<std::string> new_name_;
  const Rules& rules_;
  Sides& sides_;
  Tally& tally_;
  std::deque<Level> levels_;
  std::string path_;  ///< Of the last level, for Rules::excludes().
  std::set<Identity> open_sources_;
  std::multiset<Identity> open_targets_;
  std::vector<Identity> lineage_;  ///< Of the first level, once a directory is copied.
  ReadAhead read_ahead_;
  FileCopier files_;
  HardLinks hard_links_;
  Deleter deleter_;
};

}  // namespace pfs::cp
