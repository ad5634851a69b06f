// Which files a copy takes, and how.
#pragma once

#include "folder.hpp"

namespace pfs::cp {

struct Rules {
  bool recursive = false;
  bool preserve = false;
  bool update = false;
  bool onto_destination = false;  ///< DEST is the copy itself, even if it is a directory.
  bool dry_run = false;
  bool verbose = false;
  std::optional<Time> since;  ///< With `update`: when the run began that this one continues.
  std::vector<std::string> excluded;

  /// `path` starts with the source's own name.
  [[nodiscard]] bool excludes(const std::string& path, Kind kind) const;
  [[nodiscard]] bool is_up_to_date(const Item& source, const Item& copy) const;
};

}  // namespace pfs::cp
