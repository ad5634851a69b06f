#include "extent_map.hpp"

namespace pfs::server {
namespace {

using protocol::Extent;
using protocol::Extents;

constexpr std::uint64_t last_end = UINT64_MAX;
/// So many fit one of LMDB's pages.
constexpr std::size_t page_extents = 72;
/// Where many writers interleave, each has an extent on both sides of any cut. Such a page stays whole, in rows of this
/// many, and holds up to four extents for each writer.
constexpr std::size_t row_extents = 4 * page_extents;
/// An extent of so few pieces does not keep a page whole. Random writes make many such by chance, each of which spans
/// much of the file, and cuts can turn it into no more extents than it has pieces.
constexpr std::uint32_t few_pieces = 3;
constexpr std::size_t max_page_extents = std::size_t{1} << 18U;

std::optional<Extents> extents_in(const Record& record) {
  const auto page = stored::parse<stored::MapPage>(record);
  if (!page) return std::nullopt;
  Extents extents;
  extents.reserve(page->extents.size());
  for (const stored::Extent& one : page->extents) {
    extents.push_back({one.offset, one.length, one.segment, one.source, one.count, one.stride, one.source_stride});
    if (!protocol::is_well_formed(extents.back())) return std::nullopt;
  }
  return extents;
}

stored::MapPage page_of(std::span<const Extent> extents) {
  stored::MapPage page;
  page.extents.reserve(extents.size());
  for (const Extent& one : extents) {
    page.extents.push_back({one.offset, one.length, one.segment, one.source, one.count, one.stride, one.source_stride});
  }
  return page;
}

/// Sorts them, and joins those that continue one another with no gap, as the parts of one do where two pages have met.
void tidy(Extents& extents) {
  std::ranges::sort(extents, {}, &Extent::offset);
  Extents joined;
  joined.reserve(extents.size());
  for (const Extent& next : extents) {
    const bool adjoins = !joined.empty() && joined.back().count == 1 && joined.back().end() == next.offset &&
                         joined.back().source_end() == next.source;
    if (!adjoins || !protocol::extend(joined.back(), next)) joined.push_back(next);
  }
  extents = std::move(joined);
}

Extents clipped(const Extents& extents, std::uint64_t first, std::uint64_t end) {
  Extents parts;
  for (const Extent& extent : extents) protocol::clip(extent, first, end, parts);
  return parts;
}

}  // namespace

ExtentMap::Pages::iterator ExtentMap::page_at(std::uint64_t offset) {
  auto cached = pages_.upper_bound(offset);
  if (cached != pages_.end() && cached->second.known_start <= offset) return cached;
  std::uint64_t end = last_end;
  Page page{offset};
  const auto take = [&](std::string_view key, const Record& record) {
    const auto its_end = number_in<std::uint64_t>(key.substr(sizeof file_));
    if (page.stored_rows > 0 && its_end != end) return false;
    const auto extents = extents_in(record);
    is_damaged_ = is_damaged_ || !extents;
    if (!extents) return false;
    end = its_end;
    ++page.stored_rows;
    page.extents.insert(page.extents.end(), extents->begin(), extents->end());
    return extents->size() == row_extents;
  };
  const auto coverage = records_.scan(Table::map_pages, key_of(file_), key_of(offset + 1), take);
  is_damaged_ = is_damaged_ || coverage == Records::Coverage::has_gap;
  page.stored_extents = page.extents.size();
  for (const Extent& extent : page.extents) page.used_end = std::max(page.used_end, extent.end());
  cached = pages_.try_emplace(end, std::move(page)).first;
  cached->second.known_start = offset;
  return cached;
}

template <class Visit>
void ExtentMap::for_each_page(const Extent& extent, const Visit& visit) {
  Extents parts;
  for (std::uint64_t position = extent.offset; position < extent.end() && !is_damaged_;) {
    position = std::max(position, extent.piece(extent.first_piece_past(position)).offset);
    auto& [end, page] = *page_at(position);
    parts.clear();
    protocol::clip(extent, position, end, parts);
    visit(page, parts);
    position = end;
  }
}

// ---- Reading ----

std::uint64_t ExtentMap::read(std::uint64_t first, std::uint64_t end, std::size_t enough, Extents& extents) {
  while (first < end && extents.size() < enough && !is_damaged_) {
    const auto& [page_end, page] = *page_at(first);
    for (const Extent& extent : page.extents) protocol::clip(extent, first, end, extents);
    first = std::min(page_end, end);
  }
  return first;
}

Extents ExtentMap::overlapping(const Extent& extent) {
  Extents found;
  for_each_page(extent, [&](const Page& page, const Extents& /*parts*/) {
    std::ranges::copy_if(page.extents, std::back_inserter(found),
                         [&](const Extent& old) { return protocol::overlap(old, extent); });
  });
  return found;
}

// ---- Changing ----

void ExtentMap::cut_out(Page& page, const Extent& cover) {
  if (cover.offset >= page.used_end) return;
  Extents left;
  std::erase_if(page.extents, [&](const Extent& old) {
    if (!protocol::overlap(old, cover)) return false;
    const std::size_t before = left.size();
    protocol::subtract(old, cover, left);
    live_changes_[old.segment] -=
        static_cast<std::int64_t>(old.bytes() - protocol::bytes_in(std::span(left).subspan(before)));
    page.is_dirty = true;
    return true;
  });
  page.extents.insert(page.extents.end(), left.begin(), left.end());
}

void ExtentMap::put(const Extent& extent) {
  live_changes_[extent.segment] += static_cast<std::int64_t>(extent.bytes());
  for_each_page(extent, [&](Page& page, const Extents& parts) {
    for (const Extent& part : parts) {
      cut_out(page, part);
      page.extents.push_back(part);
      page.used_end = std::max(page.used_end, part.end());
    }
    page.is_dirty = true;
  });
}

void ExtentMap::clear(std::uint64_t first, std::uint64_t end) {
  if (first >= end) return;
  for_each_page({first, end - first}, [&](Page& page, const Extents& parts) {
    cut_out(page, parts.front());
    if (page.extents.empty()) page.extents.shrink_to_fit();
  });
}

bool ExtentMap::is_overfull() const {
  return std::ranges::any_of(pages_, [](const auto& each) {
    return each.second.extents.size() > std::max(max_page_extents, each.second.stored_extents);
  });
}

std::string ExtentMap::row_key(std::uint64_t end, std::size_t row) const {
  return key_of(file_) + key_of(end) + (row > 0 ? key_of(row) : "");
}

void ExtentMap::erase_rows(std::uint64_t end, std::size_t first, std::size_t count) {
  for (std::size_t row = first; row < count; ++row) records_.erase(Table::map_pages, row_key(end, row));
}

// Gives how many extents it has written, which grows with each cut.
std::size_t ExtentMap::write(std::uint64_t end, Extents extents, std::size_t stored_rows) {
  Extents sorted = extents;
  tidy(sorted);
  if (sorted.size() > page_extents) {
    const std::uint64_t middle = sorted[sorted.size() / 2].offset;
    const auto is_costly_to_cut = [&](const Extent& one) {
      return one.count > few_pieces && one.offset < middle && one.end() > middle;
    };
    if (std::cmp_less_equal(std::ranges::count_if(sorted, is_costly_to_cut), sorted.size() / 4)) {
      Extents before = clipped(sorted, 0, middle);
      Extents after = clipped(sorted, middle, last_end);
      extents = sorted = Extents();
      return write(middle, std::move(before), 0) + write(end, std::move(after), stored_rows);
    }
  }
  // A long page keeps its order, so that a further writer changes only its last row.
  if (sorted.size() <= row_extents) extents = std::move(sorted);
  std::size_t rows = 0;
  for (std::span rest = extents; !rest.empty(); ++rows) {
    const auto part = rest.first(std::min(rest.size(), row_extents));
    const std::vector<std::byte> value = protocol::encode(page_of(part));
    const std::string key = row_key(end, rows);
    if (stored_rows <= 1 || records_.get(Table::map_pages, key).value != protocol::text_of(value)) {
      records_.put(Table::map_pages, key, protocol::text_of(value));
    }
    rest = rest.subspan(part.size());
  }
  erase_rows(end, rows, stored_rows);
  return extents.size();
}

std::int64_t ExtentMap::save() {
  std::int64_t change = 0;
  for (auto next = pages_.begin(); next != pages_.end();) {
    auto& [end, page] = *next++;
    if (!page.is_dirty) continue;
    change -= static_cast<std::int64_t>(page.stored_extents);
    const bool joins_next = next != pages_.end() && next->second.is_dirty && next->second.known_start <= end &&
                            page.extents.size() + next->second.extents.size() <= page_extents;
    if (joins_next) {
      Extents& following = next->second.extents;
      following.insert(following.end(), page.extents.begin(), page.extents.end());
      tidy(following);
    }
    if (!joins_next && !page.extents.empty()) {
      change += static_cast<std::int64_t>(write(end, std::move(page.extents), page.stored_rows));
    } else {
      erase_rows(end, 0, page.stored_rows);
    }
  }
  pages_.clear();
  return change;
}

void ExtentMap::put_aside(Records& records, FileId file, std::span<const Extent> extents) {
  for (std::size_t first = 0; first < extents.size(); first += page_extents) {
    const auto part = extents.subspan(first, std::min(page_extents, extents.size() - first));
    stored::save(records, Table::map_pages, key_of(file) + key_of(first), page_of(part));
  }
}

std::optional<Extents> ExtentMap::take_page(Records& records, FileId file) {
  std::string taken;
  std::optional<Extents> extents;
  records.scan(Table::map_pages, key_of(file), "", [&](std::string_view key, const Record& record) {
    taken = key;
    extents = extents_in(record).value_or(Extents());
    return false;
  });
  if (extents) records.erase(Table::map_pages, taken);
  return extents;
}

}  // namespace pfs::server
