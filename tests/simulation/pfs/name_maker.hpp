// Programs that fill fresh directories through pfs::Inodes, and disturb each other's. They hold the keeper to the
// promise of NewName::is_delegated.
#pragma once

#include <pfs/inodes.hpp>

#include "contender.hpp"

namespace sim {

/// What the name makers of one run have done.
struct FreshDirectories {
  /// Tells the clients apart, also those that follow each other on one host.
  using Maker = std::size_t;

  struct Directory {
    pfs::FileId id;
    Maker maker;
    Instant made_at;
    std::string path;
    std::vector<std::string> names{};  ///< All that its maker has tried to add.
    Instant delegated_until{};
    Instant disturbed_at = Instant::max();  ///< By then another had changed its names, or moved a directory.
  };

  std::deque<Directory> directories;
  std::size_t makers = 0;
  std::size_t names = 0;
  /// Of the makers that are pausing. They are woken for a new directory.
  std::set<rpc::Signal*> idle;
};

class NameMaker : public Contender {
 public:
  using Shared = FreshDirectories;

  NameMaker(Network& network, const Excuses& excuses, Process& process, FreshDirectories& shared)
      : Contender(network, excuses, process), shared_(shared), self_(++shared.makers) {}

  void work_until(Instant end);
  /// For when the faults and the other makers have ended: no delegation is left in the way.
  void check_the_end();

 private:
  using Directory = FreshDirectories::Directory;

  [[nodiscard]] std::string fresh_name() { return fmt::format("n{}", ++shared_.names); }
  template <class Value>
  bool succeeded(const Result<Value>& result, Instant start);
  Result<pfs::NewName> add_name(pfs::FileId directory, const std::string& name);
  static void check_promise(const Directory& directory);

  void fill_new_directory();
  void check_listing(const Directory& directory);
  void change_names_in(Directory& directory);
  void move(Directory& directory);
  void note_disturbance(Directory& directory);

  FreshDirectories& shared_;
  FreshDirectories::Maker self_;
  pfs::Inodes inodes_{client_};
};

}  // namespace sim
