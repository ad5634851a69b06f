// df and stats.
#include <base/text.hpp>
#include <protocol/fail.hpp>

#include "command.hpp"
#include "json.hpp"

namespace pfs::tool {
namespace {

template <class Answer>
using Named = std::vector<std::pair<std::string, Answer>>;

/// The answers that came. The other servers are reported.
template <class Answer>
Result<Named<Answer>> gather(Command& command, const Client& client, const std::vector<Result<Answer>>& answers) {
  Named<Answer> named;
  for (std::size_t index = 0; index < answers.size(); ++index) {
    const Result<Answer>& answer = answers[index];
    if (!answer && answer.error().code == Errc::invalid_argument) return answer.error();
    answer ? (void)named.emplace_back(client.config().servers[index].name, *answer) : command.fail(answer.error());
  }
  return named;
}

std::size_t name_columns(const Client& client) {
  std::size_t columns = std::string_view("SERVER").size();
  for (const ServerConfig& server : client.config().servers) columns = std::max(columns, server.name.size());
  return columns;
}

double seconds_of(std::chrono::microseconds time) { return std::chrono::duration<double>(time).count(); }

void print_as_table(const Named<Statistics>& all, std::size_t columns) {
  constexpr auto server_row = "{:<{}}  {:>7}  {:>10}  {:>8}  {:>6}  {:>10}\n";
  fmt::print(server_row, "SERVER", columns, "CLIENTS", "REQUESTS", "FAILURES", "QUEUE", "DISK WAIT");
  for (const auto& [name, one] : all) {
    fmt::print(server_row, name, columns, one.clients, one.requests, one.failures, one.queued,
               fmt::format("{:.3f} s", seconds_of(one.disk_wait)));
  }
  constexpr auto rail_row = "{:<{}}  {:<16}  {:>10}  {:>10}  {:>6}  {:>9}\n";
  fmt::print("\n");
  fmt::print(rail_row, "SERVER", columns, "RAIL", "SENT", "RECEIVED", "ERRORS", "FAILOVERS");
  for (const auto& [name, one] : all) {
    for (const bmi::RailCounters& rail : one.rails) {
      fmt::print(rail_row, name, columns, base::printable(rail.method + " " + rail.device),
                 base::format_size(rail.bytes_sent), base::format_size(rail.bytes_received), rail.errors,
                 rail.failovers);
    }
  }
}

void print_as_json(const Named<Statistics>& all) {
  JsonStream stream;
  for (const auto& [name, one] : all) {
    std::vector<std::string> rails;
    for (const bmi::RailCounters& rail : one.rails) {
      JsonObject object;
      object.text("method", rail.method).text("device", rail.device).raw("bytes_sent", rail.bytes_sent);
      object.raw("bytes_received", rail.bytes_received).raw("errors", rail.errors).raw("failovers", rail.failovers);
      rails.push_back(object.str());
    }
    JsonObject object;
    object.text("server", name).raw("clients", one.clients).raw("requests", one.requests).raw("failures", one.failures);
    object.raw("queue_length", one.queued).raw("disk_wait_s", seconds_of(one.disk_wait));
    stream.add(object.raw("rails", json_array(rails)));
  }
}

/// Prometheus escapes a label as JSON does, provided that it holds only printable ASCII.
std::string label_of(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return json_string(text);
}

void print_for_prometheus(const Named<Statistics>& all, const Config& config) {
  const auto declare = [](std::string_view name, std::string_view help) {
    fmt::print("# HELP pfs_{0} {1}\n# TYPE pfs_{0} {2}\n", name, help, name.ends_with("_total") ? "counter" : "gauge");
  };
  declare("up", "Whether the server answered.");
  for (auto next = all.begin(); const ServerConfig& server : config.servers) {
    const bool is_up = next != all.end() && next->first == server.name;
    fmt::print("pfs_up{{server=\"{}\"}} {:d}\n", server.name, is_up);
    if (is_up) ++next;
  }
  const auto of_servers = [&](std::string_view name, std::string_view help, const auto& value) {
    declare(name, help);
    for (const auto& [server, one] : all)
      fmt::print("pfs_{}{{server=\"{}\"}} {}\n", name, server, std::invoke(value, one));
  };
  of_servers("clients", "Clients that are connected.", &Statistics::clients);
  of_servers("requests_total", "Requests received.", &Statistics::requests);
  of_servers("request_failures_total", "Requests that failed.", &Statistics::failures);
  of_servers("queue_length", "Requests that are waiting for a buffer or the disk.", &Statistics::queued);
  of_servers("disk_wait_seconds_total", "Time that requests have spent waiting for the disk.",
             [](const Statistics& one) { return seconds_of(one.disk_wait); });
  const auto of_rails = [&](std::string_view name, std::string_view help, std::uint64_t bmi::RailCounters::* value) {
    declare(name, help);
    for (const auto& [server, one] : all) {
      for (const bmi::RailCounters& rail : one.rails) {
        fmt::print("pfs_{}{{server=\"{}\",method={},device={}}} {}\n", name, server, label_of(rail.method),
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
  TRY(command.addresses());
  const auto client = command.file_system();
  TRY(client);
  auto all = gather(command, **client, (*client)->space());
  TRY(all);
  if (command.flags.json) {
    JsonStream stream;
    for (const auto& [name, space] : *all) {
      JsonObject object;
      object.text("server", name).raw("total_bytes", space.total_bytes).raw("used_bytes", space.used_bytes);
      stream.add(object.raw("available_bytes", space.available_bytes));
    }
    return {};
  }
  if (all->empty()) return {};
  Space sum;
  for (const auto& [name, space] : *all) {
    sum = {sum.total_bytes + space.total_bytes, sum.used_bytes + space.used_bytes,
           sum.available_bytes + space.available_bytes};
  }
  if (all->size() > 1) all->emplace_back("total", sum);
  constexpr auto row = "{:<{}}  {:>10}  {:>10}  {:>10}  {:>4}\n";
  const std::size_t columns = name_columns(**client);
  fmt::print(row, "SERVER", columns, "SIZE", "USED", "AVAILABLE", "USE");
  for (const auto& [name, space] : *all) {
    const auto used = static_cast<double>(space.used_bytes);
    fmt::print(row, name, columns, base::format_size(space.total_bytes), base::format_size(space.used_bytes),
               base::format_size(space.available_bytes),
               fmt::format("{:.0f}%", 100 * used / std::max(used + static_cast<double>(space.available_bytes), 1.0)));
  }
  return {};
}

Result<void> show_statistics(Command& command) {
  if (command.flags.json && command.flags.prometheus)
    return Error{Errc::invalid_argument, "choose --json or --prometheus"};
  TRY(command.addresses());
  const auto client = command.file_system();
  TRY(client);
  const auto all = gather(command, **client, (*client)->statistics());
  TRY(all);
  if (command.flags.json) {
    print_as_json(*all);
  } else if (command.flags.prometheus) {
    print_for_prometheus(*all, (*client)->config());
  } else if (!all->empty()) {
    print_as_table(*all, name_columns(**client));
  }
  return {};
}

}  // namespace pfs::tool
