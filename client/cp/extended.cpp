#include "extended.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "access.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

/// Linux 6.13 has it, and most C libraries do not. New calls are numbered alike on all architectures.
constexpr long listxattrat_call = SYS_openat2 + 28;

std::span<char> value_buffer() {
  thread_local std::vector<char> buffer(std::max(XATTR_LIST_MAX, XATTR_SIZE_MAX));
  return buffer;
}

std::vector<std::string> split_names(std::string_view list) {
  std::vector<std::string> names;
  while (!list.empty()) {
    names.emplace_back(list.substr(0, list.find('\0')));
    list.remove_prefix(std::min(list.size(), names.back().size() + 1));
  }
  return names;
}

std::optional<std::vector<std::string>> extended_names_of(int file) {
  const std::span<char> buffer = value_buffer();
  ssize_t length = flistxattr(file, buffer.data(), buffer.size());
  if (length < 0 && errno == EBADF) length = listxattr(path_through_proc(file).c_str(), buffer.data(), buffer.size());
  if (length < 0 && !is_refusal()) return std::nullopt;
  return split_names({buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))});
}

std::optional<std::string> value_of(int file, const std::string& name) {
  const std::span<char> buffer = value_buffer();
  ssize_t size = fgetxattr(file, name.c_str(), buffer.data(), buffer.size());
  if (size < 0 && errno == EBADF) {
    size = getxattr(path_through_proc(file).c_str(), name.c_str(), buffer.data(), buffer.size());
  }
  if (size < 0) return std::nullopt;
  return std::string(buffer.data(), static_cast<std::size_t>(size));
}

bool remove_extended(int file, const std::string& name) {
  if (fremovexattr(file, name.c_str()) == 0) return true;
  return (errno == EBADF && removexattr(path_through_proc(file).c_str(), name.c_str()) == 0) || errno == ENODATA;
}

ssize_t list_extended_at(int directory, const std::string& path, bool follow, std::span<char> list) {
  static std::atomic<bool> has_call = true;
  if (has_call) {
    const int flags = follow ? 0 : AT_SYMLINK_NOFOLLOW;
    const ssize_t length = syscall(listxattrat_call, directory, path.c_str(), flags, list.data(), list.size());
    if (length >= 0 || (errno != ENOSYS && errno != EPERM)) return length;  // Containers refuse calls with either.
    has_call = false;
  }
  const bool is_whole = directory == AT_FDCWD || path.starts_with('/');
  const std::string whole = is_whole ? path : path_through_proc(directory) + "/" + path;
  return (follow ? listxattr : llistxattr)(whole.c_str(), list.data(), list.size());
}

bool may_be_set(std::string_view name, Kind kind) {
  static const bool is_root = geteuid() == 0;
  if (name == default_acl_name) return kind == Kind::directory;
  if (name == posix_acl_name || name.starts_with("user.")) return kind != Kind::link;
  return is_root && is_portable(name);
}

/// Even its owner needs the right to write to a file, to change a `user.` attribute.
template <class Change>
bool with_right_to_write(int file, const Change& change) {
  if (change()) return true;
  struct stat status{};
  if (errno != EACCES || fstat(file, &status) != 0) return false;
  const std::uint32_t mode = status.st_mode & 07777U;
  if ((mode & S_IWUSR) != 0 || !set_mode(file, mode | S_IWUSR)) return false;
  const bool is_changed = change();
  const int cause = errno;
  if (!set_mode(file, mode)) return false;
  errno = cause;
  return is_changed;
}

}  // namespace

bool is_portable(std::string_view name) {
  if (name.starts_with("security.")) return name != "security.selinux" && name != "security.evm";
  return name.starts_with("user.") || name.starts_with("trusted.") || name == posix_acl_name ||
         name == default_acl_name;
}

// The kernel drops the first from a file that is written to, and the others vouch for the old contents.
bool belongs_to_contents(std::string_view name) {
  return name == "security.capability" || name == "security.ima" || name == "security.evm";
}

const ExtendedAttribute* find_named(const ExtendedAttributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &ExtendedAttribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

bool may_have_extended(int directory, const std::string& path, bool follow) {
  std::array<char, 256> list;
  const ssize_t length = list_extended_at(directory, path, follow, list);
  if (length < 0) return errno != EOPNOTSUPP;
  return std::ranges::any_of(split_names({list.data(), static_cast<std::size_t>(length)}), is_portable);
}

base::Descriptor open_for_extended(int directory, const std::string& name, Kind kind) {
  constexpr int flags = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  base::Descriptor file(kind == Kind::link ? -1 : openat(directory, name.c_str(), O_RDONLY | flags));
  return file ? std::move(file) : base::Descriptor(openat(directory, name.c_str(), O_PATH | flags));
}

std::optional<ExtendedAttributes> read_extended(int file, bool (*is_chosen)(std::string_view)) {
  auto names = extended_names_of(file);
  if (!names) return std::nullopt;
  ExtendedAttributes found;
  for (std::string& name : *names) {
    if (!is_chosen(name)) continue;
    auto value = value_of(file, name);
    if (!value && errno != ENODATA && !is_refusal()) return std::nullopt;
    if (value) found.push_back({std::move(name), *std::move(value)});
  }
  std::ranges::sort(found);
  return found;
}

bool set_extended(int file, const ExtendedAttribute& attribute) {
  const auto& [name, value] = attribute;
  if (fsetxattr(file, name.c_str(), value.data(), value.size(), 0) == 0) return true;
  return errno == EBADF && setxattr(path_through_proc(file).c_str(), name.c_str(), value.data(), value.size(), 0) == 0;
}

bool has_extended(int file, Kind kind, const ExtendedAttributes& wanted) {
  const auto is_extra = [&](const std::string& name) {
    return may_be_set(name, kind) && find_named(wanted, name) == nullptr;
  };
  const auto is_lacking = [&](const ExtendedAttribute& attribute) {
    if (!may_be_set(attribute.name, kind)) return false;
    const auto value = value_of(file, attribute.name);
    return value ? *value != attribute.value : !is_refusal();
  };
  const auto names = extended_names_of(file);
  return names && std::ranges::none_of(*names, is_extra) && std::ranges::none_of(wanted, is_lacking);
}

bool give_extended(int file, const ExtendedAttributes& wanted) {
  const auto names = extended_names_of(file);
  if (!names) return false;
  int cause = 0;
  const auto note = [&cause](bool is_done) {
    if (!is_done && (cause == 0 || !is_refusal())) cause = errno;
  };
  for (const std::string& name : *names) {
    if (!is_portable(name) || find_named(wanted, name) != nullptr) continue;
    note(with_right_to_write(file, [&] { return remove_extended(file, name); }));
  }
  for (const ExtendedAttribute& attribute : wanted) {
    if (!is_portable(attribute.name)) {
      errno = EOPNOTSUPP;
      note(false);
    } else if (value_of(file, attribute.name) != attribute.value) {
      note(with_right_to_write(file, [&] { return set_extended(file, attribute); }));
    }
  }
  errno = cause;
  return cause == 0;
}

}  // namespace pfs::cp
