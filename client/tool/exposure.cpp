#include "exposure.hpp"

#include <fmt/format.h>

#include <base/text.hpp>

namespace pfs::tool {
namespace {

std::string cost_to_large_files(const Status& status, const Redundancy& redundancy) {
  const auto& hosts = redundancy.only_on_host;
  if (hosts.empty() && redundancy.on_server.empty() && status.copies == 1) {
    return "there are no large files yet, and with copies = 1 they would lose a part";
  }
  if (hosts.empty()) return "no large file loses data";
  const auto& [host, bytes] = *std::ranges::max_element(hosts, {}, [](const auto& each) { return each.second; });
  const std::string cost = hosts.size() == 1
                               ? fmt::format("large files lose {} with the host {}", base::format_size(bytes), host)
                               : fmt::format("large files lose data with any of {} hosts, up to {} with {}",
                                             hosts.size(), base::format_size(bytes), host);
  if (status.copies == 1) return cost + ", since copies = 1";
  return cost + (redundancy.short_bytes > 0 ? ", until the missing copies are made" : ", which has all of its copies");
}

std::string cost_to_namespace(const Status& status, const ServerStatus& keeper) {
  if (status.store.empty()) {
    return fmt::format(
        "with the host {}, the namespace and the small files are lost, and so every file is, since only {} keeps them",
        keeper.host.empty() ? "of " + keeper.name : keeper.host, keeper.name);
  }
  if (!status.standbys)
    return "what becomes of the namespace is unknown until the database's role is granted pg_read_all_stats";
  if (*status.standbys == 0)
    return "with the database's host, the namespace and the small files are lost, and so every file is, since it has "
           "no standby";
  if (status.needed_standbys == 0) {
    return "with the database's host, the latest changes to the namespace and the small files may be lost, since no "
           "standby is synchronous, or a backup tool can confirm commits in its place; name only standbys in "
           "synchronous_standby_names, with no *";
  }
  const std::string safe = "the namespace and the small files lose nothing, once a standby of the database is promoted";
  return *status.standbys > status.needed_standbys
             ? safe
             : safe + "; but none is spare, so all changes stop until there is another";
}

std::string cost_to_keeper(const Status& status, const ServerStatus& keeper) {
  const bool has_successor = std::ranges::any_of(
      status.servers, [&](const ServerStatus& server) { return server.may_keep && server.host != keeper.host; });
  if (has_successor) return "another server takes over as the keeper, after a pause";
  return fmt::format(
      "with the host {}, nothing works until a server is started, since none on another host can take over",
      keeper.host);
}

}  // namespace

std::vector<std::string> shortfalls_in(const Redundancy& redundancy) {
  std::vector<std::string> sentences;
  const auto add = [&](std::uint64_t bytes, std::string_view rest) {
    if (bytes > 0) sentences.push_back(fmt::format("{} of data {}", base::format_size(bytes), rest));
  };
  add(redundancy.lost_bytes, "has no whole copy; `pfs check` names the files");
  add(redundancy.unavailable_bytes, "cannot be read until a server is back");
  add(redundancy.short_bytes, "is short of copies; the servers restore them in time, and `pfs repair` has it done now");
  return sentences;
}

std::vector<std::string> cost_of_losing_a_host(const Status& status, const Redundancy& redundancy) {
  const ServerStatus& keeper = *std::ranges::find(status.servers, status.keeper, &ServerStatus::name);
  std::vector<std::string> sentences{cost_to_large_files(status, redundancy), cost_to_namespace(status, keeper)};
  if (!status.store.empty()) sentences.push_back(cost_to_keeper(status, keeper));
  return sentences;
}

}  // namespace pfs::tool
