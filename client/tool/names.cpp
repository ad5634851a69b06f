// mkdir, rm, mv and ln.
#include <sys/stat.h>
#include <unistd.h>

#include <deque>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>
#include <set>

#include "command.hpp"
#include "walk.hpp"

namespace pfs::tool {
namespace {

Result<void> make_with_parents(Client& client, std::string_view path, std::uint32_t mode) {
  if (const auto there = client.stat(path); there && there->kind == Kind::directory) return {};
  const Time now = protocol::time_now();
  const Attributes attributes{mode, geteuid(), getegid(), now, now};
  Result<void> outcome;
  Batch batch = client.batch([&](const Batch::Outcome& heard) {
    if (outcome && heard.error) outcome = *heard.error;  // Those below it fail only for its sake.
  });
  Directory directory = Directory::root();
  for (std::string_view rest = path; rest.size() > 1;) {
    const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
    directory = batch.make_directory(directory, name, attributes, IfTaken::keep_mode);
    rest.remove_prefix(1 + name.size());
  }
  batch.flush();
  return outcome;
}

/// A trailing slash must not turn a link into the directory that it leads to.
Result<std::vector<std::string>> names_to_change(std::span<const std::string> operands) {
  std::vector<std::string> paths;
  for (std::string path : operands) {
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    const cli::Operand parsed = cli::parse_operand(path);
    const std::string_view name = protocol::name_of(parsed.form == cli::Operand::Form::remote ? parsed.path : path);
    if (name.empty()) return refusal(Errc::is_root, "/");
    if (name == "." || name == "..")
      return fail(Errc::invalid_argument, "{}: name the directory itself, not {}", path, name);
    paths.push_back(std::move(path));
  }
  return paths;
}

class Remover final : public Visitor {
 public:
  Remover(Command& command, Client& client)
      : command_(command), batch_(client.batch([this](const auto& outcome) { hear(outcome); })) {}

  Result<Descend> visit(const Directory& parent, Entry& entry, std::string_view /*path*/) override {
    if (entry.kind == Kind::directory && command_.flags.recursive) return Descend::yes;
    batch_.remove(parent, entry.name);
    TRY(ending_);
    return Descend::no;
  }

  Result<void> leave(const Directory& parent, const Entry& directory) override {
    batch_.remove(parent, directory.name, directory.id);
    return ending_;
  }

  // A damaged record cannot be looked at, and removing it is the cure.
  Result<void> visit_damaged(const Directory& parent, const std::string& name, std::string_view /*path*/) override {
    batch_.remove(parent, name);
    return ending_;
  }

  Result<void> on_failure(const Error& error, std::string_view /*path*/) override {
    if (command_.flags.force && (error.code == Errc::not_found || error.code == Errc::changed)) return {};
    return command_.go_past(error);
  }

  Result<void> finish() {
    batch_.flush();
    return ending_;
  }

 private:
  void hear(const Batch::Outcome& outcome) {
    if (!outcome.error || !ending_ || (command_.flags.force && outcome.error->code == Errc::not_found)) return;
    Error error = *outcome.error;
    if (error.code == Errc::not_empty && !command_.flags.recursive) error.message += "; pass -r to remove all it holds";
    ending_ = command_.go_past(error);
  }

  Command& command_;
  Result<void> ending_;
  Batch batch_;
};

}  // namespace

Result<void> make_directories(Command& command) {
  const mode_t mask = umask(0);
  umask(mask);
  const std::uint32_t mode = 0777U & ~mask;
  for (const std::string& operand : command.operands) {
    const auto place = command.place_of(operand);
    TRY(place);
    auto path = cli::locate(place->client, place->path, command.flags.parents);
    // A damaged record cannot be followed, and a new one mends it.
    if (!path && path.error().code == Errc::damaged) path = cli::locate(place->client, place->path, false);
    if (!path && cli::ends_the_run(path.error())) return path.error();
    const auto named = cli::find_entry(place->client, place->path, false);
    if (!named && cli::ends_the_run(named.error())) return named.error();
    if (path && named && named->kind == Kind::link && !place->client.stat(*path)) {
      command.fail(refusal(Errc::exists, named->name));
    } else if (!path) {
      TRY(command.go_past(path.error()));
    } else {
      TRY(command.go_past(command.flags.parents ? make_with_parents(place->client, *path, mode)
                                                : place->client.make_directory(*path, mode)));
    }
  }
  return {};
}

Result<void> remove(Command& command) {
  const auto paths = names_to_change(command.operands);
  TRY(paths);
  for (const std::string& path : *paths) {
    const auto place = command.place_of(path);
    TRY(place);
    Remover remover(command, place->client);
    const auto real = cli::locate(place->client, place->path, false);
    const auto record = real ? place->client.stat(*real) : real.error();
    if (!record && cli::ends_the_run(record.error())) return record.error();
    if (real && !record && record.error().code == Errc::damaged) {
      TRY(remover.visit_damaged(Directory::root(), *real, *real));
    } else {
      TRY(command.for_each_entry({&path, 1}, false, [&](Client& client, const cli::Match& match) {
        return walk(client, match, Contents::omit, remover);
      }));
    }
    TRY(remover.finish());
  }
  return {};
}

Result<void> move(Command& command) {
  const auto sources = names_to_change(command.operands.first(command.operands.size() - 1));
  TRY(sources);
  const auto to = command.place_of(command.operands.back());
  TRY(to);
  const auto found = cli::find_entry(to->client, to->path, true);
  if (!found && cli::ends_the_run(found.error())) return found.error();
  const bool goes_inside = found && found->kind == Kind::directory && !command.flags.onto_destination;
  const auto target = goes_inside ? found->name : cli::locate(to->client, to->path, false);
  TRY(target);
  struct Source {
    std::string name;  ///< Its whole path.
    Kind kind;
  };
  std::deque<Source> moved;
  const auto add = [&](Client& client, const cli::Match& match) -> Result<void> {
    const auto here = client.file_system_id();
    TRY(here);
    if (*here != *to->client.file_system_id())
      return Error{Errc::invalid_argument, "mv works within one file system; use pfs-cp"};
    moved.push_back({match.path(), match.entry.kind});
    return {};
  };
  TRY(command.for_each_entry(*sources, false, add));
  const bool needs_directory = sources->size() > 1 || moved.size() > 1 ||
                               (to->path.ends_with('/') && !moved.empty() && moved[0].kind != Kind::directory);
  if (needs_directory && !goes_inside) return refusal(Errc::not_directory, to->path);
  const IfTaken if_taken = command.flags.no_clobber ? IfTaken::fail : IfTaken::replace;
  std::set<std::string_view> taken;
  for (const Source& entry : moved) {
    const std::string path = goes_inside ? protocol::join(*target, protocol::name_of(entry.name)) : *target;
    if (entry.kind == Kind::link) {
      const auto leads_to = to->client.resolve(entry.name);
      if (leads_to && *leads_to == path && to->client.stat(path)) {
        command.fail(fail(Errc::exists, "pfs:{}: not moved to pfs:{}: they are the same file", entry.name, path));
        continue;
      }
    }
    TRY(command.go_past(
        taken.insert(protocol::name_of(entry.name)).second
            ? to->client.rename(entry.name, path, if_taken)
            : fail(Errc::exists, "pfs:{}: not moved, as an earlier source went to pfs:{}", entry.name, path)));
  }
  return {};
}

Result<void> make_link(Command& command) {
  const std::string& target = command.operands.front();
  const auto to = command.place_of(command.operands.back());
  TRY(to);
  Client& client = to->client;
  const auto found = cli::find_entry(client, to->path, true);
  if (!found && cli::ends_the_run(found.error())) return found.error();
  const bool goes_inside = found && found->kind == Kind::directory && !command.flags.onto_destination;
  if (!goes_inside && !found && to->path.ends_with('/')) return found.error();
  const auto path_for = [&](std::string_view source) -> Result<std::string> {
    if (!goes_inside) return cli::locate(client, to->path, false);
    return protocol::join(found->name, protocol::name_of(source.substr(0, source.find_last_not_of('/') + 1)));
  };
  if (command.flags.symbolic) {
    const auto path = path_for(target);
    TRY(path);
    return client.make_link(*path, target);
  }
  const auto from = command.place_of(target);
  TRY(from);
  const auto existing = cli::find_entry(from->client, from->path, false);
  TRY(existing);
  const auto here = client.file_system_id();
  TRY(here);
  if (*here != *from->client.file_system_id()) return Error{Errc::invalid_argument, "ln works within one file system"};
  const auto path = path_for(existing->name);
  TRY(path);
  return client.make_hard_link(*path, existing->name);
}

}  // namespace pfs::tool
