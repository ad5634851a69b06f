// Lists directories before the walk comes to them, so that it need not wait for that.
#pragma once

#include <future>

#include "crew.hpp"
#include "sources.hpp"

namespace pfs::cp {

/// The start of a source directory, and of its copy.
struct Preview {
  Item source;  ///< As it was opened.
  FolderPtr from;
  Result<TaskPage> page;
  std::optional<Identity> target;
  /// What has the names of the page's tasks in `target`. Empty if that is not known of all of them.
  std::vector<Result<Item>> olds;
};

/// It only reads, and reports nothing. For one caller. Each `path` is for Rules::excludes().
class ReadAhead {
 public:
  explicit ReadAhead(const Rules& rules) : rules_(rules) {}

  /// `copy` is in `to`, if there is one. Gives nothing if the source cannot be opened.
  std::future<std::optional<Preview>> preview(Task directory, FolderPtr to, std::optional<Item> copy, std::string path,
                                              Contents contents);
  /// Nobody else may list `from` until the page has come.
  std::future<Result<TaskPage>> next_page(FolderPtr from, std::string path, Contents contents);
  /// Returns once it holds no folder.
  void wait() { crew_.wait(); }

 private:
  template <class Work>
  auto start(Work work);

  static constexpr std::size_t listings_at_once = 4;

  const Rules& rules_;
  Crew crew_{listings_at_once};
};

}  // namespace pfs::cp
