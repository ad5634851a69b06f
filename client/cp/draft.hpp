// A local file that is not yet under its name.
#pragma once

#include <base/descriptor.hpp>
#include <pfs/result.hpp>

namespace pfs::cp {

/// Where the file system allows, a draft has no name at all, so not even a kill leaves anything. Elsewhere, and for
/// the instant in which it replaces a file, it has a hidden name that is made from its final one, and holds a lock.
/// The next draft for that name clears away one that it finds unlocked.
class Draft {
 public:
  /// Borrows `folder`. After a failure of either of these, errno tells why.
  static std::optional<Draft> create(int folder, std::string name, unsigned mode);
  [[nodiscard]] bool publish();

  Draft(Draft&& other) noexcept;
  Draft& operator=(Draft&&) = delete;
  ~Draft();

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  Draft(int folder, std::string name) : folder_(folder), name_(std::move(name)) {}

  [[nodiscard]] bool link_as(const std::string& name) const;
  [[nodiscard]] bool create_as(const std::string& name, unsigned mode);
  template <class Claim>
  [[nodiscard]] bool take_hidden_name(const Claim& claim);

  int folder_;
  std::string name_;
  std::string hidden_name_;
  base::Descriptor file_;
};

/// Makes a symbolic link, in one step even if it replaces something. After a failure, errno tells why.
[[nodiscard]] bool place_link(int folder, const std::string& name, const std::string& target);

}  // namespace pfs::cp
