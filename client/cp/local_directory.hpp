// An open directory of this host, which lasts until the last file that is on its way there has its name.
#pragma once

#include <sys/stat.h>

#include "local_io.hpp"
#include "spellings.hpp"
#include "syncer.hpp"

namespace pfs::cp {

/// Safe from any thread, once it is shared.
class LocalDirectory {
 public:
  /// With no descriptor, it is the working directory.
  LocalDirectory(base::Descriptor opened, ShownPath shown, FileSystem& file_system, Syncer& syncer, Tally& tally);
  LocalDirectory(const LocalDirectory&) = delete;
  LocalDirectory& operator=(const LocalDirectory&) = delete;
  /// Gives it its final attributes, and hands it over to be synced.
  ~LocalDirectory();

  [[nodiscard]] int at() const;
  [[nodiscard]] const ShownPath& shown() const { return shown_; }
  [[nodiscard]] FileSystem& file_system() const { return file_system_; }
  /// What errno says of an attempt to `verb` one of its names.
  [[nodiscard]] Error error_of(std::string_view verb, const std::string& name) const;
  /// As Folder::has_attributes(), for what it holds.
  [[nodiscard]] bool has_attributes(const Item& copy, const Attributes& wanted) const;
  /// Of `file`, which has or will have `name` and `mode`. The tally hears of those that it cannot have.
  void give_extended(int file, const std::string& name, const ExtendedAttributes& wanted, std::uint32_t mode) const;
  /// Whether what is made in it may get an ACL from it. The file system is asked only once.
  [[nodiscard]] bool hands_down_acl();

  /// As Folder::claim().
  Result<void> claim(const std::string& name);
  /// As Folder::is_alias().
  Result<bool> is_alias(const std::string& name);
  void release(const std::string& name) { spellings_.release(name); }
  /// Claims `name`, and calls `put` to give it to a new file. That returns false, with errno, if it fails.
  Result<void> put(const std::string& name, const std::function<bool()>& put);

  void mark_for_sync() { needs_sync_ = true; }
  void end_with_mode(std::uint32_t mode) { final_mode_ = mode; }
  /// Failing to set `attributes` is an error only if `is_required`.
  void end_with(const Attributes& attributes, bool is_required);
  /// Only after end_with().
  void end_with_extended(ExtendedAttributes extended) { final_extended_ = std::move(extended); }

 private:
  [[nodiscard]] Error meeting_at(const std::string& name) const;
  [[nodiscard]] bool finish();

  base::Descriptor opened_;
  ShownPath shown_;
  FileSystem& file_system_;
  Syncer& syncer_;
  Tally& tally_;
  Spellings spellings_;
  std::atomic<bool> needs_sync_ = false;
  std::atomic<bool> has_asked_for_acl_ = false;
  std::atomic<bool> hands_down_acl_ = false;
  std::optional<std::uint32_t> final_mode_;
  std::optional<Attributes> final_attributes_;
  std::optional<ExtendedAttributes> final_extended_;
  bool requires_attributes_ = false;
};

}  // namespace pfs::cp
