// Proof by reading that two files are equal.
#pragma once

#include "folder.hpp"

namespace pfs::cp {

/// For copying, and for comparing bytes.
inline constexpr std::size_t usual_piece_bytes = std::size_t{256} << 10U;
/// For Source::holds(), which takes a round trip.
inline constexpr std::size_t hashed_piece_bytes = std::size_t{4} << 20U;

/// Reads both up to their first difference. If just one is remote, its servers send hashes in place of its bytes.
/// A hole equals zeros, and two holes are passed in one step.
Result<bool> have_same_bytes(Source& one, Source& other, const Step& progress);

}  // namespace pfs::cp
