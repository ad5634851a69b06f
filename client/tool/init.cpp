// init: a first pfs.toml, and its secret.
#include <unistd.h>

#include <base/environment.hpp>
#include <base/ip.hpp>
#include <base/text.hpp>
#include <bmi/address.hpp>
#include <filesystem>
#include <protocol/config.hpp>
#include <protocol/fail.hpp>
#include <protocol/network_fs.hpp>
#include <protocol/new_file.hpp>
#include <protocol/rules.hpp>
#include <set>

#include "command.hpp"
#include "host_list.hpp"

namespace pfs::tool {
namespace {

constexpr unsigned default_tcp_port = 3334;
constexpr unsigned highest_port = 65535;

constexpr std::string_view preamble = R"(# One file serves the whole cluster. Copy it and the secret to every host.

# Whoever holds the secret can read and remove every file. Relative paths start at this file's folder.
secret_file = "secret"

[network]
# methods = ["shm", "ib", "tcp"]   # allowed, best first
# devices = "mlx5_0:1,mlx5_1"      # ib ports; default: every active one that reaches the peer
{:<34} # tcp's rails, such as "eth1,eth2" or "^docker"
# timeout = "30s"                  # give up on a peer that no rail reaches

# [network.hosts."gpu*"]           # overrides for hosts whose short name matches
# devices = "^mlx5_2"

[storage]
# copies = 1                       # with 2, large files outlive the loss of any one server
# strip_size = "1MiB"              # the bytes that go to each server in turn
# sync = true                      # false is faster, and a loss of power may then lose everything

# [namespace]
# store = "postgresql://db1,db2/pfs"   # lets any server take over; default: LMDB, in the keeper's folder

# The server that is first when the file system is first used keeps the namespace. Servers can be added
# and reordered later, but each keeps its name.
)";

std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += code < ' ' || code == 0x7f ? fmt::format("\\u{:04x}", code) : std::string(1, letter);
  }
  return quoted + '"';
}

Result<unsigned> first_port(const std::string& text) {
  const unsigned port = text.empty() ? default_tcp_port : base::whole_number<unsigned>(text).value_or(0);
  if (port > 0 && port <= highest_port) return port;
  return fail(Errc::invalid_argument, "--port takes a number from 1 to {}, not \"{}\"", highest_port, text);
}

/// A host that is listed again gets a further server, with a name and ports of its own.
Result<ServerConfig> server_on(const std::string& host, unsigned port, unsigned earlier) {
  const auto number = base::SocketAddress::parse(host);
  std::string name = host.size() < protocol::max_server_name_bytes - 5 ? host : host.substr(0, host.find('.'));
  if (number) std::ranges::replace_if(name, [](char letter) { return letter == ':' || letter == '%'; }, '_');
  if (earlier > 0) name += fmt::format("-{}", earlier + 1);
  if (!protocol::is_server_name(name)) {
    return fail(Errc::invalid_argument, "\"{}\" is not a host's name or address; give no port, and no count of slots",
                host);
  }
  const bool has_ib = !base::means_loopback(host);
  port += 2 * earlier;
  if (port + (has_ib ? 1 : 0) > highest_port)
    return Error{Errc::invalid_argument, "--port leaves too few ports above it"};
  std::vector<bmi::Address> addresses{{"tcp", host, static_cast<std::uint16_t>(port)}};
  if (has_ib) addresses.insert(addresses.begin(), {"ib", host, static_cast<std::uint16_t>(port + 1)});
  return ServerConfig{name, to_string(addresses)};
}

/// A folder that the user names is not judged here: it is on the servers' hosts, which need not include this one.
Result<std::filesystem::path> data_folder(const std::string& given) {
  if (!given.empty()) return std::filesystem::absolute(given);
  const std::string in_home = protocol::user_data_folder();
  if (const auto type = protocol::network_file_system(in_home)) {
    return fail(Errc::invalid_argument,
                "the default data folder, {}, is on a network file system ({}); name one on a local disk with --data",
                in_home, *type);
  }
  return std::filesystem::absolute(in_home);
}

Result<std::string> config_text(const Command& command, std::span<const std::string> hosts) {
  const auto port = first_port(command.flags.port);
  TRY(port);
  const auto data = data_folder(command.flags.data);
  TRY(data);
  // Servers that only this host can reach must not start to listen on its other interfaces.
  const bool is_local = std::ranges::all_of(hosts, base::means_loopback);
  std::string text = fmt::format(preamble, is_local ? R"(# interfaces = "*")" : R"(interfaces = "*")");
  std::map<std::string_view, unsigned> seen;
  for (const std::string& host : hosts) {
    const auto server = server_on(host, *port, seen[host]++);
    TRY(server);
    // Hosts may share the folder, as they often do a home.
    const std::filesystem::path own = hosts.size() > 1 ? *data / server->name : *data;
    text += fmt::format("\n[[server]]\nname = \"{}\"\naddress = \"{}\"\ndata = {}\n", server->name, server->address,
                        toml_string(own.string()));
  }
  return text;
}

}  // namespace

Result<void> init(Command& command) {
  std::string file = command.flags.config;
  if (file.empty()) file = base::environment_variable("PFS_CONFIG");
  if (file.empty()) file = protocol::user_config_folder() + "/pfs.toml";
  const auto hosts = expand_hosts(command.operands);
  TRY(hosts);
  const auto text = config_text(command, *hosts);
  TRY(text);
  const auto config = protocol::parse_config(*text, file, "");
  TRY(config);
  const Error taken =
      fail(Errc::exists, "{} already exists, and is left as it is; edit it, or choose another with --config", file);
  if (access(file.c_str(), F_OK) == 0) return taken;
  const std::string& secret = config->network.secret_file;
  const bool had_secret = access(secret.c_str(), F_OK) == 0;
  TRY(protocol::ensure_secret(secret));
  if (const auto made = protocol::create_file(file, *text, 0666); !made)
    return made.error().code == Errc::exists ? taken : made.error();
  fmt::print("wrote {}\n{} {}\n", base::printable(file), had_secret ? "kept" : "wrote", base::printable(secret));
  // $PBS_NODEFILE and $LSB_HOSTS name a host once for each of its slots.
  if (const std::set<std::string> distinct(hosts->begin(), hosts->end()); distinct.size() < hosts->size()) {
    fmt::print("note: it has {} servers on {} host{}, as a host gets one each time that it is listed\n", hosts->size(),
               distinct.size(), distinct.size() == 1 ? "" : "s");
  }
  return {};
}

}  // namespace pfs::tool
