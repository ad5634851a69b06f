// The methods that one context has open, and the addresses that it listens on.
#pragma once

#include <deque>
#include <map>

#include "runtime/platform.hpp"

namespace bmi::core {

/// An address that a user gave, with its port filled in.
struct GivenAddress {
  Address address;
  bool is_name = false;  ///< Its host has yet to be resolved.
};

struct OpenMethod {
  std::string name;
  unsigned rank = 0;  ///< Its place in Options::methods: lower is better.
  method::Plugin* plugin = nullptr;
  std::unique_ptr<method::Method> method;
  bool listens = false;  ///< Or was asked to, and may begin later.
  bool listens_unasked = false;
  bool listens_everywhere = false;
  bool interrupted = false;  ///< Memory ran out in its poll, which may have left any link half read.

  // A method is either busy, and polled on every round, or armed, and watched by its descriptor.
  bool busy = true;
  bool used = true;  ///< Since the wait set last looked.
  Clock::time_point used_at;

  /// Notes a call or an event that may lead to more events.
  void touch() { busy = used = true; }
  /// Fills in the port, and spells an IP address as the method does.
  [[nodiscard]] GivenAddress complete(Address address) const;
};

class Methods {
 public:
  /// How often a listener looks for changes in its addresses.
  static constexpr std::chrono::seconds advertisement_interval{1};

  /// Opens those of `options.methods` that this host has.
  Result<void> open(const Options& options, Platform& platform);
  void close() { open_.clear(); }
  /// Gives each method its turn for housekeeping.
  void tick(Clock::time_point now);

  [[nodiscard]] auto begin() { return open_.begin(); }
  [[nodiscard]] auto end() { return open_.end(); }
  [[nodiscard]] OpenMethod* find(std::string_view name);
  [[nodiscard]] Error why_not_open(const std::string& name) const;

  /// Those of a peer's addresses whose method is open. Fails if there is none.
  Result<std::vector<GivenAddress>> read_peer(std::string_view addresses);

  /// The addresses that the caller asked to listen on.
  [[nodiscard]] std::vector<Address> listening();
  /// What the methods advertise, as text that fits a handshake.
  [[nodiscard]] const std::string& advertisement() const { return advertisement_; }
  /// Asks the methods for their addresses again. Returns whether the text has changed.
  bool refresh_advertisement();
  /// The same for a context of a group, which advertises what the group's listener does.
  bool set_advertisement(std::string text);
  /// What a peer advertises, less host names and what would lead to this host instead of to that peer.
  [[nodiscard]] std::vector<Address> read_advertisement(std::string_view text, bool same_host);

  /// The reference lasts as long as this object.
  [[nodiscard]] RailCounters& rail(const OpenMethod& method, const std::string& device);
  [[nodiscard]] Counters counters();

 private:
  std::vector<OpenMethod> open_;
  std::map<std::string, Error> unavailable_;
  std::vector<method::Plugin*> plugins_;
  std::deque<RailCounters> rails_;
  std::string advertisement_;
};

}  // namespace bmi::core
