// What carries calls to servers: the network, the simulation, or a short cut within a server.
#pragma once

#include <bmi/counters.hpp>
#include <bmi/options.hpp>

#include "call.hpp"

namespace pfs::rpc {

/// Safe from any thread. Its destructor drops the calls that are still open.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Settles the call within a bound that follows from its need and `timeout`. Meanwhile it repeats the request as
  /// often as that is cut short, or is refused with Errc::again or Errc::busy.
  virtual void send(CallPtr call) = 0;
  /// Settles all calls but those of the background with Errc::cancelled, from now on. Safe from a signal handler.
  virtual void interrupt() = 0;
  virtual std::vector<bmi::RailCounters> rails() = 0;
  /// How many a call can choose from. The first answer may take milliseconds.
  virtual std::size_t threads() { return 1; }
};

/// All that a client or a server has of the world beside its disk.
struct Environment {
  using Dial = std::function<Result<std::unique_ptr<Transport>>(const bmi::Options& network)>;

  Runtime& runtime;
  Dial open_transport;
};

/// The real one. `waits` is the level at which a long wait for a silent server is logged. With 0 `threads`, a transport
/// has as many as the host calls for.
[[nodiscard]] Environment system_environment(bmi::LogLevel waits = bmi::LogLevel::info, std::size_t threads = 1);

}  // namespace pfs::rpc
