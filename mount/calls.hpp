// What the kernel asks of a mount. Each call answers its request, or returns the error to answer it with.
#pragma once

#include "mount.hpp"

namespace pfs::mount {

struct Call {
  Mount& mount;
  Request& request;
  FileId inode;  ///< For a call on a name, its directory.
};

[[nodiscard]] inline HandleId handle_in(const fuse_file_info* info) {
  return info != nullptr ? HandleId{info->fh} : HandleId::none;
}

[[nodiscard]] inline bool is_too_long(std::string_view name) { return name.size() > max_name_bytes; }

/// Only a call that has outlived its killed caller finds none.
Result<OpenFilePtr> open_file_of(const Call& call);

// lookup_calls.cpp
Result<void> look_up(const Call& call, const char* name);

// name_calls.cpp
Result<void> make_node(const Call& call, const char* name, mode_t mode, dev_t device);
Result<void> make_directory(const Call& call, const char* name, mode_t mode);
Result<void> make_link(const Call& call, const char* name, const char* target);
Result<void> make_hard_link(const Call& call, const char* name, fuse_ino_t existing);
Result<void> remove_name(const Call& call, const char* name);
Result<void> rename(const Call& call, const char* name, fuse_ino_t new_directory, const char* new_name, unsigned flags);
/// With the caller's ids, or the group of a directory that hands its own down.
Result<NewInode> describe_new(const Call& call, Kind kind, mode_t mode);
/// Comes before a request that may add the name, and gives the time.
Instant expect_name(const Call& call, std::string_view name);
/// Notes a name that this host has made.
fuse_entry_param announce(const Call& call, std::string_view name, const NewName& made, Instant asked);

// listing_calls.cpp
Result<void> open_directory(const Call& call, fuse_file_info* info);
Result<void> read_names(const Call& call, std::size_t size, off_t offset, fuse_file_info* info);
Result<void> read_entries(const Call& call, std::size_t size, off_t offset, fuse_file_info* info);
Result<void> release_directory(const Call& call, fuse_file_info* info);

// attribute_calls.cpp
Result<void> get_attributes(const Call& call, fuse_file_info* info);
Result<void> set_attributes(const Call& call, struct stat* wanted, int chosen, fuse_file_info* info);
Result<void> read_link(const Call& call);
Result<void> get_space(const Call& call);
/// None, if it is known to lack `wanted`.
Result<std::vector<ExtendedAttribute>> all_extended(const Call& call, std::string_view wanted);
Result<void> get_extended(const Call& call, const char* name, std::size_t size);
Result<void> list_extended(const Call& call, std::size_t size);
Result<void> set_extended(const Call& call, const char* name, const char* value, std::size_t size, int flags);
Result<void> remove_extended(const Call& call, const char* name);

// open_calls.cpp
/// Errc::changed if the names by which the kernel may have come to the inode no longer lead there.
Result<void> check_way(const Call& call, const std::optional<Retries::Retry>& retry);
Result<void> open_file(const Call& call, fuse_file_info* info);
Result<void> create_file(const Call& call, const char* name, mode_t mode, fuse_file_info* info);
Result<void> close_descriptor(const Call& call, fuse_file_info* info);
Result<void> release_file(const Call& call, fuse_file_info* info);

// data_calls.cpp
Result<void> read_data(const Call& call, std::size_t size, off_t offset, fuse_file_info* info);
Result<void> write_data(const Call& call, const char* data, std::size_t size, off_t offset, fuse_file_info* info);
Result<void> sync_data(const Call& call, int data_only, fuse_file_info* info);
Result<void> allocate(const Call& call, int mode, off_t offset, off_t size, fuse_file_info* info);
Result<void> seek(const Call& call, off_t offset, int whence, fuse_file_info* info);

// lock_calls.cpp
Result<void> test_range_lock(const Call& call, fuse_file_info* info, struct flock* range);
Result<void> set_range_lock(const Call& call, fuse_file_info* info, struct flock* range, int waits);
Result<void> set_whole_lock(const Call& call, fuse_file_info* info, int operation);

}  // namespace pfs::mount
