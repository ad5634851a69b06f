// Opening a client, and its calls on names.
#include <unistd.h>

#include <protocol/config.hpp>
#include <set>

#include "batch.hpp"
#include "client_state.hpp"

namespace pfs {
namespace {

using client::about_path;
using client::Connection;
using protocol::normalise;

constexpr int max_links_followed = 40;

bool lacks_default_secret(const Config& config) {
  const std::string& secret = config.network.secret_file;
  return config.file.empty() && secret == protocol::user_config_folder() + "/secret" &&
         access(secret.c_str(), F_OK) != 0;
}

/// With no configuration the server makes the secret, and it may have been started only a moment ago.
Result<void> await_default_secret(const Config& config) {
  using namespace std::chrono_literals;
  const auto deadline = bmi::Clock::now() + std::min<bmi::Clock::duration>(config.network.timeout, 2s);
  while (lacks_default_secret(config)) {
    if (bmi::Clock::now() > deadline) {
      return fail(Errc::unreachable,
                  "there is no pfs.toml, and no server has run on {}; start pfs-server, or pass --config",
                  config.servers.front().address);
    }
    std::this_thread::sleep_for(20ms);
  }
  return {};
}

Result<void> check_servers(const Config& config) {
  if (config.servers.empty())
    return fail(Errc::invalid_argument, "the configuration {} has no [[server]]", config.file);
  std::set<std::string_view> names;
  for (const ServerConfig& server : config.servers) {
    if (protocol::is_server_name(server.name) && names.insert(server.name).second) continue;
    return fail(Errc::invalid_argument, "\"{}\" is not a valid and unique name for a server", server.name);
  }
  return {};
}

Result<Config> ask_for_config(std::string_view addresses, Config config, const ClientOptions& options) {
  // With no configuration and no secret, only a file system that asks for none can be meant.
  if (lacks_default_secret(config)) {
    config.network.secret_file.clear();
    config.network.auth = bmi::Auth::none;
  }
  config.servers = {{.address = std::string(addresses)}};
  const auto contact = Client::State::open(config, options);
  TRY(contact);
  const auto roster = (*contact)->last_connection().ask(0, protocol::Roster{});
  TRY(roster);
  config.strip_bytes = roster->strip_bytes;
  config.servers.clear();
  for (const auto& [name, address] : roster->servers) {
    config.servers.push_back({name, name == roster->name ? std::string(addresses) : address});
  }
  return config;
}

Result<void> change_at(Connection& connection, std::string_view path, const Result<protocol::Edit>& edit) {
  const auto place = client::place_in(Directory::root(), path);
  TRY(place);
  if (!edit) return about_path(place->shown(), edit.error());
  return connection.change(*place, *edit);
}

Result<std::string> resolve_links(Client& client, std::string_view path) {
  const auto clean = normalise(path);
  TRY(clean);
  if (path.find("..") == std::string_view::npos) {  // Most paths hold no link, and take one request.
    const auto entry = client.stat(*clean);
    if (entry ? entry->kind != Kind::link : entry.error().code == Errc::not_found) return *clean;
    if (!entry && entry.error().code != Errc::not_directory) return entry.error();
  }
  std::string done = "/";
  std::string rest(path);
  for (int links = 0; !rest.empty();) {
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name == "..") {
      const auto left = client.stat(done);
      TRY(left);
      if (left->kind != Kind::directory) return refusal(Errc::not_directory, done);
    }
    const auto next = normalise(protocol::join(done, name));
    TRY(next);
    const auto entry = client.stat(*next);
    if (!entry && entry.error().code != Errc::not_found) return entry.error();
    if (!entry || entry->kind != Kind::link) {
      done = *next;
      continue;
    }
    if (++links > max_links_followed) return fail(Errc::loop, "pfs:{}: too many levels of symbolic links", *clean);
    if (entry->link_target.starts_with('/')) done = "/";
    rest.insert(0, entry->link_target + "/");
  }
  return done;
}

}  // namespace

Result<Client> Client::open(Config config, const ClientOptions& options) {
  return client::catching([&]() -> Result<Client> {
    TRY(check_servers(config));
    TRY(await_default_secret(config));
    auto state = State::open(std::move(config), options);
    TRY(state);
    return Client(*std::move(state));
  });
}

Result<Client> Client::open_at(std::string_view addresses, Config config, const ClientOptions& options) {
  return client::catching([&]() -> Result<Client> {
    auto complete = ask_for_config(addresses, std::move(config), options);
    TRY(complete);
    return open(*std::move(complete), options);
  });
}

Client::Client(std::unique_ptr<State> state) : state_(std::move(state)) {}
Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

const Config& Client::config() const { return state_->config(); }
void Client::interrupt() const { state_->interrupt(); }

std::vector<bmi::RailCounters> Client::rails() const {
  Connection& connection = state_->last_connection();
  return connection.is_inherited() ? std::vector<bmi::RailCounters>() : connection.rpc().rails();
}

Result<std::uint64_t> Client::file_system_id() {
  return state_->run([](Connection& connection) -> Result<std::uint64_t> {
    TRY(connection.keeper());
    return static_cast<std::uint64_t>(connection.file_system());
  });
}

// ---- Looking ----

Result<Entry> Client::stat(std::string_view path) {
  return state_->run([&](Connection& connection) -> Result<Entry> {
    const auto place = client::place_in(Directory::root(), path);
    TRY(place);
    return connection.look(*place, Contents::omit);
  });
}

std::vector<Result<Entry>> Client::stat(std::span<const std::string> paths) { return stat(Directory::root(), paths); }

std::vector<Result<Entry>> Client::stat(const Directory& directory, std::span<const std::string> names) {
  using Results = std::vector<Result<Entry>>;
  auto all = state_->run([&](Connection& connection) -> Result<Results> {
    std::vector<std::string> valid;
    std::vector<std::pair<std::size_t, Error>> refused;
    for (const std::string& name : names) {
      auto place = client::place_in(directory, name);
      if (place) {
        valid.push_back(std::move(place->path));
      } else {
        refused.emplace_back(valid.size() + refused.size(), place.error());
      }
    }
    Results found = connection.look(directory, valid, Contents::omit);
    if (refused.empty()) return found;
    Results results;
    auto next = found.begin();
    for (auto& [index, error] : refused) {
      while (results.size() < index) results.push_back(std::move(*next++));
      results.emplace_back(std::move(error));
    }
    std::move(next, found.end(), std::back_inserter(results));
    return results;
  });
  return all ? *std::move(all) : Results(names.size(), all.error());
}

Result<std::string> Client::resolve(std::string_view path) {
  return client::catching([&] { return resolve_links(*this, path); });
}

// ---- Changing ----

Result<void> Client::make_directory(std::string_view path, std::uint32_t mode) {
  return state_->run([&](Connection& connection) {
    const Entry entry{.kind = Kind::directory, .attributes = client::fresh_attributes(mode & 07777U)};
    return change_at(connection, path, protocol::Edit{.entry = entry});
  });
}

Result<void> Client::make_link(std::string_view path, std::string_view target) {
  return state_->run([&](Connection& connection) {
    return change_at(connection, path, client::link_edit(target, client::fresh_attributes(0777), IfTaken::fail));
  });
}

Result<void> Client::remove(std::string_view path) {
  return state_->run(
      [&](Connection& connection) { return change_at(connection, path, protocol::Edit{protocol::Action::remove}); });
}

Result<void> Client::rename(std::string_view from, std::string_view to) { return rename(Directory::root(), from, to); }

Result<void> Client::rename(const Directory& directory, std::string_view from, std::string_view to) {
  return state_->run([&](Connection& connection) -> Result<void> {
    const auto source = client::place_in(directory, from);
    TRY(source);
    const auto target = client::place_in(directory, to);
    TRY(target);
    return connection.change(*source, {.action = protocol::Action::rename, .to = target->path});
  });
}

Batch Client::batch(Batch::Listener listener) {
  (void)state_->connection();  // If a forked child cannot connect, the batch is its parent's, and says so.
  return Batch(std::make_unique<Batch::State>(state_->last_connection(), std::move(listener)));
}

Result<Writer> Client::create(std::string_view path, WriteOptions options) {
  return state_->run([&](Connection& connection) {
    return client::make_writer(connection, nullptr, Directory::root(), path, std::move(options));
  });
}

}  // namespace pfs
