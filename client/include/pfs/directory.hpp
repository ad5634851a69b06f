// Directories by identity, for walks that must stay in their tree while others rename things.
#pragma once

#include <memory>
#include <optional>
#include <pfs/entry.hpp>
#include <pfs/result.hpp>
#include <span>
#include <string_view>

namespace pfs {

/// Whether small files' contents come along with their entries, which saves read() a request.
enum class Contents : bool { omit, include };

/// One directory, whatever becomes of its name. Once it is removed, calls in it fail with Errc::not_found.
/// Cheap to copy, and safe from any thread.
class PFS_EXPORT Directory {
 public:
  static Directory root();
  /// `id` is that of its Entry, and `path` serves for messages.
  Directory(std::string path, FileId id);

  /// The directory that `entry`, which was found in this one, describes.
  [[nodiscard]] Directory child(const Entry& entry) const;
  /// As it was when the directory was found. One that is longer than a path may be has "..." for its middle.
  [[nodiscard]] const std::string& path() const;
  [[nodiscard]] std::string path_of(std::string_view name) const;
  /// None until the batch that makes the directory has made it.
  [[nodiscard]] std::optional<FileId> id() const;

  struct State;
  explicit Directory(std::shared_ptr<State> state);
  [[nodiscard]] State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// What one directory holds, a page at a time. It belongs to one thread at a time, and ends before its Client.
class PFS_EXPORT Listing {
 public:
  struct State;
  explicit Listing(std::unique_ptr<State> state);
  Listing(Listing&& other) noexcept;
  Listing& operator=(Listing&& other) noexcept;
  ~Listing();

  /// The next entries in byte order of their names, and none at the end. A record that is damaged or lost comes as
  /// Errc::damaged, so a listing with no error holds every name that was there throughout.
  Result<std::vector<Result<Entry>>> next();
  /// The names of the last page's damaged records. A record that is lost has none.
  [[nodiscard]] std::span<const std::string> damaged_names() const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace pfs
