#include "local.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <protocol/rules.hpp>

#include "local_io.hpp"

namespace pfs::cp {
namespace {

constexpr std::size_t names_per_page = 1024;
constexpr std::uint64_t writeback_bytes = std::uint64_t{8} << 20U;

Time time_of(const timespec& time) { return {time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)}; }

std::array<timespec, 2> times_of(const Attributes& attributes) {
  return {{{attributes.accessed.seconds, attributes.accessed.nanoseconds},
           {attributes.modified.seconds, attributes.modified.nanoseconds}}};
}

/// As cp does, this gives what ownership it may, and no set-id bit to a file that it could not give away.
bool set_owner_and_mode(int file, const Attributes& attributes) {
  const bool is_given = fchown(file, attributes.user, attributes.group) == 0;
  if (!is_given) std::ignore = fchown(file, static_cast<uid_t>(-1), attributes.group);
  return fchmod(file, attributes.mode & (is_given ? 07777U : 01777U)) == 0;
}

bool set_attributes(int file, const Attributes& attributes) {
  return set_owner_and_mode(file, attributes) && futimens(file, times_of(attributes).data()) == 0;
}

class LocalSink final : public StreamSink {
 public:
  LocalSink(LocalSide& side, Publisher::Finished file, const Making& making)
      : StreamSink(file.draft.descriptor(), file.folder->shown(file.draft.name()), side.tally),
        publisher_(side.publisher),
        file_(std::move(file)) {
    if (making.preserve) preserved_ = making.source;
  }

  Result<void> write(ConstBytes data) override {
    TRY(StreamSink::write(data));
    ends_in_hole_ = ends_in_hole_ && data.empty();
    // This keeps the final sync short. It neither waits nor hides an error from that sync.
    if (size % writeback_bytes < data.size()) (void)sync_file_range(descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE);
    return {};
  }

  Result<void> skip(std::uint64_t bytes) override {
    size += bytes;
    ends_in_hole_ = ends_in_hole_ || bytes > 0;
    if (lseek(descriptor(), static_cast<off_t>(size), SEEK_SET) >= 0) return {};
    if (errno == EINVAL) errno = EFBIG;
    return local_error("write", shown());
  }

  Result<void> commit() override {
    if (ends_in_hole_ && ftruncate(descriptor(), static_cast<off_t>(size)) != 0) return local_error("write", shown());
    if (preserved_ && !set_attributes(descriptor(), *preserved_)) return local_error("give attributes to", shown());
    file_.size = size;
    publisher_.add(std::move(file_));
    return {};
  }

 private:
  [[nodiscard]] int descriptor() const { return file_.draft.descriptor(); }

  Publisher& publisher_;
  Publisher::Finished file_;
  std::optional<Attributes> preserved_;
  bool ends_in_hole_ = false;
};

class LocalFolder final : public Folder, public std::enable_shared_from_this<LocalFolder> {
 public:
  /// With no descriptor, it is the working directory.
  LocalFolder(LocalSide& side, base::Descriptor directory, std::string shown, const struct stat& status)
      : side_(side),
        directory_(std::move(directory)),
        shown_(std::move(shown)),
        device_(status.st_dev),
        mode_(status.st_mode & 07777U) {}

  ~LocalFolder() override {
    if ((preserved_ && !set_attributes(at(), *preserved_)) || (final_mode_ && fchmod(at(), *final_mode_) != 0)) {
      side_.tally.fail(local_error("give attributes to", shown_));
    }
    if (changed_) side_.publisher.add_directory(std::move(directory_), device_, std::move(shown_));
  }

  [[nodiscard]] std::string shown(std::string_view name) const override {
    return name == "." && !shown_.empty() ? shown_ : protocol::join(shown_, name);
  }

  Result<std::string> canonical(const std::string& name) override {
    std::error_code error;
    const std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(shown(name), error), error);
    if (error) return fail_errno(error.value(), "{}: cannot find it on the local side", shown(name));
    return path;
  }

  Result<Item> find(const std::string& path, bool follow) override {
    struct stat status{};
    if (fstatat(at(), path.c_str(), &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0) return error_of("find", path);
    Item item{{.name = path, .id = FileId{status.st_ino}}, Item::Nature::ordinary, follow, status.st_dev};
    item.attributes = {status.st_mode & 07777U, status.st_uid, status.st_gid, time_of(status.st_atim),
                       time_of(status.st_mtim)};
    item.written = time_of(status.st_ctim);
    if (S_ISREG(status.st_mode)) {
      item.size = static_cast<std::uint64_t>(status.st_size);
    } else if (S_ISDIR(status.st_mode)) {
      item.kind = Kind::directory;
    } else if (S_ISLNK(status.st_mode)) {
      item.kind = Kind::link;
      std::array<char, max_link_bytes> target;
      const ssize_t length = readlinkat(at(), path.c_str(), target.data(), target.size());
      if (length < 0) return error_of("read", path);
      item.link_target.assign(target.data(), static_cast<std::size_t>(length));
    } else {
      item.nature = Item::Nature::special;
    }
    return item;
  }

  std::vector<Result<Item>> look(std::span<const std::string> names) override {
    // What is skipped as up to date may come from a run that was killed before its last sync.
    if (directory_ && side_.syncs_what_it_finds) changed_ = true;
    std::vector<Result<Item>> items;
    for (const std::string& name : names) items.push_back(find(name, false));
    return items;
  }

  Result<FolderPtr> enter(const Item& directory) override {
    const auto entered = open_child(directory.name, directory.followed);
    TRY(entered);
    return {*entered};
  }

  Result<std::vector<Result<Item>>> next_page(Contents /*contents*/) override {
    std::vector<Result<Item>> items;
    alignas(dirent64) std::array<char, 32768> records;
    while (items.size() < names_per_page) {
      const ssize_t length = getdents64(at(), records.data(), records.size());
      if (length < 0 && errno == EBADF) errno = EACCES;  // It could only be opened as a path.
      if (length < 0) return local_error("list", shown_);
      if (length == 0) break;
      for (std::size_t offset = 0; offset < static_cast<std::size_t>(length);) {
        decltype(dirent64::d_reclen) record_bytes = 0;
        std::memcpy(&record_bytes, &records[offset + offsetof(dirent64, d_reclen)], sizeof record_bytes);
        const std::string name = &records[offset + offsetof(dirent64, d_name)];
        if (name != "." && name != "..") items.push_back(find(name, false));
        offset += record_bytes;
      }
    }
    return items;
  }

  [[nodiscard]] bool is_at_hand(const Item& /*file*/) const override { return true; }

  Result<void> send(Item& file, Sink& sink, const std::function<Result<void>(std::uint64_t)>& progress) override {
    // Without O_NONBLOCK, opening a pipe would wait for its writer, deaf to an interrupt.
    const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (file.followed ? 0 : O_NOFOLLOW);
    const base::Descriptor opened(file.nature == Item::Nature::standard_input ? dup(STDIN_FILENO)
                                                                              : openat(at(), file.name.c_str(), flags));
    struct stat status{};
    if (!opened || fstat(opened.get(), &status) != 0) return error_of("open", file.name);
    if (file.nature == Item::Nature::ordinary && !S_ISREG(status.st_mode)) {
      return fail(Errc::changed, "{}: it was replaced while it was being copied", shown(file.name));
    }
    TRY(send_descriptor(opened.get(), status, shown(file.name), sink, progress));
    if (file.nature != Item::Nature::ordinary) return {};
    struct stat after{};
    if (fstat(opened.get(), &after) != 0) return error_of("read", file.name);
    if (after.st_size == status.st_size && time_of(after.st_mtim) == time_of(status.st_mtim)) return {};
    return fail(Errc::changed, "{}: it changed while it was being copied", shown(file.name));
  }

  Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) override {
    const bool replaces_file = making.old != nullptr && making.old->kind == Kind::file;
    if (replaces_file && !side_.force && faccessat(at(), name.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES) {
      return fail(Errc::system, "{}: the local file is write-protected; pass -f to replace it", shown(name));
    }
    auto draft = Draft::create(at(), name, making.preserve || replaces_file ? 0600 : making.source.mode & 0777U);
    if (!draft) return error_of("create", name);
    changed_ = true;
    if (replaces_file && !making.preserve) {
      Attributes kept = making.old->attributes;
      kept.mode &= 0777U;
      if (!set_owner_and_mode(draft->descriptor(), kept)) return error_of("give attributes to", name);
    }
    return {std::make_unique<LocalSink>(side_, Publisher::Finished{shared_from_this(), *std::move(draft), device_, 0},
                                        making)};
  }

  Result<void> make_link(const std::string& name, const std::string& target, const Making& making) override {
    if (!place_link(at(), name, target)) return error_of("create", name);
    changed_ = true;
    if (!making.preserve) return {};
    std::ignore = fchownat(at(), name.c_str(), making.source.user, making.source.group, AT_SYMLINK_NOFOLLOW);
    if (utimensat(at(), name.c_str(), times_of(making.source).data(), AT_SYMLINK_NOFOLLOW) == 0) return {};
    return error_of("give attributes to", name);
  }

  Result<FolderPtr> make_directory(const std::string& name, const Making& making) override {
    const std::uint32_t mode = making.source.mode & 0777U;
    const bool is_new = mkdirat(at(), name.c_str(), (making.preserve ? 0 : mode) | S_IRWXU) == 0;
    if (!is_new && errno != EEXIST) return error_of("create", name);
    const auto made = open_child(name, false);
    TRY(made);
    LocalFolder& child = **made;
    if (is_new) changed_ = true;
    child.changed_ = is_new || making.preserve;
    // A directory that its owner may not write to is open for as long as it is being filled.
    if (const std::uint32_t withheld = ~mode & S_IRWXU; withheld != 0) {
      if (is_new) child.final_mode_ = child.mode_ & ~withheld;
      if (!is_new && fchmod(child.at(), child.mode_ | S_IRWXU) == 0) child.final_mode_ = child.mode_;
    }
    if (making.preserve) {
      child.final_mode_.reset();
      child.preserved_ = making.source;
    }
    return {*made};
  }

 private:
  [[nodiscard]] int at() const { return directory_ ? directory_.get() : AT_FDCWD; }

  [[nodiscard]] Error error_of(std::string_view verb, const std::string& name) const {
    const int cause = errno;
    const std::string path = shown(name);
    errno = cause;
    return local_error(verb, path);
  }

  Result<std::shared_ptr<LocalFolder>> open_child(const std::string& name, bool follow) const {
    const int flags = O_DIRECTORY | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW);
    base::Descriptor child(openat(at(), name.c_str(), O_RDONLY | flags));
    if (!child && errno == EACCES) child = base::Descriptor(openat(at(), name.c_str(), O_PATH | flags));
    struct stat status{};
    if (!child || fstat(child.get(), &status) != 0) return error_of("open", name);
    return std::make_shared<LocalFolder>(side_, std::move(child), shown(name), status);
  }

  LocalSide& side_;
  base::Descriptor directory_;
  std::string shown_;
  std::uint64_t device_;
  std::uint32_t mode_;
  std::atomic<bool> changed_ = false;
  std::optional<Attributes> preserved_;
  std::optional<std::uint32_t> final_mode_;
};

}  // namespace

FolderPtr LocalSide::working_folder() {
  const struct stat unknown{};
  return std::make_shared<LocalFolder>(*this, base::Descriptor(), "", unknown);
}

}  // namespace pfs::cp
