#include "daemon.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <protocol/fail.hpp>

namespace pfs::mount {
namespace {

/// Returns only if the child has ended without a chance to say why.
Error exit_as_told_by(pid_t child, const base::Descriptor& from_child) {
  char sign = 0;
  if (read(from_child.get(), &sign, 1) == 1) _exit(0);
  int status = 0;
  if (waitpid(child, &status, 0) != child) return fail(Errc::system, "the daemon has ended as it started");
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  return fail(Errc::system, "signal {} has ended the daemon as it started", WTERMSIG(status));
}

}  // namespace

Result<Daemon> Daemon::start() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno(errno, "cannot go into the background");
  const base::Descriptor from_child(ends[0]);
  base::Descriptor to_parent(ends[1]);
  const pid_t child = fork();
  if (child < 0) return fail_errno(errno, "cannot go into the background");
  if (child == 0) return Daemon(std::move(to_parent));
  to_parent = base::Descriptor();
  return exit_as_told_by(child, from_child);
}

void Daemon::detach() {
  (void)setsid();
  const base::Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) (void)dup2(null.get(), stream);
  std::ignore = write(to_parent_.get(), "", 1);  // It fails only if the parent has been killed.
  to_parent_ = base::Descriptor();
}

}  // namespace pfs::mount
