#include "rules.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cli/operand.hpp>
#include <protocol/fail.hpp>

#include "extended.hpp"

namespace pfs::cp {
namespace {

/// The coarsest step of any file system's times, which is FAT's, and one more for the clocks of two hosts.
constexpr std::int64_t uncertain_seconds = 3;

/// Where the last `count` names of `path` start. With fewer, that is its start.
std::size_t start_of_last(std::size_t count, const std::string& path) {
  for (std::size_t index = path.size(); index > 0; --index) {
    if (path[index - 1] != '/') continue;
    --count;
    if (count == 0) return index;
  }
  return 0;
}

}  // namespace

bool Rules::excludes(const std::string& path, Kind kind) const {
  for (std::string pattern : excluded) {
    if (pattern.ends_with('/') && kind != Kind::directory) continue;
    if (pattern.ends_with('/')) pattern.pop_back();
    // No wildcard matches a slash, so there is only one place where the pattern can fit.
    const auto names = static_cast<std::size_t>(std::ranges::count(pattern, '/')) + 1;
    const std::size_t start = pattern.starts_with('/') ? path.find('/') : start_of_last(names, path);
    if (sync && start == 0) continue;  // A sync copies what its source holds, and not the source's own name.
    if (start != std::string::npos && fnmatch(pattern.c_str(), &path[start], FNM_PATHNAME) == 0) return true;
  }
  return false;
}

bool Rules::excludes(std::string& path, std::string_view name, Kind kind) const {
  if (excluded.empty()) return false;
  const std::size_t length = path.size();
  path.append("/").append(name);
  const bool is_excluded = excludes(path, kind);
  path.resize(length);
  return is_excluded;
}

Verdict Rules::judge(const Item& source, const Item& copy, const Folder& folder) const {
  const bool are_ordinary = source.nature == Item::Nature::ordinary && copy.nature == Item::Nature::ordinary;
  // As under cp -u, a link does not replace a newer file.
  const bool are_comparable = source.kind == copy.kind || (source.kind == Kind::link && !sync);
  if (!(update || sync || resume) || !are_ordinary || !are_comparable) return Verdict::replace;
  if (copy.known_damaged) return Verdict::replace;
  const Time& wanted = source.attributes.modified;
  const TimeMatch match = folder.match_time(wanted, copy);
  if (update && match != TimeMatch::rounded && copy.attributes.modified > wanted) return Verdict::leave;
  if (source.size != copy.size) return Verdict::replace;

  const bool is_same_time = match == TimeMatch::exact || match == TimeMatch::rounded;
  if (source.kind == Kind::link) {
    if (!sync) return update && is_same_time ? Verdict::leave : Verdict::replace;
    const bool is_current = source.link_target == copy.link_target && folder.has_attributes(copy, source.attributes);
    if (!is_current) return Verdict::replace;
    return minds_extended(source, &copy) ? Verdict::mend : Verdict::leave;
  }
  // A coarse time hides a change to the source that came just after the copy was made.
  const bool is_time_unsure = match == TimeMatch::rounded &&
                              copy.status_changed.seconds - uncertain_seconds <= wanted.seconds &&
                              copy.status_changed.seconds + uncertain_seconds >= wanted.seconds;
  if (sync && (checksum || resume)) return Verdict::mend_if_same;
  if (sync && is_same_time) return is_time_unsure ? Verdict::mend_if_same : Verdict::mend;
  if (update && is_same_time) return is_time_unsure ? Verdict::leave_if_same : Verdict::leave;
  // A run that copied it would have parted the name from its hard links, and given it at most the source's.
  if (copy.links > (archive ? source.links : 1)) return Verdict::replace;
  return resume || match == TimeMatch::perhaps_rounded ? Verdict::mend_if_same : Verdict::replace;
}

Making Rules::making(const Item& source, const Item* old) const {
  Making how{source.attributes, preserve && source.nature != Item::Nature::standard_input, old};
  // With the time of its writing, a copy would look newer than a change that its source had after it was read.
  if (how.preserve) return how;
  how.source.accessed = how.source.modified = source.seen;
  // An upload that is under way will appear with the time at which it began, which is before this reading.
  if (update && source.is_remote && source.kind == Kind::file) {
    how.source.modified = std::min(source.seen, source.attributes.modified);
  }
  return how;
}

// cp -a writes over a file, which so keeps the attributes that its source lacks, but not its ACL.
Result<void> Rules::add_extended(Making& making, Result<ExtendedAttributes> own, Folder& to) const {
  TRY(own);
  if (!sync && making.old != nullptr && making.old->kind != Kind::link) {
    auto old = to.extended_attributes(*making.old);
    if (!old && cli::ends_the_run(old.error())) return old.error();
    for (ExtendedAttribute& attribute : old ? *std::move(old) : ExtendedAttributes()) {
      const std::string& name = attribute.name;
      const bool goes = name == posix_acl_name || name == default_acl_name || belongs_to_contents(name);
      if (!goes && find_named(*own, name) == nullptr) own->push_back(std::move(attribute));
    }
    std::ranges::sort(*own);
  }
  making.extended = *std::move(own);
  return {};
}

}  // namespace pfs::cp
