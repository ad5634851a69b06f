#include "plan.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <base/text.hpp>
#include <cli/glob.hpp>
#include <protocol/rules.hpp>
#include <set>

#include "local_io.hpp"

namespace pfs::cp {
namespace {

using cli::Operand;

/// The directory that `path` is in, and its last name, which is "." if it has none of its own.
std::pair<std::string, std::string> split_path(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const std::size_t start = path.rfind('/') + 1;
  const std::string_view name = path.substr(start);
  return {start == 0 ? "." : std::string(path.substr(0, start)),
          name.empty() || name == ".." ? "." : std::string(name)};
}

/// The descriptor that a destination stands for. It is written to, even if it is open on a regular file.
std::optional<int> descriptor_of(const Operand& operand) {
  const std::string& path = operand.path;
  if (operand.form == Operand::Form::remote) return std::nullopt;
  if (operand.form == Operand::Form::stream || path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  const auto [directory, name] = split_path(path);
  return directory == "/dev/fd/" || directory == "/proc/self/fd/" ? base::whole_number<int>(name) : std::nullopt;
}

class Planner {
 public:
  Planner(const Rules& rules, Sides& sides, Tally& tally) : rules_(rules), sides_(sides), tally_(tally) {}

  Result<Plan> make(std::span<const std::string> operands) {
    const Operand destination = cli::parse_operand(operands.back());
    for (const std::string& source : operands.first(operands.size() - 1)) {
      if (const auto added = add_source(cli::parse_operand(source)); !added) tally_.fail(added.error());
      TRY(tally_.may_go_on());
    }
    if (plan_.tasks.empty()) return std::move(plan_);
    is_several_ = is_several_ || operands.size() > 2;
    const auto descriptor = descriptor_of(destination);
    TRY(descriptor ? aim_at_stream(destination.path, descriptor) : aim(destination));
    std::set<std::string> taken;
    std::erase_if(plan_.tasks, [&](const Task& task) {
      const auto allowed = check(task, taken);
      if (!allowed) tally_.fail(allowed.error());
      return !allowed;
    });
    return std::move(plan_);
  }

 private:
  Result<void> add_source(const Operand& source) {
    const auto root = sides_.root_of(source);
    TRY(root);
    if (source.form == Operand::Form::stream) {
      Item input{{.name = "standard input", .attributes = {0666}}, Item::Nature::standard_input};
      plan_.tasks.push_back({*root, std::move(input)});
      return {};
    }
    auto item = (*root)->find(source.path, !rules_.recursive);
    if (item) return add_task(*root, *std::move(item), source.path);
    const bool is_missing = item.error().code == Errc::not_found;
    if (!is_missing || source.form != Operand::Form::remote || !cli::has_wildcard(source.path)) return item.error();
    auto matches = sides_.expand(source);
    TRY(matches);
    if (matches->empty()) return fail(Errc::not_found, "{}, and none matches it as a pattern", item.error().message);
    is_several_ = is_several_ || matches->size() > 1;
    const auto top = (*root)->find("/", false);
    TRY(top);
    for (Entry& entry : *matches) {
      const std::string path = entry.name;
      const bool follow = entry.kind == Kind::link && !rules_.recursive;
      auto match = follow ? (*root)->find(path, true) : Item{std::move(entry), {}, false, top->device};
      const auto added = match ? add_task(*root, *std::move(match), path) : match.error();
      if (!added) tally_.fail(added.error());
    }
    return {};
  }

  Result<void> add_task(const FolderPtr& root, Item item, const std::string& typed) {
    const std::string name = split_path(typed).second;
    if (name != "." && rules_.excludes(name, item.kind)) return {};
    if (item.kind == Kind::directory && !rules_.recursive) {
      return fail(Errc::is_directory, "{}: is a directory; pass -r to copy it", root->shown(item.name));
    }
    plan_.tasks.push_back({root, std::move(item), name, name});
    return {};
  }

  Result<void> aim_at_stream(const std::string& path, std::optional<int> descriptor = std::nullopt) {
    plan_.stream_name = path.empty() ? "standard output" : path;
    if (rules_.dry_run) return {};
    plan_.stream =
        base::Descriptor(descriptor ? dup(*descriptor) : open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
    if (plan_.stream) return {};
    return local_error("open", plan_.stream_name);
  }

  Result<void> aim(const Operand& destination) {
    const auto root = sides_.root_of(destination);
    TRY(root);
    const std::string& path = destination.path;
    const auto found = (*root)->find(path, true);
    if (!found && found.error().code != Errc::not_found) return found.error();
    Task& first = plan_.tasks.front();
    const bool is_directory = found && found->kind == Kind::directory;
    if (is_directory && (!rules_.onto_destination || first.item.kind == Kind::directory) &&
        !(rules_.onto_destination && is_several_)) {
      if (rules_.onto_destination) first.name = ".";
      return enter(**root, *found);
    }
    if (is_several_ && rules_.onto_destination) return Error{Errc::invalid_argument, "-T takes only one source"};
    if (found && found->nature == Item::Nature::special) return aim_at_stream(path);
    if (is_several_ || (!found && path.ends_with('/') && first.item.kind != Kind::directory)) {
      return fail(Errc::not_directory, "{}: {}", (*root)->shown(path),
                  found ? "not a directory, so it cannot take several sources" : "no such directory");
    }
    return aim_onto(**root, path, found ? &*found : nullptr);
  }

  /// Only here is a link in the destination followed: the user has named it.
  Result<void> aim_onto(Folder& root, std::string path, const Item* found) {
    Task& task = plan_.tasks.front();
    const auto link = root.find(path, false);
    if (link && link->kind == Kind::link && task.item.kind != Kind::link) {
      if (found == nullptr) return fail(Errc::not_found, "{}: is a link that leads nowhere", root.shown(path));
      const auto real = found->followed ? root.canonical(path) : found->name;
      TRY(real);
      path = *real;
    }
    plan_.creates_destination = !link;
    const auto [directory, name] = split_path(path);
    task.name = name;
    const auto parent = root.find(directory, true);
    TRY(parent);
    return enter(root, *parent);
  }

  Result<void> enter(Folder& root, const Item& directory) {
    auto entered = root.enter(directory);
    TRY(entered);
    plan_.to = *std::move(entered);
    return {};
  }

  Result<void> check(const Task& task, std::set<std::string>& taken) const {
    const std::string source = task.from->shown(task.item.name);
    if (!plan_.to) {
      if (task.item.kind == Kind::file) return {};
      return fail(Errc::is_directory, "{}: only a file can be copied to {}", source, plan_.stream_name);
    }
    if (task.name.empty()) {
      return fail(Errc::invalid_argument, "{} is a directory; standard input needs a file's name",
                  plan_.to->shown("."));
    }
    if (task.item.kind != Kind::directory) {
      if (taken.insert(task.name).second) return {};
      return fail(Errc::exists, "{}: not copied, as an earlier source also goes to {}", source,
                  plan_.to->shown(task.name));
    }
    const auto from = task.from->canonical(task.item.name);
    TRY(from);
    const auto to = plan_.to->canonical(task.name);
    TRY(to);
    if (!protocol::is_within(*to, *from) || from->starts_with('/') != to->starts_with('/')) return {};
    return fail(Errc::loop, "{}: a directory cannot be copied into itself, to {}", source, plan_.to->shown(task.name));
  }

  const Rules& rules_;
  Sides& sides_;
  Tally& tally_;
  Plan plan_;
  bool is_several_ = false;
};

}  // namespace

Sides::Sides(cli::Clients& clients, LocalSide& local, WriteOptions layout)
    : clients_(clients), local_(local), layout_(std::move(layout)), umask_(umask(0)) {
  umask(umask_);
}

Result<FolderPtr> Sides::root_of(const Operand& operand) {
  if (operand.form != Operand::Form::remote) return local_.working_folder();
  if (const auto found = roots_.find(operand.addresses); found != roots_.end()) return found->second;
  const auto client = clients_.at(operand.addresses);
  TRY(client);
  const std::string prefix = operand.addresses.empty() ? "pfs:" : operand.addresses;
  const auto [side, is_new] = remote_.try_emplace(operand.addresses, **client, prefix, layout_, umask_, local_.tally);
  if (is_new) local_.tally.watch(**client);
  auto root = side->second.root();
  if (root) roots_.emplace(operand.addresses, *root);
  return root;
}

Result<std::vector<Entry>> Sides::expand(const Operand& pattern) {
  std::vector<Entry> entries;
  for (cli::Glob glob(remote_.at(pattern.addresses).client, pattern.path);;) {
    auto match = glob.next();
    TRY(match);
    if (!*match) return entries;
    (*match)->entry.name = (*match)->path();
    entries.push_back(std::move((*match)->entry));
  }
}

void Sides::finish() {
  for (auto& [addresses, side] : remote_) side.batch.flush();
  local_.publisher.finish();
}

Result<Plan> make_plan(std::span<const std::string> operands, const Rules& rules, Sides& sides, Tally& tally) {
  return Planner(rules, sides, tally).make(operands);
}

}  // namespace pfs::cp
