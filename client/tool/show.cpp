// ls and stat.
#include <base/text.hpp>
#include <ctime>
#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

#include "command.hpp"
#include "walk.hpp"

namespace pfs::tool {
namespace {

using base::printable;

std::string_view word_for(Kind kind) {
  constexpr std::array words{"file", "directory", "link", "pipe", "socket", "character device", "block device"};
  return words.at(static_cast<std::size_t>(kind));
}

std::string mode_letters(const Entry& entry) {
  const std::uint32_t mode = entry.attributes.mode;
  std::string letters = "-rwxrwxrwx";
  letters[0] = "-dlpscb"[static_cast<std::size_t>(entry.kind)];
  for (std::size_t bit = 0; bit < 9; ++bit) {
    if ((mode & (0400U >> bit)) == 0) letters[1 + bit] = '-';
  }
  for (std::size_t triple = 0; triple < 3; ++triple) {
    char& letter = letters[3 + 3 * triple];
    if ((mode & (04000U >> triple)) != 0) letter = (letter == 'x' ? "sst" : "SST")[triple];
  }
  return letters;
}

std::string local_time(const Time& time, bool is_exact) {
  const std::time_t seconds = time.seconds;
  std::tm parts{};
  if (localtime_r(&seconds, &parts) == nullptr) return std::to_string(seconds);
  const std::string minute = fmt::format("{}-{:02}-{:02} {:02}:{:02}", parts.tm_year + 1900L, parts.tm_mon + 1,
                                         parts.tm_mday, parts.tm_hour, parts.tm_min);
  return is_exact ? fmt::format("{}:{:02}.{:09} {}", minute, parts.tm_sec, time.nanoseconds, parts.tm_zone) : minute;
}

JsonObject to_json(const Entry& entry, std::string_view path) {
  const Attributes& attributes = entry.attributes;
  JsonObject object;
  object.text("name", protocol::name_of(path)).text("path", path).text("type", word_for(entry.kind));
  object.raw("size", entry.size).text("mode", fmt::format("{:04o}", attributes.mode));
  object.raw("user", attributes.user).raw("group", attributes.group);
  object.raw("modified", attributes.modified.seconds).raw("modified_ns", attributes.modified.nanoseconds);
  object.text("id", fmt::format("{:016x}", static_cast<std::uint64_t>(entry.id)));
  object.raw("links", entry.links).raw("changed", entry.changed.seconds).raw("changed_ns", entry.changed.nanoseconds);
  object.raw("extended_attribute_count", entry.extended_attributes);
  if (entry.kind == Kind::link) object.text("target", entry.link_target);
  if (entry.kind != Kind::file) return object;
  const Layout& layout = entry.storage.layout;
  std::vector<std::string> servers;
  std::ranges::transform(layout.servers, std::back_inserter(servers), json_string);
  object.raw("stored_bytes", entry.storage.bytes).raw("holes", entry.storage.holes);
  object.raw("extents", entry.storage.extents).raw("damaged", entry.known_damaged);
  return object.raw("strip_size", layout.strip_bytes)
      .raw("servers", json_array(servers))
      .raw("copies", layout.copies > 0 ? std::to_string(layout.copies) : "null");
}

class Lister final : public Visitor {
 public:
  Lister(Command& command, bool shows_paths) : command_(command), shows_paths_(shows_paths) {
    if (command.flags.json) json_.emplace();
  }

  Result<void> list(Client& client, const cli::Match& top) {
    is_at_top_ = true;
    return walk(client, top, Contents::omit, *this);
  }

  Result<Descend> visit(const Directory& /*parent*/, Entry& entry, std::string_view path) override {
    const bool is_top = std::exchange(is_at_top_, false);
    if (!is_top || entry.kind != Kind::directory) show(entry, path, is_top || shows_paths_);
    return is_top || command_.flags.recursive ? Descend::yes : Descend::no;
  }

  Result<void> on_failure(const Error& error, std::string_view /*path*/) override { return command_.go_past(error); }

 private:
  void show(const Entry& entry, std::string_view path, bool shows_path) {
    const std::string name = printable(shows_path ? path : protocol::name_of(path));
    if (json_) {
      json_->add(to_json(entry, path));
    } else if (command_.flags.long_form) {
      const Attributes& attributes = entry.attributes;
      fmt::print("{}{} {:>5} {:>5} {:>13} {} {}{}{}\n", mode_letters(entry), entry.extended_attributes > 0 ? '@' : ' ',
                 attributes.user, attributes.group, entry.size, local_time(attributes.modified, false), name,
                 entry.kind == Kind::link ? " -> " : "", printable(entry.link_target));
    } else {
      fmt::print("{}\n", name);
    }
  }

  Command& command_;
  bool shows_paths_;
  bool is_at_top_ = false;
  std::optional<JsonStream> json_;
};

void print_description(const Entry& entry, std::string_view path, std::span<const ExtendedAttribute> extended) {
  const auto line = [](std::string_view label, const auto& value) { fmt::print("{:<10} {}\n", label, value); };
  const Attributes& attributes = entry.attributes;
  line("path", printable(path));
  line("type", word_for(entry.kind));
  if (entry.kind == Kind::link) line("target", printable(entry.link_target));
  line("size", entry.size);
  line("mode", fmt::format("{:04o} ({})", attributes.mode, mode_letters(entry)));
  line("owner", fmt::format("{}:{}", attributes.user, attributes.group));
  line("modified", local_time(attributes.modified, true));
  line("changed", local_time(entry.changed, true));
  line("id", fmt::format("{:016x}", static_cast<std::uint64_t>(entry.id)));
  line("links", entry.links);
  for (const auto& [name, value] : extended) line("xattr", printable(name) + "=" + printable(value));
  if (entry.kind != Kind::file) return;
  const Storage& storage = entry.storage;
  if (entry.known_damaged) line("damaged", "a reader has found its data missing or wrong");
  if (storage.holes > 0) line("holes", fmt::format("{}, so {} bytes are stored", storage.holes, storage.bytes));
  if (storage.layout.servers.empty()) return line("layout", "in the namespace");
  line("extents", storage.extents);
  std::string servers;
  for (const std::string& server : storage.layout.servers) servers += (servers.empty() ? "" : ", ") + server;
  line("layout", fmt::format("strips of {} over {}", base::format_size(storage.layout.strip_bytes), servers));
  if (storage.layout.copies > 0) line("copies", std::to_string(storage.layout.copies));
}

void print_description_json(const Entry& entry, std::string_view path, std::span<const ExtendedAttribute> extended) {
  std::vector<std::string> items;
  items.reserve(extended.size());
  for (const auto& [name, value] : extended)
    items.push_back(JsonObject().text("name", name).text("value", value).str());
  fmt::print("{}\n", to_json(entry, path).raw("extended_attributes", json_array(items)).str());
}

}  // namespace

Result<void> list(Command& command) {
  static const std::array<std::string, 1> root{"/"};
  const auto paths = command.operands.empty() ? root : command.operands;
  const bool shows_paths = command.flags.recursive || paths.size() > 1 || cli::has_wildcard(paths.front());
  std::optional<Lister> lister;
  return command.for_each_entry(paths, false, [&](Client& client, const cli::Match& match) {
    if (!lister) lister.emplace(command, shows_paths);
    if (match.entry.kind == Kind::link && !command.flags.long_form) {
      const auto target = cli::find_entry(client, match.path(), true);
      if (target && target->kind == Kind::directory) return lister->list(client, {Directory::root(), *target});
    }
    return lister->list(client, match);
  });
}

Result<void> describe(Command& command) {
  bool is_first = true;
  const auto show = [&](Client& client, const cli::Match& match) -> Result<void> {
    const auto extended = client.extended_attributes(match.parent, match.entry);
    const auto known = extended ? std::span(*extended) : std::span<const ExtendedAttribute>();
    if (command.flags.json) {
      print_description_json(match.entry, match.path(), known);
    } else {
      if (!std::exchange(is_first, false)) fmt::print("\n");
      print_description(match.entry, match.path(), known);
    }
    TRY(extended);
    return {};
  };
  return command.for_each_entry(command.operands, false, show);
}

}  // namespace pfs::tool
