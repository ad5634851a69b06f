#include "glob.hpp"

#include <fnmatch.h>

#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

#include "operand.hpp"

namespace pfs::cli {
namespace {

bool is_absence(const Error& error) {
  return error.code == Errc::not_found || error.code == Errc::not_directory || error.code == Errc::changed;
}

}  // namespace

bool has_wildcard(std::string_view path) { return path.find_first_of("*?[") != std::string_view::npos; }

Result<void> Glob::start() {
  const auto clean = protocol::normalise(pattern_);
  names_.emplace_back();
  TRY(clean);
  names_.clear();
  const std::size_t first = clean->rfind('/', clean->find_first_of("*?[\\"));
  for (std::string_view rest = std::string_view(*clean).substr(first); !rest.empty();) {
    rest.remove_prefix(1 + names_.emplace_back(rest.substr(1, rest.find('/', 1) - 1)).size());
  }
  // It is entered as a link would be, by its path.
  return enter(Directory::root(), {.name = clean->substr(0, first), .kind = Kind::link});
}

Result<void> Glob::enter(const Directory& parent, const Entry& entry) {
  if (entry.kind == Kind::directory) levels_.push_back({parent.child(entry), client_.list(parent, entry)});
  if (entry.kind == Kind::link) {
    const auto target = find_entry(client_, parent.path_of(entry.name), true);
    if (!target) return is_absence(target.error()) ? Result<void>() : target.error();
    const Directory directory(target->name, target->id);
    if (target->kind == Kind::directory) levels_.push_back({directory, client_.list(directory)});
  }
  return {};
}

Result<void> Glob::read_page() {
  Level& level = levels_.back();
  auto page = level.listing.next();
  if (!page || page->empty()) {
    levels_.pop_back();
    return page || is_absence(page.error()) ? Result<void>() : page.error();
  }
  const std::string& pattern = names_[levels_.size() - 1];
  const auto fits = [&](const std::string& name) { return fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) == 0; };
  std::span damaged = level.listing.damaged_names();
  for (Result<Entry>& item : *page) {
    const bool is_lost = !item && damaged.empty();  // It may have had any name.
    const bool matches = is_lost || fits(item ? item->name : damaged.front());
    if (!item && !is_lost) damaged = damaged.subspan(1);
    if (matches) level.matches.push_back(std::move(item));
  }
  return {};
}

Result<std::optional<Match>> Glob::next() {
  if (names_.empty()) TRY(start());
  while (!levels_.empty()) {
    Level& level = levels_.back();
    if (level.matches.empty()) {
      TRY(read_page());
      continue;
    }
    Result<Entry> item = std::move(level.matches.front());
    level.matches.pop_front();
    TRY(item);
    Match match{level.directory, *std::move(item)};
    if (levels_.size() < names_.size()) {
      TRY(enter(match.parent, match.entry));
    } else if (match.entry.kind == Kind::directory || match.entry.kind == Kind::link || !pattern_.ends_with('/')) {
      return {std::move(match)};
    }
  }
  return {std::nullopt};
}

}  // namespace pfs::cli
