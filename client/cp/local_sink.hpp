// Writing a file of this host.
#pragma once

#include "publisher.hpp"

namespace pfs::cp {

/// It clears the `debris` for that name, but for a draft that it takes over. A commit hands the file to `publisher`.
Result<std::unique_ptr<Sink>> create_local_file(std::shared_ptr<LocalDirectory> directory, const std::string& name,
                                                const Making& making, Debris& debris, Publisher& publisher,
                                                Tally& tally);

}  // namespace pfs::cp
