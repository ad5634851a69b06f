#include "plan.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <base/text.hpp>
#include <protocol/rules.hpp>

#include "local_io.hpp"

namespace pfs::cp {
namespace {

using cli::Operand;

/// The descriptor that a destination stands for. It is written to, even if it is open on a regular file.
std::optional<int> descriptor_of(const Operand& operand) {
  const std::string& path = operand.path;
  if (operand.form == Operand::Form::remote) return std::nullopt;
  if (operand.form == Operand::Form::stream || path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  const auto [directory, name] = split_path(path);
  return directory == "/dev/fd/" || directory == "/proc/self/fd/" ? base::whole_number<int>(name) : std::nullopt;
}

/// A path whose last name is no link. It stays relative, as a directory above may be closed to this user.
Result<std::string> follow_last_name(Folder& root, std::string path) {
  for (int links = 0; links <= protocol::max_links_followed; ++links) {
    const auto item = root.find(path, false);
    TRY(item);
    if (item->kind != Kind::link) return path;
    const std::string& target = item->link_target;
    path = target.starts_with('/') ? target : protocol::join(split_path(path).first, target);
  }
  return fail(Errc::loop, "{}: too many levels of symbolic links", root.shown(path));
}

class Planner {
 public:
  Planner(const Rules& rules, Sides& sides, Tally& tally)
      : rules_(rules), sides_(sides), tally_(tally), plan_{Sources(rules)} {}

  Result<std::optional<Plan>> make(std::span<const std::string> operands) {
    for (const std::string& source : operands.first(operands.size() - 1)) {
      const auto added = plan_.sources.add(cli::parse_operand(source), sides_);
      if (!added) tally_.fail(added.error());
      TRY(tally_.may_go_on());
    }
    if (plan_.sources.count() == 0) return std::optional<Plan>();
    if (operands.size() == 2 && plan_.sources.count() == 1) {
      auto page = Sources::Cursor(plan_.sources).next_page();
      TRY(page);
      if ((*page)->empty()) return std::optional<Plan>();
      TRY((*page)->front());
      plan_.only = *std::move((*page)->front());
    }
    const Operand destination = cli::parse_operand(operands.back());
    const auto descriptor = descriptor_of(destination);
    TRY(descriptor ? aim_at_stream(destination.path, descriptor) : aim(destination));
    return std::optional(std::move(plan_));
  }

 private:
  Result<void> aim_at_stream(const std::string& path, std::optional<int> descriptor = std::nullopt) {
    plan_.stream_name = path.empty() ? "standard output" : path;
    if (rules_.dry_run) return {};
    plan_.stream =
        base::Descriptor(descriptor ? dup(*descriptor) : open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
    if (!plan_.stream) return local_error("open", ShownPath(plan_.stream_name));
    if ((fcntl(plan_.stream.get(), F_GETFL) & O_ACCMODE) != O_RDONLY) return {};
    errno = EBADF;  // The end of a pipe that reads would never have room.
    return local_error("write", ShownPath(plan_.stream_name));
  }

  Result<void> aim(const Operand& destination) {
    const auto root = sides_.root_of(destination);
    TRY(root);
    const std::string& path = destination.path;
    auto found = (*root)->find(path, true);
    const bool is_replaceable = !found && found.error().code == Errc::damaged && plan_.only;
    if (!found && found.error().code != Errc::not_found && !is_replaceable) return found.error();
    if (rules_.onto_destination && !plan_.only) {
      return fail(Errc::invalid_argument, "{} takes only one source", rules_.sync ? "--sync" : "-T");
    }
    const bool is_one_directory = plan_.only && plan_.only->item.kind == Kind::directory;
    if (found && found->kind == Kind::directory && (!rules_.onto_destination || is_one_directory)) {
      if (plan_.sources.has_standard_input()) {
        return fail(Errc::invalid_argument, "{} is a directory; standard input needs a file's name",
                    (*root)->shown(path));
      }
      if (rules_.onto_destination) plan_.new_name = ".";
      return enter(**root, *found);
    }
    if (found && found->nature == Item::Nature::special) return aim_at_stream(path);
    if (!plan_.only || (!found && path.ends_with('/') && !is_one_directory)) {
      return fail(Errc::not_directory, "{}: {}", (*root)->shown(path),
                  found ? "not a directory, so it cannot take several sources" : "no such directory");
    }
    // Only a link takes the place of a link to a directory, and only if that is named with no slash.
    if (found && found->kind == Kind::directory && (plan_.only->item.kind != Kind::link || path.ends_with('/'))) {
      return fail(Errc::is_directory, "{}: not copied to {}: that is a directory",
                  plan_.only->from->shown(plan_.only->item.name), (*root)->shown(path));
    }
    return aim_onto(**root, path, found ? &*found : nullptr);
  }

  /// Only here is a link in the destination followed: the user has named it.
  Result<void> aim_onto(Folder& root, std::string path, const Item* found) {
    const auto link = root.find(path, false);
    if (link && link->kind == Kind::link && plan_.only->item.kind != Kind::link) {
      if (found == nullptr) return fail(Errc::not_found, "{}: is a link that leads nowhere", root.shown(path));
      const auto real = follow_last_name(root, path);
      TRY(real);
      path = *real;
    }
    plan_.creates_destination = !link;
    const auto [directory, name] = split_path(path);
    plan_.new_name = name;
    auto parent = root.find(directory, true);
    TRY(parent);
    return enter(root, *parent);
  }

  Result<void> enter(Folder& root, Item& directory) {
    auto entered = root.enter(directory);
    TRY(entered);
    plan_.to = *std::move(entered);
    return {};
  }

  const Rules& rules_;
  Sides& sides_;
  Tally& tally_;
  Plan plan_;
};

}  // namespace

Result<std::optional<Plan>> make_plan(std::span<const std::string> operands, const Rules& rules, Sides& sides,
                                      Tally& tally) {
  return Planner(rules, sides, tally).make(operands);
}

}  // namespace pfs::cp
