// The file system as one side of a copy.
#pragma once

#include "folder.hpp"
#include "tally.hpp"

namespace pfs::cp {

struct RemoteSide {
  /// Of `options`, the layout matters.
  RemoteSide(Client& opened, std::string prefix, WriteOptions options, std::uint32_t mask, Tally& heard_by);

  /// Its folders must end before this object does.
  Result<FolderPtr> root();

  Client& client;
  std::string shown_prefix;
  WriteOptions layout;
  std::uint32_t umask;
  Tally& tally;
  Batch batch;
};

}  // namespace pfs::cp
