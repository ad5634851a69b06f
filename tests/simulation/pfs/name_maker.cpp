#include "name_maker.hpp"

namespace sim {

template <class Value>
bool NameMaker::succeeded(const Result<Value>& result, Instant start) {
  if (result) return true;
  // Another has removed or renamed what the call is about, or has been quicker to make a name in it.
  const Errc code = result.error().code;
  if (code != Errc::not_found && code != Errc::changed && code != Errc::not_empty) {
    require_excuse(result.error(), start);
  }
  return false;
}

void NameMaker::check_promise(const Directory& directory) {
  require(directory.disturbed_at >= directory.delegated_until, "{} is delegated, though another has disturbed it",
          directory.path);
}

void NameMaker::work_until(Instant end) {
  while (goes_on_until(end)) {
    rpc::Signal has_news;
    shared_.idle.insert(&has_news);
    const bool is_woken = process_.wait(has_news, stage_.any_time(3s));
    shared_.idle.erase(&has_news);
    if (!is_woken) {
      fill_new_directory();
      continue;
    }
    process_.sleep(stage_.any_time(2 * pfs::delegation_time));
    Directory& newest = shared_.directories.back();
    if (newest.maker == self_) continue;
    if (world_.percent(60)) {
      change_names_in(newest);
    } else {
      move(world_.percent(50) ? newest : shared_.directories.at(world_.below(shared_.directories.size())));
    }
  }
}

Result<pfs::NewName> NameMaker::add_name(pfs::FileId directory, const std::string& name) {
  constexpr std::array kinds{pfs::Kind::file, pfs::Kind::directory, pfs::Kind::pipe};
  if (world_.percent(30)) return inodes_.create(directory, name, {}, {name});
  return inodes_.make(directory, name, {kinds.at(world_.below(kinds.size()))});
}

// ---- In its own directory ----

void NameMaker::fill_new_directory() {
  const std::string own_name = fresh_name();
  const Instant begun = world_.now();
  const auto made = inodes_.make(pfs::Inodes::root, own_name, {pfs::Kind::directory});
  if (!succeeded(made, begun)) return;
  require(!made->is_delegated, "the root is delegated");
  shared_.directories.push_back({made->entry.id, self_, world_.now(), "/" + own_name});
  Directory& directory = shared_.directories.back();
  for (rpc::Signal* const other : shared_.idle) {
    if (world_.percent(40)) other->set();
  }
  for (std::size_t left = world_.between(1, 6); left > 0; --left) {
    const std::string name = directory.names.emplace_back(fresh_name());
    const Instant start = world_.now();
    const auto added = add_name(directory.id, name);
    if (!succeeded(added, start)) return;
    world_.trace("{} has made {}/{}{}", process_.name(), directory.path, name,
                 added->is_delegated ? ", delegated" : "");
    if (added->is_delegated) {
      stage_.counts.add(Seen::delegation);
      directory.delegated_until = start + pfs::delegation_time;
      check_promise(directory);
    }
    process_.sleep(stage_.any_time(pfs::delegation_time));
    if (world_.now() < directory.delegated_until) check_listing(directory);
  }
}

// This also finds a change whose caller has not heard that it was made.
void NameMaker::check_listing(const Directory& directory) {
  const Instant start = world_.now();
  const auto page = inodes_.list(directory.id, "", 100);
  if (!succeeded(page, start) || world_.now() >= directory.delegated_until) return;
  std::set<std::string> listed;
  for (const pfs::Entry& entry : page->entries) listed.insert(entry.name);
  require(listed == std::set(directory.names.begin(), directory.names.end()),
          "{} is delegated, but its names are not its maker's", directory.path);
}

// ---- In the way of others ----

void NameMaker::note_disturbance(Directory& directory) {
  directory.disturbed_at = std::min(directory.disturbed_at, world_.now());
  check_promise(directory);
}

void NameMaker::change_names_in(Directory& directory) {
  const Instant start = world_.now();
  const pfs::Way taken{directory.id, directory.names.empty() ? "/none" : "/" + directory.names.front()};
  const pfs::Way outside{pfs::Inodes::root, "/" + fresh_name()};
  const pfs::Way whole{pfs::Inodes::root, directory.path};
  bool is_made = false;
  switch (world_.below(5)) {
    case 0: is_made = succeeded(inodes_.remove(taken), start); break;
    case 1: is_made = succeeded(inodes_.rename(taken, outside, pfs::IfTaken::fail), start); break;
    case 2: is_made = succeeded(inodes_.remove(whole), start); break;
    default: {
      const auto added = add_name(directory.id, fresh_name());
      is_made = succeeded(added, start);
      require(!is_made || !added->is_delegated, "{} is delegated to one that has not made it", directory.path);
    }
  }
  if (!is_made) return;
  world_.trace("{} has changed the names in {}", process_.name(), directory.path);
  if (start < directory.delegated_until) stage_.counts.add(Seen::change_after_delegation);
  note_disturbance(directory);
}

void NameMaker::move(Directory& directory) {
  const Instant start = world_.now();
  const pfs::Way from{pfs::Inodes::root, directory.path};
  const pfs::Way to{pfs::Inodes::root, "/" + fresh_name()};
  if (!succeeded(inodes_.rename(from, to, pfs::IfTaken::fail), start)) return;
  world_.trace("{} has moved {} to {}", process_.name(), from.path, to.path);
  directory.path = to.path;
  for (Directory& each : shared_.directories) {
    if (each.maker == self_ || each.made_at >= start) continue;
    if (start < each.delegated_until) stage_.counts.add(Seen::move_after_delegation);
    note_disturbance(each);
  }
}

void NameMaker::check_the_end() {
  const std::string path = "/" + fresh_name();
  require(client_.make_directory(path) && client_.rename(path, "/moved"), "a directory cannot be moved");
}

}  // namespace sim
