// The changes that a session still awaits. Each new one lists them, and the keeper forgets all the others: it keeps no
// reply for them, and makes none of them later.
#pragma once

#include <map>

#include "caller.hpp"

namespace pfs::client {

/// Safe from any thread.
class OpenChanges {
 public:
  struct Opened {
    protocol::Serial serial;
    std::vector<protocol::Serial> earlier;
  };

  explicit OpenChanges(rpc::Runtime& runtime) : runtime_(runtime) {}

  /// No other change is numbered while `take_serial` runs. It waits while too many are open.
  Opened open(const std::function<protocol::Serial()>& take_serial);
  /// It is open until the call is settled.
  void attach(const CallPtr& call);
  void close(protocol::Serial serial) noexcept;

 private:
  rpc::Runtime& runtime_;
  std::mutex mutex_;
  std::map<protocol::Serial, CallPtr> calls_;  ///< Null until it is attached.
};

}  // namespace pfs::client
