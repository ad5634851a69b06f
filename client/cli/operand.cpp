#include "operand.hpp"

#include <algorithm>
#include <base/text.hpp>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::cli {
namespace {

bool is_made_of(std::string_view text, std::string_view marks) {
  const auto allowed = [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || marks.find(letter) != std::string_view::npos;
  };
  return !text.empty() && std::ranges::all_of(text, allowed);
}

}  // namespace

Operand parse_operand(std::string_view text) {
  if (text == "-") return {Operand::Form::stream};
  const auto rooted = [](std::string_view path) { return (path.starts_with('/') ? "" : "/") + std::string(path); };
  if (base::lower_case(text.substr(0, 4)) == "pfs:") return {Operand::Form::remote, "", rooted(text.substr(4))};
  const std::size_t mark = text.find("://");
  if (mark == std::string_view::npos || !is_made_of(text.substr(0, mark), "-_")) {
    return {Operand::Form::plain, "", std::string(text)};
  }
  std::size_t slash = mark + 1;
  while (slash < text.size() && text.substr(slash - 1, 3) == "://") slash = text.find('/', slash + 2);
  slash = std::min(slash, text.size());
  return {Operand::Form::remote, std::string(text.substr(0, slash)), rooted(text.substr(slash))};
}

Result<Config> Clients::config() const {
  auto config = load_config(config_file_);
  if (config) config->network.log = log_;
  return config;
}

Result<Client*> Clients::at(const std::string& addresses) {
  if (const auto found = open_.find(addresses); found != open_.end()) return &found->second;
  const auto loaded = config();
  TRY(loaded);
  auto client = addresses.empty() ? Client::open(*loaded, options_) : Client::open_at(addresses, *loaded, options_);
  TRY(client);
  return &open_.emplace(addresses, *std::move(client)).first->second;
}

Result<std::string> locate(Client& client, const std::string& path, bool follow) {
  const std::size_t slash = path.rfind('/');
  const std::string name = path.substr(slash + 1);
  if (follow || !protocol::is_name(name)) return client.resolve(path);
  const auto directory = client.resolve(path.substr(0, slash));
  TRY(directory);
  return protocol::join(*directory, name);
}

Result<Entry> find_entry(Client& client, const std::string& path, bool follow) {
  const auto real = locate(client, path, follow);
  TRY(real);
  auto entry = client.stat(*real);
  TRY(entry);
  if (path.ends_with('/') && entry->kind != Kind::directory) return refusal(Errc::not_directory, path);
  entry->name = *real;
  return entry;
}

bool ends_the_run(const Error& error) {
  constexpr std::array codes{Errc::unreachable, Errc::authentication,   Errc::version, Errc::wrong_server,
                             Errc::cancelled,   Errc::invalid_argument, Errc::stale};
  return std::ranges::count(codes, error.code) > 0;
}

std::string shell_word(std::string_view text) {
  if (is_made_of(text, "-_./:,=+@%")) return std::string(text);
  const bool is_printable = base::printable(text) == text;
  std::string word = is_printable ? "'" : "$'";
  for (const char letter : text) {
    if (is_printable) {
      word += letter == '\'' ? R"('\'')" : std::string(1, letter);
    } else if (letter >= ' ' && letter <= '~' && letter != '\'' && letter != '\\') {
      word += letter;
    } else {
      word += fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
    }
  }
  return word + "'";
}

}  // namespace pfs::cli
