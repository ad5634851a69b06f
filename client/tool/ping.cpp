// ping: each server over each rail.
#include <base/text.hpp>
#include <bmi/diagnose.hpp>
#include <protocol/fail.hpp>
#include <thread>

#include "health.hpp"

namespace pfs::tool {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds first_answer_limit{2000};
constexpr milliseconds measuring_time{1000};

struct Roll {
  Config config;
  std::vector<ServerStatus> servers;
};

Result<Roll> call_roll(Config config, const std::string& addresses, milliseconds limit) {
  const milliseconds timeout = std::exchange(config.network.timeout, limit);
  auto client = addresses.empty() ? Client::open(config) : Client::open_at(addresses, config);
  TRY(client);
  auto status = client->status();
  TRY(status);
  Roll roll{client->config(), std::move(status->servers)};
  std::erase_if(roll.servers, [](const ServerStatus& server) { return server.state == ServerState::given_up; });
  roll.config.network.timeout = timeout;
  return roll;
}

/// Asks each server by its name, until all are up or `wait` has passed.
Result<Roll> await_servers(const Config& config, const std::string& addresses, milliseconds wait) {
  const auto deadline = bmi::Clock::now() + wait;
  const milliseconds least = std::min(config.network.timeout, first_answer_limit);
  const auto may_come = [](const ServerStatus& server) {
    return server.state == ServerState::joining || (server.trouble && server.trouble->code == Errc::unreachable);
  };
  for (milliseconds left = wait;;) {
    auto roll = call_roll(config, addresses, std::max(left, least));
    left = std::chrono::ceil<milliseconds>(deadline - bmi::Clock::now());
    const bool is_worth_waiting =
        roll ? std::ranges::any_of(roll->servers, may_come) : roll.error().code == Errc::unreachable;
    if (left.count() <= 0 || !is_worth_waiting) return roll;
    std::this_thread::sleep_for(std::min(left, milliseconds(200)));  // A name that does not resolve fails at once.
  }
}

Result<void> print_reasons(const bmi::Options& network) {
  const auto methods = bmi::survey(network);
  if (!methods) return from_network(methods.error());
  const auto say = [](const std::string& line) { fmt::print(stderr, "pfs: {}\n", base::printable(line)); };
  for (const bmi::MethodSurvey& method : *methods) {
    if (method.error) say(fmt::format("{}: not usable: {}", method.method, method.error->message));
    for (const bmi::RailSurvey& rail : method.rails) {
      say(fmt::format("{} {}: {}: {}", method.method, rail.device, rail.chosen ? "chosen" : "skipped", rail.reason));
    }
  }
  return {};
}

class TrialPrinter {
 public:
  explicit TrialPrinter(const Command& command) : command_(command) {
    if (command.flags.json) json_.emplace();
  }

  void print(const std::string& server, const bmi::Trial& trial) {
    const char* const verdict = !trial.tried ? "skipped" : trial.error ? "failed" : "ok";
    if (json_) {
      JsonObject object;
      object.text("server", server).text("method", trial.remote.method).text("device", trial.device);
      object.text("remote", to_string(trial.remote)).text("result", verdict);
      if (trial.error) return json_->add(object.text("error", trial.error->message).raw("round_trip_us", "null"));
      object.raw("error", "null");
      object.raw("round_trip_us", std::chrono::duration<double, std::micro>(trial.round_trip).count());
      return json_->add(command_.flags.bandwidth ? object.raw("mb_per_s", trial.bytes_per_second / 1e6) : object);
    }
    if (!trial.tried && !command_.is_verbose()) return;
    std::string detail = trial.error ? trial.error->message : "round trip " + base::format_time(trial.round_trip);
    if (!trial.error && command_.flags.bandwidth) detail += fmt::format(", {:.1f} MB/s", trial.bytes_per_second / 1e6);
    constexpr auto row = "{:<12} {:<10} {:<30} {:<8} {}\n";
    if (!std::exchange(has_heading_, true)) fmt::print(row, "SERVER", "FROM", "TO", "RESULT", "DETAIL");
    fmt::print(row, server, trial.device.empty() ? "-" : base::printable(trial.device),
               base::printable(to_string(trial.remote)), verdict, base::printable(detail));
    (void)std::fflush(stdout);
  }

  void print_trouble(const ServerStatus& server, const Error& error) {
    if (!json_) return;
    JsonObject object;
    object.text("server", server.name).text("remote", server.address).text("result", "failed");
    json_->add(object.text("error", error.message).raw("round_trip_us", "null"));
  }

 private:
  const Command& command_;
  std::optional<JsonStream> json_;
  bool has_heading_ = false;
};

bool has_working_rail(std::span<const bmi::Trial> trials) {
  return std::ranges::any_of(trials, [](const bmi::Trial& trial) { return !trial.error; });
}

/// As a client does, it tries this host's address for the server first, and then the roster's.
bmi::Result<std::vector<bmi::Trial>> try_server(const Config& config, const ServerStatus& server, milliseconds time) {
  bmi::Options network = config.network;
  network.log = nullptr;
  const auto listed = std::ranges::find(config.servers, server.name, &ServerConfig::name);
  if (listed != config.servers.end() && listed->address != server.address) {
    auto trials = bmi::try_peer(network, listed->address, time);
    if (trials && has_working_rail(*trials)) return trials;
  }
  return bmi::try_peer(network, server.address, time);
}

}  // namespace

Result<void> ping(Command& command) {
  const auto wait = base::parse_time(command.flags.wait.empty() ? "0" : command.flags.wait);
  if (!wait) return about("--wait", from_network(wait.error()));
  const auto addresses = command.addresses();
  TRY(addresses);
  auto config = command.clients.config();
  TRY(config);
  config->network.use_environment = false;  // It is applied by now, and must not override the limits set here.
  if (command.is_verbose()) TRY(print_reasons(config->network));
  const auto roll = await_servers(*config, *addresses, std::chrono::ceil<milliseconds>(*wait));
  TRY(roll);

  TrialPrinter printer(command);
  for (const ServerStatus& server : roll->servers) {
    if (server.trouble) {
      printer.print_trouble(server, *server.trouble);
      command.fail(*server.trouble);
      continue;
    }
    const auto trials = try_server(roll->config, server, command.flags.bandwidth ? measuring_time : milliseconds());
    if (!trials) return about("server " + server.name, from_network(trials.error()));
    for (const bmi::Trial& trial : *trials) printer.print(server.name, trial);
    if (!has_working_rail(*trials)) command.fail(fail(Errc::unreachable, "server {}: no rail works", server.name));
  }
  return {};
}

}  // namespace pfs::tool
