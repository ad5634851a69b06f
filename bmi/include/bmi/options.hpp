// What a context is opened with.
#pragma once

#include <bmi/result.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bmi {

enum class LogLevel {
  debug,
  info,     ///< Choices made, and why: what a program shows under -v.
  warning,  ///< What an administrator must hear of: a fall back, a lost rail.
};

/// Called on the thread that is using the context, which it must not call back into. A group also calls it on the
/// thread that listens, and makes one call at a time.
using LogSink = std::function<void(LogLevel, std::string_view line)>;

enum class Auth {
  secret,  ///< Peers must prove that they hold the same secret.
  none,    ///< Anyone who can connect is let in, unless a `secret_file` is named.
};

struct Options {
  /// Addresses to accept peers on. One whose method this host lacks, or `methods` leaves out, is
  /// passed over, provided that another remains. One that the host lacks, or whose name does not resolve, is served
  /// once that changes; if all are such, opening fails with Errc::unreachable. With a secret, the host's own name
  /// stands for "*" if it leads only to loopback.
  std::string listen{};
  /// Peers must prove that they hold the same file's contents. Empty: `auth` decides.
  std::string secret_file{};
  /// Empty: libbmi says nothing.
  LogSink log{};
  /// Whether the BMI_ variables override these options.
  bool use_environment = true;

  // Each of the rest is also a key of pfs.toml, and BMI_<NAME> in the environment.

  /// The methods allowed, best first.
  std::vector<std::string> methods{"shm", "ib", "tcp"};
  /// The ib ports to use. Empty: every active port that reaches the peer.
  std::string devices{};
  /// How long a peer may stay out of reach.
  std::chrono::milliseconds timeout{30'000};
  /// How long a wait polls before it sleeps.
  std::chrono::microseconds spin{100};
  /// Whether callers' ordinary memory stays registered between transfers.
  bool registration_cache = true;
  /// The most bytes that the process pins. 0: derived from RLIMIT_MEMLOCK.
  std::size_t pin_limit = 0;
  /// tcp's congestion control. Empty: the system's.
  std::string tcp_congestion{};
  /// With no `secret_file`, the secret is /etc/bmi/secret if that is readable, and else
  /// $XDG_CONFIG_HOME/bmi/secret, which is made at first use.
  Auth auth = Auth::secret;
  /// The type of service of RoCE, iWARP and tcp packets, as in NCCL_IB_TC. None: the system's.
  std::optional<std::uint8_t> traffic_class{};
  /// Its twin on InfiniBand, from 0 to 15. None: the subnet manager's, or 0 where that is not asked.
  std::optional<std::uint8_t> service_level{};
  /// The links that carry bulk data on each rail, up to 8. 0, or "auto": what the port's speed and a bond call for.
  unsigned links_per_rail = 0;
  /// The network interfaces that tcp uses, in the grammar of `devices`. Empty: those that the routing table picks.
  std::string interfaces{};
  /// Addresses that lead to this listener through a forwarded port or a floating address; they may have names, and
  /// other ports. With a secret, a peer that dials any other address but the listener's own is turned away. Like
  /// `listen`, it is no key of pfs.toml, but BMI_REACHABLE_AT sets it.
  std::string reachable_at{};
};

/// The names that `set_option` takes.
[[nodiscard]] BMI_EXPORT std::span<const std::string_view> option_names();

/// Sets an option from text: ("timeout", "5s"), ("methods", "ib,tcp").
BMI_EXPORT Result<void> set_option(Options& options, std::string_view name, std::string_view value);

/// Overrides `options` with BMI_SECRET_FILE, BMI_METHODS, BMI_DEVICES and the like. Context::open
/// does this itself; call it to learn the values that will be in force.
BMI_EXPORT Result<Options> with_environment(Options options);

}  // namespace bmi
