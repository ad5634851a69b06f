// What there is to copy, a page at a time: the operands, their globs' matches, and what directories hold.
#pragma once

#include "rules.hpp"
#include "sides.hpp"
#include "spool.hpp"

namespace pfs::cp {

struct Task {
  FolderPtr from;
  Item item;
  std::string name;  ///< Its own last name, or "." if it has none.
};

/// Nothing at the end. A page may be empty before that, if all of it was excluded.
using TaskPage = std::optional<std::vector<Result<Task>>>;

/// The directory that `path` is in, and its last name, which is "." if it has none of its own.
[[nodiscard]] std::pair<std::string, std::string> split_path(std::string_view path);

/// More of what the directory `from` holds. `path` is its path for Rules::excludes().
Result<TaskPage> list_tasks(const FolderPtr& from, std::string& path, const Rules& rules, Contents contents);

/// A run's operands. Globs are matched before anything is copied, as a shell's are, so none matches the run's output.
class Sources {
  struct Header {
    enum class Is : std::uint8_t { typed_path, standard_input, directory_of_matches, match };

    Is is;
    std::uint32_t root;  ///< An index of `roots_`.
    FileId directory;
  };

 public:
  class Cursor {
   public:
    explicit Cursor(const Sources& sources) : sources_(sources), records_(sources.spool_) {}
    Result<TaskPage> next_page();

   private:
    using Page = std::vector<Result<Task>>;

    Result<void> read(const Spool<Header>::Record& record, Page& page);
    void look_up_matches(Page& page);
    void add(const FolderPtr& from, Result<Item> item, std::string name, Page& page) const;

    const Sources& sources_;
    Spool<Header>::Cursor records_;
    FolderPtr directory_;               ///< Of the matches that are being read.
    std::vector<std::string> matches_;  ///< In it, and not yet looked up.
  };

  explicit Sources(const Rules& rules) : rules_(&rules) {}

  Result<void> add(const cli::Operand& operand, Sides& sides);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] bool has_standard_input() const { return has_standard_input_; }
  /// False if all are matches in one directory.
  [[nodiscard]] bool may_share_names() const { return groups_ > 1; }

 private:
  Result<void> add_matches(Client& client, const std::string& pattern, std::uint32_t root);

  const Rules* rules_;
  std::vector<FolderPtr> roots_;
  Spool<Header> spool_;
  std::uint64_t count_ = 0;
  std::uint64_t groups_ = 0;  ///< Of sources whose names differ.
  bool has_standard_input_ = false;
};

}  // namespace pfs::cp
