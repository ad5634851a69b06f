#include "keeper.hpp"

#include <protocol/rules.hpp>
#include <random>

#include "members.hpp"
#include "results.hpp"

namespace pfs::server {
namespace {

using protocol::Abort;
using protocol::Action;
using protocol::Audit;
using protocol::Begin;
using protocol::Change;
using protocol::Classify;
using protocol::Confirm;
using protocol::Edit;
using protocol::Enrol;
using protocol::Fate;
using protocol::FileSystemId;
using protocol::Garbage;
using protocol::List;
using protocol::Look;
using protocol::Members;
using protocol::Position;

constexpr std::string_view file_system_key = "file-system";
/// Few enough that they fit a reply, however many servers each has.
constexpr std::size_t abandoned_per_reply = 8;
/// So few that the pages which they copy fit the reserve.
constexpr std::size_t edits_when_nearly_full = 64;

Error malformed() { return {Errc::protocol, "the request is malformed"}; }

Error namespace_is_stale() {
  return {Errc::stale,
          "the namespace is older than the servers remember, so it is a restored copy or has lost its last changes; "
          "put the right one back or, to go on with this one and give up what it lacks, run `pfs recover`"};
}

Store::Mode mode_for(const NamespaceTask& task) {
  using enum Store::Mode;
  if (const auto* const change = std::get_if<Change>(&task.request)) {
    const auto removes = [](const Edit& edit) { return edit.action == Action::remove; };
    return std::ranges::all_of(change->edits, removes) ? remove : write;
  }
  // The others write a row or two at most, and emptying a disk may need any of them.
  if (const auto* const classify = std::get_if<Classify>(&task.request)) return classify->reclaim ? remove : read;
  if (const auto* const confirm = std::get_if<Confirm>(&task.request)) {
    return confirm->purpose == Confirm::Purpose::verify ? read : remove;
  }
  return std::holds_alternative<Begin>(task.request) || std::holds_alternative<Enrol>(task.request) ? remove : read;
}

/// The strictest that any of them needs.
Store::Mode mode_for(std::span<NamespaceTask* const> tasks) {
  const auto grows = [](const NamespaceTask* task) { return mode_for(*task) == Store::Mode::write; };
  return std::ranges::any_of(tasks, grows) ? Store::Mode::write : mode_for(*tasks.front());
}

std::size_t count_edits(const NamespaceTask& task) {
  const auto* const change = std::get_if<Change>(&task.request);
  return change != nullptr ? change->edits.size() : 0;
}

/// The reply then covers only these, and the client sends the others again.
void keep_first_edits(NamespaceTask& task, std::size_t count) {
  if (count_edits(task) > count && count_edits(task) <= protocol::max_items) {
    std::get<Change>(task.request).edits.resize(count);
  }
}

/// What `pfs recover` needs.
bool works_when_stale(const NamespaceRequest& request) {
  const auto* const confirm = std::get_if<Confirm>(&request);
  return confirm != nullptr ? confirm->purpose == Confirm::Purpose::accept : std::holds_alternative<Enrol>(request);
}

void make_namespace(Records& records, const protocol::Hello::Reply& self) {
  std::random_device random;
  put_file_system_id(records, FileSystemId{std::uniform_int_distribution<std::uint64_t>(1)(random)});
  put_member(records, self.name, self.folder);
  const Time now = protocol::time_now();
  Tree(records).make_root({0755, 0, 0, now, now});
}

}  // namespace

void put_file_system_id(Records& records, FileSystemId file_system) {
  records.put(Table::meta, file_system_key, protocol::text_of(protocol::encode(file_system)));
}

Result<std::unique_ptr<Keeper>> Keeper::open(std::unique_ptr<Store> store, IfMissing if_missing,
                                             const protocol::Hello::Reply& self, History& history) {
  auto keeper = std::make_unique<Keeper>(std::move(store), history);
  auto begun = keeper->store_->begin(if_missing == IfMissing::create ? Store::Mode::write : Store::Mode::read);
  TRY(begun);
  Records records(*std::move(begun));
  if (if_missing == IfMissing::create && records.start_chain()) make_namespace(records, self);
  const auto file_system =
      protocol::decode<FileSystemId>(protocol::bytes_of(records.get(Table::meta, file_system_key).value));
  keeper->check_own_history(records);
  TRY(records.finish());
  if (!file_system) return namespace_is_damaged("it does not say which file system it is");
  keeper->file_system_ = *file_system;
  keeper->has_heard_servers_ = if_missing == IfMissing::create;  // They know nothing of a new namespace.
  return keeper;
}

// LMDB falls back on the commit before the last, without a word, if damage makes the last one look older. Only a
// record outside its file can show that.
void Keeper::check_own_history(Records& records) {
  for (const Position& remembered : history_.positions()) {
    const auto held = Epochs::holds(records, remembered);
    // If the history is damaged, files can still be read. No Confirm succeeds, so nothing is removed.
    if (held && !*held) staleness_ = namespace_is_stale();
  }
}

// ---- Groups ----

void Keeper::serve(std::span<NamespaceTask> tasks) {
  std::vector<NamespaceTask*> readers;
  std::vector<NamespaceTask*> writers;
  for (NamespaceTask& task : tasks) {
    if (store_->is_nearly_full()) keep_first_edits(task, edits_when_nearly_full);
    (mode_for(task) == Store::Mode::read ? readers : writers).push_back(&task);
  }
  run_group(readers);
  run_group(writers);
}

void Keeper::run_group(std::span<NamespaceTask* const> tasks) {
  if (tasks.size() > 1 && run(tasks)) return;
  // One client's request must not fail for another's.
  for (NamespaceTask* const task : tasks) run_alone(*task);
}

// Nor must one edit fail for another's. Each try has fewer edits or a smaller reserve, so the loop ends.
void Keeper::run_alone(NamespaceTask& task) {
  while (true) {
    const auto outcome = run(std::array{&task});
    if (outcome) return;
    const Errc code = outcome.error().code;
    const std::size_t edits = count_edits(task);
    const bool may_use_reserve = code == Errc::no_space && mode_for(task) == Store::Mode::remove;
    if (may_use_reserve && edits <= edits_when_nearly_full && store_->release_reserve()) continue;
    if ((code != Errc::no_space && code != Errc::damaged) || edits <= 1 || edits > protocol::max_items) {
      task.failure = outcome.error();
      task.reply_bytes = protocol::encode_failure(outcome.error(), task.room);
      return;
    }
    keep_first_edits(task, edits / 2);
  }
}

Result<void> Keeper::run(std::span<NamespaceTask* const> tasks) {
  const Store::Mode mode = mode_for(tasks);
  auto begun = store_->begin(mode);
  TRY(begun);
  Round round(*std::move(begun));
  if (mode != Store::Mode::read) epochs_.prepare(round.records);
  for (NamespaceTask* const task : tasks) answer_task(round, *task);
  auto outcome = round.must_commit || round.records.has_changes() ? commit(round) : round.records.finish();
  if (!outcome) {
    for (const FileId file : round.opened_uploads) uploads_.remove(file);
    return outcome;
  }
  for (const FileId file : round.closed_uploads) uploads_.remove(file);
  uploads_.forget_abandoned(round.abandoned_taken);
  return {};
}

void Keeper::answer_task(Round& round, NamespaceTask& task) {
  std::visit(
      [&]<class Message>(const Message& request) {
        if (!staleness_ && !has_heard_servers_ && protocol::needs_confirmation(Message::op)) {
          // Routine after a start, so it is neither logged nor counted as a failure.
          task.reply_bytes = protocol::encode_failure(
              {Errc::stale, "it has just started, and has yet to hear what the other servers remember; try again"},
              task.room);
          return;
        }
        const bool is_refused = staleness_ && !works_when_stale(task.request);
        const auto reply = is_refused ? Result<typename Message::Reply>(*staleness_) : answer(round, task, request);
        task.failure = reply ? std::nullopt : std::optional(reply.error());
        task.reply_bytes = protocol::encode_reply<Message>(reply, task.room);
      },
      task.request);
}

Result<void> Keeper::commit(Round& round) {
  epochs_.record_upcoming(round.records);
  in_doubt_ = true;
  TRY(round.records.finish());
  in_doubt_ = false;
  epochs_.on_commit();
  if (round.opens_epoch) announced_ = epochs_.reached().epoch;
  if (round.ends_staleness) staleness_.reset();
  (void)history_.note(epochs_.reached());  // The commit stands without it.
  return {};
}

// While in doubt this forces a commit, which reaches the disk and replaces the one that failed.
Position Keeper::position(Round& round) const {
  round.must_commit = round.must_commit || in_doubt_ || !epochs_.is_stored();
  return round.must_commit ? epochs_.upcoming() : epochs_.reached();
}

// ---- Reading ----

Result<Look::Reply> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const Look& request) {
  if (request.paths.empty() || request.paths.size() > protocol::max_items ||
      !std::ranges::all_of(request.paths, protocol::is_path)) {
    return malformed();
  }
  Look::Reply reply;
  std::size_t bytes = 0;
  for (const std::string& path : request.paths) {
    protocol::Found found = round.tree.look({request.directory, path}, request.with_contents);
    bytes += protocol::size_of(found);
    if (bytes > protocol::max_list_bytes) break;
    reply.found.push_back(std::move(found));
  }
  return reply;
}

Result<List::Reply> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const List& request) {
  if (!protocol::is_path(request.path) || request.after.size() > max_name_bytes) return malformed();
  return round.tree.list(request);
}

Result<Audit::Reply> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const Audit& request) const {
  if (request.cursor.size() > 1 + sizeof(FileId) + max_name_bytes) return malformed();
  auto cursor = round.records.audit(request.cursor);
  TRY(cursor);
  if (cursor->empty()) TRY(store_->check_writable());  // Last, so that it hides no damage to the records.
  return Audit::Reply{*std::move(cursor)};
}

// ---- Servers and history ----

Result<Members::Reply> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const Members& request) const {
  if (request.after.size() > protocol::max_server_name_bytes) return malformed();
  auto reply = list_members(round.records, request.after, Members::per_reply);
  if (reply) reply->is_unconfirmed = !is_confirmed_;
  return reply;
}

Result<protocol::Empty> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const Enrol& request) const {
  const FileSystemId theirs = request.server.file_system;
  if (!protocol::is_valid(request.server) || request.server.folder == protocol::FolderId::none ||
      (theirs != FileSystemId::none && theirs != file_system_)) {
    return malformed();
  }
  // This may be the wrong copy, and a commit would leave a trace that makes the right one look old.
  if (staleness_ && theirs == file_system_) return protocol::Empty{};
  TRY(enrol_member(round.records, request.server));
  return protocol::Empty{};
}

Result<Position> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const Confirm& request) {
  if (request.positions.size() > protocol::max_items || request.purpose > Confirm::Purpose::accept ||
      request.source > Confirm::Source::all) {
    return malformed();
  }
  // Whatever comes of it, since files can still be read where the history is damaged.
  has_heard_servers_ = has_heard_servers_ || request.source != Confirm::Source::some;
  std::vector<Position> positions = request.positions;
  if (request.purpose == Confirm::Purpose::accept)
    std::ranges::copy(history_.positions(), std::back_inserter(positions));
  for (const Position& claimed : positions) {
    const auto held = Epochs::holds(round.records, claimed);
    if (held && *held) continue;
    if (request.purpose != Confirm::Purpose::accept) {
      TRY(held);
      TRY(round.records.status());  // A transaction that has failed holds nothing.
      staleness_ = namespace_is_stale();
      return *staleness_;
    }
    Epochs::adopt(round.records, claimed);
  }
  is_confirmed_ = is_confirmed_ || request.source == Confirm::Source::all;
  if (request.purpose == Confirm::Purpose::verify) return Position{};
  round.ends_staleness = round.ends_staleness || request.purpose == Confirm::Purpose::accept;
  round.must_commit = round.must_commit || round.ends_staleness;
  return position(round);
}

// ---- Uploads ----

const Uploads::Upload* Keeper::live_upload(const Round& round, FileId file) const {
  return round.closed_uploads.contains(file) ? nullptr : uploads_.find(file);
}

void Keeper::add_abandoned(Round& round, Garbage& garbage) const {
  const auto& abandoned = uploads_.abandoned();
  const std::size_t end = std::min(abandoned.size(), round.abandoned_taken + abandoned_per_reply);
  for (; round.abandoned_taken < end; ++round.abandoned_taken) {
    const protocol::DeadFile& dead = abandoned[round.abandoned_taken];
    // One that this very round has committed is in use, and so is passed over.
    if (round.tree.use_of(dead.file) == Tree::Use::unused) garbage.files.push_back(dead);
  }
  garbage.position = position(round);
}

Result<Begin::Reply> Keeper::answer(Round& round, const NamespaceTask& task, const Begin& request) {
  if (!protocol::is_path(request.path) || !protocol::is_layout({min_strip_bytes, request.servers})) return malformed();
  if (uploads_.count_of(task.session) >= max_uploads_per_session) {
    return fail(Errc::limit, "a client writes at most {} files at once", max_uploads_per_session);
  }
  Begin::Reply reply{round.tree.takes_file({request.directory, request.path})};
  if (reply.outcome != Errc::ok) return reply;
  Uploads::Target target{request.directory, request.path};
  // A client with no link may only be changing rails. But if its file is written again, it was killed.
  for (const SessionId session : task.absent) uploads_.abandon_at(session, target);
  add_abandoned(round, reply.garbage);
  reply.file = epochs_.take_id();
  round.opened_uploads.push_back(reply.file);
  uploads_.add(reply.file, {task.session, std::move(target), request.servers});
  return reply;
}

Result<Garbage> Keeper::answer(Round& round, const NamespaceTask& /*task*/, const Abort& request) {
  Garbage garbage{.position = epochs_.reached()};
  const Uploads::Upload* const upload = live_upload(round, request.file);
  if (upload == nullptr) return garbage;
  if (in_doubt_) {
    uploads_.abandon(request.file);
    return garbage;
  }
  if (round.tree.use_of(request.file) == Tree::Use::unused) garbage.files.push_back({request.file, upload->servers});
  round.closed_uploads.insert(request.file);
  return garbage;
}

Result<Classify::Reply> Keeper::answer(Round& round, const NamespaceTask& task, const Classify& request) {
  if (request.files.size() > protocol::max_items) return malformed();
  Classify::Reply reply;
  if (request.reclaim) {
    for (const SessionId session : task.absent) uploads_.abandon_all_of(session);
  }
  for (const FileId file : request.files) {
    const Tree::Use use = round.tree.use_of(file);
    if (use == Tree::Use::unknown) return namespace_is_damaged("it cannot tell which objects are in use");
    const Uploads::Upload* const upload = live_upload(round, file);
    const bool is_live = upload != nullptr && !std::ranges::binary_search(task.absent, upload->owner);
    const Fate otherwise = is_live || epochs_.is_yet_to_give(file) ? Fate::uploading : Fate::orphan;
    reply.fates.push_back(use == Tree::Use::used ? Fate::committed : otherwise);
  }
  if (request.reclaim && std::ranges::count(reply.fates, Fate::orphan) > 0) reply.position = position(round);
  return reply;
}

// ---- Changes ----

Errc Keeper::put(Round& round, const Edit& edit, Path path, FileId& made_directory) {
  Entry entry = edit.entry;
  entry.known_damaged = false;
  const Storage& storage = entry.storage;
  const bool striped = !storage.layout.servers.empty();
  if (!protocol::is_consistent(entry) || edit.if_taken > IfTaken::keep_mode ||
      entry.contents.size() != (striped ? 0 : storage.bytes) || protocol::crc32c(entry.contents) != storage.checksum) {
    return Errc::protocol;
  }
  if (striped) {
    // The client removes the objects of an upload that is lost, so one that a file has must never be called so.
    const Tree::Use use = round.tree.use_of(entry.id);
    if (use != Tree::Use::unused) return use == Tree::Use::used ? Errc::exists : Errc::damaged;
    const Uploads::Upload* const upload = live_upload(round, entry.id);
    if (upload == nullptr) return Errc::upload_lost;
    if (!std::ranges::is_permutation(upload->servers, storage.layout.servers)) return Errc::protocol;
  } else {
    entry.id = epochs_.take_id();
  }
  if (const Errc refused = round.tree.put(path, entry, edit.if_taken); refused != Errc::ok) return refused;
  if (striped) round.closed_uploads.insert(entry.id);
  if (entry.kind == Kind::directory) made_directory = entry.id;
  return Errc::ok;
}

Errc Keeper::apply(Round& round, const Edit& edit, Path path, FileId& made_directory) {
  if (!protocol::is_path(path.text)) return Errc::protocol;
  switch (edit.action) {
    case Action::put: return put(round, edit, path, made_directory);
    case Action::rename: return protocol::is_path(edit.to) ? round.tree.rename(path, edit.to) : Errc::protocol;
    case Action::remove: return round.tree.remove(path, edit.entry.id);
    case Action::set_attributes:
      if (!protocol::is_attributes(edit.entry.attributes)) return Errc::protocol;
      return round.tree.set_attributes(path, edit.entry.id, edit.entry.attributes);
    case Action::mark_damaged: return round.tree.mark_damaged(path, edit.entry.id, edit.entry.known_damaged);
  }
  return Errc::protocol;
}

Result<Change::Reply> Keeper::answer(Round& round, const NamespaceTask& task, const Change& request) {
  if (request.edits.empty() || request.edits.size() > protocol::max_items) return malformed();
  auto earlier = find_result(round.records, task.id, task.is_repeat);
  TRY(earlier);
  // If the commit that stored it is in doubt, so is the result.
  round.must_commit = round.must_commit || in_doubt_ || !*earlier;
  if (*earlier) return **std::move(earlier);

  Change::Reply reply;
  std::vector<FileId> made{FileId{}};  // The directory that each edit has put, if any, counting from 1.
  std::size_t garbage_bytes = 0;
  for (const Edit& edit : request.edits) {
    FileId start = edit.directory;
    if (edit.directory_edit != 0) start = edit.directory_edit < made.size() ? made[edit.directory_edit] : FileId{};
    FileId& made_directory = made.emplace_back();
    reply.outcomes.push_back(apply(round, edit, {start, edit.path}, made_directory));
    if (made_directory != FileId{}) reply.directories.push_back(made_directory);
    // A reader's note of damage may come from a namespace that is the wrong copy, and must leave no trace elsewhere.
    reply.opens_epoch = reply.opens_epoch || (edit.action != Action::mark_damaged && reply.outcomes.back() == Errc::ok);
    for (protocol::DeadFile& dead : round.tree.take_garbage()) {
      garbage_bytes += protocol::size_of(dead);
      reply.garbage.files.push_back(std::move(dead));
    }
    if (garbage_bytes > protocol::max_list_bytes / 2) break;
  }
  add_abandoned(round, reply.garbage);
  reply.opens_epoch = reply.opens_epoch && !round.opens_epoch && announced_ != reply.garbage.position.epoch;
  round.opens_epoch = round.opens_epoch || reply.opens_epoch;
  keep_result(round.records, task.id, reply,
              store_->is_nearly_full() ? Retention::newest_only : Retention::whole_lifetime);
  return reply;
}

}  // namespace pfs::server
