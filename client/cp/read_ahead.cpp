#include "read_ahead.hpp"

namespace pfs::cp {
namespace {

std::vector<Result<Item>> look_up_copies(Folder& to, Item& copy, const std::vector<Result<Task>>& tasks) {
  const auto target = to.enter(copy);
  if (!target) return {};
  std::vector<std::string> names;
  names.reserve(tasks.size());
  for (const Result<Task>& task : tasks) {
    if (task) names.push_back(task->name);
  }
  std::vector<Result<Item>> olds = (*target)->look(names);
  // The walk may do better, as it can unlock a directory.
  const auto has_failed = [](const Result<Item>& old) { return !old && old.error().code != Errc::not_found; };
  if (std::ranges::any_of(olds, has_failed)) olds.clear();
  return olds;
}

}  // namespace

// The future may outlast the work by far, and must not keep the folders that `work` holds.
template <class Work>
auto ReadAhead::start(Work work) {
  const auto promise = std::make_shared<std::promise<std::invoke_result_t<Work&>>>();
  auto future = promise->get_future();
  crew_.run([promise, work = std::move(work)]() mutable {
    try {
      promise->set_value(work());
    } catch (const std::bad_alloc&) {
      promise->set_exception(std::current_exception());
    }
  });
  return future;
}

std::future<std::optional<Preview>> ReadAhead::preview(Task directory, FolderPtr to, std::optional<Item> copy,
                                                       std::string path, Contents contents) {
  return start([this, directory = std::move(directory), to = std::move(to), copy = std::move(copy),
                path = std::move(path), contents]() mutable -> std::optional<Preview> {
    const auto from = directory.from->enter(directory.item);
    if (!from) return std::nullopt;
    Preview found{std::move(directory.item), *from, list_tasks(*from, path, rules_, contents)};
    if (copy && found.page && *found.page) {
      found.olds = look_up_copies(*to, *copy, **found.page);
      found.target = copy->identity();
    }
    return found;
  });
}

std::future<Result<TaskPage>> ReadAhead::next_page(FolderPtr from, std::string path, Contents contents) {
  return start([this, from = std::move(from), path = std::move(path), contents]() mutable {
    return list_tasks(from, path, rules_, contents);
  });
}

}  // namespace pfs::cp
