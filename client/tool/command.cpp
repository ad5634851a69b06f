#include "command.hpp"

#include <unistd.h>

#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::tool {

Command::Command(const base::Program& program, const Flags& given, std::span<const std::string> words)
    : flags(given),
      operands(words),
      clients(given.config, program.log_sink(), {.announce_waits = isatty(STDERR_FILENO) != 0}),
      program_(program) {}

Result<Place> Command::place_of(const std::string& operand) {
  cli::Operand parsed = cli::parse_operand(operand);
  if (parsed.form != cli::Operand::Form::remote) parsed.path = operand.starts_with('/') ? operand : "/" + operand;
  const auto client = clients.at(parsed.addresses);
  TRY(client);
  return Place{**client, parsed.path};
}

Result<std::string> Command::addresses() const {
  std::string given = operands.empty() ? "" : cli::parse_operand(operands.front()).addresses;
  if (operands.empty() || !given.empty()) return given;
  return Error{Errc::invalid_argument, "this command takes nothing, or an address such as tcp://node1:3334"};
}

Result<Client*> Command::file_system() {
  const auto place = place_of(operands.empty() ? "/" : operands.front());
  TRY(place);
  return &place->client;
}

Result<void> Command::for_each_entry(std::span<const std::string> paths, bool follow,
                                     const std::function<Result<void>(Client&, const Entry&)>& visit) {
  for (const std::string& path : paths) {
    const auto place = place_of(path);
    TRY(place);
    const auto entry = cli::find_entry(place->client, place->path, follow);
    const bool is_missing = !entry && entry.error().code == Errc::not_found;
    const auto matches = is_missing && cli::has_wildcard(place->path) ? cli::expand_glob(place->client, place->path)
                                                                      : std::vector<Entry>();
    TRY(matches);
    for (const Entry& match : *matches) TRY(go_past(visit(place->client, match)));
    if (matches->empty() && !(is_missing && flags.force))
      TRY(go_past(entry ? visit(place->client, *entry) : entry.error()));
  }
  return {};
}

Result<void> Command::go_past(const Result<void>& outcome) {
  if (outcome || cli::ends_the_run(outcome.error())) return outcome;
  fail(outcome.error());
  return {};
}

void Command::fail(const Error& error) {
  (void)std::fflush(stdout);
  status_ = std::max(status_, report(program_, error));
}

Result<void> for_each_child(Client& client, const std::string& directory, Contents contents,
                            const std::function<Result<void>(const std::string& path, Result<Entry>)>& visit) {
  for (std::optional<std::string> after = ""; after;) {
    auto page = client.list(directory, *after, contents);
    TRY(page);
    for (Entry& entry : page->entries) {
      const std::string path = entry.name = protocol::join(directory, entry.name);
      TRY(visit(path, std::move(entry)));
    }
    for (const std::string& name : page->damaged) {
      const std::string path = protocol::join(directory, name);
      TRY(visit(path, refusal(Errc::damaged, path)));
    }
    after = page->next;
  }
  return {};
}

}  // namespace pfs::tool
