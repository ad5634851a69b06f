// Writing a file of this host.
#pragma once

#include "publisher.hpp"

namespace pfs::cp {

/// A commit hands the file to `publisher`.
Result<std::unique_ptr<Sink>> create_local_file(std::shared_ptr<LocalDirectory> directory, const std::string& name,
                                                const Making& making, Publisher& publisher, Tally& tally);

}  // namespace pfs::cp
