#include "walk.hpp"

#include <protocol/fail.hpp>

namespace pfs::tool {
namespace {

class Walk {
 public:
  Walk(Client& client, Contents contents, Visitor& visitor) : client_(client), contents_(contents), visitor_(visitor) {}

  Result<void> run(cli::Match top) {
    path_ = top.path();
    TRY(visit(top.parent, top.entry));
    while (!levels_.empty()) TRY(step());
    return {};
  }

 private:
  struct Level {
    cli::Match self;
    Directory directory;
    Listing listing;
    std::size_t path_bytes;
    std::vector<Result<Entry>> page;
    std::size_t next_item = 0;
    std::size_t next_damaged = 0;
  };

  Result<void> visit(const Directory& parent, Entry& entry) {
    const bool is_directory = entry.kind == Kind::directory;
    const auto descend = visitor_.visit(parent, entry, path_);
    TRY(descend);
    if (!is_directory || *descend == Visitor::Descend::no) return {};
    const Directory directory = parent.child(entry);
    Listing listing = client_.list(parent, entry, contents_);
    levels_.push_back({{parent, std::move(entry)}, directory, std::move(listing), path_.size()});
    return {};
  }

  void extend_path(std::string_view name) {
    if (!path_.ends_with('/')) path_ += '/';
    path_ += name;
  }

  Result<void> step() {
    Level& level = levels_.back();
    path_.resize(level.path_bytes);
    if (level.next_item == level.page.size()) return turn_page(level);
    Result<Entry>& item = level.page[level.next_item++];
    if (item) {
      extend_path(item->name);
      return visit(level.directory, *item);
    }
    const std::span damaged = level.listing.damaged_names();
    if (level.next_damaged == damaged.size()) return visitor_.on_failure(item.error(), path_);
    const std::string& name = damaged[level.next_damaged++];
    extend_path(name);
    return visitor_.visit_damaged(level.directory, name, path_);
  }

  Result<void> turn_page(Level& level) {
    auto page = level.listing.next();
    if (page && !page->empty()) {
      level.page = *std::move(page);
      level.next_item = 0;
      level.next_damaged = 0;
      return {};
    }
    auto outcome =
        page ? visitor_.leave(level.self.parent, level.self.entry) : visitor_.on_failure(page.error(), path_);
    levels_.pop_back();
    return outcome;
  }

  Client& client_;
  Contents contents_;
  Visitor& visitor_;
  std::string path_;
  std::deque<Level> levels_;  // A deque, so that a level stays in place while its entry is visited.
};

}  // namespace

Result<void> Visitor::visit_damaged(const Directory& /*parent*/, const std::string& /*name*/, std::string_view path) {
  return on_failure(refusal(Errc::damaged, path), path);
}

Result<void> walk(Client& client, cli::Match top, Contents contents, Visitor& visitor) {
  return Walk(client, contents, visitor).run(std::move(top));
}

}  // namespace pfs::tool
