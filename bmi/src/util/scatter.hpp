// The memory of one operation, addressed by offset into its message.
#pragma once

#include <algorithm>
#include <base/bytes.hpp>
#include <bmi/method.hpp>
#include <boost/container/static_vector.hpp>
#include <vector>

namespace bmi::core {

/// Of bytes, or of a list of them. It may be short of the truth once it is past max_message_bytes.
template <class Piece>
[[nodiscard]] std::size_t total_size(std::span<Piece> memory) {
  if constexpr (sizeof(Piece) == 1) {
    return memory.size();
  } else {
    std::size_t total = 0;
    for (const auto& piece : memory) total += std::min(piece.size(), max_message_bytes + 1);
    return total;
  }
}

class Scatter {
 public:
  /// Below this, copying a segment costs less than pinning it and giving it a scatter entry.
  static constexpr std::size_t tiny_bytes = 1024;

  struct Segment {
    Bytes bytes;
    Bytes buffer;  ///< The whole contiguous stretch that `bytes` lies in.
  };

  /// As much as can move in one way: tiny segments to copy, or others for one read or write.
  struct Run {
    std::size_t size = 0;
    boost::container::static_vector<Segment, method::max_segments> segments;  ///< Empty if tiny.
  };

  /// A send's memory is held as writable too, and is only ever read. Call clear() between two.
  void assign(ConstBytes bytes) {
    start_ = const_cast<std::byte*>(bytes.data());
    size_ = bytes.size();
  }

  /// Merges pieces that touch, and drops empty ones.
  template <class Piece>
  void assign_list(std::span<const Piece> pieces) {
    if (pieces.size() == 1) return assign(pieces.front());
    assign({});
    for (const ConstBytes piece : pieces) append({const_cast<std::byte*>(piece.data()), piece.size()});
    if (list_.size() != 1) return;
    assign(list_.front().bytes);
    list_.clear();
  }

  void clear();

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Calls `visit(Segment)` over the range, in order, while it returns true.
  template <class Visit>
  void walk(std::size_t offset, std::size_t size, Visit visit) const {
    if (size == 0) return;
    if (list_.empty()) {
      visit(Segment{{start_ + offset, size}, {start_, size_}});
      return;
    }
    for (auto entry = std::ranges::upper_bound(list_, offset, {}, &Entry::end); size > 0; ++entry) {
      const Bytes rest = entry->bytes.last(entry->end - offset);
      const Bytes part = rest.first(std::min(size, rest.size()));
      if (!visit(Segment{part, entry->bytes})) return;
      offset += part.size();
      size -= part.size();
    }
  }

  void store(std::size_t offset, ConstBytes from) const {
    if (!list_.empty()) return store_in_list(offset, from);
    base::copy_bytes(start_ + offset, from);
  }

  /// Only if it is known to be contiguous.
  [[nodiscard]] std::byte* start() const { return start_; }

  /// All of it, if it is contiguous.
  [[nodiscard]] std::optional<ConstBytes> whole() const {
    return list_.empty() ? std::optional(ConstBytes(start_, size_)) : std::nullopt;
  }

  /// The range as one span: in place if it is contiguous, otherwise packed into `scratch`.
  [[nodiscard]] ConstBytes gather(std::size_t offset, std::size_t size, std::vector<std::byte>& scratch) const;

  /// The run that starts at `offset`, of at most `size` bytes.
  [[nodiscard]] Run cut(std::size_t offset, std::size_t size) const;

 private:
  struct Entry {
    Bytes bytes;
    std::size_t end;
  };

  void append(Bytes piece);
  [[gnu::noinline]] void store_in_list(std::size_t offset, ConstBytes from) const;

  std::byte* start_ = nullptr;
  std::size_t size_ = 0;
  std::vector<Entry> list_;  ///< Empty if the memory is contiguous, from `start_`.
};

}  // namespace bmi::core
