#include "local_directory.hpp"

#include <fcntl.h>

#include "access.hpp"
#include "extended.hpp"

namespace pfs::cp {

LocalDirectory::LocalDirectory(base::Descriptor opened, ShownPath shown, FileSystem& file_system, Syncer& syncer,
                               Tally& tally)
    : opened_(std::move(opened)),
      shown_(std::move(shown)),
      file_system_(file_system),
      syncer_(syncer),
      tally_(tally),
      spellings_(at(), file_system) {}

LocalDirectory::~LocalDirectory() {
  if (!finish() && (requires_attributes_ || !is_refusal())) tally_.fail(local_error("give attributes to", shown_));
  if (final_extended_ && final_attributes_) give_extended(at(), ".", *final_extended_, final_attributes_->mode);
  if (needs_sync_) syncer_.add(std::move(opened_), file_system_, shown_);
}

bool LocalDirectory::finish() {
  if (!final_attributes_) return !final_mode_ || set_mode(at(), *final_mode_);
  struct stat status{};
  if (fstat(at(), &status) != 0) return false;
  Item now;
  describe(now, status);
  const bool keeps_acl = final_extended_ && find_named(*final_extended_, posix_acl_name) != nullptr;
  if (keeps_acl && !drop_acl_mask(at(), now.attributes)) return false;
  return has_attributes(now, *final_attributes_) || set_attributes(at(), *final_attributes_, final_extended_);
}

void LocalDirectory::end_with(const Attributes& attributes, bool is_required) {
  final_attributes_ = attributes;
  requires_attributes_ = is_required;
}

int LocalDirectory::at() const { return opened_ ? opened_.get() : AT_FDCWD; }

Error LocalDirectory::error_of(std::string_view verb, const std::string& name) const {
  const int cause = errno;
  const ShownPath path = shown_ / name;
  errno = cause;
  return local_error(verb, path);
}

bool LocalDirectory::has_attributes(const Item& copy, const Attributes& wanted) const {
  const TimeMatch match = file_system_.match_time(wanted.modified, copy);
  const bool has_time = match == TimeMatch::exact || match == TimeMatch::rounded;
  return has_time && has_owner_and_mode(copy.attributes, wanted, copy.kind);
}

// As under cp -a, what a file system or this user cannot set is no failure.
void LocalDirectory::give_extended(int file, const std::string& name, const ExtendedAttributes& wanted,
                                   std::uint32_t mode) const {
  if (cp::give_extended(file, with_acl_fitted(wanted, mode))) return;
  const bool is_refused = is_refusal();
  const Error error = error_of("give extended attributes to", name);
  if (is_refused) {
    tally_.warn_of_loss("attributes", error);
  } else {
    tally_.fail(error);
  }
}

bool LocalDirectory::hands_down_acl() {
  if (!has_asked_for_acl_) {
    hands_down_acl_ = may_hand_down_acl(at());
    has_asked_for_acl_ = true;
  }
  return hands_down_acl_;
}

Error LocalDirectory::meeting_at(const std::string& name) const {
  return fail(Errc::exists, "{}: not copied, as its directory takes this name and another source's for the same",
              (shown_ / name).text());
}

Result<void> LocalDirectory::claim(const std::string& name) {
  if (name == "." || spellings_.claim(name)) return {};
  return meeting_at(name);
}

Result<bool> LocalDirectory::is_alias(const std::string& name) {
  const Spellings::Alias answer = spellings_.is_alias(name);
  if (answer != Spellings::Alias::perhaps) return answer == Spellings::Alias::yes;
  return fail(Errc::exists, "{}: not deleted, as it may be the copy of a source whose accents are written another way",
              (shown_ / name).text());
}

Result<void> LocalDirectory::put(const std::string& name, const std::function<bool()>& put) {
  needs_sync_ = true;
  Result<void> outcome;
  const bool is_ours = spellings_.claim_and(name, [&] {
    if (put()) return;
    outcome = errno != EBUSY ? error_of("create", name)
                             : fail(Errc::system,
                                    "{}: it is a mount point, so it cannot be replaced; to write it in place, copy to "
                                    "- and redirect that",
                                    (shown_ / name).text());
  });
  return is_ours ? outcome : meeting_at(name);
}

}  // namespace pfs::cp
