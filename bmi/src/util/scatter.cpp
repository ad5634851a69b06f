#include "util/scatter.hpp"

namespace bmi::core {

void Scatter::append(Bytes piece) {
  if (piece.empty()) return;
  size_ += piece.size();
  if (!list_.empty() && list_.back().bytes.data() + list_.back().bytes.size() == piece.data()) {
    list_.back() = {{list_.back().bytes.data(), list_.back().bytes.size() + piece.size()}, size_};
  } else {
    list_.push_back({piece, size_});
  }
}

void Scatter::store_in_list(std::size_t offset, ConstBytes from) const {
  walk(offset, from.size(), [&](const Segment& segment) {
    base::copy_bytes(segment.bytes.data(), from.first(segment.bytes.size()));
    from = from.subspan(segment.bytes.size());
    return true;
  });
}

// A long list is freed, so that an idle slot stays small.
void Scatter::clear() {
  list_.clear();
  if (list_.capacity() > method::max_segments) list_.shrink_to_fit();
}

ConstBytes Scatter::gather(std::size_t offset, std::size_t size, std::vector<std::byte>& scratch) const {
  ConstBytes whole;
  scratch.clear();
  walk(offset, size, [&](const Segment& segment) {
    if (segment.bytes.size() == size) {
      whole = segment.bytes;
    } else {
      scratch.insert(scratch.end(), segment.bytes.begin(), segment.bytes.end());
      whole = scratch;
    }
    return true;
  });
  return whole;
}

Scatter::Run Scatter::cut(std::size_t offset, std::size_t size) const {
  Run run;
  walk(offset, size, [&](const Segment& segment) {
    const bool tiny = segment.buffer.size() < tiny_bytes;
    if (run.size > 0 && tiny != run.segments.empty()) return false;
    if (!tiny) run.segments.push_back(segment);
    run.size += segment.bytes.size();
    return run.segments.size() < method::max_segments;
  });
  return run;
}

}  // namespace bmi::core
