// From the operands to what is copied where, by cp's rules.
#pragma once

#include <base/descriptor.hpp>

#include "sources.hpp"

namespace pfs::cp {

struct Plan {
  Sources sources;
  /// The source, if there is just one. DEST was chosen for this very file, so it is not looked up again.
  std::optional<Task> only;
  FolderPtr to;  ///< Null if the destination is a stream.
  /// What `only` is called in `to`, if not by its own name. "." is that directory itself.
  std::optional<std::string> new_name;
  base::Descriptor stream;  ///< None in a dry run.
  std::string stream_name;
  bool creates_destination = false;
};

/// Nothing if there is nothing to copy. A source that cannot be found is reported to `tally`, now or later.
Result<std::optional<Plan>> make_plan(std::span<const std::string> operands, const Rules& rules, Sides& sides,
                                      Tally& tally);

}  // namespace pfs::cp
