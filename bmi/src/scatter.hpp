// The memory of one operation, addressed by offset into its message.
#pragma once

#include <algorithm>
#include <bmi/method.hpp>
#include <boost/container/static_vector.hpp>
#include <vector>

namespace bmi::core {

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

  /// A send's memory is held as writable too, and is only ever read.
  void assign(ConstBytes bytes) {
    single_ = writable(bytes);
    size_ = bytes.size();
    list_.clear();
  }

  /// Merges pieces that touch, and drops empty ones.
  template <class Piece>
  void assign_list(std::span<const Piece> pieces) {
    assign({});
    for (const ConstBytes piece : pieces) append(writable(piece));
    if (list_.size() == 1) assign(list_.front().bytes);
  }

  /// Frees a long list, so that an idle slot stays small.
  void trim() {
    if (list_.capacity() > method::max_segments) list_ = std::vector<Entry>();
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Calls `visit(Segment)` over the range, in order, while it returns true.
  template <class Visit>
  void walk(std::size_t offset, std::size_t size, Visit visit) const {
    if (size == 0) return;
    if (list_.empty()) {
      visit(Segment{single_.subspan(offset, size), single_});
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
    walk(offset, from.size(), [&](const Segment& segment) {
      std::ranges::copy(from.first(segment.bytes.size()), segment.bytes.begin());
      from = from.subspan(segment.bytes.size());
      return true;
    });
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

  static Bytes writable(ConstBytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }
  void append(Bytes piece);

  Bytes single_;
  std::size_t size_ = 0;
  std::vector<Entry> list_;  ///< Empty if the memory is `single_`.
};

}  // namespace bmi::core
