// df and stats.
#include <base/text.hpp>
#include <protocol/fail.hpp>

#include "health.hpp"

namespace pfs::tool {
namespace {

template <class Answer>
using Named = std::vector<std::pair<std::string, Answer>>;

/// Of the servers that have given one.
template <class Answer>
Named<Answer> gather(const Status& status, std::optional<Answer> ServerStatus::* answer) {
  Named<Answer> named;
  for (const ServerStatus& server : status.servers) {
    if (server.*answer) named.emplace_back(server.name, *(server.*answer));
  }
  return named;
}

// ---- df ----

void print_space_json(const Status& status) {
  JsonStream stream;
  for (const auto& [name, space] : gather(status, &ServerStatus::space)) {
    JsonObject object;
    add_space(object.text("server", name), space);
    if (name == status.keeper) {
      object.raw("unfinished_files", status.unfinished_files).raw("unfinished_bytes", status.unfinished_bytes);
    }
    stream.add(object);
  }
}

Space sum_of(const Named<Space>& all) {
  Space sum;
  for (const auto& [name, space] : all) {
    sum.total_bytes += space.total_bytes;
    sum.used_bytes += space.used_bytes;
    sum.available_bytes += space.available_bytes;
    sum.total_inodes += space.total_inodes;
    sum.available_inodes += space.available_inodes;
  }
  if (std::ranges::any_of(all, [](const auto& one) { return one.second.total_inodes == 0; })) sum.total_inodes = 0;
  return sum;
}

void print_space_table(const Status& status) {
  Named<Space> all = gather(status, &ServerStatus::space);
  if (all.empty()) return;
  if (all.size() > 1) all.emplace_back("total", sum_of(all));
  constexpr auto row = "{:<{}}  {:>10}  {:>10}  {:>10}  {:>4}  {:>11}  {:>4}\n";
  const std::size_t columns = name_columns(status);
  fmt::print(row, "SERVER", columns, "SIZE", "USED", "AVAILABLE", "USE", "IFREE", "IUSE");
  for (const auto& [name, space] : all) {
    const bool has_limit = space.total_inodes > 0;
    const Space inodes{.used_bytes = space.total_inodes - std::min(space.total_inodes, space.available_inodes),
                       .available_bytes = space.available_inodes};
    fmt::print(row, base::printable(name), columns, base::format_size(space.total_bytes),
               base::format_size(space.used_bytes), base::format_size(space.available_bytes), share_used(space),
               has_limit ? std::to_string(space.available_inodes) : "-", has_limit ? share_used(inodes) : "-");
  }
  for (const std::string& note : notes_on_room(status)) fmt::print("note: {}\n", base::printable(note));
}

// ---- stats ----

double seconds_of(std::chrono::microseconds time) { return std::chrono::duration<double>(time).count(); }

void print_as_table(const Status& status) {
  const Named<Statistics> all = gather(status, &ServerStatus::statistics);
  if (all.empty()) return;
  const std::size_t columns = name_columns(status);
  constexpr auto server_row = "{:<{}}  {:>7}  {:>10}  {:>8}  {:>6}  {:>10}  {:>13}  {:>10}  {:>11}  {}\n";
  fmt::print(server_row, "SERVER", columns, "CLIENTS", "REQUESTS", "FAILURES", "QUEUE", "DISK WAIT", "BAD CHECKSUMS",
             "AVAILABLE", "IFREE", "STATE");
  for (const ServerStatus& server : status.servers) {
    if (!server.statistics) continue;
    const Statistics& one = *server.statistics;
    const std::optional<Space>& space = server.space;
    fmt::print(server_row, base::printable(server.name), columns, one.clients, one.requests, one.failures, one.queued,
               fmt::format("{:.3f} s", seconds_of(one.disk_wait)), one.bad_checksums,
               space ? base::format_size(space->available_bytes) : "-",
               space && space->total_inodes > 0 ? std::to_string(space->available_inodes) : "-",
               state_name(server.state));
  }
  constexpr auto rail_row = "{:<{}}  {:<16}  {:>10}  {:>10}  {:>6}  {:>9}\n";
  fmt::print("\n");
  fmt::print(rail_row, "SERVER", columns, "RAIL", "SENT", "RECEIVED", "ERRORS", "FAILOVERS");
  for (const auto& [name, one] : all) {
    for (const bmi::RailCounters& rail : one.rails) {
      fmt::print(rail_row, base::printable(name), columns, base::printable(rail.method + " " + rail.device),
                 base::format_size(rail.bytes_sent), base::format_size(rail.bytes_received), rail.errors,
                 rail.failovers);
    }
  }
}

void print_as_json(const Status& status) {
  JsonStream stream;
  for (const ServerStatus& server : status.servers) {
    if (!server.statistics) continue;
    const Statistics& one = *server.statistics;
    std::vector<std::string> rails;
    rails.reserve(one.rails.size());
    for (const bmi::RailCounters& rail : one.rails) {
      JsonObject object;
      object.text("method", rail.method).text("device", rail.device).raw("bytes_sent", rail.bytes_sent);
      object.raw("bytes_received", rail.bytes_received).raw("errors", rail.errors).raw("failovers", rail.failovers);
      rails.push_back(object.str());
    }
    JsonObject object;
    object.text("server", server.name).raw("clients", one.clients).raw("requests", one.requests);
    object.raw("failures", one.failures).raw("queue_length", one.queued).raw("disk_wait_s", seconds_of(one.disk_wait));
    object.raw("bad_checksums", one.bad_checksums).text("state", state_name(server.state));
    if (server.space) add_space(object, *server.space);
    stream.add(object.raw("rails", json_array(rails)));
  }
}

// ---- Prometheus ----

/// Prometheus escapes a label as JSON does, provided that it holds only printable ASCII.
std::string label_of(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return json_string(text);
}

void declare_metric(std::string_view name, std::string_view help) {
  fmt::print("# HELP pfs_{0} {1}\n# TYPE pfs_{0} {2}\n", name, help, name.ends_with("_total") ? "counter" : "gauge");
}

template <class Answer, class Value>
void print_metric(const Named<Answer>& all, std::string_view name, std::string_view help, const Value& value) {
  declare_metric(name, help);
  for (const auto& [server, one] : all) {
    fmt::print("pfs_{}{{server={}}} {}\n", name, label_of(server), std::invoke(value, one));
  }
}

void print_health_metrics(const Status& status, const std::optional<Redundancy>& redundancy) {
  // One that has been given up would keep an alert firing for ever.
  declare_metric("up", "Whether the server works: it answers, on the right data folder, and its disk takes writes.");
  for (const ServerStatus& server : status.servers) {
    if (server.state >= ServerState::given_up) continue;
    fmt::print("pfs_up{{server={}}} {:d}\n", label_of(server.name), server.state == ServerState::up);
  }
  declare_metric("server_state", "1 for the state that the server is in.");
  for (const ServerStatus& server : status.servers) {
    fmt::print("pfs_server_state{{server={},state=\"{}\"}} 1\n", label_of(server.name), state_name(server.state));
  }
  if (status.keeper.empty()) return;
  const auto print = [](std::string_view name, std::string_view help, std::uint64_t value) {
    declare_metric(name, help);
    fmt::print("pfs_{} {}\n", name, value);
  };
  print("damaged_files", "Files that a reader has found damaged.", status.damaged_files);
  print("needs_check", "Whether files may be lost that pfs check has yet to name.",
        status.unchecked_losses > 0 ? 1 : 0);
  print("garbage_objects", "Objects that are yet to be removed.", status.garbage_objects);
  print("unfinished_files", "Unfinished copies that wait to be resumed.", status.unfinished_files);
  print("unfinished_bytes", "What unfinished copies take.", status.unfinished_bytes);
  if (!redundancy) return;
  print("short_bytes", "Data that can be read, and lacks a copy.", redundancy->short_bytes);
  print("unavailable_bytes", "Data that only servers which are away have.", redundancy->unavailable_bytes);
  print("lost_bytes", "Data that no server has whole.", redundancy->lost_bytes);
}

void print_room_metrics(Named<Space> all) {
  print_metric(all, "disk_size_bytes", "The size of the server's disk.", &Space::total_bytes);
  print_metric(all, "disk_used_bytes", "What is used of it.", &Space::used_bytes);
  print_metric(all, "disk_available_bytes", "What the server can still use of it.", &Space::available_bytes);
  std::erase_if(all, [](const auto& one) { return one.second.total_inodes == 0; });
  print_metric(all, "disk_inodes", "The disk's limit of inodes, if it has one.", &Space::total_inodes);
  print_metric(all, "disk_available_inodes", "Inodes that are left. Each object takes one.", &Space::available_inodes);
}

void print_traffic_metrics(const Named<Statistics>& all) {
  print_metric(all, "clients", "Clients that are connected.", &Statistics::clients);
  print_metric(all, "requests_total", "Requests received.", &Statistics::requests);
  print_metric(all, "request_failures_total", "Requests that failed.", &Statistics::failures);
  print_metric(all, "bad_checksums_total", "Times that data was found wrong or missing.", &Statistics::bad_checksums);
  print_metric(all, "queue_length", "Requests that are waiting for a buffer or the disk.", &Statistics::queued);
  print_metric(all, "disk_wait_seconds_total", "Time that requests have spent waiting for the disk.",
               [](const Statistics& one) { return seconds_of(one.disk_wait); });
  const auto of_rails = [&](std::string_view name, std::string_view help, std::uint64_t bmi::RailCounters::* value) {
    declare_metric(name, help);
    for (const auto& [server, one] : all) {
      for (const bmi::RailCounters& rail : one.rails) {
        fmt::print("pfs_{}{{server={},method={},device={}}} {}\n", name, label_of(server), label_of(rail.method),
                   label_of(rail.device), rail.*value);
      }
    }
  };
  of_rails("rail_sent_bytes_total", "Bytes sent on a rail.", &bmi::RailCounters::bytes_sent);
  of_rails("rail_received_bytes_total", "Bytes received on a rail.", &bmi::RailCounters::bytes_received);
  of_rails("rail_errors_total", "Links that broke.", &bmi::RailCounters::errors);
  of_rails("rail_failovers_total", "Links that broke with work on them, which moved.", &bmi::RailCounters::failovers);
}

}  // namespace

Result<void> show_space(Command& command) {
  const auto status = status_of(command);
  TRY(status);
  report_troubles(command, *status);
  if (command.flags.json) {
    print_space_json(*status);
  } else {
    print_space_table(*status);
  }
  return {};
}

Result<void> show_statistics(Command& command) {
  if (command.flags.json && command.flags.prometheus)
    return Error{Errc::invalid_argument, "choose --json or --prometheus"};
  const auto status = status_of(command);
  TRY(status);
  report_troubles(command, *status);
  if (command.flags.json) {
    print_as_json(*status);
  } else if (command.flags.prometheus) {
    const auto redundancy = redundancy_of(command, *status);
    if (!redundancy) command.fail(redundancy.error());
    print_health_metrics(*status, redundancy ? *redundancy : std::nullopt);
    print_room_metrics(gather(*status, &ServerStatus::space));
    print_traffic_metrics(gather(*status, &ServerStatus::statistics));
  } else {
    print_as_table(*status);
  }
  return {};
}

}  // namespace pfs::tool
