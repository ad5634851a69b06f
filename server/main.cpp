// pfs-server: one server of the file system.
#include <base/text.hpp>
#include <csignal>
#include <protocol/config.hpp>
#include <protocol/new_file.hpp>
#include <protocol/program.hpp>
#include <protocol/threads.hpp>
#include <server/addresses.hpp>
#include <server/metadata/lmdb_store.hpp>
#include <server/server.hpp>
#include <server/upkeep/upkeep.hpp>
#include <set>
#include <thread>

namespace pfs::server {
namespace {

struct Arguments {
  std::string config;
  std::string name;
  std::string data;
  std::string listen;
  bool replace = false;
};

std::atomic<Server*> running;
std::atomic<bool> has_served;

Result<ServerConfig> choose_self(const Config& config, const Arguments& arguments) {
  if (config.servers.empty()) return fail(Errc::invalid_argument, "{} has no [[server]]", config.file);
  const std::string host = protocol::short_host_name();
  std::vector<ServerConfig> matches;
  std::string names;
  for (const ServerConfig& server : config.servers) {
    const bool like_host = base::lower_case(server.name.substr(0, server.name.find('.'))) == base::lower_case(host);
    if (arguments.name.empty() ? like_host || config.servers.size() == 1 : server.name == arguments.name) {
      matches.push_back(server);
    }
    if (names.size() < 200) names += (names.empty() ? "" : ", ") + server.name;
  }
  const std::string source = config.file.empty() ? "the default configuration" : config.file;
  if (matches.size() != 1) {
    return fail(Errc::invalid_argument, "{} has no one server named {}; choose with --name from: {}", source,
                arguments.name.empty() ? "like this host, " + host : arguments.name, names);
  }
  ServerConfig& self = matches.front();
  if (!arguments.data.empty()) self.data = arguments.data;
  if (!self.data.empty()) return self;
  return fail(Errc::invalid_argument, "{} gives the server {} no data folder; add `data`, or pass --data", source,
              self.name);
}

Result<std::vector<bmi::Context>> open_at_own_addresses(const Config& config, const ServerConfig& self,
                                                        bmi::Options network) {
  const auto listen = listen_addresses(config, self, network.log);
  TRY(listen);
  network.listen = listen->text;
  auto contexts = Server::listen(network, self.threads);
  if (contexts || contexts.error().code != Errc::exists || !listen->is_tcp_widened) return contexts;
  return fail(Errc::exists, "{}; `interfaces` opens the port on every address, so to keep to one, pass --listen",
              contexts.error().message);
}

/// At boot the addresses may be yet to come, or the name server, so it waits for as long as that takes.
Result<std::unique_ptr<Server>> open_when_addressable(Service& service, const Config& config,
                                                      const ServerConfig& self) {
  bmi::Options network = config.network;
  // Each attempt opens the methods anew, and they would repeat what they have said.
  struct Waiting {
    std::set<std::string, std::less<>> said;
    std::atomic<bool> is_over = false;
  };
  constexpr std::size_t max_lines_remembered = 256;
  const auto waiting = std::make_shared<Waiting>();
  network.log = [waiting, log = network.log](bmi::LogLevel level, std::string_view line) {
    if (waiting->is_over) return log(level, line);
    if (waiting->said.size() > max_lines_remembered) waiting->said.clear();
    if (waiting->said.emplace(line).second) log(level, line);
  };
  for (;;) {
    auto contexts =
        network.listen.empty() ? open_at_own_addresses(config, self, network) : Server::listen(network, self.threads);
    if (contexts || contexts.error().code != Errc::again) {
      waiting->is_over = true;
      TRY(contexts);
      return std::make_unique<Server>(service, *std::move(contexts), config.network);
    }
    network.log(bmi::LogLevel::warning,
                contexts.error().message + "; waiting for that to change (behind a forwarded port, pass --listen)");
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
}

void on_stop_signal(int /*number*/) {
  if (Server* const target = running) return target->stop();
  // Nothing has been served, and the wait for a name server cannot be interrupted.
  if (!has_served) _exit(static_cast<int>(base::Exit::success));
}

/// What each signal did before report_damage_on_crash().
std::array<struct sigaction, NSIG> earlier_actions;

void on_fatal_signal(int number) {
  if (!is_lmdb_suspect()) {
    sigaction(number, &earlier_actions[static_cast<std::size_t>(number)], nullptr);
    (void)raise(number);
    return;
  }
  constexpr std::string_view text =
      "pfs-server: the namespace is damaged (namespace.mdb is cut short, unreadable or corrupt); check its disk, then "
      "restore the file from a backup and run `pfs recover`\n";
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
  _exit(static_cast<int>(base::Exit::failure));
}

void report_damage_on_crash() {
  struct sigaction action{};
  action.sa_handler = on_fatal_signal;
  for (const int number : {SIGBUS, SIGSEGV, SIGFPE, SIGABRT}) {
    sigaction(number, &action, &earlier_actions.at(static_cast<std::size_t>(number)));
  }
}

Result<void> serve(const Arguments& arguments, const bmi::LogSink& log) {
  auto config = load_config(arguments.config);
  TRY(config);
  auto self = choose_self(*config, arguments);
  TRY(self);
  bmi::Options& network = config->network;
  network.log = log;
  network.listen = arguments.listen;
  const auto reachable_at = reachable_addresses(*self, network);
  TRY(reachable_at);
  network.reachable_at = *reachable_at;
  network.use_environment = false;  // The configuration has taken it in.
  if (config->file.empty() && network.secret_file == protocol::user_config_folder() + "/secret") {
    TRY(protocol::ensure_secret(network.secret_file));
  }

  // The folder's lock comes before the port: if both are taken, a second copy of this server is the cause.
  // But a wrong call should leave no folder behind, so the network's settings are tried first.
  bmi::Options trial = network;
  trial.listen.clear();
  trial.log = nullptr;
  if (const auto opened = bmi::Context::open(trial); !opened) return from_network(opened.error());
  const std::string& listen = network.listen.empty() ? self->address : network.listen;
  if (const auto parsed = bmi::parse_addresses(listen); !parsed) return from_network(parsed.error());
  if (self->threads == 0) self->threads = protocol::default_threads(network);
  log(bmi::LogLevel::info, fmt::format("network threads: {}", self->threads));
  auto backing = open_backing(*config, *self);
  TRY(backing);
  const auto service = Service::open(*config, *self, *std::move(backing), Replace{arguments.replace});
  TRY(service);
  for (const int number : {SIGTERM, SIGINT}) (void)std::signal(number, on_stop_signal);
  const auto server = open_when_addressable(**service, *config, *self);
  if (!server && server.error().code == Errc::exists && config->file.empty()) {
    return fail(Errc::exists, "{}; to use another port, run: pfs init --port {} {}", server.error().message,
                20000 + getuid() % 10000, protocol::default_server_name);
  }
  TRY(server);

  const Upkeep upkeep(**service, *config);
  running = server->get();
  has_served = true;
  fmt::print("ready {}\n", (*server)->addresses());
  (void)std::fflush(stdout);
  (*server)->run();
  running = nullptr;
  return {};
}

}  // namespace
}  // namespace pfs::server

int main(int argc, char** argv) {
  pfs::hold_standard_streams();
  namespace po = boost::program_options;
  base::Program program(
      "pfs-server",
      "Usage: pfs-server [--config FILE] [--name NAME] [--data DIR] [--listen ADDRESSES] [--replace]\n\n"
      "Serves part of a file system until SIGTERM. Prints \"ready ADDRESSES\" once it does.\n"
      "It waits for an address that the host does not have yet. Behind a forwarded port, `address` is\n"
      "what clients dial, and --listen is where that leads.",
      "  pfs-server                                  one server on loopback, with no configuration\n"
      "  pfs-server --config pfs.toml                the server that is named like this host\n"
      "  pfs-server --name node2 --data /scratch/pfs\n"
      "  pfs-server --listen 'tcp://*:3334'          in a container, or behind a floating address");
  return program.run([&] {
    pfs::server::Arguments arguments;
    auto add = program.add_options();
    add("config", po::value(&arguments.config)->value_name("FILE"), "the pfs.toml to read");
    add("name", po::value(&arguments.name)->value_name("NAME"), "which of its servers this is");
    add("data", po::value(&arguments.data)->value_name("DIR"), "the data folder, in place of `data`");
    add("listen", po::value(&arguments.listen)->value_name("ADDRESSES"), "where to listen, in place of `address`");
    add("replace", po::bool_switch(&arguments.replace), "join with a blank or old folder, and give up what it lacks");
    if (const auto done = program.parse(argc, argv)) return *done;
    if (!program.operands().empty()) return program.misuse("unexpected argument " + program.operands().front());
    pfs::raise_descriptor_limit();
    // A closed log or a file size limit is an error to report, and no reason to die.
    (void)std::signal(SIGPIPE, SIG_IGN);
    (void)std::signal(SIGXFSZ, SIG_IGN);
    pfs::server::report_damage_on_crash();
    const auto served = pfs::server::serve(arguments, program.log_sink());
    return served ? base::Exit::success : pfs::report(program, served.error());
  });
}
