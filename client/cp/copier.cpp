#include "copier.hpp"

#include <base/text.hpp>
#include <protocol/rules.hpp>
#include <set>

#include "crew.hpp"
#include "local_io.hpp"

namespace pfs::cp {
namespace {

constexpr std::size_t files_at_once = 8;
/// For a file whose upload a restart cuts short, or whose source is replaced while it is read.
constexpr int max_attempts = 8;

struct Destination {
  FolderPtr folder;  ///< In a dry run, null if it does not exist.
  std::string shown;
  bool is_new = false;
};

class Copier {
 public:
  Copier(const Rules& rules, Tally& tally) : rules_(rules), tally_(tally) {}

  void copy_page(std::vector<Task> tasks, const Destination& to, std::size_t depth) {
    std::vector<Result<Item>> olds;
    if (!to.is_new) {
      std::vector<std::string> names;
      names.reserve(tasks.size());
      for (const Task& task : tasks) names.push_back(task.name);
      olds = to.folder->look(names);
    }
    for (std::size_t index = 0; index < tasks.size() && !tally_.is_stopped(); ++index) {
      const bool is_free = to.is_new || (!olds[index] && olds[index].error().code == Errc::not_found);
      if (!is_free && !olds[index]) {
        tally_.fail(olds[index].error());
      } else {
        note(copy(std::move(tasks[index]), to, is_free ? nullptr : &*olds[index], depth));
      }
    }
  }

  void copy_to_stream(Plan& plan) {
    for (Task& task : plan.tasks) {
      if (announce(task, plan.stream_name)) continue;
      const auto open = [&] { return std::make_unique<StreamSink>(plan.stream.get(), plan.stream_name, tally_); };
      const auto copied = copy_file(task, true, [&](const Item&) { return Result<std::unique_ptr<Sink>>(open()); });
      if (!copied) return tally_.fail(copied.error());  // What followed would be at the wrong place.
    }
  }

 private:
  using Opener = std::function<Result<std::unique_ptr<Sink>>(const Item&)>;

  void note(const Result<void>& outcome) {
    if (!outcome) tally_.fail(outcome.error());
  }

  static std::string shown_target(const Task& task, const Destination& to) {
    return task.name == "." ? to.shown : protocol::join(to.shown, task.name);
  }

  /// Returns whether that is all there is to do.
  bool announce(const Task& task, const std::string& target) {
    const std::string line = fmt::format("{} -> {}", task.from->shown(task.item.name), target);
    if (!rules_.dry_run) {
      tally_.log(bmi::LogLevel::info, line);
      return false;
    }
    fmt::print("{}\n", base::printable(line));
    if (task.item.kind == Kind::file) tally_.count_file(task.item.size);
    return true;
  }

  Result<void> check_pair(const Task& task, const Destination& to, const Item* old, std::size_t depth) const {
    const Item& item = task.item;
    const auto refuse = [&](Errc code, std::string_view why) {
      return fail(code, "{}: not copied to {}: {}", task.from->shown(item.name), shown_target(task, to), why);
    };
    if (item.nature == Item::Nature::special && rules_.recursive) {
      return refuse(Errc::system, "it is a pipe, a socket or a device");
    }
    if (depth > max_depth) return refuse(Errc::limit, fmt::format("it is more than {} directories deep", max_depth));
    if (old == nullptr) return {};
    if (old->device == item.device && old->id == item.id) return refuse(Errc::exists, "they are the same file");
    if (item.kind == Kind::link && old->kind == Kind::file) {
      const auto target = task.from->find(item.name, true);
      if (!target && cli::ends_the_run(target.error())) return target.error();
      if (target && target->device == old->device && target->id == old->id)
        return refuse(Errc::exists, "they are the same file");
    }
    if (old->nature == Item::Nature::special) return refuse(Errc::exists, "that is a pipe, a socket or a device");
    if ((old->kind == Kind::directory) == (item.kind == Kind::directory)) return {};
    if (old->kind == Kind::directory) return refuse(Errc::is_directory, "that is a directory");
    return refuse(Errc::not_directory, "that is not a directory");
  }

  Result<void> copy(Task task, const Destination& to, const Item* old, std::size_t depth) {
    const Item& item = task.item;
    TRY(check_pair(task, to, old, depth));
    if (item.kind == Kind::directory) return copy_directory(task, to, old, depth);
    if (old != nullptr && rules_.is_up_to_date(item, *old)) {
      tally_.skipped_bytes += item.size;
      return {};
    }
    if ((rules_.verbose || rules_.dry_run) && announce(task, shown_target(task, to))) return {};
    if (item.kind == Kind::link) return to.folder->make_link(task.name, item.link_target, making(item, old));
    if (item.size <= max_inline_bytes && task.from->is_at_hand(item)) return copy_file(task, *to.folder, old);
    crew_.run([this, task = std::move(task), folder = to.folder,
               kept = old != nullptr ? std::optional(*old) : std::nullopt]() mutable {
      try {
        note(copy_file(task, *folder, kept ? &*kept : nullptr));
      } catch (const std::bad_alloc&) {
        tally_.fail({Errc::no_resources, "out of memory"});
      }
    });
    return {};
  }

  [[nodiscard]] Making making(const Item& source, const Item* old) const {
    return {source.attributes, rules_.preserve && source.nature != Item::Nature::standard_input, old};
  }

  Result<void> copy_directory(const Task& task, const Destination& parent, const Item* old, std::size_t depth) {
    const auto from = task.from->enter(task.item);
    TRY(from);
    Destination to{nullptr, shown_target(task, parent), old == nullptr};
    if (to.is_new && (rules_.verbose || rules_.dry_run)) announce(task, to.shown);
    if (!rules_.dry_run || !to.is_new) {
      auto made = rules_.dry_run ? parent.folder->enter(*old)
                                 : parent.folder->make_directory(task.name, making(task.item, old));
      TRY(made);
      to.folder = *std::move(made);
    }
    while (!tally_.is_stopped()) {
      auto page = (*from)->next_page(rules_.dry_run ? Contents::omit : Contents::include);
      TRY(page);
      if (page->empty()) break;
      std::vector<Task> tasks;
      tasks.reserve(page->size());
      for (Result<Item>& item : *page) {
        if (!item) tally_.fail(item.error());
        if (!item) continue;
        std::string path = rules_.excluded.empty() ? "" : protocol::join(task.path, item->name);
        std::string name = item->name;
        if (!rules_.excludes(path, item->kind))
          tasks.push_back({*from, *std::move(item), std::move(name), std::move(path)});
      }
      copy_page(std::move(tasks), to, depth + 1);
    }
    return {};
  }

  Result<void> copy_file(Task& task, Folder& to, const Item* old) {
    return copy_file(task, false, [&](const Item& source) { return to.create(task.name, making(source, old)); });
  }

  Result<void> copy_file(Task& task, bool is_to_stream, const Opener& open) {
    for (int attempt = 1;; ++attempt) {
      std::uint64_t sent = 0;
      auto outcome = attempt_file(task, open, sent);
      if (outcome) return outcome;
      tally_.moved_bytes -= sent;
      const Error& error = outcome.error();
      const bool can_restart = task.item.nature == Item::Nature::ordinary && !(is_to_stream && sent > 0);
      if (!can_restart || attempt == max_attempts || (error.code != Errc::upload_lost && error.code != Errc::changed)) {
        tally_.skipped_bytes += task.item.size;
        return outcome;
      }
      tally_.log(bmi::LogLevel::info, error.message + "; starting it again");
      if (error.code == Errc::upload_lost) continue;
      auto now = std::move(task.from->look({&task.item.name, 1}).front());
      TRY(now);
      if (now->kind != Kind::file || now->nature != Item::Nature::ordinary) return outcome;
      task.item = *std::move(now);
    }
  }

  Result<void> attempt_file(Task& task, const Opener& open, std::uint64_t& sent) {
    TRY(tally_.may_go_on());
    const auto sink = open(task.item);
    TRY(sink);
    TRY(task.from->send(task.item, **sink, [this, &sent](std::uint64_t bytes) {
      sent += bytes;
      tally_.moved_bytes += bytes;
      return tally_.may_go_on();
    }));
    // Ctrl-C also ends the program that feeds a pipe, and that looks like the end of the data.
    TRY(tally_.may_go_on());
    return (*sink)->commit();
  }

  const Rules& rules_;
  Tally& tally_;
  Crew crew_{files_at_once};
};

}  // namespace

void copy_all(Plan plan, const Rules& rules, Sides& sides, Tally& tally) {
  if (!plan.to) return Copier(rules, tally).copy_to_stream(plan);
  std::vector<Task> group;
  std::set<std::string> names;
  const auto copy_group = [&] {
    Copier(rules, tally).copy_page(std::exchange(group, {}), {plan.to, plan.to->shown(".")}, 0);
  };
  for (Task& task : plan.tasks) {
    // A source that may merge with an earlier one must find that one in place.
    if (!group.empty() && (task.name == "." || names.contains(".") || names.contains(task.name))) {
      copy_group();
      sides.finish();
      names.clear();
    }
    names.insert(task.name);
    group.push_back(std::move(task));
  }
  copy_group();
}

}  // namespace pfs::cp
