// One try at storing one segment on the servers that the keeper has chosen.
#pragma once

#include <deque>
#include <protocol/stripes.hpp>

#include "connection.hpp"

namespace pfs::client {

/// After a failure it sends nothing more, and still takes bytes and gives back those that it keeps.
class SegmentUpload {
 public:
  /// Where one copy of a column goes.
  struct Target {
    Server server;
    protocol::Placement placement;
    bool is_last_resort = false;  ///< It has failed these bytes before, so there was no other to choose.
  };

  struct Failure {
    Error error;
    std::string server{};   ///< Empty if the fault is no one server's.
    bool is_final = false;  ///< That server has had all its chances.
  };

  enum class Keep : bool { nothing, bytes };

  /// `targets` has the `copies` of one column, and then those of the next.
  SegmentUpload(Connection& connection, rpc::ThreadIndex thread, protocol::SegmentId id, Lease::Hold hold,
                std::uint32_t strip_bytes, std::vector<Target> targets, std::size_t copies, Keep keep);

  [[nodiscard]] protocol::SegmentId id() const { return id_; }
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }
  [[nodiscard]] bool is_sealed() const { return stage_ == Stage::sealed && !failure_; }

  /// Fill its front, which is never empty, and pass the count to advance(). That may wait for the window.
  Result<Bytes> room();
  void advance(std::size_t bytes);
  /// How many more writes its window has room for.
  [[nodiscard]] std::size_t free_window() const;
  [[nodiscard]] std::size_t writes_in_flight() const { return stage_ <= Stage::closed ? sent_.size() : 0; }
  /// Waits for the oldest request in flight.
  void await_oldest();
  /// Sends what is left. No bytes may follow.
  void close();
  /// Moves on towards the seal, as far as the replies so far allow.
  void poll();
  /// Returns once it is sealed, or has failed.
  void wait();

  /// With Keep::bytes, at least one of those from `offset` on.
  [[nodiscard]] ConstBytes kept_bytes(std::uint64_t offset) const;
  /// The keeper has made it part of a file.
  void note_committed() { hold_.end_quietly(); }
  /// Its objects are not wanted, though its bytes may be.
  void let_go() { hold_ = {}; }

 private:
  struct Object {
    Target target;
    std::uint64_t confirmed_blocks = 0;
  };
  struct Column {
    std::vector<Object> objects;
    protocol::Pool::Lease buffer{};  ///< Holds the blocks from `first_block` on, which are still to be sent.
    std::uint64_t first_block = 0;
    std::size_t filled = 0;
    std::uint64_t digest = 0;
    std::vector<rpc::SharedBuffer> kept{};  ///< One for each chunk before `first_block`.
  };

  struct Sent {
    CallPtr call;
    Object* object;
    std::uint64_t blocks;  ///< 0 for a seal.
  };

  [[nodiscard]] CallOptions options_for(const Target& target) const;
  void close_last_block(std::uint16_t index);
  void send(std::uint16_t index);
  void send_seals();

  Connection& connection_;
  rpc::ThreadIndex thread_;
  protocol::SegmentId id_;
  Lease::Hold hold_;
  std::uint32_t strip_bytes_;
  protocol::Stripes stripes_;
  Keep keep_;
  bool has_choice_;          ///< Whether the file system has more servers than a column has copies.
  std::size_t servers_ = 0;  ///< That it goes to.
  std::vector<Column> columns_;
  std::deque<Sent> sent_;
  std::uint64_t bytes_ = 0;
  std::optional<Failure> failure_;
  //   filling  -> closed   close()
  //   closed   -> sealing  every write is confirmed
  //   sealing  -> sealed   every seal is
  enum class Stage { filling, closed, sealing, sealed } stage_ = Stage::filling;
};

}  // namespace pfs::client
