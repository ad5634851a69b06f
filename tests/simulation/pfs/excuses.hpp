// Until when the faults so far can make a call fail. A failure that none of them excuses is a violation.
#pragma once

#include "scheduler.hpp"

namespace sim {

struct Excuses {
  /// For anybody: a server is out of reach for long, or its disk is failing or full.
  Instant trouble_until{};
  /// For one client: it is suspended or cut off, and so may lose its lease too.
  std::map<Host, Instant> absence_until;

  [[nodiscard]] bool may_have_lost_lease(Host client, Instant since) const {
    const auto found = absence_until.find(client);
    return found != absence_until.end() && found->second >= since;
  }
  [[nodiscard]] bool may_fail(Host client, Instant since) const {
    return trouble_until >= since || may_have_lost_lease(client, since);
  }
};

}  // namespace sim
