#include "rules.hpp"

#include <fnmatch.h>

namespace pfs::cp {

bool Rules::excludes(const std::string& path, Kind kind) const {
  for (std::string pattern : excluded) {
    if (pattern.ends_with('/') && kind != Kind::directory) continue;
    if (pattern.ends_with('/')) pattern.pop_back();
    const auto fits_from = [&](std::size_t start) { return fnmatch(pattern.c_str(), &path[start], FNM_PATHNAME) == 0; };
    const bool is_anchored = pattern.starts_with('/');
    if (!is_anchored && fits_from(0)) return true;
    for (std::size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
      if (fits_from(is_anchored ? slash : slash + 1)) return true;
      if (is_anchored) break;
    }
  }
  return false;
}

bool Rules::is_up_to_date(const Item& source, const Item& copy) const {
  if (!update || source.nature != Item::Nature::ordinary || source.kind != copy.kind) return false;
  const Time& theirs = copy.attributes.modified;
  if (!since) return theirs >= source.attributes.modified;
  // The first run was to replace even newer files, so only what it has itself written counts.
  return copy.written >= *since && source.link_target == copy.link_target &&
         (source.kind == Kind::link || source.size == copy.size) &&
         (preserve ? theirs == source.attributes.modified : theirs >= source.attributes.modified);
}

}  // namespace pfs::cp
