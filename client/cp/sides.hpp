// The places that a run reads and writes.
#pragma once

#include <cli/operand.hpp>

#include "local.hpp"
#include "remote.hpp"

namespace pfs::cp {

class Sides {
 public:
  Sides(cli::Clients& clients, LocalSide& local, WriteOptions layout);

  /// Where the operand's path starts. Operands of one side get the same folder.
  Result<FolderPtr> root_of(const cli::Operand& operand);
  /// Of a remote operand that root_of() has accepted.
  Client& client_of(const cli::Operand& operand) { return remote_.at(operand.addresses).client; }
  /// Waits until all that was written is in place, or has failed.
  void flush();
  /// Waits until all that was written is durable, or has failed. A folder that is still held needs a later call.
  void finish();

 private:
  cli::Clients& clients_;
  LocalSide& local_;
  WriteOptions layout_;
  std::map<std::string, RemoteSide> remote_;
  std::map<std::string, FolderPtr> roots_;
  FolderPtr working_folder_;
};

}  // namespace pfs::cp
