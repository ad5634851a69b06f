// The extended attributes of local files. Each `file` may be open only as a path, as a link has to be. After a failure
// of any of these, errno tells why.
#pragma once

#include <base/descriptor.hpp>

#include "folder.hpp"

namespace pfs::cp {

inline constexpr const char* posix_acl_name = "system.posix_acl_access";
inline constexpr const char* default_acl_name = "system.posix_acl_default";

/// Whether -a takes it from a local file, and removes it from one. Others describe the place and not the file, such as
/// a Lustre layout or an SELinux label.
[[nodiscard]] bool is_portable(std::string_view name);
/// Whether a file that replaces another must not inherit it.
[[nodiscard]] bool belongs_to_contents(std::string_view name);
[[nodiscard]] const ExtendedAttribute* find_named(const ExtendedAttributes& attributes, std::string_view name);

/// Whether what `path` names in `directory` may have portable ones. This takes one system call.
[[nodiscard]] bool may_have_extended(int directory, const std::string& path, bool follow);
[[nodiscard]] base::Descriptor open_for_extended(int directory, const std::string& name, Kind kind);

/// Those that are `chosen`, less any that this user may not read. An ACL is never among the latter.
[[nodiscard]] std::optional<ExtendedAttributes> read_extended(int file, bool (*is_chosen)(std::string_view));
[[nodiscard]] bool set_extended(int file, const ExtendedAttribute& attribute);

/// Whether its portable ones are those in `wanted`, as far as this user can make them so on this file system.
[[nodiscard]] bool has_extended(int file, Kind kind, const ExtendedAttributes& wanted);
/// Makes them so. It goes on past a failure, and is_refusal() is true afterwards only if it is of each.
/// Call it after a change of owner, which drops capabilities, and after one of mode, which changes the ACL.
[[nodiscard]] bool give_extended(int file, const ExtendedAttributes& wanted);

}  // namespace pfs::cp
