// status: how the file system stands, and what to do about it. forget: gives up a server.
#include <base/text.hpp>
#include <protocol/fail.hpp>

#include "exposure.hpp"
#include "health.hpp"

namespace pfs::tool {
namespace {

std::string advice_on(const ServerStatus& server, const Status& status) {
  const bool is_silent = !server.statistics && server.trouble->code == Errc::unreachable;
  if (is_silent && !status.keeper.empty()) {
    return fmt::format("; what only it holds cannot be read until it is back. If it is lost for good, run `pfs {} {}`",
                       status.copies > 1 ? "drain" : "forget", server.name);
  }
  if (server.state == ServerState::down && server.statistics) return "; open its port to the keeper's host";
  if (server.state == ServerState::failing && server.trouble->code == Errc::system) return "; see its kernel log";
  return "";
}

/// What makes the command fail.
std::vector<std::string> problems_in(const Status& status, const std::optional<Redundancy>& redundancy) {
  std::vector<std::string> problems;
  for (const ServerStatus& server : status.servers) {
    if (needs_attention(server)) problems.push_back(server.trouble->message + advice_on(server, status));
  }
  if (status.keeper_trouble) {
    problems.push_back(status.keeper_trouble->message);
  } else if (status.keeper.empty() && !status.is_unused) {
    problems.emplace_back(
        "no server that answers keeps the namespace, so no file can be used; start that one, or list it in pfs.toml");
  }
  if (status.unchecked_losses > 0) {
    problems.emplace_back(
        "files may be lost, since a server was replaced or forgotten, or the namespace recovered; run `pfs check`");
  }
  if (redundancy) std::ranges::move(shortfalls_in(*redundancy), std::back_inserter(problems));
  if (status.damaged_files > 0) {
    problems.push_back(
        fmt::format("{} known to be damaged; `pfs check` names each, and you can copy it in again or remove it",
                    counted(status.damaged_files, "file is", "files are")));
  }
  return problems;
}

std::vector<std::string> notes_on(const Status& status, const Config& config) {
  std::vector<std::string> notes = notes_on_room(status);
  notes.reserve(notes.size() + status.unconfirmed.size() + status.servers.size() + 4);
  if (status.is_unused) notes.emplace_back("the file system is yet to be used, and its first use will create it");
  if (status.garbage_objects > 0) {
    notes.push_back(counted(status.garbage_objects, "object of garbage is", "objects of garbage are") +
                    " yet to be removed, which needs no help");
  }
  if (!status.keeper.empty() && config.copies > status.copies) {
    notes.push_back(fmt::format(
        "this pfs.toml has copies = {}, but the keeper restores only {}; set it on every server, and restart them",
        config.copies, status.copies));
  }
  if (!status.keeper.empty() && status.store != config.store) {
    notes.push_back(
        fmt::format("the namespace is in {}, and this pfs.toml says {}; correct that, or run `pfs move-namespace`",
                    status.store.empty() ? "lmdb" : status.store, config.store.empty() ? "lmdb" : config.store));
  }
  for (const ServerStatus& server : status.servers) {
    if (!status.keeper.empty() && !server.why_it_cannot_keep.empty())
      notes.push_back(fmt::format("{} could not take over as the keeper: {}", server.name, server.why_it_cannot_keep));
    if (server.is_draining)
      notes.push_back(fmt::format("{0} is being drained; `pfs drain {0}` waits for that", server.name));
    if (server.state == ServerState::drained)
      notes.push_back(server.name +
                      " has been drained; remove it from pfs.toml, or start it with --replace on an empty folder");
  }
  for (const std::string& name : status.unconfirmed) {
    // One that answers is unconfirmed only while the namespace is stale, which is a problem of its own.
    const auto is_up = [&](const ServerStatus& server) {
      return server.name == name && server.state == ServerState::up;
    };
    if (std::ranges::any_of(status.servers, is_up)) continue;
    notes.push_back(fmt::format(
        "the space of files from before the keeper's start does not return until {} is back, or forgotten", name));
  }
  return notes;
}

std::uint64_t data_on(const ServerStatus& server, const Redundancy& redundancy) {
  const auto found = redundancy.on_server.find(server.name);
  return found != redundancy.on_server.end() ? found->second : 0;
}

void print_status_table(const Status& status, const std::optional<Redundancy>& redundancy) {
  constexpr auto row = "{:<{}}  {:<9}  {:<6}  {:>10}  {:>10}  {:>4}  {:>10}  {}\n";
  const std::size_t columns = name_columns(status);
  fmt::print(row, "SERVER", columns, "STATE", "ROLE", "SIZE", "AVAILABLE", "USE", "DATA", "ADDRESS");
  for (const ServerStatus& server : status.servers) {
    const std::optional<Space>& space = server.space;
    fmt::print(row, base::printable(server.name), columns, state_name(server.state),
               server.name == status.keeper ? "keeper" : "data", space ? base::format_size(space->total_bytes) : "-",
               space ? base::format_size(space->available_bytes) : "-", space ? share_used(*space) : "-",
               redundancy ? base::format_size(data_on(server, *redundancy)) : "-", base::printable(server.address));
  }
}

std::string json_strings(std::span<const std::string> texts) {
  std::vector<std::string> items;
  std::ranges::transform(texts, std::back_inserter(items), json_string);
  return json_array(items);
}

void print_status_json(const Status& status, const std::optional<Redundancy>& redundancy,
                       std::span<const std::string> problems) {
  std::vector<std::string> servers;
  servers.reserve(status.servers.size());
  for (const ServerStatus& server : status.servers) {
    JsonObject object;
    object.text("server", server.name).text("address", server.address).text("state", state_name(server.state));
    object.raw("error", server.trouble ? json_string(server.trouble->message) : "null");
    object.text("host", server.host).raw("draining", server.is_draining);
    if (server.space) add_space(object, *server.space);
    if (redundancy) object.raw("data_bytes", data_on(server, *redundancy));
    servers.push_back(object.str());
  }
  JsonObject object;
  object.raw("healthy", problems.empty()).raw("problems", json_strings(problems)).raw("servers", json_array(servers));
  object.raw("keeper", status.keeper.empty() ? "null" : json_string(status.keeper));
  object.raw("collection_waits_for", json_strings(status.unconfirmed)).raw("garbage_objects", status.garbage_objects);
  object.raw("unfinished_files", status.unfinished_files).raw("unfinished_bytes", status.unfinished_bytes);
  object.raw("damaged_files", status.damaged_files).raw("needs_check", status.unchecked_losses > 0);
  if (redundancy) {
    object.text("store", status.store.empty() ? "lmdb" : status.store);
    object.raw("copies", status.copies).raw("short_bytes", redundancy->short_bytes);
    object.raw("unavailable_bytes", redundancy->unavailable_bytes).raw("lost_bytes", redundancy->lost_bytes);
    object.raw("if_a_host_is_lost", json_strings(cost_of_losing_a_host(status, *redundancy)));
  }
  fmt::print("{}\n", object.str());
}

}  // namespace

Result<void> show_status(Command& command) {
  const auto status = status_of(command);
  TRY(status);
  const auto counted_copies = redundancy_of(command, *status);
  const std::optional<Redundancy> redundancy = counted_copies ? *counted_copies : std::nullopt;
  std::vector<std::string> problems = problems_in(*status, redundancy);
  if (!counted_copies) problems.push_back("the copies cannot be counted: " + counted_copies.error().message);
  if (command.flags.json) {
    print_status_json(*status, redundancy, problems);
  } else {
    print_status_table(*status, redundancy);
    fmt::print("\n");
    if (redundancy) {
      for (const std::string& cost : cost_of_losing_a_host(*status, *redundancy))
        fmt::print("if one host is lost: {}\n", base::printable(cost));
    }
    for (const std::string& note : notes_on(*status, (*command.file_system())->config()))
      fmt::print("note: {}\n", base::printable(note));
    for (const std::string& problem : problems) fmt::print("problem: {}\n", base::printable(problem));
    if (problems.empty()) fmt::print("every server in use is up, and no data is known to be lost\n");
  }
  if (problems.empty()) return {};
  return fail(Errc::system, "the file system has {}", counted(problems.size(), "problem", "problems"));
}

Result<void> forget(Command& command) {
  const std::string& name = command.take_operand();
  TRY(command.addresses());
  const auto client = command.file_system();
  TRY(client);
  TRY((*client)->give_up(name));
  fmt::print("nothing waits for {} any more; remove it from pfs.toml, and run `pfs check` to name the files it held\n",
             name);
  return {};
}

}  // namespace pfs::tool
