// Keeping a lack of memory, and a fork, from harming the program that libpfs is part of.
#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <protocol/fail.hpp>

namespace pfs::client {

/// Runs `step`, which gives a Result, and turns a lack of memory or of threads into its error.
template <class Step>
std::invoke_result_t<Step> catching(const Step& step) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    return Error{Errc::no_resources, "out of threads"};
  }
}

/// For a destructor's last requests. What they leave undone for lack of memory, `pfs check --reclaim` clears away.
template <class Step>
void attempt(const Step& step) noexcept try {
  step();
} catch (...) {
  return;
}

/// Signals are for the program's own threads.
inline void block_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

/// How many forks lie between this process and the one that loaded libpfs.
[[nodiscard]] unsigned fork_depth();

/// What a child inherits has lost its threads, and its locks may be held for ever. So it is never destroyed.
template <class State>
void leak_if_inherited(std::unique_ptr<State>& state) {
  if (state && state->connection.is_inherited()) std::ignore = state.release();
}

[[nodiscard]] inline Error belongs_to_parent() {
  return {Errc::invalid_argument, "a writer or a batch cannot be used after a fork; make a new one in the child"};
}

}  // namespace pfs::client
