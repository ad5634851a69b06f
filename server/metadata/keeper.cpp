#include "keeper.hpp"

#include <protocol/rules.hpp>
#include <random>

namespace pfs::server {
namespace {

using protocol::Action;
using protocol::Begin;
using protocol::Change;
using protocol::Classify;
using protocol::Edit;
using protocol::Fate;
using protocol::Garbage;
using protocol::List;
using protocol::Look;

/// Ids are set aside in lots, so that beginning an upload seldom waits for the disk.
constexpr std::uint64_t ids_per_lot = std::uint64_t{1} << 20U;
constexpr std::size_t max_abandoned = 4096;
/// Few enough that they fit a reply, however many servers each has.
constexpr std::size_t abandoned_per_begin = 16;
constexpr std::chrono::seconds result_lifetime = 4 * protocol::longest_retry;

Error malformed() { return {Errc::protocol, "the request is malformed"}; }

std::optional<std::uint64_t> get_number(Transaction& transaction, std::string_view name) {
  return protocol::decode<std::uint64_t>(protocol::bytes_of(transaction.get(Table::meta, name).value_or("")));
}

void put_number(Transaction& transaction, std::string_view name, std::uint64_t number) {
  transaction.put(Table::meta, name, protocol::text_of(protocol::encode(number)));
}

std::uint64_t seconds_now() { return static_cast<std::uint64_t>(protocol::time_now().seconds); }

/// Keeps a change's reply, and forgets a few old ones, so that the tables shrink faster than they grow.
void remember(Transaction& transaction, const std::string& key, const Change::Reply& reply) {
  const std::uint64_t now = seconds_now();
  std::vector<std::string> expired;
  transaction.scan(Table::expiry, "", [&](std::string_view old, std::string_view /*value*/) {
    if (old.size() <= sizeof now || old >= key_of(now)) return false;
    expired.emplace_back(old);
    return expired.size() < 4;
  });
  for (const std::string& old : expired) {
    transaction.erase(Table::expiry, old);
    transaction.erase(Table::results, old.substr(sizeof now));
  }
  transaction.put(Table::results, key, protocol::text_of(protocol::encode(reply)));
  transaction.put(Table::expiry, key_of(now + result_lifetime.count()) + key, "");
}

bool only_reads(const NamespaceTask& task) {
  return std::holds_alternative<Look>(task.request) || std::holds_alternative<List>(task.request);
}

bool helps_a_full_disk(const NamespaceTask& task) {
  const auto frees = [](const Edit& edit) { return edit.action == Action::remove || edit.action == Action::abort; };
  const auto* const change = std::get_if<Change>(&task.request);
  return change != nullptr ? std::ranges::all_of(change->edits, frees) : std::holds_alternative<Classify>(task.request);
}

bool is_absent(const NamespaceTask& task, SessionId session) { return std::ranges::count(task.absent, session) > 0; }

void fail_all(std::span<NamespaceTask* const> tasks, const Error& error) {
  for (NamespaceTask* const task : tasks) {
    task->failure = error;
    task->reply_bytes = protocol::encode_failure(error, task->room);
  }
}

}  // namespace

Result<std::unique_ptr<Keeper>> Keeper::open(std::unique_ptr<Store> store, IfMissing if_missing) {
  auto keeper = std::make_unique<Keeper>(std::move(store));
  const auto begun = keeper->store_->begin(if_missing == IfMissing::create ? Store::Mode::write : Store::Mode::read);
  TRY(begun);
  Transaction& transaction = **begun;
  auto file_system = get_number(transaction, "file-system");
  if (!file_system && if_missing == IfMissing::create) {
    std::random_device random;
    file_system = std::uniform_int_distribution<std::uint64_t>(1)(random);
    put_number(transaction, "file-system", *file_system);
    Tree(transaction).make_root();
  }
  // Starting from the clock keeps ids fresh even if the namespace is restored from an old copy.
  keeper->next_id_ = std::max(get_number(transaction, "unused-ids").value_or(2), seconds_now() * 1'000'000);
  TRY(transaction.finish());
  if (!file_system) return Error{Errc::damaged, "this server keeps the namespace, but that is empty; restore it"};
  keeper->file_system_ = protocol::FileSystemId{*file_system};
  return keeper;
}

// ---- Groups ----

void Keeper::serve(std::span<NamespaceTask> tasks) {
  std::vector<NamespaceTask*> readers;
  std::vector<NamespaceTask*> writers;
  for (NamespaceTask& task : tasks) (only_reads(task) ? readers : writers).push_back(&task);
  if (const auto read = run(readers, Store::Mode::read); !read) fail_all(readers, read.error());
  run_writers(writers);
}

void Keeper::run_writers(std::span<NamespaceTask* const> tasks) {
  auto outcome = run(tasks, Store::Mode::write);
  if (outcome) return;
  if (tasks.size() > 1) {  // One client's request must not fail for another's.
    for (std::size_t index = 0; index < tasks.size(); ++index) run_writers(tasks.subspan(index, 1));
    return;
  }
  if (outcome.error().code == Errc::no_space && helps_a_full_disk(*tasks.front())) {
    store_->release_reserve();
    outcome = run(tasks, Store::Mode::write);
  }
  if (!outcome) fail_all(tasks, outcome.error());
}

Result<void> Keeper::run(std::span<NamespaceTask* const> tasks, Store::Mode mode) {
  if (tasks.empty()) return {};
  const auto begun = store_->begin(mode);
  TRY(begun);
  // An id tells when its file was written, to within the second that a restart may skip.
  const Time now = protocol::time_now();
  next_id_ = std::max(next_id_, static_cast<std::uint64_t>(now.seconds) * 1'000'000 + now.nanoseconds / 1000);
  Round round{**begun, Tree(**begun)};
  for (NamespaceTask* const task : tasks) {
    std::visit(
        [&]<class Message>(const Message& request) {
          const auto reply = answer(round, *task, request);
          if (!reply) task->failure = reply.error();
          task->reply_bytes = protocol::encode_reply<Message>(reply, task->room);
        },
        task->request);
  }
  if (mode == Store::Mode::read) return round.transaction.finish();
  reserve_ids(round.transaction);
  in_doubt_ = true;
  TRY(round.transaction.finish());
  in_doubt_ = false;
  for (const FileId file : round.closed_uploads) uploads_.erase(file);
  return {};
}

// While in doubt this always writes, so that the commit reaches the disk and replaces the one that failed.
void Keeper::reserve_ids(Transaction& transaction) const {
  if (in_doubt_ || get_number(transaction, "unused-ids").value_or(0) < next_id_) {
    put_number(transaction, "unused-ids", next_id_ + ids_per_lot);
  }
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
    protocol::Found found = round.tree.look(path, request.with_contents);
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

// ---- Uploads ----

const Keeper::Upload* Keeper::live_upload(const Round& round, FileId file) const {
  const auto found = uploads_.find(file);
  return found == uploads_.end() || round.closed_uploads.contains(file) ? nullptr : &found->second;
}

void Keeper::abandon_if(const std::function<bool(FileId, const Upload&)>& is_lost) {
  std::erase_if(uploads_, [&](const auto& item) {
    if (!is_lost(item.first, item.second)) return false;
    if (abandoned_.size() < max_abandoned) abandoned_.push_back({item.first, item.second.servers});
    return true;
  });
}

void Keeper::end_session(SessionId session) {
  abandon_if([&](FileId /*file*/, const Upload& upload) { return upload.owner == session; });
}

Result<Begin::Reply> Keeper::answer(Round& round, const NamespaceTask& task, const Begin& request) {
  if (!protocol::is_path(request.path) || !protocol::is_layout({min_strip_bytes, request.servers})) return malformed();
  const auto held = std::ranges::count(uploads_, task.session, [](const auto& item) { return item.second.owner; });
  if (std::cmp_greater_equal(held, max_uploads_per_session)) {
    return fail(Errc::limit, "a client writes at most {} files at once", max_uploads_per_session);
  }
  Begin::Reply reply{round.tree.takes_file(request.path)};
  if (reply.outcome != Errc::ok) return reply;
  // A client with no link may only be changing rails. But if its file is written again, it was killed.
  abandon_if(
      [&](FileId /*file*/, const Upload& old) { return old.path == request.path && is_absent(task, old.owner); });
  for (; !abandoned_.empty() && reply.garbage.size() < abandoned_per_begin; abandoned_.pop_front()) {
    if (!round.tree.has_striped(abandoned_.front().file)) reply.garbage.push_back(std::move(abandoned_.front()));
  }
  reply.file = FileId{next_id_++};
  uploads_.emplace(reply.file, Upload{task.session, request.path, request.servers});
  return reply;
}

Result<Classify::Reply> Keeper::answer(Round& round, const NamespaceTask& task, const Classify& request) {
  if (request.files.size() > protocol::max_items) return malformed();
  if (request.reclaim) abandon_if([&](FileId /*file*/, const Upload& upload) { return is_absent(task, upload.owner); });
  Classify::Reply reply;
  for (const FileId file : request.files) {
    const Upload* const upload = live_upload(round, file);
    const bool unused = static_cast<std::uint64_t>(file) >= next_id_;
    const bool in_progress = unused || (upload != nullptr && !is_absent(task, upload->owner));
    const Fate otherwise = in_progress ? Fate::uploading : Fate::orphan;
    reply.fates.push_back(round.tree.has_striped(file) ? Fate::committed : otherwise);
  }
  return reply;
}

// ---- Changes ----

Errc Keeper::put(Round& round, const Edit& edit) {
  Entry entry = edit.entry;
  const Storage& storage = entry.storage;
  const bool striped = !storage.layout.servers.empty();
  if (!protocol::is_consistent(entry) || edit.if_taken > IfTaken::keep_mode ||
      entry.contents.size() != (striped ? 0 : storage.bytes) || protocol::crc32c(entry.contents) != storage.checksum) {
    return Errc::protocol;
  }
  if (!striped) {
    entry.id = FileId{next_id_++};
    return round.tree.put(edit.path, std::move(entry), edit.if_taken);
  }
  const Upload* const upload = live_upload(round, entry.id);
  if (upload == nullptr || round.tree.has_striped(entry.id)) return Errc::upload_lost;
  if (!std::ranges::is_permutation(upload->servers, storage.layout.servers)) return Errc::protocol;
  const Errc outcome = round.tree.put(edit.path, std::move(entry), edit.if_taken);
  if (outcome == Errc::ok) round.closed_uploads.insert(edit.entry.id);
  return outcome;
}

Errc Keeper::apply(Round& round, const Edit& edit, std::vector<Garbage>& garbage) {
  if (edit.action == Action::abort) {
    const FileId file = edit.entry.id;
    const Upload* const upload = live_upload(round, file);
    if (upload == nullptr) return Errc::ok;
    if (!round.tree.has_striped(file)) garbage.push_back({file, upload->servers});
    round.closed_uploads.insert(file);
    return Errc::ok;
  }
  if (!protocol::is_path(edit.path)) return Errc::protocol;
  Errc outcome = Errc::protocol;
  if (edit.action == Action::put) outcome = put(round, edit);
  if (edit.action == Action::remove) outcome = round.tree.remove(edit.path);
  if (edit.action == Action::rename && protocol::is_path(edit.to)) outcome = round.tree.rename(edit.path, edit.to);
  garbage = round.tree.take_garbage();
  return outcome;
}

Result<Change::Reply> Keeper::answer(Round& round, const NamespaceTask& task, const Change& request) {
  if (request.edits.empty() || request.edits.size() > protocol::max_items) return malformed();
  const std::string key = key_of(task.id.client) + key_of(task.id.serial);
  if (const auto earlier = round.transaction.get(Table::results, key)) {
    auto reply = protocol::decode<Change::Reply>(protocol::bytes_of(*earlier));
    if (!reply) return Error{Errc::damaged, "the stored result of this request is damaged"};
    return *std::move(reply);
  }
  Change::Reply reply;
  std::size_t garbage_bytes = 0;
  for (const Edit& edit : request.edits) {
    std::vector<Garbage> garbage;
    reply.outcomes.push_back(apply(round, edit, garbage));
    garbage_bytes += protocol::size_of(garbage);
    std::ranges::move(garbage, std::back_inserter(reply.garbage));
    if (garbage_bytes > protocol::max_list_bytes / 2) break;
  }
  remember(round.transaction, key, reply);
  return reply;
}

}  // namespace pfs::server
