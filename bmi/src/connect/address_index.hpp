// Peers or channels by each of their addresses, so that a looked-up peer which dials us is known by its id.
#pragma once

#include <bmi/address.hpp>
#include <bmi/types.hpp>
#include <map>

namespace bmi::core {

template <class Value>
class ByAddress {
  using Map = std::multimap<std::string, Value>;

 public:
  /// One value's entries, which end with it.
  class Listing {
   public:
    explicit Listing(ByAddress& index) : map_(index.map_) {}
    Listing(const Listing&) = delete;
    Listing& operator=(const Listing&) = delete;
    ~Listing() { clear(); }

    void assign(const Value& value, std::span<const Address> addresses) {
      clear();
      entries_.reserve(addresses.size());
      for (const Address& address : addresses) entries_.push_back(map_.emplace(to_string(address), value));
    }

   private:
    void clear() {
      for (const auto entry : entries_) map_.erase(entry);
      entries_.clear();
    }

    Map& map_;
    std::vector<typename Map::iterator> entries_;
  };

  template <class Visit>
  void for_each_at(const Address& address, Visit visit) const {
    for (auto [entry, end] = map_.equal_range(to_string(address)); entry != end; ++entry) visit(entry->second);
  }

 private:
  Map map_;
};

/// Looked-up peers, by the addresses that they were given.
using AddressIndex = ByAddress<PeerId>;

}  // namespace bmi::core
