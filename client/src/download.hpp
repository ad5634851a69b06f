// The bytes that one stretch of a file's map leads to, in order, read ahead from all their servers.
#pragma once

#include <deque>

#include "copy_reader.hpp"

namespace pfs::client {

/// Where a file's bytes were, from `start` up to `end`, when the keeper was asked.
struct MapWindow : protocol::Map::Reply {
  std::uint64_t start = 0;

  [[nodiscard]] bool covers(std::uint64_t offset) const { return offset >= start && offset < end; }
  [[nodiscard]] protocol::Segment& segment(protocol::SegmentId id) {
    return *std::ranges::lower_bound(segments, id, {}, &protocol::Segment::id);
  }
};

/// After an error, only culprit() and the destructor may be called.
class Download {
 public:
  /// Borrows `window`, which has extents and covers `position`. It notes there which copies have moved.
  Download(Connection& connection, MapWindow& window, std::uint64_t position);

  /// Moves on to `position`, if that is among the bytes that have been asked for, or right after them.
  [[nodiscard]] bool skip_to(std::uint64_t position);
  /// The next bytes, checked: at least one, and none from `end` on. They last until the next call. It reads ahead up to
  /// `ahead_end`. Neither is past the window. An error names the server but not the file.
  Result<Reader::Piece> next(std::uint64_t end, std::uint64_t ahead_end);

  /// The server that could not be read. Empty if the bytes lie in the namespace.
  [[nodiscard]] std::string culprit() const;

 private:
  /// One request. For a segment in the namespace, its range is that of the segment's bytes.
  struct Fetch {
    protocol::Segment* segment;
    protocol::ObjectRange range;
    KeeperCall peek{};
    std::optional<CopyRead> read{};
    std::optional<protocol::Read::Reply> reply{};
    std::vector<std::byte> peeked{};
    std::uint32_t checked_blocks = 0;  ///< A bit for each.
    std::size_t spans = 0;             ///< That still need it.

    [[nodiscard]] bool is_inline() const { return segment->columns.empty(); }
    /// What it counts for in the window.
    [[nodiscard]] std::size_t cost() const;
  };

  /// The next bytes of the file that lie side by side in one fetch, or in a hole.
  struct Span {
    std::uint64_t size;
    std::shared_ptr<Fetch> fetch;
    std::uint64_t offset;  ///< In the fetch's object.
  };

  Result<void> plan(std::uint64_t ahead_end);
  Result<void> plan_span(std::uint64_t ahead_end);
  Result<void> send(Fetch& fetch);
  Result<void> send_open();
  Result<void> receive(Fetch& fetch);
  Result<ConstBytes> checked_bytes(Fetch& fetch, std::uint64_t offset);
  void consume(std::uint64_t bytes);

  Connection& connection_;
  Transfers::Ticket transfer_;
  MapWindow& window_;
  CopyChooser chooser_{connection_, transfer_.thread()};
  std::size_t servers_ = 1;  ///< About how many it can read from at once.
  std::uint32_t strip_bytes_ = 0;
  protocol::PieceCursor cursor_;
  std::optional<protocol::Extent> piece_;  ///< The first that ends after `planned_`.
  std::uint64_t position_;
  std::uint64_t planned_;
  std::deque<Span> spans_;                    ///< From `position_` up to `planned_`.
  std::vector<std::shared_ptr<Fetch>> open_;  ///< Not yet sent, since they may still grow.
  std::shared_ptr<Fetch> current_;            ///< That which the last bytes lie in, or which has failed.
  std::size_t in_flight_bytes_ = 0;
};

}  // namespace pfs::client
