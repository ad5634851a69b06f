// Remembers which names have been seen, in about 16 bytes each.
#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <string_view>

namespace pfs::cp {

[[nodiscard]] inline std::size_t hash_of(std::string_view name) { return std::hash<std::string_view>()(name); }

/// It holds 64-bit hashes. Use it only where a false "yes" keeps a file or reports an error.
class NameSet {
 public:
  void add(std::string_view name) { hashes_.insert(hash_of(name)); }
  [[nodiscard]] bool is_empty() const { return hashes_.empty(); }
  [[nodiscard]] bool contains(std::string_view name) const { return hashes_.contains(hash_of(name)); }

 private:
  boost::unordered_flat_set<std::size_t> hashes_;
};

}  // namespace pfs::cp
