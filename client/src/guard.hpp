// Keeping a lack of memory, and a fork, from harming the program that libpfs is part of.
#pragma once

#include <memory>
#include <rpc/guard.hpp>

namespace pfs::client {

using rpc::attempt;
using rpc::catching;

/// How many forks lie between this process and the one that loaded libpfs.
[[nodiscard]] unsigned fork_depth();

/// What a child inherits has lost its threads, and its locks may be held for ever. So it is never destroyed.
template <class State>
void leak_if_inherited(std::unique_ptr<State>& state) {
  if (state && state->connection.is_inherited()) std::ignore = state.release();
}

[[nodiscard]] inline Error belongs_to_parent() {
  return {Errc::invalid_argument,
          "a writer, a batch or an open file cannot be used after a fork; make a new one in the child"};
}

}  // namespace pfs::client
