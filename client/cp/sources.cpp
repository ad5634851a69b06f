#include "sources.hpp"

#include <cli/glob.hpp>
#include <protocol/fail.hpp>

namespace pfs::cp {
namespace {

constexpr std::size_t sources_per_page = 1024;

}  // namespace

std::pair<std::string, std::string> split_path(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const std::size_t start = path.rfind('/') + 1;
  const std::string_view name = path.substr(start);
  return {start == 0 ? "." : std::string(path.substr(0, start)),
          name.empty() || name == ".." ? "." : std::string(name)};
}

Result<TaskPage> list_tasks(const FolderPtr& from, std::string& path, const Rules& rules, Contents contents) {
  auto items = from->next_page(contents, nullptr);
  TRY(items);
  if (items->empty()) return TaskPage();
  std::vector<Result<Task>> tasks;
  tasks.reserve(items->size());
  for (Result<Item>& item : *items) {
    std::string name = item ? item->name : "";
    if (item && item->kind == Kind::link && rules.follow_links) {
      if (rules.excludes(path, name, Kind::link)) continue;  // It need not lead anywhere.
      item = from->find(name, true);
    }
    if (!item) {
      tasks.emplace_back(item.error());
    } else if (!rules.excludes(path, name, item->kind)) {
      tasks.emplace_back(Task{from, std::move(*item), std::move(name)});
    }
  }
  return TaskPage(std::move(tasks));
}

Result<void> Sources::add(const cli::Operand& operand, Sides& sides) {
  const auto folder = sides.root_of(operand);
  TRY(folder);
  const auto root = static_cast<std::uint32_t>(std::ranges::find(roots_, *folder) - roots_.begin());
  if (root == roots_.size()) roots_.push_back(*folder);

  if (operand.form == cli::Operand::Form::remote && cli::has_wildcard(operand.path)) {
    const auto literal = (*folder)->find(operand.path, false);
    if (!literal && literal.error().code != Errc::not_found) return literal.error();
    if (!literal) {
      const std::uint64_t before = count_;
      TRY(add_matches(sides.client_of(operand), operand.path, root));
      if (count_ > before) return {};
      return fail(Errc::not_found, "{}, and none matches it as a pattern", literal.error().message);
    }
  }
  const bool is_stream = operand.form == cli::Operand::Form::stream;
  spool_.add({is_stream ? Header::Is::standard_input : Header::Is::typed_path, root}, operand.path);
  has_standard_input_ = has_standard_input_ || is_stream;
  ++count_;
  ++groups_;
  return {};
}

// Returns the first error, after all the matches that can be had.
Result<void> Sources::add_matches(Client& client, const std::string& pattern, std::uint32_t root) {
  cli::Glob glob(client, pattern);
  std::optional<FileId> directory;
  Result<void> outcome;
  while (true) {
    const auto match = glob.next();
    if (!match && cli::ends_the_run(match.error())) return match.error();
    if (!match && outcome) outcome = match.error();
    if (!match) continue;
    if (!*match) return outcome;
    const auto& [parent, entry] = **match;
    if (directory != parent.id()) {
      directory = parent.id();
      spool_.add({Header::Is::directory_of_matches, root, directory.value_or(FileId{})}, parent.path());
      ++groups_;
    }
    spool_.add({Header::Is::match, root}, entry.name);
    ++count_;
  }
}

Result<TaskPage> Sources::Cursor::next_page() {
  Page page;
  std::size_t count = 0;
  for (; count < sources_per_page; ++count) {
    const auto record = records_.next();
    TRY(record);
    if (!*record) break;
    TRY(read(**record, page));
  }
  look_up_matches(page);
  return count == 0 ? TaskPage() : TaskPage(std::move(page));
}

Result<void> Sources::Cursor::read(const Spool<Header>::Record& record, Page& page) {
  const FolderPtr& root = sources_.roots_.at(record.header.root);
  const Rules& rules = *sources_.rules_;
  if (record.header.is != Header::Is::match) look_up_matches(page);
  switch (record.header.is) {
    case Header::Is::match: matches_.push_back(record.text); break;
    case Header::Is::typed_path:
      add(root, root->find(record.text, rules.follows_operands()), split_path(record.text).second, page);
      break;
    case Header::Is::standard_input:
      page.emplace_back(Task{root, {{.name = "standard input", .attributes = {0666}}, Item::Nature::standard_input}});
      break;
    case Header::Is::directory_of_matches: {
      Item directory{{.name = record.text, .kind = Kind::directory, .id = record.header.directory}};
      const auto entered = root->enter(directory);
      TRY(entered);
      directory_ = *entered;
      break;
    }
  }
  return {};
}

void Sources::Cursor::look_up_matches(Page& page) {
  if (matches_.empty()) return;
  const Rules& rules = *sources_.rules_;
  std::vector<Result<Item>> items = directory_->look(matches_);
  for (std::size_t index = 0; index < items.size(); ++index) {
    Result<Item>& item = items[index];
    if (item && item->kind == Kind::link && rules.follows_operands()) {
      item = directory_->find(matches_[index], true);
    }
    add(directory_, std::move(item), std::move(matches_[index]), page);
  }
  matches_.clear();
}

void Sources::Cursor::add(const FolderPtr& from, Result<Item> item, std::string name, Page& page) const {
  const Rules& rules = *sources_.rules_;
  if (!item) {
    page.emplace_back(item.error());
    return;
  }
  // A sync that left out its one source would do nothing, and call that a success.
  if (name != "." && !rules.sync && rules.excludes(name, item->kind)) return;
  if (item->kind == Kind::directory && !rules.recursive) {
    page.emplace_back(fail(Errc::is_directory, "{}: is a directory; pass -r to copy it", from->shown(item->name)));
  } else {
    page.emplace_back(Task{from, std::move(*item), std::move(name)});
  }
}

}  // namespace pfs::cp
