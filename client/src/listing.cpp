// Listing a directory, by its path or by its identity.
#include "client_state.hpp"

namespace pfs {
namespace {

/// The names that follow `after`.
Result<protocol::List::Reply> list_page(client::Connection& connection, const client::Place& place,
                                        std::string_view after, Contents contents, FileId only = {}) {
  auto reply =
      connection.ask_keeper(protocol::List{place.target(only), std::string(after), contents == Contents::include});
  if (!reply) return client::about_path(place.shown(), reply.error());
  if (reply->outcome != Errc::ok) return refusal(reply->outcome, place.shown());
  if (!reply->found.empty() && reply->found.front().name <= after) {
    return client::about_path(place.shown(), {Errc::protocol, "the namespace server lists names out of order"});
  }
  return reply;
}

Entry entry_in(protocol::Found& found) {
  Entry entry = client::to_entry(std::move(found.name), std::move(found.node));
  entry.contents = std::move(found.contents);
  return entry;
}

Error names_are_lost(std::string_view directory) {
  return fail(Errc::damaged, "pfs:{}: the namespace is damaged, and may have lost names in this directory", directory);
}

}  // namespace

Result<Page> client::to_page(protocol::List::Reply reply) {
  if (reply.outcome != Errc::ok) return bare_refusal(reply.outcome);
  if (reply.has_gap) return Error{Errc::damaged, "the namespace is damaged, and may have lost names in a directory"};
  Page page;
  if (reply.more) page.next = reply.found.back().name;
  page.entries.reserve(reply.found.size());
  for (protocol::Found& found : reply.found) {
    if (found.outcome == Errc::ok) {
      page.entries.push_back(entry_in(found));
    } else {
      page.damaged.push_back(found.name);
    }
  }
  return page;
}

struct Listing::State {
  Client::State& client;
  Directory directory;
  Contents contents;
  std::optional<Directory> parent{};  ///< Until the first page, which must find it under `name` there.
  std::string name{};
  std::optional<std::string> after = "";
  std::vector<std::string> damaged_names{};

  Result<protocol::List::Reply> next_page(client::Connection& connection) const {
    if (!parent) return list_page(connection, {directory, "/"}, *after, contents);
    const auto place = client::place_in(*parent, name);
    TRY(place);
    auto page = list_page(connection, *place, "", contents, directory.state().id);
    const bool has_left = !page && (page.error().code == Errc::not_found || page.error().code == Errc::not_directory);
    return has_left ? refusal(Errc::changed, place->shown()) : page;
  }
};

Listing::Listing(std::unique_ptr<State> state) : state_(std::move(state)) {}
Listing::Listing(Listing&& other) noexcept = default;
Listing& Listing::operator=(Listing&& other) noexcept = default;
Listing::~Listing() = default;

std::span<const std::string> Listing::damaged_names() const { return state_->damaged_names; }

Result<std::vector<Result<Entry>>> Listing::next() {
  State& state = *state_;
  state.damaged_names.clear();
  return state.client.run([&](client::Connection& connection) -> Result<std::vector<Result<Entry>>> {
    std::vector<Result<Entry>> items;
    if (!state.after) return items;
    auto page = state.next_page(connection);
    TRY(page);
    auto after = page->more ? std::optional(page->found.back().name) : std::nullopt;
    items.reserve(page->found.size());
    for (protocol::Found& found : page->found) {
      if (found.outcome == Errc::ok) {
        items.emplace_back(entry_in(found));
      } else {
        items.emplace_back(refusal(Errc::damaged, state.directory.path_of(found.name)));
        state.damaged_names.push_back(found.name);
      }
    }
    if (page->has_gap) items.emplace_back(names_are_lost(state.directory.path()));
    state.after = std::move(after);  // Only now, so that a call which fails can be repeated.
    state.parent.reset();
    return items;
  });
}

Listing Client::list(const Directory& directory, Contents contents) {
  return Listing(std::make_unique<Listing::State>(Listing::State{*state_, directory, contents}));
}

Listing Client::list(const Directory& parent, const Entry& entry, Contents contents) {
  return Listing(
      std::make_unique<Listing::State>(Listing::State{*state_, parent.child(entry), contents, parent, entry.name}));
}

Result<Page> Client::list(std::string_view directory, std::string_view after, Contents contents) {
  return state_->run([&](client::Connection& connection) -> Result<Page> {
    const auto place = client::place_in(Directory::root(), directory);
    TRY(place);
    auto reply = list_page(connection, *place, after, contents);
    TRY(reply);
    if (reply->has_gap) return names_are_lost(place->shown());
    return client::to_page(*std::move(reply));
  });
}

}  // namespace pfs
