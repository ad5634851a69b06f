// Opening a client, and its calls on names.
#include <unistd.h>

#include <protocol/config.hpp>
#include <set>

#include "batch.hpp"

namespace pfs {
namespace {

using client::about_path;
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

Result<bmi::Context> open_context(Config& config) {
  config.network.listen.clear();
  auto network = bmi::with_environment(config.network);
  if (!network) return from_network(network.error());
  config.network = *std::move(network);
  auto context = bmi::Context::open(config.network);
  if (!context) return from_network(context.error());
  return *std::move(context);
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

}  // namespace

Result<Client> Client::open(Config config, const ClientOptions& options) {
  TRY(check_servers(config));
  TRY(await_default_secret(config));
  auto context = open_context(config);
  TRY(context);
  return Client(std::make_unique<State>(std::move(config), options, *std::move(context)));
}

Result<Client> Client::open_at(std::string_view addresses, Config config, const ClientOptions& options) {
  // With no configuration and no secret, only a file system that asks for none can be meant.
  if (lacks_default_secret(config)) {
    config.network.secret_file.clear();
    config.network.auth = bmi::Auth::none;
  }
  config.servers = {{.address = std::string(addresses)}};
  auto context = open_context(config);
  TRY(context);
  const auto roster = State(config, options, *std::move(context)).ask(0, protocol::Roster{});
  TRY(roster);
  config.strip_bytes = roster->strip_bytes;
  config.servers.clear();
  for (const auto& [name, address] : roster->servers) {
    config.servers.push_back({name, name == roster->name ? std::string(addresses) : address});
  }
  return open(std::move(config), options);
}

Client::Client(std::unique_ptr<State> state) : state_(std::move(state)) {}
Client::Client(Client&& other) noexcept = default;
Client& Client::operator=(Client&& other) noexcept = default;
Client::~Client() = default;

const Config& Client::config() const { return state_->config(); }
std::vector<bmi::RailCounters> Client::rails() const { return state_->courier().rails(); }
void Client::interrupt() const { state_->courier().interrupt(); }

Result<std::uint64_t> Client::file_system_id() {
  TRY(state_->keeper());
  return static_cast<std::uint64_t>(state_->file_system());
}

// ---- Looking ----

Result<Entry> Client::stat(std::string_view path) { return std::move(stat(std::array{std::string(path)}).front()); }

std::vector<Result<Entry>> Client::stat(std::span<const std::string> paths) {
  std::vector<Result<Entry>> results;
  std::vector<std::string> valid;
  for (const std::string& path : paths) {
    auto clean = normalise(path);
    results.push_back(clean ? Result<Entry>(Entry{}) : clean.error());
    if (clean) valid.push_back(*std::move(clean));
  }
  auto found = state_->look(valid, Contents::omit);
  auto next = found.begin();
  for (Result<Entry>& result : results) {
    if (result) result = std::move(*next++);
  }
  return results;
}

Result<std::string> Client::resolve(std::string_view path) {
  const auto clean = normalise(path);
  TRY(clean);
  if (path.find("..") == std::string_view::npos) {  // Most paths hold no link, and take one request.
    const auto entry = stat(*clean);
    if (entry ? entry->kind != Kind::link : entry.error().code == Errc::not_found) return *clean;
    if (!entry && entry.error().code != Errc::not_directory) return entry.error();
  }
  std::string done = "/";
  std::string rest(path);
  for (int links = 0; !rest.empty();) {
    const std::string name = rest.substr(0, rest.find('/'));
    rest.erase(0, name.size() + 1);
    if (name == "..") {
      const auto left = stat(done);
      TRY(left);
      if (left->kind != Kind::directory) return refusal(Errc::not_directory, done);
    }
    const auto next = normalise(protocol::join(done, name));
    TRY(next);
    const auto entry = stat(*next);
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

Result<Page> Client::list(std::string_view directory, std::string_view after, Contents contents) {
  const auto path = normalise(directory);
  TRY(path);
  auto reply = state_->ask_keeper(protocol::List{*path, std::string(after), contents == Contents::include});
  if (!reply) return about_path(*path, reply.error());
  if (reply->outcome != Errc::ok) return refusal(reply->outcome, *path);
  if (!reply->found.empty() && reply->found.front().entry.name <= after) {
    return about_path(*path, {Errc::protocol, "the namespace server lists names out of order"});
  }
  Page page;
  if (reply->more) page.next = reply->found.back().entry.name;
  page.entries.reserve(reply->found.size());
  for (auto& [outcome, entry] : reply->found) {
    outcome == Errc::ok ? page.entries.push_back(std::move(entry)) : page.damaged.push_back(entry.name);
  }
  return page;
}

// ---- Changing ----

Result<void> Client::make_directory(std::string_view path, std::uint32_t mode) {
  const auto clean = normalise(path);
  TRY(clean);
  return state_->change(
      {.path = *clean, .entry = {.kind = Kind::directory, .attributes = client::fresh_attributes(mode & 07777U)}});
}

Result<void> Client::make_link(std::string_view path, std::string_view target) {
  const auto clean = normalise(path);
  TRY(clean);
  const auto edit = client::link_edit(*clean, target, client::fresh_attributes(0777), IfTaken::fail);
  TRY(edit);
  return state_->change(*edit);
}

Result<void> Client::remove(std::string_view path) {
  const auto clean = normalise(path);
  TRY(clean);
  return state_->change({.action = protocol::Action::remove, .path = *clean});
}

Result<void> Client::rename(std::string_view from, std::string_view to) {
  const auto source = normalise(from);
  TRY(source);
  const auto target = normalise(to);
  TRY(target);
  return state_->change({.action = protocol::Action::rename, .path = *source, .to = *target});
}

Batch Client::batch(Batch::Listener listener) {
  return Batch(std::make_unique<Batch::State>(*state_, std::move(listener)));
}

Result<Writer> Client::create(std::string_view path, WriteOptions options) {
  return client::make_writer(*state_, nullptr, path, std::move(options));
}

}  // namespace pfs
