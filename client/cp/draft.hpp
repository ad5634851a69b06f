// A local file that is not yet under its name.
#pragma once

#include <base/descriptor.hpp>

#include "file_system.hpp"

namespace pfs::cp {

/// Whether a draft might have this name.
[[nodiscard]] bool is_hidden_name(std::string_view name);

/// Where the file system allows, a draft has no name at all while it is written, so not even a kill leaves anything.
/// Elsewhere, and just before it is put in place, it has a hidden name that is made from its final one, and holds a
/// lock. After a failure of anything here, errno tells why.
class Draft {
 public:
  /// Borrows `directory`.
  static std::optional<Draft> create(int directory, FileSystem& file_system, std::string name, unsigned mode);
  /// Takes over the draft that an earlier run has left for this name, or else creates one. Either is private, and is
  /// left in its turn unless it is empty. Nothing if the file system lacks locks or modes.
  static std::optional<Draft> resume(int directory, const FileSystem& file_system, std::string name);

  Draft(Draft&& other) noexcept;
  Draft& operator=(Draft&&) = delete;
  ~Draft();

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_unnamed() const { return hidden_name_.empty(); }

  /// For one that resume() gave: it is to go like any other.
  void stop_keeping() { is_kept_ = false; }
  /// Gives an unnamed draft its final name, if that is free.
  [[nodiscard]] bool link_in_place() const { return link_as(name_); }
  /// Gives an unnamed draft its hidden name.
  [[nodiscard]] bool link_hidden();
  /// Moves it from its hidden name to its final one.
  [[nodiscard]] bool rename_in_place();

 private:
  Draft(int directory, const FileSystem& file_system, std::string name)
      : directory_(directory), file_system_(file_system), name_(std::move(name)) {}

  static void try_unnamed_files(int directory, FileSystem& file_system, const std::string& name);
  [[nodiscard]] bool open_unnamed(unsigned mode);
  [[nodiscard]] bool link_as(const std::string& name) const;
  [[nodiscard]] bool create_as(const std::string& name, unsigned mode);
  [[nodiscard]] bool take_over(const std::string& name);
  template <class Claim>
  [[nodiscard]] bool take_hidden_name(const Claim& claim);

  int directory_;
  const FileSystem& file_system_;
  std::string name_;
  std::string hidden_name_;
  base::Descriptor file_;
  bool is_kept_ = false;
};

/// Makes a symbolic link, in one step even if it replaces something or is given `attributes`.
[[nodiscard]] bool place_link(int directory, const FileSystem& file_system, const std::string& name,
                              const std::string& target, const Attributes* attributes);

/// Gives `name` to the file that `source` names in `source_directory`, in one step even if that replaces something.
[[nodiscard]] bool place_hard_link(int directory, const FileSystem& file_system, const std::string& name,
                                   int source_directory, const std::string& source);

/// What runs that were killed have left of their drafts in one directory. Safe from any thread.
class Debris {
 public:
  /// Borrows `directory`, whose size is as stat gives it.
  Debris(int directory, std::uint64_t directory_bytes);

  /// For a directory that this run has made.
  void rule_out() { is_ruled_out_ = true; }
  /// Removes the drafts for a file or link of this name.
  void clear(const FileSystem& file_system, const std::string& name, Kind kind);

 private:
  int directory_;
  std::uint64_t searches_worth_a_listing_;
  std::atomic<std::uint64_t> searches_ = 0;
  std::atomic<bool> is_ruled_out_ = false;
};

}  // namespace pfs::cp
