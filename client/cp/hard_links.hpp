// Under -a, gives a copy all the names that its source has.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "file_copier.hpp"

namespace pfs::cp {

/// The first name of a file is copied, and each later one is linked to that copy, once that is known to be in place.
/// A name that cannot be linked is copied, and is the first from then on. For one caller. The tally hears what fails.
class HardLinks {
 public:
  /// Of a file or a symbolic link.
  struct Name {
    Task task;
    FolderPtr to;  ///< In a dry run, null if it does not exist.
    std::string name;
    ShownPath path;  ///< From the top.
    std::optional<Item> old;
  };

  /// All copies lie below `top`.
  HardLinks(FolderPtr top, const Rules& rules, FileCopier& files, Sides& sides, Tally& tally)
      : top_(std::move(top)), rules_(rules), files_(files), sides_(sides), tally_(tally) {}

  /// Whether it has to go through copy().
  [[nodiscard]] bool concerns(const Item& source, const Item* old) const;
  void copy(Name name);
  /// Afterwards no name waits here. The last may still be with the FileCopier, or with their side.
  void finish();
  /// For when other sources may replace the copies so far.
  void forget();

 private:
  /// What tells a file from a later version, and from a later file that has its inode number.
  struct Stamp {
    std::uint64_t size = 0;
    std::uint64_t version = 0;
    Time modified;
    Time status_changed;

    friend bool operator==(const Stamp&, const Stamp&) = default;
  };

  /// What a look at the first name has shown, once its copy was over.
  enum class Proof : std::uint8_t { none, asked_for, good, bad };

  struct First {
    Stamp stamp;
    ShownPath path;
    /// Of the file that had its name. Once the proof is good, of the copy.
    std::optional<Identity> found;
    std::uint64_t round = 0;
    std::uint32_t names_left = 0;  ///< That the source has, and the walk has yet to meet.
    std::uint32_t links = 0;       ///< That `found` has.
    Proof proof = Proof::none;
    FileCopier::Report report;
  };

  struct Waiting {
    Name name;
    std::shared_ptr<First> first;
  };

  [[nodiscard]] static Stamp stamp_of(const Item& source);
  void place(Name name);
  void copy_alone(Name name, Verdict verdict, std::shared_ptr<FileCopier::Report> report = nullptr);
  void copy_first(Name name, Verdict verdict, std::uint32_t names_left);
  [[nodiscard]] bool takes_old(const Name& name);
  void prove_awaited();
  Result<bool> link(First& first, const Name& name);
  [[nodiscard]] std::string shown(const Name& name) const { return top_->shown(name.path.text()); }

  FolderPtr top_;
  const Rules& rules_;
  FileCopier& files_;
  Sides& sides_;
  Tally& tally_;
  std::map<Identity, std::shared_ptr<First>> firsts_;  ///< By their sources.
  /// From each old file with several names that may be kept, to the source that it is kept for. Both are hashed.
  boost::unordered_flat_map<std::size_t, std::size_t> takers_;
  std::vector<Waiting> waiting_;
  std::size_t waiting_folders_ = 0;
  std::uint64_t round_ = 0;  ///< The copies of earlier rounds are in place, or have failed.
};

}  // namespace pfs::cp
