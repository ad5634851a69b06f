// One try at one transaction, with the parts that work in it. The store may run it again, so nothing outside it changes
// until it has committed.
#pragma once

#include <server/metadata/drafts.hpp>
#include <server/metadata/locks.hpp>
#include <server/metadata/tree.hpp>

namespace pfs::server {

struct Round {
  Round(Transaction& transaction, Epochs& ids, Time time, Files::IsInUse is_in_use, Locks::IsKept is_kept = nullptr)
      : now(time),
        epochs(ids),
        records(transaction),
        files(records, inodes, data, std::move(is_in_use)),
        locks(records, std::move(is_kept)) {}
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;

  /// Grows with each thing that is left to be collected.
  [[nodiscard]] std::size_t garbage_made() const {
    return segments.garbage_added() + files.orphans_made() + data.orphans_made();
  }

  Time now;
  Epochs& epochs;
  Records records;
  Inodes inodes{records};
  Segments segments{records};
  FileData data{records, segments, epochs};
  Files files;
  Drafts drafts{records, files};
  Tree tree{records, inodes, data, files, now};
  Locks locks;

  bool must_wait = false;                 ///< For a delegation, so nothing is committed.
  bool must_commit = false;               ///< Even with no changes.
  std::vector<protocol::HeldId> granted;  ///< The leases hear of these only after the commit.
  std::vector<std::function<void()>> after_commit;
};

}  // namespace pfs::server
