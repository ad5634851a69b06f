// Following a remote path from directory to directory, by their identities.
#pragma once

#include "chain.hpp"
#include "folder.hpp"

namespace pfs::cp {

struct RemoteStep {
  Directory directory;
  Entry entry;  ///< As it was found in the step before.
};

/// The way to a directory. It starts at the root, unless the way there is not known.
using RemotePath = Chain<RemoteStep>;

struct RemotePlace {
  RemotePath path;  ///< To the entry itself if that is a directory, and else to the one that holds it.
  Entry entry;
};

[[nodiscard]] RemotePath path_to_root();

/// Links on the way are followed, and the last name too with `follow` or a trailing slash. ".." leads back along
/// `start`, so a walk stays in its tree although that is renamed.
Result<RemotePlace> look_up(Client& client, const RemotePath& start, std::string_view path, bool follow);

}  // namespace pfs::cp
