// Reading a column from whichever of its copies works.
#pragma once

#include <list>
#include <protocol/repair_messages.hpp>

#include "connection.hpp"

namespace pfs::client {

/// Spreads one thread's reads over the copies. It must outlive them.
class CopyChooser {
 public:
  /// Counts a read against its server while it lives.
  struct Unload {
    void operator()(std::size_t* load) const noexcept { --*load; }
  };
  using Load = std::unique_ptr<std::size_t, Unload>;

  explicit CopyChooser(Connection& connection, rpc::ThreadIndex thread = {})
      : connection_(connection), thread_(thread) {}

  [[nodiscard]] Connection& connection() const { return connection_; }
  [[nodiscard]] rpc::ThreadIndex thread() const { return thread_; }
  /// One of `copies`, which is not empty.
  [[nodiscard]] const protocol::Copy& choose(std::span<const protocol::Copy> copies);
  [[nodiscard]] Load load(const std::string& server);

 private:
  Connection& connection_;
  rpc::ThreadIndex thread_;
  std::map<std::string, std::size_t, std::less<>> loads_;
};

/// One request for a range of a column. It moves on from a copy that is silent, missing or wrong, tells the keeper of
/// the last two, and asks where the copies have gone.
class CopyRead {
 public:
  enum class Purpose : std::uint8_t { read, repair, digest };

  /// Borrows `segment`, and keeps its list of that column's copies up to date. It sends the first request.
  CopyRead(CopyChooser& chooser, protocol::Segment& segment, Purpose purpose, std::uint16_t column,
           std::uint64_t offset, std::uint32_t bytes);

  /// The reply may point into this, until the next call. An error names the server, and is final.
  /// Errc::not_found means that the segment is gone, or that all its copies are.
  Result<protocol::Read::Reply> await_slots();
  Result<protocol::Hash> await_hash();
  /// That block of the last reply fails its checksum, so the next wait goes to another copy.
  void reject(std::uint64_t block);

  /// Of the last reply, or of the error.
  [[nodiscard]] const std::string& server() const { return last_.copy.server; }

 private:
  /// What has come of one copy.
  struct Try {
    //   (none)   -> asked    it is the best of those that have not been tried
    //   asked    -> put_off  it is silent or on another folder, and there are other things to try
    //   put_off  -> asked    nothing else is left, so it gets all of `timeout`
    //   asked    -> failed   anything else
    enum class State : std::uint8_t { asked, put_off, failed };
    protocol::Copy copy;
    State state = State::asked;
    bool is_last_chance = false;
    bool is_hasty = false;  ///< It gives up on silence soon.
    CallPtr call{};
    rpc::RoutePtr route{};
    CopyChooser::Load load{};
    Error error{};
  };

  template <class Message>
  Result<typename Message::Reply> await();
  [[nodiscard]] std::vector<protocol::Copy>& copies() const { return segment_.columns[range_.column]; }
  [[nodiscard]] protocol::ObjectRange range_of(const protocol::Copy& copy) const;
  [[nodiscard]] bool is_asking() const;
  Result<void> ask(Try& attempt);
  bool ask_untried();
  bool ask_put_off();
  Result<void> ask_further();
  [[nodiscard]] rpc::Duration first_patience() const;
  void look_elsewhere();
  Try& wait_for_any();
  Result<void> locate(Need need, protocol::Locate::Finding finding = {}, std::uint32_t generation = 0);
  void note_failure(Try& attempt, Error error);
  void report(const protocol::Copy& copy);
  Error worst_error();

  CopyChooser& chooser_;
  Connection& connection_;
  protocol::Segment& segment_;
  Purpose purpose_;
  protocol::ObjectRange range_;
  std::list<Try> tries_;
  Try last_;
  std::optional<std::uint64_t> rejected_block_;
};

/// The size of the slots in a reply for `range`.
[[nodiscard]] inline std::size_t slots_bytes(const protocol::ObjectRange& range) {
  return range.bytes + range.blocks() * protocol::checksum_bytes;
}

/// Has `server` check all of an object, whatever range `request` has. `pause` is called after each part.
Result<void> verify_object(Caller& caller, const Server& server, protocol::Verify request, Need need,
                           const std::function<void()>& pause = {});

}  // namespace pfs::client
