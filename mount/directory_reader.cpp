#include "directory_reader.hpp"

#include <algorithm>
#include <base/fail.hpp>

namespace pfs::mount {
namespace {

/// Of the names that one listing remembers, and of all that all listings hold. Past the latter, each keeps only the
/// places of its last answer.
constexpr std::size_t max_remembered_bytes = std::size_t{8} << 20U;
constexpr std::size_t max_listing_bytes = std::size_t{32} << 20U;
constexpr std::size_t names_per_skip = 4096;

std::size_t cost_of(const std::string& name) { return sizeof(std::string) + name.size(); }

}  // namespace

void DirectoryReader::rewind() {
  names_.clear();
  page_.clear();
  name_bytes_ = first_place_ = place_ = 0;
}

std::optional<Instant> DirectoryReader::asked() const { return page_.empty() ? std::nullopt : std::optional(asked_); }

// A name that has come since its neighbours got their places is left out, as POSIX allows.
Result<void> DirectoryReader::fetch(Inodes& inodes, const std::string& after, std::size_t most) {
  page_.clear();
  asked_ = Clock::now();
  auto page = inodes.list(directory_, after, most);
  TRY(page);
  for (std::string& name : page->damaged) page->entries.push_back({.name = std::move(name)});
  if (!page->damaged.empty()) std::ranges::sort(page->entries, {}, &Entry::name);
  next_ = std::move(page->next);
  page_.reserve(page->entries.size());
  for (Entry& entry : page->entries) {
    entry.storage.layout = {};
    entry.link_target = std::string();
    if (names_.empty() || entry.name > names_.back()) {
      names_.push_back(entry.name);
      name_bytes_ += cost_of(entry.name);
      page_.push_back({std::move(entry), end_place() - 1});
    } else if (const auto known = std::ranges::lower_bound(names_, entry.name); *known == entry.name) {
      page_.push_back({std::move(entry), first_place_ + static_cast<std::uint64_t>(known - names_.begin())});
    }
  }
  return {};
}

// A place that has been forgotten, or never given, is found by counting.
Result<void> DirectoryReader::prepare(Inodes& inodes, std::uint64_t place, std::size_t most) {
  if (first_place_ > 0 && place <= first_place_) rewind();
  place_ = place;
  if (!page_.empty() && place >= page_start_ && (place <= page_.back().place || !next_)) return {};
  page_start_ = place;
  const std::uint64_t from = std::min(place, end_place());
  next_ = from == 0 ? "" : names_[from - 1 - first_place_];
  do {
    TRY(fetch(inodes, *next_, place > end_place() ? names_per_skip : most));
    if (place > end_place()) trim();
  } while (next_ && (page_.empty() || page_.back().place < place));
  return {};
}

void DirectoryReader::give(const std::function<bool(const Entry&, std::uint64_t)>& take) {
  auto item = std::ranges::lower_bound(page_, place_, {}, &Item::place);
  const bool is_at_end = item == page_.end();
  while (item != page_.end() && take(item->entry, item->place + 1)) ++item;
  if (is_at_end || all_bytes_ > max_listing_bytes) {
    const std::uint64_t given_end = item != page_.end() ? item->place : end_place();
    for (; end_place() > given_end && all_bytes_ > max_listing_bytes; names_.pop_back()) {
      name_bytes_ -= cost_of(names_.back());
    }
    page_ = std::vector<Item>();
  }
  trim();
}

void DirectoryReader::trim() {
  const std::size_t most_bytes = all_bytes_ > max_listing_bytes ? 0 : max_remembered_bytes;
  for (; name_bytes_ > most_bytes && names_.size() > 1 && first_place_ + 1 < place_; ++first_place_) {
    name_bytes_ -= cost_of(names_.front());
    names_.pop_front();
  }
  const std::size_t bytes = name_bytes_ + page_.capacity() * (sizeof(Item) + max_name_bytes / 4);
  all_bytes_ += bytes - std::exchange(counted_bytes_, bytes);
}

}  // namespace pfs::mount
