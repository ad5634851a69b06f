// The servers as the keeper finds them: which have joined, which answer, and how much room each has.
#pragma once

#include <pfs/config.hpp>
#include <server/metadata/members.hpp>
#include <server/metadata/namespace.hpp>

namespace pfs::server {

struct Member {
  stored::Member listed{};             ///< Its folder is none until it has joined.
  std::vector<std::string> addresses;  ///< Where the keeper looks for it.
  std::uint64_t announcements = 0;
  bool is_configured = false;

  //   down, refused, given_up  -> joining   it answers, on a folder that is right or replaces the right one
  //   joining                  -> up        it is listed with an id of its present run
  //   joining, up              -> failing   its disk fails, or the namespace cannot list it
  //   any                      -> down      it is silent, unless it has been given up
  //   any                      -> refused   it answers, on another folder
  ServerState state = ServerState::down;
  std::string trouble = "it has not answered since the keeper started";
  rpc::Instant changed_at{};
  bool has_been_asked = false;  ///< The first survey has had its answer, or has failed.
  bool is_confirmed = false;    ///< The history holds all that it remembered, at some time since the start.
  std::optional<protocol::Survey::Reply> survey{};  ///< The last that it answered on the right folder.

  [[nodiscard]] bool answers() const { return state <= ServerState::failing; }
  /// Whether the last survey would let it take data.
  [[nodiscard]] bool takes_data() const;
  [[nodiscard]] std::uint64_t room() const;
};

/// For one thread at a time.
class Roster {
 public:
  using Members = std::map<std::string, Member, std::less<>>;

  /// Borrows `names`.
  explicit Roster(Namespace& names) : names_(names) {}
  /// The servers of the configuration are looked for even if they have not joined.
  Result<void> open(std::span<const ServerConfig> configured);

  Members& members() { return members_; }
  [[nodiscard]] protocol::Members::Reply describe(std::string_view after) const;
  Result<void> announce(const protocol::Contact& server);

  /// Whether each server has had its chance to show that the namespace is stale. No file is served before.
  [[nodiscard]] bool is_open() const { return is_open_; }
  void open_if_all_asked();
  /// Whether a server is about to take data, so that a placement had better wait a moment.
  [[nodiscard]] bool is_settling() const;
  /// Whether one that cannot take data yet may soon: it is joining, or the keeper has only just started.
  [[nodiscard]] bool expects_server() const;
  /// Those that may remember a later history than the namespace has.
  [[nodiscard]] std::vector<std::string> unconfirmed() const;
  /// Whether there are none, and so the garbage from before this epoch may be removed.
  [[nodiscard]] bool is_confirmed() const;

  // What the steward has found.

  void note_failure(Member& member, const Error& error);
  void note_survey(Member& member, protocol::Survey::Reply survey);
  /// Lists a server that is joining, and gives what it must be asked before it can take data.
  std::optional<protocol::Join> admit(const std::string& name, Member& member);

  Result<void> recover();
  Result<void> give_up(const std::string& name);

 private:
  void set_state(Member& member, ServerState state, std::string trouble);
  Result<void> list(const std::string& name, Member& member, const stored::Member& listed, bool has_lost_data);

  Namespace& names_;
  Members members_;
  bool is_whole_ = true;
  bool is_open_ = false;
};

}  // namespace pfs::server
