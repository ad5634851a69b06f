// The pieces of transfers that one link has under way.
//
// The receiver cuts a message into pieces, and asks for each on a link that has room. The sender
// answers with parts that cover the piece in order. A piece lost with its link is asked for again.
#pragma once

#include <bmi/method.hpp>
#include <boost/container/small_vector.hpp>

#include "bulk/copy_policy.hpp"
#include "bulk/link_group.hpp"
#include "link/link.hpp"
#include "wire/frames.hpp"

namespace bmi::core {

static_assert(method::max_segments == wire::max_segments && Scatter::tiny_bytes >= wire::min_segment_bytes,
              "a peer of this wire version would refuse our segments");

using LocalSegments = boost::container::small_vector<method::LocalSegment, 1>;
using RemoteSegments = boost::container::small_vector<method::RemoteSegment, 1>;
using WireSegments = boost::container::static_vector<wire::Segment, wire::max_segments>;

[[nodiscard]] inline ConstBytes bytes_of(const WireSegments& segments) {
  return std::as_bytes(std::span(segments.data(), segments.size()));
}

struct Piece {
  std::uint32_t id = 0;
  Op* op = nullptr;  ///< Null once the piece can no longer touch the op's memory.
  method::Bulk bulk = method::Bulk::frames;
  Range range{};
  std::size_t covered = 0;                             ///< By parts so far.
  std::uint32_t requests = 0;                          ///< Reads or writes that have not ended.
  bool exposed = false;                                ///< Some part was, so the receiver owes a `released`.
  bool refused = false;                                ///< No more parts follow.
  wire::Outcome refusal = wire::Outcome::not_exposed;  ///< Why, if it is of a get.
  LocalSegments local;                                 ///< Each has a region of its own.
  RemoteSegments remote;

  [[nodiscard]] bool is_answered() const { return refused || covered == range.size; }
};

struct AskedPiece : Piece {
  struct Read {
    std::size_t offset;
    std::size_t size;
    std::size_t segments;  ///< How many of `remote` are this read's.
  };
  boost::container::small_vector<Read, 1> reads;  ///< Not yet started.
  bool spoiled = false;                           ///< Some of its bytes did not land.
  Clock::time_point asked_at;
  RateMeter::Mark mark;

  [[nodiscard]] bool is_done() const { return is_answered() && reads.empty() && requests == 0; }
};

struct ServedPiece : Piece {
  std::size_t copy_to = 0;  ///< Up to here it goes in data frames.
  bool released = false;
};

struct LinkPieces {
  Link* link = nullptr;
  std::shared_ptr<LinkGroup> group;
  std::vector<AskedPiece> asked;
  std::size_t asked_bytes = 0;  ///< The sum of `asked`.
  std::vector<ServedPiece> served;
  CopyPolicy copy_policy;
  std::uint32_t next_id = 0;
  bool copying_logged = false;

  [[nodiscard]] bool empty() const { return asked.empty() && served.empty(); }
};

template <class P>
[[nodiscard]] P* find_piece(std::vector<P>& pieces, std::uint32_t id) {
  const auto found = std::ranges::find(pieces, id, &Piece::id);
  return found == pieces.end() ? nullptr : &*found;
}

// A request's id is its piece's, and says which list that is in.
inline constexpr std::uint64_t write_request_bit = std::uint64_t{1} << 32U;

/// Pins every segment of `run` and adds it to `piece.local`, or pins none. Returns what the peer
/// must be told of them.
[[nodiscard]] std::optional<WireSegments> pin_run(const Runtime& runtime, LinkPieces& pieces, Piece& piece,
                                                  const Scatter::Run& run, method::Access access);
void unpin_all(Link& link, Piece& piece);
/// Lets go of the op's memory, if the link can promise that nothing more will touch it.
void try_detach(Link& link, Piece& piece, bool peer_has_key);

/// Adds the Segments in `bytes` to `segments`. False unless they are valid and hold `size` bytes.
[[nodiscard]] bool parse_segments(ConstBytes bytes, std::size_t size, RemoteSegments& segments);
[[nodiscard]] LocalSegments slice(const LocalSegments& segments, std::size_t offset, std::size_t size);
[[nodiscard]] RemoteSegments slice(const RemoteSegments& segments, std::size_t offset, std::size_t size);

}  // namespace bmi::core
