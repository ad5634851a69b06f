// The classic addresses: a BMI_addr_t is a PeerId that has an entry here.
#pragma once

#include <bmi/context.hpp>
#include <deque>
#include <unordered_map>

namespace bmi::classic {

class AddressBook {
 public:
  struct Entry {
    std::string name;
    std::string host;
    std::uint64_t references = 0;
    bool looked_up = false;
    bool has_called = false;  ///< It has sent an unexpected message, so it may count on the connection.
    bool departed = false;    ///< It has gone, and we have no address to dial it at.
  };

  /// Keeps an entry that is there already.
  Entry& add(PeerId peer, std::string_view name);
  [[nodiscard]] Entry* find(PeerId peer);
  /// Returns whether the peer should be disconnected too.
  [[nodiscard]] bool drop(PeerId peer);
  void on_departure(PeerId peer);

 private:
  std::unordered_map<PeerId, Entry> entries_;
  std::deque<PeerId> departed_;  ///< Oldest first.
};

/// Whether one of the addresses in `name` lies in the range that BMI_query_addr_range was given, and is of
/// its method. May wait for DNS.
Result<bool> is_in_range(const std::string& name, std::string_view pattern, int prefix_bits);

}  // namespace bmi::classic
