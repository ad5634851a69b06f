// What the file system may hold, judging by the calls that have been made: its files, and the names that lead to them.
#pragma once

#include <map>
#include <pfs/entry.hpp>
#include <set>

#include "file_model.hpp"

namespace sim {

/// Few, so that the users meet.
inline constexpr std::array<std::string_view, 4> paths{"/a", "/b", "/c", "/d/e"};
inline constexpr std::string_view directory_path = "/d";

/// An index of `paths`.
using Name = std::size_t;
/// Each file carries its number as its owner's id.
using FileNumber = std::uint32_t;
inline constexpr FileNumber no_file = 0;

struct NameChange : Period {
  Name name = 0;
  std::set<FileNumber> files{};  ///< One of which the name gets.
  std::optional<Name> source{};  ///< For a rename or a hard link: it gets what this one has.
  /// For the source of a rename: it stays as it is if this one has the same file.
  std::optional<Name> twin{};
};

/// Bytes of no pattern. They last as long as the program.
[[nodiscard]] ConstBytes random_bytes(World& world, std::size_t count);

class Model {
 public:
  Model();

  Tick tick() { return ++now_; }
  FileNumber add_file(std::vector<std::byte> contents = {});
  FileModel& file(FileNumber number);
  /// An open whose new file is removed before it holds that makes another with the same owner. That gets a number too.
  FileNumber number_of(const pfs::Entry& entry);
  /// The reference stays valid.
  NameChange& add(NameChange change) { return names_.emplace_back(std::move(change)); }

  /// Reports a violation unless `name` may have led to that file at some time in `window`.
  void check_name(Name name, const Window& window, FileNumber number);
  /// Likewise, to any file.
  void check_taken(Name name, const Window& window);
  [[nodiscard]] bool may_have_name(FileNumber number, const Window& window);

 private:
  [[nodiscard]] std::set<FileNumber> known_files_at(Name name, const Window& window) const;
  [[nodiscard]] std::set<FileNumber> files_at(Name name, const Window& window);
  void follow_moves();

  Tick now_ = 2;  ///< The first ticks are for what is there from the start.
  std::deque<FileModel> files_;
  std::deque<NameChange> names_;
  std::map<FileNumber, std::map<pfs::FileId, FileNumber>> opened_by_owner_;
};

[[nodiscard]] inline pfs::Attributes attributes_for(FileNumber number) { return {.mode = 0644, .user = number}; }

}  // namespace sim
