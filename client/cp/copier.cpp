#include "copier.hpp"

#include <protocol/fail.hpp>

#include "tree_copier.hpp"

namespace pfs::cp {
namespace {

/// Calls `take` with each page of the plan's sources, until it returns false.
void for_each_page(const Plan& plan, Tally& tally, const std::function<bool(std::vector<Task>)>& take) {
  if (plan.only) {
    take({*plan.only});
    return;
  }
  Sources::Cursor cursor(plan.sources);
  while (!tally.is_stopped()) {
    auto page = cursor.next_page();
    if (!page) return tally.fail(page.error());
    if (!*page) return;
    if (!take(tally.sift(**std::move(page)))) return;
  }
}

void copy_to_stream(const Plan& plan, const Rules& rules, Tally& tally) {
  FileCopier files(rules, tally);
  for_each_page(plan, tally, [&](std::vector<Task> tasks) {
    for (Task& task : tasks) {
      if (task.item.kind != Kind::file) {
        tally.fail(fail(Errc::is_directory, "{}: only a file can be copied to {}", task.from->shown(task.item.name),
                        plan.stream_name));
      } else if (rules.dry_run) {
        files.pretend(task, plan.stream_name);
      } else if (const auto copied = files.copy_to_stream(task, plan.stream.get(), plan.stream_name); !copied) {
        tally.fail(copied.error());
        return false;  // What followed would be at the wrong place.
      }
    }
    return true;
  });
}

/// Finds the sources that go to one name. Directories may, and are merged.
class Meetings {
 public:
  Result<void> check(const Task& task, const Folder& to) const {
    if (task.item.kind == Kind::directory || !files_.contains(task.name)) return {};
    return fail(Errc::exists, "{}: not copied, as an earlier source also goes to {}", task.from->shown(task.item.name),
                to.shown(task.name));
  }

  /// Returns whether `task` may merge with an earlier source, and so must find that one in place.
  bool add(const Task& task) {
    const bool is_contents = task.name == ".";
    const bool may_merge =
        is_contents || follows_contents_ || files_.contains(task.name) || directories_.contains(task.name);
    (task.item.kind == Kind::directory ? directories_ : files_).add(task.name);
    follows_contents_ = is_contents;
    return may_merge;
  }

 private:
  NameSet files_;
  NameSet directories_;
  bool follows_contents_ = false;
};

}  // namespace

void copy_all(const Plan& plan, const Rules& rules, Sides& sides, Tally& tally) {
  if (!plan.to) return copy_to_stream(plan, rules, tally);
  TreeCopier copier(plan.to, plan.new_name, rules, sides, tally);
  Meetings meetings;
  for_each_page(plan, tally, [&](std::vector<Task> tasks) {
    std::vector<Task> group;
    for (Task& task : tasks) {
      if (const auto allowed = meetings.check(task, *plan.to); !allowed) {
        tally.fail(allowed.error());
        continue;
      }
      if (plan.sources.may_share_names() && meetings.add(task)) {
        copier.copy(std::exchange(group, {}));
        copier.prepare_merge();
      }
      group.push_back(std::move(task));
    }
    copier.copy(std::move(group));
    return true;
  });
  copier.finish();
}

}  // namespace pfs::cp
