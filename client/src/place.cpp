#include "place.hpp"

#include <protocol/rules.hpp>

namespace pfs {
namespace {

/// What is kept of each end of a path that is too long. Whole paths would cost a deep walk its depth squared.
constexpr std::size_t kept_path_bytes = 200;

}  // namespace

Directory::State::State(std::string shown, FileId known, bool is_cut)
    : path(std::move(shown)), is_abbreviated(is_cut || path.size() > max_path_bytes), id(known) {
  if (!is_abbreviated || path.size() <= 3 * kept_path_bytes) return;
  path = fmt::format("{}...{}", path.substr(0, kept_path_bytes), path.substr(path.size() - kept_path_bytes));
}

Directory::Directory(std::shared_ptr<State> state) : state_(std::move(state)) {}
Directory::Directory(std::string path, FileId id) : state_(std::make_shared<State>(std::move(path), id, false)) {}

Directory Directory::root() {
  // It is not owned, so that it needs no memory and its copies share no counter.
  static State state("/", protocol::root_id, false);
  return Directory(std::shared_ptr<State>(std::shared_ptr<void>(), &state));
}

Directory Directory::child(const Entry& entry) const { return client::subdirectory(*this, entry.name, entry.id); }

const std::string& Directory::path() const { return state_->path; }

std::string Directory::path_of(std::string_view name) const {
  if (name.starts_with('/')) name.remove_prefix(1);
  return name.empty() ? path() : protocol::join(path(), name);
}

std::optional<FileId> Directory::id() const {
  const FileId id = state_->id;
  return id == FileId{} ? std::nullopt : std::optional(id);
}

Directory client::subdirectory(const Directory& parent, std::string_view name, FileId id) {
  return Directory(std::make_shared<Directory::State>(parent.path_of(name), id, parent.state().is_abbreviated));
}

Result<client::Place> client::place_in(const Directory& directory, std::string_view name) {
  if (protocol::is_name(name)) return Place{directory, "/" + std::string(name)};
  auto path = protocol::normalise(name);
  TRY(path);
  const bool leads_down = *path != "/" && (*path == name || std::string_view(*path).substr(1) == name);
  if (leads_down || directory.id() == protocol::root_id) return Place{directory, *std::move(path)};
  return fail(Errc::invalid_argument, "pfs:{}: \"{}\" is not a name in it", directory.path(), name);
}

}  // namespace pfs
