#include "connection.hpp"

#include <unistd.h>

#include <deque>

#include "first_contact.hpp"

namespace pfs::client {

using protocol::Hello;

constexpr std::chrono::seconds roster_refresh_interval{3};

Connection::Connection(const Config& config, const ClientOptions& options, rpc::Runtime& runtime,
                       std::unique_ptr<rpc::Transport> transport, Creation creation)
    : config_(config),
      options_(options),
      creation_(creation),
      servers_(config, runtime),
      caller_(runtime, std::move(transport), options.hurries_after_loss ? Need::brief_if_lost : Need::awaited),
      link_(caller_, servers_, config.network.timeout),
      open_changes_(runtime, link_),
      lease_(caller_, link_) {}

// ---- Finding the namespace ----

Result<Server> Connection::create_file_system() {
  if (creation_ == Creation::never) return Error{Errc::not_found, "the file system has yet to be used"};
  Server first = servers_.configured(0);
  const auto made = caller_.ask(first, protocol::Join{.owner = {geteuid(), getegid()}});
  TRY(made);
  if (!made->keeps_namespace && !made->may_keep) {
    return Caller::blame(*first.route, {Errc::wrong_server, "it has just joined another file system"});
  }
  caller_.set_file_system(made->file_system);
  return made->keeps_namespace ? first : link_.await_election();
}

Result<Server> Connection::keeper() {
  const std::scoped_lock lock(finding_);
  if (has_found_keeper_) return *link_.keeper();
  const auto find_keeper = [this] { return make_first_contact(caller_, servers_, link_); };
  auto found = find_keeper();
  // Another client may have created the file system between our questions.
  if (!found && found.error().code == Errc::not_found) found = find_keeper();
  if (!found && found.error().code == Errc::not_found) return Error{Errc::wrong_server, found.error().message};
  TRY(found);
  const auto server = *found ? **found : create_file_system();
  TRY(server);
  link_.set_keeper(server->name());
  TRY(ask_roster(Need::awaited));
  has_found_keeper_ = true;
  return *link_.keeper();
}

// ---- The roster ----

Result<std::vector<protocol::Member>> Connection::ask_roster(Need need) {
  std::vector<protocol::Member> roster;
  for (protocol::Members request;;) {
    auto page = link_.ask(request, {need});
    TRY(page);
    if (page->more && (page->members.back().name <= request.after || roster.size() > protocol::max_servers)) {
      return Caller::blame(*link_.keeper()->route, {Errc::protocol, "its reply is malformed"});
    }
    std::ranges::move(page->members, std::back_inserter(roster));
    if (page->more) {
      request.after = roster.back().name;
      continue;
    }
    servers_.learn(roster);
    lease_.set_term(page->lease_ms);
    return roster;
  }
}

Result<std::vector<protocol::Member>> Connection::ask_roster() {
  TRY(keeper());
  return ask_roster(Need::awaited);
}

void Connection::refresh_roster() {
  const auto home = keeper();
  const std::scoped_lock lock(refreshing_);
  if (roster_call_ && roster_call_->is_settled()) {
    const auto page = caller_.await<protocol::Members>(std::exchange(roster_call_, nullptr));
    if (page) servers_.learn(page->members);
  }
  if (roster_call_ || !home || runtime().now() < refresh_at_) return;
  refresh_at_ = runtime().now() + roster_refresh_interval;
  roster_call_ = caller_.start(*home, protocol::Members{}, {Need::impatient});
}

Result<Server> Connection::server_named(std::string_view name) {
  if (auto known = servers_.find(name); known && servers_.state_of(name) < ServerState::given_up)
    return *std::move(known);
  TRY(ask_roster());
  const ServerState state = servers_.state_of(name);
  if (state == ServerState::given_up)
    return fail(Errc::damaged, "server {}: it has been given up, with its data", name);
  if (state == ServerState::drained) return fail(Errc::not_found, "server {}: it has been drained", name);
  if (auto known = servers_.find(name)) return *std::move(known);
  return fail(Errc::unlisted, "the keeper knows no address for the server {}; add it to pfs.toml, and start it", name);
}

// The transport takes a new route for all of a server's calls as soon as one call has it.
void Connection::follow(rpc::RoutePtr& route) {
  const auto home = keeper();
  if (!home || home->name() == route->name || !ask_roster(Need::impatient)) return;
  const auto server = servers_.find(route->name);
  if (!server || server->route == route) return;
  route = server->route;
  caller_.start(*server, Hello{}, {Need::impatient});
}

Result<void> Connection::check_folder(std::string_view name) {
  TRY(ask_roster());
  const auto server = server_named(name);
  TRY(server);
  const auto identity = caller_.ask(*server, Hello{});
  TRY(identity);
  const auto refused = identity->replaces ? std::nullopt : protocol::judge_folder(*identity, server->folder);
  return refused ? Caller::blame(*server->route, *refused) : Result<void>();
}

// ---- The namespace ----

std::vector<Result<Entry>> Connection::look(const Directory& directory, std::span<const std::string> paths,
                                            Contents contents) {
  std::vector<Result<Entry>> results;
  results.reserve(paths.size());
  while (results.size() < paths.size()) {
    protocol::Look request{.with_contents = contents == Contents::include, .start = directory.state().id};
    std::size_t bytes = 0;
    for (const std::string& path : paths.subspan(results.size())) {
      bytes += protocol::size_of(path);
      if (bytes > protocol::max_list_bytes || request.paths.size() == protocol::max_items) break;
      request.paths.push_back(path);
    }
    auto reply = ask_keeper(request);
    if (!reply) {
      results.resize(paths.size(), reply.error());
      break;
    }
    for (std::size_t index = 0; index < std::min(reply->found.size(), request.paths.size()); ++index) {
      protocol::Found& found = reply->found[index];
      const std::string& path = request.paths[index];
      if (found.outcome != Errc::ok) {
        results.emplace_back(refusal(found.outcome, directory.path_of(path)));
        continue;
      }
      results.emplace_back(to_entry(std::string(protocol::name_of(path)), std::move(found.node)));
      results.back()->contents = std::move(found.contents);
    }
  }
  return results;
}

Result<Entry> Connection::look(const Place& place, Contents contents) {
  return std::move(look(place.directory, {&place.path, 1}, contents).front());
}

// ---- Between the API's types and the wire's ----

Entry to_entry(std::string name, protocol::Node node) {
  return {
      .name = std::move(name),
      .kind = node.kind,
      .id = node.id,
      .size = node.size,
      .attributes = node.attributes,
      .link_target = std::move(node.link_target),
      .storage = {node.stored_bytes,
                  node.holes,
                  node.checksum,
                  {node.servers.empty() ? 0 : node.striping.strip_bytes, std::move(node.servers), node.striping.copies},
                  node.extents},
      .known_damaged = node.known_damaged,
      .links = node.links,
      .changed = node.changed,
      .version = node.version,
      .extended_attributes = node.extended_attributes,
      .children = node.children,
      .device_number = node.device_number};
}

Attributes fresh_attributes(rpc::Runtime& runtime, std::uint32_t mode) {
  const Time now = runtime.time_of_day();
  return {mode, geteuid(), getegid(), now, now};
}

Result<protocol::Striping> choose_striping(const Config& config, std::uint32_t strip_bytes, std::size_t servers,
                                           std::size_t copies) {
  if (std::max(copies, config.copies) > max_copies)
    return fail(Errc::invalid_argument, "a file has at most {} copies", max_copies);
  const protocol::Striping striping{strip_bytes > 0 ? strip_bytes : config.strip_bytes,
                                    static_cast<std::uint16_t>(std::min(servers, max_stripe_servers)),
                                    static_cast<std::uint8_t>(copies)};
  if (protocol::is_valid(striping)) return striping;
  return Error{Errc::invalid_argument, "the strip size must be between 512 bytes and 1 GiB"};
}

}  // namespace pfs::client
