// Opening a client, and its calls on names.
#include <unistd.h>

#include <protocol/config.hpp>
#include <protocol/rules.hpp>
#include <set>

#include "batch.hpp"
#include "client_state.hpp"

namespace pfs {
namespace {

using client::about_path;
using client::Connection;
using protocol::normalise;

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
  Connection& connection = (*contact)->last_connection();
  const auto roster = connection.caller().ask(connection.servers().configured(0), protocol::Contacts{});
  TRY(roster);
  config.strip_bytes = roster->strip_bytes;
  config.store = roster->store;
  config.servers.clear();
  for (const auto& [name, address] : roster->servers) {
    config.servers.push_back({name, name == roster->name ? std::string(addresses) : address});
  }
  return config;
}

/// `action` may be wrong, and then its error names the path.
Result<void> change_at(Connection& connection, std::string_view path, Result<protocol::Action> action) {
  const auto place = client::place_in(Directory::root(), path);
  TRY(place);
  if (!action) return about_path(place->shown(), action.error());
  TRY(client::make_edit(connection, {place->target(), *std::move(action)}, place->shown()));
  return {};
}

Result<protocol::Action> extended_action(protocol::SetExtendedAttributes::Mode mode, std::string_view name,
                                         std::string_view value) {
  protocol::SetExtendedAttributes action{mode, {{std::string(name), std::string(value)}}};
  TRY(protocol::check_extended_attributes(action.attributes));
  return {std::move(action)};
}

Result<std::vector<ExtendedAttribute>> ask_extended(Connection& connection, const protocol::Target& target,
                                                    std::string_view shown) {
  auto reply = connection.ask_keeper(protocol::GetExtendedAttributes{target});
  if (!reply) return about_path(shown, reply.error());
  if (reply->outcome != Errc::ok) return refusal(reply->outcome, shown);
  return std::move(reply->attributes);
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
    ++links;
    if (links > protocol::max_links_followed) {
      return fail(Errc::loop, "pfs:{}: too many levels of symbolic links", *clean);
    }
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

std::size_t Client::threads() const {
  Connection& connection = state_->last_connection();
  return connection.is_inherited() ? 1 : connection.transfers().threads();
}

std::vector<bmi::RailCounters> Client::rails() const {
  Connection& connection = state_->last_connection();
  return connection.is_inherited() ? std::vector<bmi::RailCounters>() : connection.caller().transport().rails();
}

Result<std::uint64_t> Client::file_system_id() {
  return state_->run([](Connection& connection) -> Result<std::uint64_t> {
    TRY(connection.keeper());
    return static_cast<std::uint64_t>(connection.caller().file_system());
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

Result<std::vector<ExtendedAttribute>> Client::extended_attributes(std::string_view path) {
  return state_->run([&](Connection& connection) -> Result<std::vector<ExtendedAttribute>> {
    const auto place = client::place_in(Directory::root(), path);
    TRY(place);
    return ask_extended(connection, place->target(), place->shown());
  });
}

Result<std::vector<ExtendedAttribute>> Client::extended_attributes(const Directory& directory, const Entry& entry) {
  return state_->run([&](Connection& connection) -> Result<std::vector<ExtendedAttribute>> {
    if (entry.extended_attributes == 0) return std::vector<ExtendedAttribute>();
    return ask_extended(connection, {entry.id}, directory.path_of(entry.name));
  });
}

// ---- Changing ----

Result<void> Client::make_directory(std::string_view path, std::uint32_t mode) {
  return state_->run([&](Connection& connection) {
    const Attributes attributes = client::fresh_attributes(connection.runtime(), mode & 07777U);
    return change_at(connection, path, {protocol::Make{.kind = Kind::directory, .attributes = attributes}});
  });
}

Result<void> Client::make_link(std::string_view path, std::string_view target) {
  return state_->run([&](Connection& connection) {
    const Attributes attributes = client::fresh_attributes(connection.runtime(), 0777);
    return change_at(connection, path, client::make_link_action(target, attributes, IfTaken::fail));
  });
}

Result<void> Client::make_hard_link(std::string_view path, std::string_view existing) {
  return state_->run([&](Connection& connection) -> Result<void> {
    const auto place = client::place_in(Directory::root(), path);
    TRY(place);
    const auto source = client::place_in(Directory::root(), existing);
    TRY(source);
    TRY(client::make_edit(connection, {place->target(), protocol::HardLink{source->target()}},
                          source->shown() + " to pfs:" + place->shown()));
    return {};
  });
}

Result<void> Client::remove(std::string_view path) {
  return state_->run([&](Connection& connection) { return change_at(connection, path, {protocol::Remove{}}); });
}

Result<void> Client::rename(std::string_view from, std::string_view to, IfTaken if_taken) {
  return rename(Directory::root(), from, to, if_taken);
}

Result<void> Client::rename(const Directory& directory, std::string_view from, std::string_view to, IfTaken if_taken) {
  return state_->run([&](Connection& connection) -> Result<void> {
    const auto source = client::place_in(directory, from);
    TRY(source);
    const auto target = client::place_in(directory, to);
    TRY(target);
    TRY(client::make_edit(connection, {source->target(), protocol::Rename{target->target(), if_taken}},
                          source->shown() + " to pfs:" + target->shown()));
    return {};
  });
}

Result<void> Client::set_attributes(std::string_view path, const AttributeChanges& changes) {
  return state_->run([&](Connection& connection) {
    if (protocol::is_attributes(protocol::with_changes({}, changes))) {
      return change_at(connection, path, {protocol::SetAttributes{changes}});
    }
    return change_at(connection, path, Error{Errc::invalid_argument, "invalid attributes"});
  });
}

Result<void> Client::set_extended_attribute(std::string_view path, std::string_view name, std::string_view value,
                                            IfTaken if_taken) {
  using Mode = protocol::SetExtendedAttributes::Mode;
  return state_->run([&](Connection& connection) {
    return change_at(connection, path,
                     extended_action(if_taken == IfTaken::fail ? Mode::create : Mode::set, name, value));
  });
}

Result<void> Client::remove_extended_attribute(std::string_view path, std::string_view name) {
  return state_->run([&](Connection& connection) {
    return change_at(connection, path, extended_action(protocol::SetExtendedAttributes::Mode::remove, name, ""));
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
