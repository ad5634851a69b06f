// Looked-up peers by each address that they were given, so that one which dials us is known by its id.
#pragma once

#include <bmi/address.hpp>
#include <bmi/types.hpp>
#include <map>

namespace bmi::core {

class AddressIndex {
  using Map = std::multimap<std::string, PeerId>;

 public:
  /// One peer's entries, which end with it.
  class Listing {
   public:
    explicit Listing(AddressIndex& index) : map_(index.map_) {}
    Listing(const Listing&) = delete;
    Listing& operator=(const Listing&) = delete;
    ~Listing() { clear(); }

    void assign(PeerId peer, std::span<const Address> addresses) {
      clear();
      entries_.reserve(addresses.size());
      for (const Address& address : addresses) entries_.push_back(map_.emplace(to_string(address), peer));
    }

   private:
    void clear() {
      for (const auto entry : entries_) map_.erase(entry);
      entries_.clear();
    }

    Map& map_;
    std::vector<Map::iterator> entries_;
  };

  template <class Visit>
  void for_each_at(const Address& address, Visit visit) const {
    for (auto [entry, end] = map_.equal_range(to_string(address)); entry != end; ++entry) visit(entry->second);
  }

 private:
  Map map_;
};

}  // namespace bmi::core
