#include "operations.hpp"

#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

#include <protocol/fail.hpp>

#include "calls.hpp"

namespace pfs::mount {
namespace {

constexpr Errnos on_name{ENOENT, EMLINK};
constexpr Errnos on_taking{ENOENT, EMLINK, Refused::change_of_names};
constexpr Errnos on_opening{ENOENT, ENFILE, Refused::opening};
constexpr Errnos on_inode{ESTALE, EFBIG};
constexpr Errnos on_extended{ESTALE, ENOSPC};
constexpr Errnos on_lock{ESTALE, ENOLCK};
/// The most requests that the kernel sends with nobody waiting: pages written back, and the ends of open files.
constexpr unsigned max_background_requests = 32;

/// The next answer that this thread writes is the one to the kernel's INIT, and is to have FUSE_PARALLEL_DIROPS.
thread_local bool owes_parallel_lookups = false;

template <auto Step, Effect Does, Errnos Means, class... Args>
void serve(fuse_req_t raw, fuse_ino_t inode, Args... args) {
  Mount& mount = **static_cast<std::optional<Mount>*>(fuse_req_userdata(raw));
  Request request(mount.requests, raw, Does);
  if (Does == Effect::changes && request.is_answered()) return;
  try {
    const Result<void> outcome = Step(Call{mount, request, FileId{inode}}, args...);
    if (!outcome) mount.refuse(request, FileId{inode}, outcome.error(), Means);
  } catch (const std::bad_alloc&) {
    request.reply(fuse_reply_err, ENOMEM);
  }
}

// Without the first two, reads and the parts of a direct write come in order. With the next two, the kernel would leave
// it to us to drop set-user-id bits. Its writeback cache would write whole pages, and so undo what other hosts write in
// them.
void negotiate(void* /*mount*/, fuse_conn_info* connection) {
  constexpr unsigned unwanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_ATOMIC_O_TRUNC |
                                FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_WRITEBACK_CACHE;
  constexpr unsigned wanted = FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_CACHE_SYMLINKS;
  connection->want = (connection->want & ~unwanted) | (connection->capable & wanted);
  connection->max_background = max_background_requests;
  owes_parallel_lookups = (connection->want & FUSE_CAP_PARALLEL_DIROPS) != 0;
}

// The first part is the header, and a refusal has no other.
ssize_t write_answer(int device, iovec* parts, int count, void* /*mount*/) {
  if (owes_parallel_lookups && count > 1) static_cast<fuse_init_out*>(parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
  owes_parallel_lookups = false;
  return writev(device, parts, count);
}

}  // namespace

// Before 3.17, libfuse accepts FUSE_CAP_PARALLEL_DIROPS and does not pass it on, so we add it to libfuse's answer.
Result<void> allow_parallel_lookups(fuse_session& session) {
  fuse_custom_io io{};
  io.read = [](int device, void* room, std::size_t size, void* /*mount*/) { return read(device, room, size); };
  io.writev = write_answer;
  const int outcome = fuse_session_custom_io(&session, &io, fuse_session_fd(&session));
  return outcome == 0 ? Result<void>() : fail_errno(-outcome, "cannot set libfuse up");
}

// Each change of a directory is durable when it is answered, so there is nothing for its fsync to do.
fuse_lowlevel_ops operations() {
  constexpr Effect looks = Effect::none;
  constexpr Effect changes = Effect::changes;
  fuse_lowlevel_ops table{};
  table.init = negotiate;
  table.lookup = serve<look_up, looks, on_name>;
  table.mknod = serve<make_node, changes, on_name>;
  table.mkdir = serve<make_directory, changes, on_name>;
  table.symlink = [](fuse_req_t request, const char* target, fuse_ino_t directory, const char* name) {
    serve<make_link, changes, on_name>(request, directory, name, target);
  };
  table.link = [](fuse_req_t request, fuse_ino_t existing, fuse_ino_t directory, const char* name) {
    serve<make_hard_link, changes, on_taking>(request, directory, name, existing);
  };
  table.unlink = table.rmdir = serve<remove_name, changes, on_taking>;
  table.rename = serve<mount::rename, changes, on_taking>;
  table.opendir = serve<open_directory, looks, on_opening>;
  table.readdir = serve<read_names, looks, on_name>;
  table.readdirplus = serve<read_entries, looks, on_name>;
  table.releasedir = serve<release_directory, looks, on_inode>;

  table.getattr = serve<get_attributes, looks, on_inode>;
  table.setattr = serve<set_attributes, changes, on_inode>;
  table.readlink = serve<read_link, looks, on_inode>;
  table.statfs = serve<get_space, looks, on_inode>;
  table.getxattr = serve<get_extended, looks, on_extended>;
  table.listxattr = serve<list_extended, looks, on_extended>;
  table.setxattr = serve<set_extended, changes, on_extended>;
  table.removexattr = serve<remove_extended, changes, on_extended>;

  table.open = serve<open_file, looks, on_opening>;
  table.create = serve<create_file, changes, on_opening>;
  table.flush = serve<close_descriptor, looks, on_inode>;
  table.release = serve<release_file, looks, on_inode>;
  table.read = serve<read_data, looks, on_inode>;
  table.write = serve<write_data, changes, on_inode>;
  table.fsync = serve<sync_data, looks, on_inode>;
  table.fallocate = serve<allocate, changes, on_inode>;
  table.lseek = serve<seek, looks, on_inode>;

  table.getlk = serve<test_range_lock, looks, on_lock>;
  table.setlk = serve<set_range_lock, looks, on_lock>;
  table.flock = serve<set_whole_lock, looks, on_lock>;
  return table;
}

}  // namespace pfs::mount
