// From the operands to what is copied where, by cp's rules.
#pragma once

#include <base/descriptor.hpp>
#include <cli/operand.hpp>

#include "local.hpp"
#include "remote.hpp"
#include "rules.hpp"

namespace pfs::cp {

/// The places that a run reads and writes.
class Sides {
 public:
  Sides(cli::Clients& clients, LocalSide& local, WriteOptions layout);

  Result<FolderPtr> root_of(const cli::Operand& operand);
  Result<std::vector<Entry>> expand(const cli::Operand& pattern);
  /// Waits until all that was written is durable, or has failed. A folder that is still held needs a later call.
  void finish();

 private:
  cli::Clients& clients_;
  LocalSide& local_;
  WriteOptions layout_;
  std::uint32_t umask_;
  std::map<std::string, RemoteSide> remote_;
  std::map<std::string, FolderPtr> roots_;
};

struct Task {
  FolderPtr from;
  Item item;
  std::string name;  ///< In the destination; "." is that directory itself.
  std::string path;  ///< For Rules::excludes(), if anything is excluded.
};

struct Plan {
  std::vector<Task> tasks;
  FolderPtr to;             ///< Null if the destination is a stream.
  base::Descriptor stream;  ///< None in a dry run.
  std::string stream_name;
  bool creates_destination = false;
};

/// A source that cannot be copied is reported to `tally`, and left out.
Result<Plan> make_plan(std::span<const std::string> operands, const Rules& rules, Sides& sides, Tally& tally);

}  // namespace pfs::cp
