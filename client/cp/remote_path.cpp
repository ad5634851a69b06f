#include "remote_path.hpp"

#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::cp {
namespace {

/// A request asks for each step by its whole path, so that costs their count squared.
constexpr std::size_t most_steps_per_request = 16;

bool is_root(const RemotePath& path) { return path.last().directory.id() == Directory::root().id(); }

class PathWalk {
 public:
  PathWalk(Client& client, RemotePath start, std::string_view path, bool follow)
      : client_(client), at_(std::move(start)), shown_(at_.last().directory.path_of(path)), follows_last_(follow) {
    push(path);
  }

  Result<RemotePlace> run() {
    while (!names_.empty()) {
      if (names_.back() == "..") {
        TRY(go_up());
      } else if (names_.back() == ".") {
        names_.pop_back();
      } else {
        auto end = go_down();
        TRY(end);
        if (*end) return RemotePlace{at_, **std::move(end)};
      }
    }
    if (!is_root(at_)) {
      if (at_.without_last().is_empty()) return refusal(Errc::changed, at_.last().directory.path());
      return RemotePlace{at_, at_.last().entry};
    }
    auto root = client_.stat("/");
    TRY(root);
    return RemotePlace{Chain<RemoteStep>().with({Directory::root(), *root}), *root};
  }

 private:
  /// Puts the names of `path` ahead of those that are left.
  void push(std::string_view path) {
    if (path.starts_with('/')) at_ = path_to_root();
    if (path.ends_with('/')) names_.emplace_back(".");
    while (!path.empty()) {
      const std::size_t start = path.rfind('/') + 1;
      if (start < path.size()) names_.emplace_back(path.substr(start));
      path = path.substr(0, start == 0 ? 0 : start - 1);
    }
  }

  Result<void> go_up() {
    names_.pop_back();
    if (is_root(at_)) return {};
    if (at_.without_last().is_empty()) return refusal(Errc::changed, at_.last().directory.path());
    at_ = at_.without_last();
    return {};
  }

  /// Takes as many names as one request can. Returns the last entry, if it has come to one that is no directory.
  Result<std::optional<Entry>> go_down() {
    std::vector<std::string> paths;
    for (auto name = names_.rbegin(); name != names_.rend() && paths.size() < most_steps_per_request; ++name) {
      if (*name == "." || *name == "..") break;
      paths.push_back(paths.empty() ? *name : paths.back() + "/" + *name);
    }
    for (Result<Entry>& entry : client_.stat(at_.last().directory, paths)) {
      names_.pop_back();
      if (!entry) return entry.error().code == Errc::not_found ? refusal(Errc::not_found, shown_) : entry.error();
      if (entry->kind == Kind::directory) {
        at_ = at_.with({at_.last().directory.child(*entry), *entry});
      } else if (entry->kind == Kind::link && (follows_last_ || !names_.empty())) {
        ++links_;
        if (links_ > protocol::max_links_followed) {
          return fail(Errc::loop, "pfs:{}: too many levels of symbolic links", shown_);
        }
        push(entry->link_target);
        break;
      } else if (names_.empty()) {
        return std::optional(*std::move(entry));
      } else {
        return refusal(Errc::not_directory, shown_);
      }
    }
    return std::optional<Entry>();
  }

  Client& client_;
  RemotePath at_;
  std::string shown_;
  bool follows_last_;
  std::vector<std::string> names_;  ///< That are left, last first.
  int links_ = 0;
};

}  // namespace

RemotePath path_to_root() { return RemotePath().with({Directory::root(), {.kind = Kind::directory}}); }

Result<RemotePlace> look_up(Client& client, const RemotePath& start, std::string_view path, bool follow) {
  return PathWalk(client, start, path, follow).run();
}

}  // namespace pfs::cp
