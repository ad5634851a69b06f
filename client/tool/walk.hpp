// Walking a remote tree. The walk goes by the directories' ids, so it stays in the tree that it began in whatever is
// renamed, and it does not recurse, so a tree may have any depth.
#pragma once

#include <cli/glob.hpp>

namespace pfs::tool {

/// An error from any of these ends the walk. `path` is the whole path, as it was when the walk passed.
class Visitor {
 public:
  enum class Descend { no, yes };

  virtual ~Visitor() = default;
  /// The answer matters only for a directory. A file's entry may be moved from.
  virtual Result<Descend> visit(const Directory& parent, Entry& entry, std::string_view path) = 0;
  /// Follows all that a directory holds.
  virtual Result<void> leave(const Directory& /*parent*/, const Entry& /*directory*/) { return {}; }
  virtual Result<void> visit_damaged(const Directory& parent, const std::string& name, std::string_view path);
  /// A directory could not be listed, or not wholly.
  virtual Result<void> on_failure(const Error& error, std::string_view path) = 0;
};

/// Visits `top` and then what lies below it, each directory's entries in byte order.
Result<void> walk(Client& client, cli::Match top, Contents contents, Visitor& visitor);

}  // namespace pfs::tool
