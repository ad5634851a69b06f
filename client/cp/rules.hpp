// Which files a copy takes, and how.
#pragma once

#include "folder.hpp"

namespace pfs::cp {

/// What becomes of a file or link that is already in the destination.
enum class Verdict {
  replace,
  leave,          ///< It stays exactly as it is.
  leave_if_same,  ///< Likewise, if it proves to hold the source's bytes.
  mend,           ///< Its contents stay, and it gets the attributes of a new copy.
  mend_if_same,   ///< Likewise, if it proves to hold the source's bytes.
};

struct Rules {
  bool recursive = false;
  bool preserve = false;
  bool archive = false;  ///< Hard links and extended attributes are preserved too.
  bool follow_links = false;
  bool update = false;
  bool sync = false;
  bool checksum = false;
  bool deletes = false;
  bool resume = false;
  bool onto_destination = false;  ///< DEST is the copy itself, even if it is a directory.
  bool dry_run = false;
  bool verbose = false;
  std::vector<std::string> excluded;

  /// Whether a link that is itself a source stands for what it leads to.
  [[nodiscard]] bool follows_operands() const { return !recursive || follow_links || sync; }
  /// `path` starts with the source's own name.
  [[nodiscard]] bool excludes(const std::string& path, Kind kind) const;
  /// The same, for `name` in the directory at `path`. It leaves `path` as it was.
  [[nodiscard]] bool excludes(std::string& path, std::string_view name, Kind kind) const;
  /// `copy` is in `folder`.
  [[nodiscard]] Verdict judge(const Item& source, const Item& copy, const Folder& folder) const;
  [[nodiscard]] Making making(const Item& source, const Item* old) const;
  /// Whether the extended attributes of either have to be read.
  [[nodiscard]] bool minds_extended(const Item& source, const Item* old) const {
    return archive && source.nature == Item::Nature::ordinary &&
           (source.extended_attributes > 0 || (old != nullptr && old->extended_attributes > 0));
  }
  /// Gives `making` the extended attributes for a copy in `to`, where the source has `own`.
  Result<void> add_extended(Making& making, Result<ExtendedAttributes> own, Folder& to) const;
};

}  // namespace pfs::cp
