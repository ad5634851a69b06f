#include "local.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "access.hpp"
#include "extended.hpp"
#include "local_sink.hpp"
#include "local_source.hpp"

namespace pfs::cp {
namespace {

/// A directory that its owner may not write to has these bits for as long as it is being filled. The sticky one tells
/// a later run that this one was killed before it could take them away.
constexpr std::uint32_t while_filled = S_IRWXU | S_ISVTX;

/// For a directory that was found with the mode `found`, and ends with `wanted`. What that will not allow to others
/// goes at once, before anything new is in it.
bool restrict_to(int directory, std::uint32_t found, std::uint32_t wanted) {
  if (!hold_acl_to_mask(directory, found, wanted)) return false;
  const std::uint32_t excess = found & ~wanted & (S_IRWXG | S_IRWXO);
  struct stat status{};
  return excess == 0 || (fstat(directory, &status) == 0 && set_mode(directory, status.st_mode & 07777U & ~excess));
}

bool has_wanted_acl(int file, const Making& making) {
  if (!making.extended) return false;
  const ExtendedAttributes wanted = with_acl_fitted(*making.extended, making.source.mode);
  const ExtendedAttribute* const acl = find_named(wanted, posix_acl_name);
  if (acl == nullptr) return false;
  return read_extended(file, [](std::string_view name) { return name == posix_acl_name; }) == ExtendedAttributes{*acl};
}

class LocalFolder final : public Folder {
 public:
  LocalFolder(LocalSide& side, base::Descriptor opened, ShownPath shown, const struct stat& status,
              std::uint64_t parent_device)
      : side_(side),
        identity_(identity_of(status)),
        parent_device_(parent_device),
        debris_(opened.get(), static_cast<std::uint64_t>(status.st_size)) {
    FileSystem& file_system = side.file_systems.of(opened.get(), status.st_dev);
    directory_ =
        std::make_shared<LocalDirectory>(std::move(opened), std::move(shown), file_system, side.syncer, side.tally);
  }

  [[nodiscard]] std::string shown(std::string_view name) const override { return (directory_->shown() / name).text(); }
  Result<Identity> identity() override { return identity_; }

  Result<std::vector<Identity>> lineage() override {
    std::vector<Identity> identities{identity_};
    base::Descriptor above;
    while (true) {
      above = base::Descriptor(openat(above ? above.get() : at(), "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
      struct stat status{};
      if (!above || fstat(above.get(), &status) != 0 || identity_of(status) == identities.back()) return identities;
      identities.push_back(identity_of(status));
    }
  }

  [[nodiscard]] bool is_mount_point() const override {
    struct statx status{};
    const bool can_tell =
        statx(at(), "", AT_EMPTY_PATH, 0, &status) == 0 && (status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT) != 0;
    return can_tell ? (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 : identity_.device != parent_device_;
  }

  // ---- Reading ----

  Result<Item> find(const std::string& path, bool follow) override {
    auto item = find_in(at(), path, follow);
    if (item && side_.finds_extended && may_have_extended(at(), path, follow)) item->extended_attributes = 1;
    return item;
  }

  std::vector<Result<Item>> look_below(std::span<const std::string> paths) override {
    std::vector<Result<Item>> items;
    items.reserve(paths.size());
    for (const std::string& path : paths) {
      const auto [parent, name] = open_parent_of(path);
      items.push_back(parent ? find_in(parent.get(), name, false) : error_of("find", path));
    }
    return items;
  }

  std::vector<Result<Item>> look(std::span<const std::string> names) override {
    std::vector<Result<Item>> items;
    items.reserve(names.size());
    for (const std::string& name : names) items.push_back(find(name, false));
    return items;
  }

  Result<FolderPtr> enter(Item& directory) override {
    base::Descriptor opened = open_directory(directory.name, directory.followed);
    struct stat status{};
    if (!opened || fstat(opened.get(), &status) != 0) return error_of("open", directory.name);
    if (identity_of(status) != directory.identity() && side_.finds_extended) directory.extended_attributes = 1;
    describe(directory, status);
    if (!drop_acl_mask(opened.get(), directory.attributes)) return error_of("read the ACL of", directory.name);
    return {child(std::move(opened), directory.name, status)};
  }

  Result<std::vector<Result<Item>>> next_page(Contents /*contents*/, const NameSet* except) override {
    std::vector<std::string> names;
    while (true) {
      if (!read_names(at(), names)) {
        if (errno == EBADF) errno = EACCES;  // It could only be opened as a path.
        return local_error("list", directory_->shown());
      }
      const bool is_end = names.empty();
      if (except != nullptr) std::erase_if(names, [&](const std::string& name) { return except->contains(name); });
      if (is_end || !names.empty()) return look(names);
    }
  }

  Result<void> rewind() override {
    if (lseek(at(), 0, SEEK_SET) < 0) return local_error("list", directory_->shown());
    return {};
  }

  [[nodiscard]] bool listing_may_shift() const override { return !file_system().is_native(); }
  Result<void> check_history() override { return {}; }
  [[nodiscard]] bool is_at_hand(const Item& /*file*/) const override { return true; }
  Result<std::unique_ptr<Source>> open(Item& file) override { return open_local_file(*directory_, file); }

  Result<ExtendedAttributes> extended_attributes(const Item& item) override {
    if (item.extended_attributes == 0) return ExtendedAttributes();
    const base::Descriptor file = open_for_extended(at(), item.name, item.kind);
    // A directory that may not be searched has no ".".
    const int subject = !file && item.name == "." ? at() : file.get();
    auto found = subject >= 0 ? read_extended(subject, is_portable) : std::nullopt;
    if (!found) return error_of("read the extended attributes of", item.name);
    return *std::move(found);
  }

  // ---- Judging what is there ----

  [[nodiscard]] TimeMatch match_time(Time wanted, const Item& copy) const override {
    const TimeMatch match = file_system().match_time(wanted, copy);
    if (match != TimeMatch::perhaps_rounded || file_system().has_measured_time_step() || side_.dry_run) return match;
    if (const auto scratch = Draft::create(at(), file_system(), copy.name, 0600)) {
      file_system().measure_time_step(scratch->descriptor());
    }
    return file_system().match_time(wanted, copy);
  }

  [[nodiscard]] bool has_attributes(const Item& copy, const Attributes& wanted) const override {
    return directory_->has_attributes(copy, wanted);
  }

  Result<bool> has_all_attributes(const Making& making) override {
    if (!making.extended) return has_attributes(*making.old, making.source);
    Item old = *making.old;
    const base::Descriptor file = open_for_extended(at(), old.name, old.kind);
    if (!file || !drop_acl_mask(file.get(), old.attributes)) return false;  // As a source's mode has it.
    return has_attributes(old, making.source) &&
           has_extended(file.get(), old.kind, with_acl_fitted(*making.extended, making.source.mode));
  }

  Result<void> claim(const std::string& name) override { return directory_->claim(name); }
  Result<bool> is_alias(const std::string& name) override { return directory_->is_alias(name); }

  // ---- Writing ----

  [[nodiscard]] bool syncs_each_file() const override { return !file_system().is_native(); }

  [[nodiscard]] bool keep_from_drafts(const std::string& name) override {
    if (!is_hidden_name(name)) return false;
    file_system().keep_from_drafts(name);
    return true;
  }

  Result<std::unique_ptr<Sink>> create(const std::string& name, const Making& making) override {
    TRY(check_protection(name, making.old));
    return create_local_file(directory_, name, making, debris_, side_.publisher, side_.tally);
  }

  Result<void> make_link(const std::string& name, const std::string& target, const Making& making) override {
    TRY(directory_->put(name, [&] {
      return place_link(at(), file_system(), name, target, making.preserve ? &making.source : nullptr);
    }));
    if (!making.extended || making.extended->empty()) return {};
    const base::Descriptor link = open_for_extended(at(), name, Kind::link);
    struct stat status{};
    if (!link || fstat(link.get(), &status) != 0) return error_of("give extended attributes to", name);
    if (!S_ISLNK(status.st_mode)) return replaced(name);
    directory_->give_extended(link.get(), name, *making.extended, making.source.mode);
    return {};
  }

  Result<bool> make_hard_link(const std::string& name, const Item* old, Folder& top, const Item& file) override {
    TRY(check_protection(name, old));
    const auto source = dynamic_cast<LocalFolder&>(top).open_parent_of(file.name);
    struct stat status{};
    if (!source.first || fstatat(source.first.get(), source.second.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !is_still(file, status)) {
      return false;
    }
    debris_.clear(file_system(), name, Kind::file);
    bool is_refused = false;
    const auto placed = directory_->put(name, [&] {
      if (place_hard_link(at(), file_system(), name, source.first.get(), source.second)) return true;
      is_refused = is_refusal() || errno == EXDEV || errno == EMLINK;
      if (is_refused) side_.tally.warn_of_loss("hard links", error_of("link", name));
      return is_refused;
    });
    TRY(placed);
    return !is_refused;
  }

  Result<FolderPtr> make_directory(const std::string& name, const Making& making) override {
    const std::uint32_t mode = making.source.mode & 01777U;
    const bool is_restricted = (mode & S_IRWXU) != S_IRWXU;
    bool is_new = false;
    if (making.old == nullptr) {
      const std::uint32_t plain_mode = is_restricted ? mode | while_filled : mode;
      TRY(directory_->put(name, [&] {
        is_new = mkdirat(at(), name.c_str(), making.preserve ? S_IRWXU : plain_mode) == 0;
        return is_new || errno == EEXIST;
      }));
    }
    // One that was there may come from a run that was killed before its last sync.
    directory_->mark_for_sync();
    if (name == ".") sync_own_name();

    struct stat status{};
    const auto made = open_to_change(name, making.preserve || is_restricted, status);
    TRY(made);
    if (is_new) (*made)->debris_.rule_out();
    LocalDirectory& directory = *(*made)->directory_;
    const std::uint32_t found_mode = status.st_mode & 07777U;
    const std::uint32_t lent = while_filled & ~mode;
    const bool is_unfinished = status.st_uid == geteuid() && (found_mode & 01777U) == ((mode & ~side_.umask) | lent);
    if (making.preserve) {
      // An ACL says all that there is to say of access, and to narrow its mask would shut people out meanwhile.
      const bool has_its_acl = has_wanted_acl(directory.at(), making);
      const bool is_guarded = is_new ? !directory_->hands_down_acl() || remove_acls(directory.at(), Kind::directory)
                                     : has_its_acl || restrict_to(directory.at(), found_mode, mode);
      if (!is_guarded && !is_refusal()) return error_of("give attributes to", name);
      directory.end_with(making.source, true);
      if (making.extended) directory.end_with_extended(*making.extended);
    } else if (is_restricted && (is_new || is_unfinished)) {
      directory.end_with_mode(found_mode & ~lent);
    }
    return {*made};
  }

  Result<void> keep(const Item& copy) override {
    debris_.clear(file_system(), copy.name, copy.kind);
    directory_->mark_for_sync();
    if (copy.kind != Kind::file || side_.syncer.covers(file_system())) return {};
    base::Descriptor file = open_file(copy.name);
    if (file) {
      side_.syncer.add(std::move(file), file_system(), directory_->shown() / copy.name);
    } else {
      side_.syncer.add_all_of(file_system());
    }
    return {};
  }

  Result<bool> mend(const Making& making) override {
    const Item& old = *making.old;
    const base::Descriptor file = open_file(old.name);
    struct stat status{};
    if (!file || fstat(file.get(), &status) != 0 || !is_still(old, status)) return false;
    const Attributes found = attributes_of(status);
    if (found.modified != old.attributes.modified) return false;
    if (making.preserve) {
      if (!hold_acl_to_mask(file.get(), found.mode, making.source.mode)) return false;
      if (!set_attributes(file.get(), making.source, making.extended)) return false;
      if (making.extended) directory_->give_extended(file.get(), old.name, *making.extended, making.source.mode);
    } else {
      if (found.mode > 0777U && !set_mode(file.get(), found.mode & 0777U)) return false;
      if (!set_times(file.get(), making.source) && !is_refusal()) return false;
    }
    TRY(keep(old));
    return true;
  }

  Result<FolderPtr> reopen(const Item& directory) override {
    struct stat status{};
    const auto opened = open_to_change(directory.name, true, status);
    TRY(opened);
    if (!is_still(directory, status)) return replaced(directory.name);
    (*opened)->directory_->end_with(attributes_of(status), false);
    return {*opened};
  }

  Result<bool> remove(const Item& item) override {
    struct stat status{};
    if (fstatat(at(), item.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
      if (!is_still(item, status)) return replaced(item.name);
      directory_->release(item.name);
      directory_->mark_for_sync();
      if (unlinkat(at(), item.name.c_str(), item.kind == Kind::directory ? AT_REMOVEDIR : 0) == 0) return true;
    }
    if (errno == ENOENT) return false;
    return error_of("delete", item.name);
  }

  Result<void> rename(const std::string& from, const std::string& to) override {
    directory_->release(from);
    return directory_->put(to, [&] { return renameat(at(), from.c_str(), at(), to.c_str()) == 0; });
  }

  Result<void> sync_early() override {
    base::Descriptor twin(fcntl(at(), F_DUPFD_CLOEXEC, 0));
    if (!twin) return local_error("sync", directory_->shown());
    side_.syncer.add(std::move(twin), file_system(), directory_->shown());
    return {};
  }

 private:
  [[nodiscard]] int at() const { return directory_->at(); }
  [[nodiscard]] FileSystem& file_system() const { return directory_->file_system(); }
  [[nodiscard]] Error error_of(std::string_view verb, const std::string& name) const {
    return directory_->error_of(verb, name);
  }
  [[nodiscard]] Error replaced(const std::string& name) const {
    return fail(Errc::changed, "{}: it was replaced during the copy", shown(name));
  }

  [[nodiscard]] Result<Item> find_in(int directory, const std::string& path, bool follow) const {
    Item item{{.name = path}};
    item.followed = follow;
    item.seen = just_past();
    struct stat status{};
    if (fstatat(directory, path.c_str(), &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0) return error_of("find", path);
    describe(item, status);
    if (item.kind == Kind::link) {
      std::array<char, max_link_bytes> target;
      const ssize_t length = readlinkat(directory, path.c_str(), target.data(), target.size());
      if (length < 0) return error_of("read", path);
      item.link_target.assign(target.data(), static_cast<std::size_t>(length));
      item.size = item.link_target.size();
    }
    return item;
  }

  /// The directory that holds the last name of `path`, and that name. It follows no link.
  [[nodiscard]] std::pair<base::Descriptor, std::string> open_parent_of(std::string_view path) const {
    base::Descriptor parent(fcntl(at(), F_DUPFD_CLOEXEC, 0));
    for (std::size_t slash = path.find('/'); parent && slash != std::string_view::npos; slash = path.find('/')) {
      const std::string name(path.substr(0, slash));
      parent = base::Descriptor(openat(parent.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
      path.remove_prefix(slash + 1);
    }
    return {std::move(parent), std::string(path)};
  }

  [[nodiscard]] Result<void> check_protection(const std::string& name, const Item* old) const {
    if (old == nullptr || old->kind != Kind::file || side_.force) return {};
    if (faccessat(at(), name.c_str(), W_OK, AT_EACCESS) == 0 || errno != EACCES) return {};
    return fail(Errc::system, "{}: the local file is write-protected; pass -f to replace it", shown(name));
  }

  [[nodiscard]] bool is_still(const Item& item, const struct stat& status) const {
    if (S_ISDIR(status.st_mode) != (item.kind == Kind::directory)) return false;
    return !file_system().has_stable_ids() || identity_of(status) == item.identity();
  }

  void sync_own_name() const {
    base::Descriptor parent(openat(at(), "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    struct stat status{};
    if (!parent || fstat(parent.get(), &status) != 0 || status.st_dev != identity_.device) return;
    side_.syncer.add(std::move(parent), file_system(), directory_->shown() / "..");
  }

  /// For its attributes or a sync, which take either kind of descriptor.
  [[nodiscard]] base::Descriptor open_file(const std::string& name) const {
    constexpr int flags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    base::Descriptor file(openat(at(), name.c_str(), O_RDONLY | flags));
    return file ? std::move(file) : base::Descriptor(openat(at(), name.c_str(), O_WRONLY | flags));
  }

  [[nodiscard]] base::Descriptor open_directory(const std::string& name, bool follow) const {
    const int flags = O_DIRECTORY | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW);
    base::Descriptor opened(openat(at(), name.c_str(), O_RDONLY | flags));
    if (opened || errno != EACCES) return opened;
    return base::Descriptor(openat(at(), name.c_str(), O_PATH | flags));
  }

  [[nodiscard]] std::shared_ptr<LocalFolder> child(base::Descriptor opened, const std::string& name,
                                                   const struct stat& status) const {
    return std::make_shared<LocalFolder>(side_, std::move(opened), directory_->shown() / name, status,
                                         identity_.device);
  }

  /// With `may_unlock`, its owner has all rights to it until it ends. `status` describes it as it was found.
  Result<std::shared_ptr<LocalFolder>> open_to_change(const std::string& name, bool may_unlock,
                                                      struct stat& status) const {
    base::Descriptor opened = open_directory(name, false);
    if (!opened || fstat(opened.get(), &status) != 0) return error_of("open", name);
    const std::uint32_t mode = status.st_mode & 07777U;
    const bool is_locked = (mode & S_IRWXU) != S_IRWXU;
    const bool is_unlocked = may_unlock && is_locked && set_mode(opened.get(), mode | while_filled);
    if (is_unlocked) {
      base::Descriptor readable(openat(opened.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
      if (readable) opened = std::move(readable);
    }
    auto folder = child(std::move(opened), name, status);
    folder->directory_->mark_for_sync();
    if (is_unlocked) folder->directory_->end_with_mode(mode);
    return folder;
  }

  LocalSide& side_;
  std::shared_ptr<LocalDirectory> directory_;
  Identity identity_;
  std::uint64_t parent_device_;
  Debris debris_;
};

}  // namespace

FolderPtr LocalSide::working_folder() {
  const struct stat unknown{};
  return std::make_shared<LocalFolder>(*this, base::Descriptor(), ShownPath(), unknown, 0);
}

}  // namespace pfs::cp
