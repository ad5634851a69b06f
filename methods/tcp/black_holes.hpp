// Finds the paths that drop large packets without a word, and gets traffic across them.
//
// To TCP such a path looks like a cable that is pulled just after each connection is made. So once a link has broken,
// the next on its path starts with a size test: one full segment each way. The handshake follows in the same stream,
// so no link joins a channel unless it has passed.
#pragma once

#include <bmi/method.hpp>
#include <map>

namespace bmi::tcp {

/// What a dialler tests a new link with.
///   none  -> full    a link on the path breaks
///   full  -> none    it passes
///   full  -> small   it fails twice, or once if `timeout` is too short for that
///   small -> full    it fails, or a minute goes by
enum class SizeTest : std::uint8_t { none, full, small };

/// A link that passes the small test keeps to segments of this size, which every IP network must carry.
inline constexpr int small_segment_bytes = 536;

inline constexpr std::string_view black_hole_cause =
    "small packets cross and large ones vanish, so compare the MTUs along the path";

class BlackHoles {
 public:
  explicit BlackHoles(const Options& options) : options_(options) {}

  [[nodiscard]] SizeTest test_for(const method::LinkInfo& link) const;
  /// How long a test's segment may stay missing.
  [[nodiscard]] Clock::duration patience() const;

  void on_broken(const method::LinkInfo& link);
  void on_passed(const method::LinkInfo& link, SizeTest test);
  void on_failed(const method::LinkInfo& link, SizeTest test);

 private:
  /// Our interface, and the peer's IP address.
  using Path = std::pair<std::string, std::string>;
  struct Suspect {
    Clock::time_point small_until;
    bool has_failed_full_test = false;
    bool was_reported = false;
  };

  Suspect& suspect(const method::LinkInfo& link);

  const Options& options_;
  std::map<Path, Suspect> suspects_;
};

}  // namespace bmi::tcp
