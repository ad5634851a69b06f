// Patterns in remote paths.
#pragma once

#include <deque>
#include <pfs/client.hpp>

namespace pfs::cli {

struct Match {
  Directory parent;
  Entry entry;  ///< Its name leads to it from `parent`.

  [[nodiscard]] std::string path() const { return parent.path_of(entry.name); }
};

[[nodiscard]] bool has_wildcard(std::string_view path);

/// The entries that a pattern matches as a shell would match it, in order. It holds a page for each of the
/// pattern's names, however many entries match.
class Glob {
 public:
  Glob(Client& client, std::string_view pattern) : client_(client), pattern_(pattern) {}

  /// None at the end. After an error, such as damage that may hide a match, the next call goes on.
  Result<std::optional<Match>> next();

 private:
  struct Level {
    Directory directory;
    Listing listing;
    std::deque<Result<Entry>> matches;
  };

  Result<void> start();
  Result<void> enter(const Directory& parent, const Entry& entry);
  Result<void> read_page();

  Client& client_;
  std::string pattern_;
  std::vector<std::string> names_;  ///< The pattern's, from the first that has a wildcard. Empty before the start.
  std::vector<Level> levels_;
};

}  // namespace pfs::cli
