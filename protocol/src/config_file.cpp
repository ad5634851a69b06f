// The text of pfs.toml. Every mistake is reported with its line.
#include <fnmatch.h>
#include <toml++/toml.h>

#include <algorithm>
#include <base/text.hpp>
#include <bmi/address.hpp>
#include <filesystem>
#include <numeric>
#include <protocol/config.hpp>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>
#include <protocol/threads.hpp>
#include <set>

namespace pfs::protocol {
namespace {

using Keys = std::vector<std::string_view>;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

Keys network_keys() {
  Keys keys(bmi::option_names().begin(), bmi::option_names().end());
  std::erase(keys, "auth");  // It stands at the top, as all hosts must agree on it.
  return keys;
}

/// Each table by the name that errors give it, with its keys.
std::vector<std::pair<std::string_view, Keys>> sections() {
  Keys network = network_keys();
  network.emplace_back("hosts");
  return {{"the top of the file", {"secret_file", "auth", "network", "storage", "namespace", "server"}},
          {"[network]", network},
          {"[storage]", {"strip_size", "sync", "direct_io", "copies", "repair_delay", "scrub_interval"}},
          {"[namespace]", {"store"}},
          {"[[server]]", {"name", "address", "data", "host", "threads"}},
          {"[network.hosts.\"PATTERN\"]", network_keys()}};
}

enum Section : std::size_t { top, network, storage, name_space, server, host_overrides };

class ConfigParser {
 public:
  ConfigParser(const std::string& file, std::string host) : host_(std::move(host)) {
    config_.file = file;
    config_.network.spin = {};  // A network thread that spins takes the processor from those that move the data.
  }

  Result<Config> parse(const toml::table& root) {
    TRY(check_keys(root, top));
    TRY(read_secret(root));
    if (const toml::node* const node = root.get("network")) TRY(read_network(*node));
    if (const toml::node* const node = root.get("storage")) TRY(read_storage(*node));
    if (const toml::node* const node = root.get("namespace")) TRY(read_namespace(*node));
    if (const toml::node* const node = root.get("server")) TRY(read_servers(*node));
    return std::move(config_);
  }

 private:
  [[nodiscard]] Error wrong(const toml::source_region& where, std::string_view why) const {
    return fail(Errc::invalid_argument, "{}:{}: {}", config_.file, where.begin.line, why);
  }

  Result<void> check_keys(const toml::node& node, Section section) const {
    const auto all = sections();
    const auto& [title, known] = all[section];
    if (!node.is_table()) return wrong(node.source(), fmt::format("this must be a table, headed {}", title));
    for (const auto& [key, value] : *node.as_table()) {
      if (std::ranges::count(known, key.str()) > 0) continue;
      const std::string_view typed = key.str().substr(0, 100);
      const auto home = std::ranges::find_if(all, [&](auto& other) { return std::ranges::count(other.second, typed); });
      const auto distance = [&](std::string_view name) { return edit_distance(base::lower_case(typed), name); };
      const std::string hint = home != all.end()
                                   ? fmt::format("it belongs in {}", home->first)
                                   : fmt::format("did you mean \"{}\"?", std::ranges::min(known, {}, distance));
      return wrong(key.source(), fmt::format("unknown key \"{}\" in {}; {}", typed, title, hint));
    }
    return {};
  }

  /// A string, a whole number or a boolean as text. If allowed, a list of them, joined by commas.
  Result<std::string> text_of(const toml::node& node, std::string_view key, bool may_be_list = false) const {
    if (const auto* const text = node.as_string()) {
      if (text->get().find('\0') == std::string::npos) return std::string(base::trim(text->get()));
    }
    if (const auto* const number = node.as_integer()) return std::to_string(number->get());
    if (const auto* const flag = node.as_boolean()) return std::string(flag->get() ? "true" : "false");
    const toml::array* const list = node.as_array();
    if (list == nullptr || (!may_be_list && list->size() != 1)) {
      return wrong(node.source(), fmt::format("{} must be one value in quotes", key));
    }
    std::string joined;
    for (const toml::node& item : *list) {
      const auto text = text_of(item, key);
      TRY(text);
      joined += (joined.empty() ? "" : ",") + *text;
    }
    return joined;
  }

  Result<std::string> path_of(const toml::node& node, std::string_view key) const {
    const auto text = text_of(node, key);
    TRY(text);
    if (text->empty()) return wrong(node.source(), fmt::format("{} is empty", key));
    if (text->starts_with('~') || text->starts_with('$')) {
      return wrong(node.source(), fmt::format("{}: ~ and $ are not expanded here; write the path in full", key));
    }
    return (std::filesystem::path(config_.file).parent_path() / *text).string();
  }

  Result<void> read_secret(const toml::table& root) {
    if (const toml::node* const node = root.get("secret_file")) {
      const auto path = path_of(*node, "secret_file");
      TRY(path);
      config_.network.secret_file = *path;
    }
    const toml::node* const node = root.get("auth");
    if (node == nullptr) return {};
    const auto text = text_of(*node, "auth");
    TRY(text);
    const auto set = bmi::set_option(config_.network, "auth", *text);
    if (!set) return wrong(node->source(), set.error().message);
    return {};
  }

  Result<void> set_options(const toml::table& table, bmi::Options& options) const {
    for (const auto& [key, node] : table) {
      if (key == "hosts") continue;
      const auto text = text_of(node, key.str(), key == "methods" || key == "devices" || key == "interfaces");
      TRY(text);
      if (const auto set = bmi::set_option(options, key.str(), *text); !set) {
        return wrong(node.source(), fmt::format("{}: {}", key.str(), set.error().message));
      }
    }
    return {};
  }

  Result<void> read_network(const toml::node& node) {
    TRY(check_keys(node, network));
    TRY(set_options(*node.as_table(), config_.network));
    const toml::node* const hosts = node.as_table()->get("hosts");
    if (hosts == nullptr) return {};
    if (!hosts->is_table()) return check_keys(*hosts, host_overrides);
    // toml++ sorts keys, and here the order in the file decides.
    std::vector<std::pair<const toml::key*, const toml::node*>> patterns;
    for (const auto& [pattern, table] : *hosts->as_table()) patterns.emplace_back(&pattern, &table);
    std::ranges::sort(patterns, [](auto& a, auto& b) { return a.first->source().begin < b.first->source().begin; });
    for (const auto& [pattern, table] : patterns) {
      TRY(check_keys(*table, host_overrides));
      bmi::Options unused;
      const bool matches = fnmatch(std::string(pattern->str()).c_str(), host_.c_str(), FNM_CASEFOLD) == 0;
      TRY(set_options(*table->as_table(), matches ? config_.network : unused));
    }
    return {};
  }

  /// The error does not say where.
  Result<void> set_storage(std::string_view key, const std::string& text) {
    if (key == "sync" || key == "direct_io") {
      const auto on = base::parse_switch(text);
      if (!on) return fail(Errc::invalid_argument, "{} is true or false", key);
      (key == "sync" ? config_.sync : config_.direct_io) = *on;
    } else if (key == "copies") {
      config_.copies = base::whole_number<std::size_t>(text).value_or(0);
      if (config_.copies == 0 || config_.copies > max_copies) {
        return fail(Errc::invalid_argument, "copies is a whole number from 1 to {}", max_copies);
      }
    } else if (key == "strip_size") {
      const auto size = base::parse_size(text);
      if (!size) return about(key, from_network(size.error()));
      if (*size < min_strip_bytes || *size > max_strip_bytes) {
        return Error{Errc::invalid_argument, "strip_size must be between 512 bytes and 1 GiB"};
      }
      config_.strip_bytes = static_cast<std::uint32_t>(*size);
    } else {
      const auto time = base::parse_time(text);
      if (!time) return about(key, from_network(time.error()));
      if (*time > std::chrono::days(3650)) return fail(Errc::invalid_argument, "{} is at most 3650d", key);
      (key == "repair_delay" ? config_.repair_delay : config_.scrub_interval) =
          std::chrono::ceil<std::chrono::milliseconds>(*time);
    }
    return {};
  }

  Result<void> read_storage(const toml::node& node) {
    TRY(check_keys(node, storage));
    for (const auto& [key, value] : *node.as_table()) {
      const auto text = text_of(value, key.str());
      TRY(text);
      if (const auto set = set_storage(key.str(), *text); !set) return wrong(value.source(), set.error().message);
    }
    return {};
  }

  Result<void> read_namespace(const toml::node& node) {
    TRY(check_keys(node, name_space));
    const toml::node* const value = node.as_table()->get("store");
    if (value == nullptr) return {};
    const auto text = text_of(*value, "store");
    TRY(text);
    const auto store = parse_store(*text);
    if (!store) return wrong(value->source(), store.error().message);
    config_.store = *store;
    return {};
  }

  Result<void> read_servers(const toml::node& node) {
    if (!node.is_array()) return read_server(node);
    if (node.as_array()->size() > max_servers) {
      return wrong(node.source(), fmt::format("a file system has at most {} servers", max_servers));
    }
    for (const toml::node& item : *node.as_array()) TRY(read_server(item));
    return {};
  }

  Result<void> read_server(const toml::node& node) {
    TRY(check_keys(node, server));
    const toml::table& table = *node.as_table();
    for (const char* const key : {"name", "address"}) {
      if (!table.contains(key)) return wrong(node.source(), fmt::format("this [[server]] has no {}", key));
    }
    const auto name = text_of(table.at("name"), "name");
    TRY(name);
    const auto& name_at = table.at("name").source();
    if (!is_server_name(*name)) return wrong(name_at, "a server's name is 1 to 63 letters, digits, '.', '_' or '-'");
    if (!names_.insert(*name).second) return wrong(name_at, fmt::format("two servers are named {}", *name));

    const auto text = text_of(table.at("address"), "address", true);
    TRY(text);
    const auto addresses = bmi::parse_addresses(*text);
    if (!addresses) return wrong(table.at("address").source(), "address: " + addresses.error().message);
    ServerConfig& added = config_.servers.emplace_back(ServerConfig{*name, to_string(*addresses)});
    if (const toml::node* const data = table.get("data")) {
      const auto path = path_of(*data, "data");
      TRY(path);
      added.data = *path;
    }
    if (const toml::node* const host = table.get("host")) {
      const auto label = text_of(*host, "host");
      TRY(label);
      if (!is_server_name(*label)) return wrong(host->source(), "host is 1 to 63 letters, digits, '.', '_' or '-'");
      added.host = *label;
    }
    if (const toml::node* const threads = table.get("threads")) {
      const auto typed = text_of(*threads, "threads");
      TRY(typed);
      const auto count = parse_threads(*typed);
      if (!count) return wrong(threads->source(), count.error().message);
      added.threads = *count;
    }
    return {};
  }

  std::string host_;
  Config config_;
  std::set<std::string> names_;
};

/// What a syntax error on this line most likely comes from.
std::string_view likely_cause(std::string_view text, std::size_t line_number) {
  for (; line_number > 1; --line_number) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  const std::string_view line = base::trim(text.substr(0, text.find('\n')));
  const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
  if (has("“") || has("”") || has("‘") || has("’")) return "; use plain quotes, not curly ones";
  if (has("\xc2\xa0")) return "; the line holds a no-break space, so retype its blanks";
  if (has("\r")) return "; save the file with LF or CRLF line ends";
  if (has("=") && !has("\"") && !has("'")) return "; text, sizes and times go in quotes";
  return "";
}

}  // namespace

Result<Config> parse_config(std::string_view text, const std::string& file, const std::string& host) {
  if (text.size() > max_config_bytes) return fail(Errc::invalid_argument, "{}: the file is larger than 4 MiB", file);
  if (text.substr(0, 16).find('\0') != std::string_view::npos) {
    return fail(Errc::invalid_argument, "{}:1: the file is UTF-16 or binary; save it as UTF-8", file);
  }
  try {
    return ConfigParser(file, host).parse(toml::parse(text));
  } catch (const toml::parse_error& error) {
    const std::size_t line = error.source().begin.line;
    return fail(Errc::invalid_argument, "{}:{}: {}{}", file, line, error.description(), likely_cause(text, line));
  }
}

}  // namespace pfs::protocol
