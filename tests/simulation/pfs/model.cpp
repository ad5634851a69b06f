#include "model.hpp"

#include <fmt/ranges.h>

#include <protocol/blocks.hpp>

namespace sim {

ConstBytes random_bytes(World& world, std::size_t count) {
  static const std::vector<std::uint64_t> words = [] {
    std::vector<std::uint64_t> made(2 * mib / sizeof(std::uint64_t));
    for (std::size_t index = 0; index < made.size(); ++index) made[index] = pfs::protocol::mix(index + 1);
    return made;
  }();
  const ConstBytes all = std::as_bytes(std::span(words));
  return all.subspan(world.below(all.size() - count), count);
}

Model::Model() {
  for (Name name = 0; name < paths.size(); ++name) add({{1, 1, true}, name, {no_file}});
}

FileNumber Model::add_file(std::vector<std::byte> contents) {
  files_.emplace_back(fmt::format("file {}", files_.size() + 1), std::move(contents));
  return static_cast<FileNumber>(files_.size());
}

FileModel& Model::file(FileNumber number) {
  require(number != no_file && number <= files_.size(), "nobody has made a file {}", number);
  return files_[number - 1];
}

FileNumber Model::number_of(const pfs::Entry& entry) {
  const FileNumber owner = entry.attributes.user;
  const bool is_of_a_writer = !file(owner).first_contents().empty();
  if (is_of_a_writer) return owner;
  auto& numbers = opened_by_owner_[owner];
  const auto [known, is_new] = numbers.emplace(entry.id, owner);
  if (!is_new || numbers.size() == 1) return known->second;
  known->second = add_file();
  for (NameChange& change : names_) {
    if (change.files.contains(owner)) change.files.insert(known->second);
  }
  return known->second;
}

std::set<FileNumber> Model::known_files_at(Name name, const Window& window) const {
  std::vector<const NameChange*> changes;
  for (const NameChange& change : names_) {
    if (change.name == name) changes.push_back(&change);
  }
  keep_visible(changes, window);
  std::set<FileNumber> files;
  for (const NameChange* const change : changes) files.insert(change->files.begin(), change->files.end());
  return files;
}

// Renames that overlap in time can pass a file along in any order, so this goes on until it learns nothing new.
void Model::follow_moves() {
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (NameChange& change : names_) {
      if (!change.source || change.is_refused) continue;
      const Window window{change.start, change.end};
      const std::set<FileNumber> twins = change.twin ? known_files_at(*change.twin, window) : std::set<FileNumber>();
      for (const FileNumber number : known_files_at(*change.source, window)) {
        if (number == no_file || (change.twin && !twins.contains(number))) continue;
        has_grown = change.files.insert(number).second || has_grown;
      }
    }
  }
  for (NameChange& change : names_) {
    if (change.end != never) change.source.reset();  // Nothing that starts from now on can bear on it.
  }
}

std::set<FileNumber> Model::files_at(Name name, const Window& window) {
  follow_moves();
  return known_files_at(name, window);
}

void Model::check_name(Name name, const Window& window, FileNumber number) {
  const std::set<FileNumber> files = files_at(name, window);
  require(files.contains(number), "between ticks {} and {}, {} has led to file {}, and not to one of {}", window.start,
          window.end, paths.at(name), number, files);
}

void Model::check_taken(Name name, const Window& window) {
  require(files_at(name, window) != std::set{no_file}, "{} is said to be taken, and is free", paths.at(name));
}

bool Model::may_have_name(FileNumber number, const Window& window) {
  follow_moves();
  for (Name name = 0; name < paths.size(); ++name) {
    if (known_files_at(name, window).contains(number)) return true;
  }
  return false;
}

}  // namespace sim
