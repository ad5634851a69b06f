#include "access.hpp"

#include <endian.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <base/descriptor.hpp>
#include <cstring>

#include "extended.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

constexpr const char* nfs4_acl_name = "system.nfs4_acl";

std::array<timespec, 2> times_of(const Attributes& attributes) {
  return {{{attributes.accessed.seconds, attributes.accessed.nanoseconds},
           {attributes.modified.seconds, attributes.modified.nanoseconds}}};
}

bool has_owner(const Attributes& file, const Attributes& wanted) {
  return file.user == wanted.user && file.group == wanted.group;
}

std::uint32_t mode_to_give(const Attributes& file, const Attributes& wanted) {
  return wanted.mode & (has_owner(file, wanted) ? 07777U : 01777U);
}

/// Gives what it may, and returns the attributes that the file then has.
std::optional<Attributes> give_owner(int file, const Attributes& wanted) {
  struct stat status{};
  if (fstat(file, &status) != 0) return std::nullopt;
  if (has_owner(attributes_of(status), wanted)) return attributes_of(status);
  if (fchown(file, wanted.user, wanted.group) != 0) std::ignore = fchown(file, static_cast<uid_t>(-1), wanted.group);
  if (fstat(file, &status) != 0) return std::nullopt;
  return attributes_of(status);
}

/// Empty if it has none, or if `file` is open only as a path.
std::optional<std::string> read_acl(int file) {
  const ssize_t size = fgetxattr(file, posix_acl_name, nullptr, 0);
  if (size < 0) return errno == ENODATA || errno == EBADF || is_refusal() ? std::optional(std::string()) : std::nullopt;
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t length = fgetxattr(file, posix_acl_name, acl.data(), acl.size());
  if (length < 0) return std::nullopt;
  acl.resize(static_cast<std::size_t>(length));
  return acl;
}

using AclEntries = std::vector<posix_acl_xattr_entry>;

AclEntries entries_of(const std::string& acl) {
  if (acl.size() < sizeof(posix_acl_xattr_header) + sizeof(posix_acl_xattr_entry)) return {};
  AclEntries entries((acl.size() - sizeof(posix_acl_xattr_header)) / sizeof(posix_acl_xattr_entry));
  std::memcpy(entries.data(), &acl[sizeof(posix_acl_xattr_header)], std::span(entries).size_bytes());
  return entries;
}

void store_entries(const AclEntries& entries, std::string& acl) {
  if (!entries.empty())
    std::memcpy(&acl[sizeof(posix_acl_xattr_header)], entries.data(), std::span(entries).size_bytes());
}

/// Leaves the users and groups that `acl` names only what they have under the mask in `mode`.
void apply_mask(std::string& acl, std::uint32_t mode) {
  AclEntries entries = entries_of(acl);
  const std::uint16_t mask = htole16(static_cast<std::uint16_t>((mode & S_IRWXG) >> 3U));
  for (auto& entry : entries) {
    if (le16toh(entry.e_tag) == ACL_USER || le16toh(entry.e_tag) == ACL_GROUP) entry.e_perm &= mask;
  }
  store_entries(entries, acl);
}

/// Changes `acl` as chmod would. Every ACL that is stored has a mask.
void apply_mode(std::string& acl, std::uint32_t mode) {
  const auto rights_at = [mode](unsigned shift) { return htole16(static_cast<std::uint16_t>((mode >> shift) & 7U)); };
  AclEntries entries = entries_of(acl);
  for (auto& entry : entries) {
    if (le16toh(entry.e_tag) == ACL_USER_OBJ) entry.e_perm = rights_at(6);
    if (le16toh(entry.e_tag) == ACL_MASK) entry.e_perm = rights_at(3);
    if (le16toh(entry.e_tag) == ACL_OTHER) entry.e_perm = rights_at(0);
  }
  store_entries(entries, acl);
}

bool widens_mask(std::uint32_t from, std::uint32_t to) { return (to & ~from & S_IRWXG) != 0; }

/// As mode_for_another_group(). In an ACL the mode's group bits are a mask, and the group has an entry of its own.
void narrow_for_another_group(std::string& acl) {
  AclEntries entries = entries_of(acl);
  std::uint16_t common = UINT16_MAX;
  for (const auto& entry : entries) {
    if (le16toh(entry.e_tag) != ACL_USER_OBJ && le16toh(entry.e_tag) != ACL_USER) common &= entry.e_perm;
  }
  for (auto& entry : entries) {
    if (le16toh(entry.e_tag) == ACL_GROUP_OBJ || le16toh(entry.e_tag) == ACL_OTHER) entry.e_perm = common;
  }
  store_entries(entries, acl);
}

std::optional<ExtendedAttribute> take_named(ExtendedAttributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &ExtendedAttribute::name);
  if (found == attributes.end()) return std::nullopt;
  ExtendedAttribute taken = std::move(*found);
  attributes.erase(found);
  return taken;
}

}  // namespace

bool has_owner_and_mode(const Attributes& copy, const Attributes& wanted, Kind kind) {
  static const uid_t user = geteuid();
  if (copy.user != wanted.user && (user == 0 || user == wanted.user)) return false;
  if (copy.group != wanted.group && (user == 0 || getegid() == wanted.group || group_member(wanted.group) != 0)) {
    return false;
  }
  // inherit_access() may have narrowed it, and that must last.
  if (kind == Kind::file && copy.group != wanted.group && copy.mode == mode_for_another_group(wanted.mode)) return true;
  return kind == Kind::link || copy.mode == mode_to_give(copy, wanted);
}

bool set_times(int file, const Attributes& attributes) { return futimens(file, times_of(attributes).data()) == 0; }

bool set_attributes(int file, const Attributes& attributes, const std::optional<ExtendedAttributes>& extended) {
  const bool has_times = set_times(file, attributes);
  const int cause = errno;
  auto now = give_owner(file, attributes);
  if (!now) return false;
  std::uint32_t mode = mode_to_give(*now, attributes);
  const ExtendedAttribute* const acl = extended ? find_named(*extended, posix_acl_name) : nullptr;
  if (acl != nullptr && set_extended(file, with_acl_fitted({*acl}, mode).front())) {
    struct stat status{};
    if (fstat(file, &status) != 0) return false;
    now = attributes_of(status);
    mode = (mode & 07000U) | (now->mode & 0777U);  // The ACL has set the rest, and its mask must stay.
  }
  if (now->mode != mode && fchmod(file, mode) != 0) return false;
  errno = cause;
  return has_times;
}

bool set_link_attributes(int directory, const std::string& name, const Attributes& attributes) {
  if (utimensat(directory, name.c_str(), times_of(attributes).data(), AT_SYMLINK_NOFOLLOW) != 0 && !is_refusal()) {
    return false;
  }
  if (fchownat(directory, name.c_str(), attributes.user, attributes.group, AT_SYMLINK_NOFOLLOW) != 0) {
    std::ignore = fchownat(directory, name.c_str(), static_cast<uid_t>(-1), attributes.group, AT_SYMLINK_NOFOLLOW);
  }
  return true;
}

bool set_mode(int file, std::uint32_t mode) {
  return fchmod(file, mode) == 0 || (errno == EBADF && chmod(path_through_proc(file).c_str(), mode) == 0);
}

// The old group's members now count as others, and some others as the group.
std::uint32_t mode_for_another_group(std::uint32_t mode) {
  const std::uint32_t common = mode & (mode >> 3U) & S_IRWXO;
  return (mode & S_IRWXU) | common << 3U | common;
}

bool drop_acl_mask(int file, Attributes& attributes) {
  // Most files give their group no more than everybody, and are spared the call.
  if (((attributes.mode >> 3U) & ~attributes.mode & S_IRWXO) == 0) return true;
  const auto acl = read_acl(file);
  if (!acl) return false;
  for (const auto& entry : entries_of(*acl)) {
    const std::uint32_t rights = le16toh(entry.e_perm);
    if (le16toh(entry.e_tag) == ACL_GROUP_OBJ) attributes.mode &= ~std::uint32_t{S_IRWXG} | rights << 3U;
  }
  return true;
}

bool hold_acl_to_mask(int file, std::uint32_t from, std::uint32_t to) {
  if (!widens_mask(from, to)) return true;
  auto acl = read_acl(file);
  if (!acl) return false;
  if (acl->empty()) return true;
  apply_mask(*acl, from);
  return set_extended(file, {posix_acl_name, *acl});
}

ExtendedAttributes with_acl_fitted(ExtendedAttributes attributes, std::uint32_t mode) {
  const auto acl = std::ranges::find(attributes, std::string_view(posix_acl_name), &ExtendedAttribute::name);
  if (acl == attributes.end()) return attributes;
  const auto rights_at = [mode](unsigned shift) { return htole16(static_cast<std::uint16_t>((mode >> shift) & 7U)); };
  AclEntries entries = entries_of(acl->value);
  std::uint16_t group_rights = 0;  // Its entry comes before the mask's.
  for (auto& entry : entries) {
    switch (le16toh(entry.e_tag)) {
      case ACL_USER_OBJ: entry.e_perm = rights_at(6); break;
      case ACL_GROUP_OBJ: group_rights = entry.e_perm; break;
      case ACL_MASK:
        if ((entry.e_perm & group_rights) != rights_at(3)) entry.e_perm = rights_at(3);
        break;
      case ACL_OTHER: entry.e_perm = rights_at(0); break;
      default: break;
    }
  }
  store_entries(entries, acl->value);
  return attributes;
}

bool may_hand_down_acl(int directory) {
  return fgetxattr(directory, default_acl_name, nullptr, 0) >= 0 || (errno != ENODATA && errno != EOPNOTSUPP);
}

bool remove_acls(int file, Kind kind) {
  const auto remove = [&](const char* name) {
    return fremovexattr(file, name) == 0 || errno == ENODATA || is_refusal();
  };
  return remove(posix_acl_name) && (kind != Kind::directory || remove(default_acl_name));
}

bool inherit_access(int draft, int directory, const Item& old, Attributes* preserved, bool takes_acl) {
  const base::Descriptor file = open_for_extended(directory, old.name, Kind::file);
  if (!file && errno != ENOENT) return false;
  struct stat status{};
  if (file && fstat(file.get(), &status) != 0) return false;
  // What counts is the access that it has now. If it has gone meanwhile, that is the access that it had.
  const bool is_there = file && S_ISREG(status.st_mode);
  const Attributes before = is_there ? attributes_of(status) : old.attributes;
  const auto is_inherited = [](std::string_view name) { return !belongs_to_contents(name); };
  auto extended = is_there ? read_extended(file.get(), is_inherited) : ExtendedAttributes();
  if (!extended) return false;

  auto posix_acl = take_named(*extended, posix_acl_name);
  if (!takes_acl) posix_acl.reset();
  const auto nfs4_acl = take_named(*extended, nfs4_acl_name);
  for (const ExtendedAttribute& attribute : *extended) {
    if (!set_extended(draft, attribute) && !is_refusal()) return false;
  }
  // The directory may have handed the draft an ACL that the old file did not have.
  if (!posix_acl && !remove_acls(draft, Kind::file)) return false;

  const bool preserves = preserved != nullptr;
  auto now = give_owner(draft, preserves ? *preserved : before);
  if (!now) return false;
  const bool has_preserved_group = preserves && now->group == preserved->group;
  if (preserves && !has_preserved_group && fchown(draft, static_cast<uid_t>(-1), before.group) == 0) {
    now->group = before.group;
  }
  const bool has_group = has_preserved_group || now->group == before.group;
  if (preserves && !has_group) preserved->mode = mode_for_another_group(preserved->mode);
  if (posix_acl) {
    if (preserves && widens_mask(before.mode, preserved->mode)) apply_mask(posix_acl->value, before.mode);
    if (!has_group) narrow_for_another_group(posix_acl->value);
    if (preserves) apply_mode(posix_acl->value, preserved->mode);
    return set_extended(draft, *posix_acl);  // This sets the mode too.
  }
  const std::uint32_t mode = has_group ? before.mode & 0777U : mode_for_another_group(before.mode);
  if (!preserves && now->mode != mode && fchmod(draft, mode) != 0 && !is_refusal()) return false;
  return !nfs4_acl || set_extended(draft, *nfs4_acl);
}

}  // namespace pfs::cp
