// Giving local files their owners, modes, ACLs and times. After a failure of any of these, errno tells why.
#pragma once

#include "folder.hpp"

namespace pfs::cp {

/// Whether `copy` has the mode in `wanted`, and as much of its ownership as this user can give.
[[nodiscard]] bool has_owner_and_mode(const Attributes& copy, const Attributes& wanted, Kind kind);

/// As cp -p does, this gives what ownership it may, and no set-id bit to a file that it could not give away.
/// It sets the times even if it fails to set the mode. An ACL among `extended` comes before the mode, which alone
/// would let in those whom the ACL shuts out. It is left to give_extended() to report a failure to set that.
[[nodiscard]] bool set_attributes(int file, const Attributes& attributes,
                                  const std::optional<ExtendedAttributes>& extended = std::nullopt);
[[nodiscard]] bool set_times(int file, const Attributes& attributes);
[[nodiscard]] bool set_link_attributes(int directory, const std::string& name, const Attributes& attributes);
/// Works for a descriptor that was opened with O_PATH too.
[[nodiscard]] bool set_mode(int file, std::uint32_t mode);

/// A mode that gives nobody more than `mode` did, though the file now belongs to another group.
[[nodiscard]] std::uint32_t mode_for_another_group(std::uint32_t mode);

/// Takes from the mode in `attributes` what the ACL of `file` gives only to the users and groups that it names.
[[nodiscard]] bool drop_acl_mask(int file, Attributes& attributes);
/// Call this before a change of mode from `from` to `to`. Nobody whom the file's ACL names then gains by it.
[[nodiscard]] bool hold_acl_to_mask(int file, std::uint32_t from, std::uint32_t to);
/// Changes the ACL among `attributes` as chmod would, unless drop_acl_mask() makes `mode` of it. The file system keeps
/// a mode and an ACL apart, so the one may have been changed without the other.
[[nodiscard]] ExtendedAttributes with_acl_fitted(ExtendedAttributes attributes, std::uint32_t mode);
/// Whether what is made in `directory` may get an ACL from it.
[[nodiscard]] bool may_hand_down_acl(int directory);
[[nodiscard]] bool remove_acls(int file, Kind kind);

/// Gives `draft` the ACL and extended attributes of the file `old.name` in `directory`, which it is to replace.
/// It gets that file's owner and mode too, unless it is about to be given the `preserved` ones. It must be open to its
/// owner alone until then. The `preserved` mode is narrowed if the draft can have neither that group nor the old one.
/// Without `takes_acl` it gets no POSIX ACL.
[[nodiscard]] bool inherit_access(int draft, int directory, const Item& old, Attributes* preserved, bool takes_acl);

}  // namespace pfs::cp
