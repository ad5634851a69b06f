// Until when the faults so far can make a call fail. A failure that none of them excuses is a violation.
#pragma once

#include "scheduler.hpp"

namespace sim {

inline constexpr Host keeper_host = 0;

/// What a call depends on.
enum class Needs : bool {
  keeper,  ///< New data can go to the keeper's own disk, so no trouble of another server's may fail a write.
  all_servers,
};

[[nodiscard]] constexpr bool is_of_a_fault(Errc code) {
  return code == Errc::unreachable || code == Errc::system || code == Errc::no_space || code == Errc::upload_lost;
}

/// A server is in trouble while it is out of reach for long, or its disk is failing or full.
struct Excuses {
  Instant keeper_trouble_until{};
  Instant any_trouble_until{};
  /// Of any kind, with the requests that it has held up.
  Instant any_fault_until{};
  /// A client that is suspended, or cut off from the keeper, may lose its lease too.
  std::map<Host, Instant> absence_until;

  [[nodiscard]] bool may_have_lost_lease(Host client, Instant since) const {
    const auto found = absence_until.find(client);
    return found != absence_until.end() && found->second >= since;
  }
  [[nodiscard]] bool may_fail(Host client, Needs needs, Instant since) const {
    const Instant until = needs == Needs::keeper ? keeper_trouble_until : any_trouble_until;
    return until >= since || may_have_lost_lease(client, since);
  }
};

}  // namespace sim
