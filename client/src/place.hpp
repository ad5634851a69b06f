// A name in the file system, as a request gives it: a directory's identity, and a path below that.
#pragma once

#include <atomic>
#include <pfs/directory.hpp>
#include <protocol/edits.hpp>
#include <protocol/fail.hpp>

struct [[gnu::visibility("hidden")]] pfs::Directory::State {
  State(std::string shown, FileId known, bool is_cut);

  std::string path;
  bool is_abbreviated;
  std::atomic<FileId> id;  ///< 0 until it is made.
};

namespace pfs::client {

struct Place {
  Directory directory = Directory::root();
  std::string path;  ///< It has passed is_path().

  /// Its whole path, for a person.
  [[nodiscard]] std::string shown() const { return directory.path_of(path); }
  /// If the directory was never made, it starts at an id that the keeper does not find.
  [[nodiscard]] protocol::Target target(FileId only = {}) const { return {directory.state().id, path, only}; }
};

/// How often a name is looked up again, whose file is replaced before it can be opened.
inline constexpr int max_opening_tries = 16;

/// `name` may be any path if `directory` is the root, and otherwise names that lead down from it.
Result<Place> place_in(const Directory& directory, std::string_view name);
/// The directory `name` in `parent`, whose id may still be 0.
[[nodiscard]] Directory subdirectory(const Directory& parent, std::string_view name, FileId id);

[[nodiscard]] inline Error holds_no_data() { return {Errc::system, "it is a pipe, a socket or a device"}; }

/// `error`, as it concerns the remote `path`.
[[nodiscard]] inline Error about_path(std::string_view path, const Error& error) {
  return about(fmt::format("pfs:{}", path), error);
}

}  // namespace pfs::client
