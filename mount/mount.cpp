#include "mount.hpp"

#include <protocol/fail.hpp>

namespace pfs::mount {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t cached_inodes = 65536;
constexpr Clock::duration tending_interval = 250ms;

int errno_for(Errc code, Errnos errnos) {
  switch (code) {
    case Errc::not_found: return errnos.not_found;
    case Errc::limit: return errnos.limit;
    case Errc::invalid_argument:
    case Errc::loop: return EINVAL;
    case Errc::exists: return EEXIST;
    case Errc::not_directory: return ENOTDIR;
    case Errc::is_directory: return EISDIR;
    case Errc::not_empty: return ENOTEMPTY;
    case Errc::no_space: return ENOSPC;
    case Errc::no_resources: return ENOMEM;
    case Errc::changed: return ESTALE;
    case Errc::is_root: return EBUSY;
    case Errc::no_attribute: return ENODATA;
    case Errc::locked: return EAGAIN;
    default: return EIO;
  }
}

std::jthread repeat(std::function<void()> step) {
  return std::jthread([step = std::move(step)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    while (!never.wait_for(lock, stop, tending_interval, [&] { return stop.stop_requested(); })) {
      try {
        step();
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next turn tries again.
      }
    }
  });
}

}  // namespace

Mount::Mount(Client& client, fuse_session& session)
    : log(client.config().network.log),
      inodes(client),
      cache(cached_inodes),
      lock_waits(
          [this](FileId file) {
            cache.expire(file, Clock::now());
            (void)fuse_lowlevel_notify_inval_inode(&session_, static_cast<fuse_ino_t>(file), 0, 0);
          },
          [this](Request& request, FileId file, const Error& error) {
            refuse(request, file, error, {.limit = ENOLCK});
          }),
      session_(session),
      watcher_(repeat([this] { requests.release_the_killed(); })),
      tender_(repeat([this] {
        retries.forget_old();
        files.tend();
      })) {}

void Mount::refuse(Request& request, FileId inode, const Error& error, Errnos errnos) {
  const int number = errno_for(error.code, errnos);
  if (number == ESTALE) retries.begin(request.caller().pid, inode, cache.last_status(inode), errnos.call);
  request.reply(fuse_reply_err, number);
  const Instant now = Clock::now();
  if (number != EIO || error.code == Errc::cancelled || now < next_log_.load()) return;
  next_log_ = now + 1s;
  const bool names_file = error.message.starts_with("pfs:");
  const std::string path = cache.shown(inode);
  log(bmi::LogLevel::warning, names_file ? error.message : about("pfs:" + (path.empty() ? "/" : path), error).message);
}

// Once only, since the kernel also passes over the answers that are on their way to others who have opened the file.
void Mount::settle_attributes(FileId inode) {
  const std::scoped_lock lock(settling_);
  if (cache.take_conflict(inode)) drop_attributes(inode);
}

void Mount::drop_attributes(FileId inode) {
  cache.expire(inode, Clock::now());
  (void)fuse_lowlevel_notify_inval_inode(&session_, static_cast<fuse_ino_t>(inode), -1, 0);
}

// The kernel passes over an answer that a later write has overtaken, so only earlier writes matter.
Result<Entry> Mount::stat(FileId inode, Instant& asked) {
  const OpenFilePtr file = files.find(inode);
  if (file) file->commit();
  asked = Clock::now();
  auto entry = inodes.stat(inode);
  if (entry && file) note_status(file, *entry);
  return entry;
}

void Mount::note_status(const OpenFilePtr& file, const Entry& entry, Pages pages) {
  if (file->note_status(entry, pages)) lock_waits.drop_pages_soon(file);
}

bool Mount::lacks_writes(const Entry& entry, Instant asked) {
  if (entry.kind != Kind::file) return false;
  const OpenFilePtr file = files.find(entry.id);
  if ((file && file->has_gathered()) || cache.has_changed_since(entry.id, asked)) return true;
  if (file) note_status(file, entry);
  return false;
}

void Mount::note_changed(const Entry& entry, Pages pages) {
  const Instant now = Clock::now();
  cache.note_change(entry.id, now);
  cache.tell(entry, now);
  if (const OpenFilePtr file = entry.kind == Kind::file ? files.find(entry.id) : nullptr)
    note_status(file, entry, pages);
}

Opening Mount::opening(FileId file, bool will_read) { return {cache.shown(file), cache_time, will_read}; }

// ---- Open directories ----

HandleId Mount::add_directory(FileId directory) {
  const std::scoped_lock lock(directories_mutex_);
  const HandleId handle{++last_directory_};
  directories_.emplace(handle, std::make_shared<OpenDirectory>(directory, listing_bytes_));
  return handle;
}

std::shared_ptr<Mount::OpenDirectory> Mount::find_directory(HandleId handle) {
  const std::scoped_lock lock(directories_mutex_);
  const auto found = directories_.find(handle);
  return found != directories_.end() ? found->second : nullptr;
}

void Mount::remove_directory(HandleId handle) {
  const std::scoped_lock lock(directories_mutex_);
  directories_.erase(handle);
}

}  // namespace pfs::mount
