#include "keeper.hpp"

#include <protocol/rules.hpp>
#include <server/repair/adoption.hpp>
#include <server/repair/reports.hpp>

#include "editor.hpp"
#include "placement.hpp"
#include "queries.hpp"
#include "results.hpp"

namespace pfs::server {
namespace {

using protocol::Administer;
using protocol::Allocate;
using protocol::Change;
using protocol::Classify;
using protocol::Draft;
using protocol::Op;

/// So few that the pages which they copy fit the reserve.
constexpr std::size_t edits_when_nearly_full = 64;

bool asks_for_hold(const protocol::Edit& edit) {
  const auto* const make = std::get_if<protocol::Make>(&edit.action);
  const auto* const set = std::get_if<protocol::SetLocks>(&edit.action);
  return (make != nullptr && make->holds && make->gives_id) || (set != nullptr && !set->locks.empty());
}

}  // namespace

Result<void> Keeper::open(const ServerConfig& self, std::span<const ServerConfig> configured) {
  TRY(names_.open());
  self_ = {self.name, self.address};
  opened_at_ = names_.runtime().now();
  std::vector<ServerConfig> servers(configured.begin(), configured.end());
  servers.push_back({self.name});
  return roster_.open(servers);
}

// ---- Tasks ----

// What writes only a row or two may use the reserve, since emptying a disk may need it.
Store::Mode Keeper::Task::mode() const {
  if (const auto* const change = std::get_if<Change>(&request)) return mode_for(change->edits);
  if (const auto* const classify = std::get_if<Classify>(&request); classify != nullptr && classify->reclaim) {
    return Store::Mode::remove;
  }
  if (const auto* const locate = std::get_if<protocol::Locate>(&request)) {
    return locate->finding != protocol::Locate::Finding::none ? Store::Mode::remove : Store::Mode::read;
  }
  const bool grants = std::holds_alternative<Allocate>(request) || std::holds_alternative<Draft>(request);
  return grants ? Store::Mode::remove : Store::Mode::read;
}

std::size_t Keeper::Task::edits() const {
  const auto* const change = std::get_if<Change>(&request);
  return change != nullptr ? change->edits.size() : 0;
}

// The reply then covers only these, and the client sends the others again.
void Keeper::Task::keep_first_edits(std::size_t count) {
  if (edits() > count && edits() <= protocol::max_items) std::get<Change>(request).edits.resize(count);
}

Result<void> Keeper::admit(const Exchange& exchange) const {
  TRY(names_.check_current());
  const Op op = exchange.header.op;
  if (op == Op::renew || op == Op::announce) return {};
  if (!roster_.is_open() || ((op == Op::members || op == Op::allocate) && roster_.is_settling())) {
    return Error{Errc::busy, "it has just started, and has yet to hear from the other servers"};
  }
  if (op == Op::change && names_.runtime().now() - opened_at_ < Delegations::longest_grant) {
    return Error{Errc::busy, "a delegation by the last keeper may still run"};
  }
  if (names_.staleness() && protocol::operation(op).scope == protocol::Scope::files) return *names_.staleness();
  return {};
}

void Keeper::take(Exchange& exchange, std::vector<Task>& tasks) {
  if (const auto admitted = admit(exchange); !admitted) return exchange.refuse(admitted.error());

  const bool is_handled =
      with_message<protocol::Renew, protocol::NextCompaction, protocol::Members, protocol::Capacity, protocol::Announce,
                   Administer, protocol::Mend, protocol::NextTask, protocol::Adopt>(
          exchange,
          [&]<class Message>(const Message& request) { exchange.answer<Message>(handle(exchange, request)); });
  if (is_handled) return;
  with_message<protocol::Look, protocol::List, protocol::Map, protocol::Peek, protocol::GetExtendedAttributes,
               protocol::FindLock, protocol::Audit, protocol::Summary, Allocate, Draft, Change, Classify,
               protocol::Locate, protocol::Census, protocol::FindStray>(exchange, [&](auto request) {
    Task task{exchange, std::move(request)};
    if (names_.store().is_nearly_full()) task.keep_first_edits(edits_when_nearly_full);
    if (exchange.header.op != Op::allocate || place(task)) tasks.push_back(std::move(task));
  });
}

void Keeper::serve(std::span<Exchange* const> exchanges) {
  const std::scoped_lock lock(mutex_);
  std::vector<Task> tasks;
  tasks.reserve(exchanges.size());
  for (Exchange* const exchange : exchanges) take(*exchange, tasks);
  std::vector<Task*> readers;
  std::vector<Task*> writers;
  for (Task& task : tasks) (task.mode() == Store::Mode::read ? readers : writers).push_back(&task);
  run_group(readers);  // First, so that a removal in the other group knows of the files that these have opened.
  run_group(writers);
  bad_checksums_ = names_.bad_checksums();
  // Only now, since this thread may have been frozen at any step.
  if (const auto current = names_.check_current(); !current) {
    for (Exchange* const exchange : exchanges) exchange->refuse(current.error());
  }
}

void Keeper::run_group(std::span<Task* const> tasks) {
  if (tasks.size() > 1 && run(tasks)) return;
  // One client's request must not fail for another's.
  for (Task* const task : tasks) run_alone(*task);
}

// Nor must one edit fail for another's. Each try has fewer edits, so the loop ends.
void Keeper::run_alone(Task& task) {
  while (true) {
    const auto outcome = run(std::array{&task});
    if (outcome) return;
    const Errc code = outcome.error().code;
    const std::size_t edits = task.edits();
    if ((code == Errc::no_space || code == Errc::damaged) && edits > 1 && edits <= protocol::max_items) {
      task.keep_first_edits(edits / 2);
      continue;
    }
    const bool may_find_room = code == Errc::no_space && task.mode() == Store::Mode::write && housekeeper_.make_room();
    return task.exchange.refuse(may_find_room ? Error{Errc::busy, outcome.error().message} : outcome.error());
  }
}

Result<void> Keeper::run(std::span<Task* const> tasks) {
  const auto grows = [](const Task* task) { return task->mode() == Store::Mode::write; };
  const Store::Mode mode = std::ranges::any_of(tasks, grows) ? Store::Mode::write : tasks.front()->mode();
  // A large request may use the reserve only once it has been cut down to size.
  const bool is_large = tasks.size() > 1 || tasks.front()->edits() > edits_when_nearly_full;
  return names_.transact(mode == Store::Mode::remove && is_large ? Store::Mode::write : mode, [&](Round& round) {
    for (Task* const task : tasks) {
      std::visit(
          [&]<class Message>(const Message& request) { task->exchange.answer<Message>(answer(round, *task, request)); },
          task->request);
    }
    return round.must_wait ? Error{Errc::busy, "a directory is delegated to another client"} : Result<void>();
  });
}

// ---- Leases ----

void Keeper::delegate(Round& round, protocol::SessionId session, const Change& request, Change::Reply& reply) {
  const rpc::Instant now = names_.runtime().now();
  if (!delegations_.admit(round.tree.take_touched(), session, now)) round.must_wait = true;
  const protocol::Edit& edit = request.edits.front();
  const auto* const make = std::get_if<protocol::Make>(&edit.action);
  const bool is_new = make != nullptr && make->if_taken == IfTaken::fail && reply.outcomes.front() == Errc::ok;
  if (!is_new || !edit.stamps || !make->gives_id || request.edits.size() > 1 || request.describes.empty()) return;
  if (make->kind == Kind::directory) delegations_.note_made(FileId{reply.values.front()}, session);
  reply.is_delegated = delegations_.renew(request.describes.front(), session, now);
}

Result<void> Keeper::check_room(const Exchange& exchange) {
  if (exchange.header.id.session == protocol::SessionId::none) return malformed();
  if (names_.leases().has_room(exchange.header.id.session)) return {};
  return fail(Errc::limit, "a client has at most {} files open at once", protocol::max_holds);
}

Result<void> Keeper::grant(Round& round, const Exchange& exchange, protocol::HeldId id) {
  TRY(check_room(exchange));
  round.after_commit.emplace_back(
      [this, &exchange, id] { names_.leases().grant(exchange.header.id, exchange.connection, id); });
  return {};
}

// For a repeat too, since the keeper may have restarted.
Result<void> Keeper::grant_holds(Round& round, const Exchange& exchange, const Change& request,
                                 const Change::Reply& reply) {
  std::size_t values = 0;
  for (std::size_t index = 0; index < std::min(reply.outcomes.size(), request.edits.size()); ++index) {
    const protocol::Edit& edit = request.edits[index];
    if (reply.outcomes[index] != Errc::ok) continue;
    if (protocol::gives_value(edit)) ++values;
    if (!asks_for_hold(edit) || values > reply.values.size()) continue;
    const auto* const set = std::get_if<protocol::SetLocks>(&edit.action);
    TRY(grant(round, exchange, set != nullptr ? set->holder : protocol::HeldId{reply.values[values - 1]}));
  }
  return {};
}

Result<protocol::Renew::Reply> Keeper::handle(const Exchange& exchange, const protocol::Renew& request) {
  if (request.held.size() > protocol::max_holds) return malformed();
  if (names_.leases().renew(exchange.header.id, exchange.connection, request)) names_.want_collection();
  const auto term_ms = static_cast<std::uint64_t>(names_.leases().term() / std::chrono::milliseconds(1));
  return protocol::Renew::Reply{term_ms, names_.wanted(), names_.collected()};
}

Result<FileId> Keeper::handle(const Exchange& exchange, const protocol::NextCompaction& /*request*/) {
  if (!roster_.is_confirmed()) return FileId{};  // What it frees could not be collected.
  const FileId file = housekeeper_.take_compaction(exchange.header.id.session);
  if (file != FileId{}) names_.leases().grant(exchange.header.id, exchange.connection, protocol::held_id(file));
  return file;
}

// ---- Reading ----

template <class Message>
Result<typename Message::Reply> Keeper::answer(Round& round, const Task& /*task*/, const Message& request) {
  return query(round, request);
}

Result<protocol::Map::Reply> Keeper::answer(Round& round, const Task& task, const protocol::Map& request) {
  if (request.holds) TRY(grant(round, task.exchange, protocol::held_id(request.file)));
  return query(round, request);
}

Result<protocol::Audit::Reply> Keeper::answer(Round& round, const Task& /*task*/, const protocol::Audit& request) {
  auto reply = query(round, request);
  // Last, so that it hides no damage to the records.
  if (reply && reply->cursor.empty()) TRY(names_.store().check_writable());
  return reply;
}

// ---- Writing ----

std::size_t Keeper::copies_for(const Allocate& request) const {
  return request.striping.copies > 0 ? request.striping.copies : std::max<std::size_t>(copies_, request.least_copies);
}

/// False if it has been answered.
bool Keeper::place(Task& task) {
  const auto& request = std::get<Allocate>(task.request);
  if (!protocol::is_valid(request.striping) || request.least_copies > max_copies ||
      (request.name && !protocol::is_valid(*request.name))) {
    task.exchange.refuse(malformed());
    return false;
  }
  for (const std::string& name : request.full) {  // Until it is next measured.
    const auto member = roster_.members().find(name);
    if (member == roster_.members().end() || !member->second.survey) continue;
    protocol::Space::Reply& space = member->second.survey->space;
    space = {std::max<std::uint64_t>(space.total_bytes, 1), space.total_bytes};
  }
  const std::size_t copies = copies_for(request);
  const auto takers =
      std::ranges::count_if(roster_.members(), [](const auto& each) { return each.second.takes_new_data(); });
  if (copies > 1 && static_cast<std::size_t>(takers) < copies) {
    task.exchange.answer<Allocate>(
        Allocate::Reply{.outcome = Errc::unavailable, .copies = static_cast<std::uint8_t>(copies)});
    return false;
  }
  Choice choice = choose_servers(roster_.members(), request, copies, names_.runtime());
  const bool is_stuck =
      choice.placements.empty() || (!choice.has_room && (request.lacks_room || !request.full.empty()));
  const bool waits = is_stuck && (roster_.expects_server() || housekeeper_.make_room());
  if (waits || choice.placements.empty()) {
    task.exchange.answer<Allocate>(Allocate::Reply{waits ? Errc::busy : Errc::ok});
    return false;
  }
  task.placements = std::move(choice.placements);
  return true;
}

Result<Allocate::Reply> Keeper::answer(Round& round, const Task& task, const Allocate& request) {
  if (request.name) {
    Tree::Slot slot = round.tree.find(*request.name);
    const Errc refused = round.tree.admit(slot, Kind::file, IfTaken::replace);
    if (refused != Errc::ok) return Allocate::Reply{refused};
  }
  const auto id = round.epochs.take_id<protocol::SegmentId>();
  TRY(grant(round, task.exchange, protocol::held_id(id)));
  const std::size_t copies = copies_for(request);
  stored::Segment segment{.strip_bytes = request.striping.strip_bytes, .copies = request.striping.copies};
  segment.columns.resize(task.placements.size() / copies);
  for (std::size_t index = 0; index < task.placements.size(); ++index) {
    const protocol::Placement& placement = task.placements[index];
    const std::uint32_t incarnation = roster_.members().at(placement.server).listed.incarnation;
    segment.columns[index / copies].push_back({placement.server, placement.generation, incarnation});
  }
  repairer_.note_upload(id, segment);
  round.segments.begin_upload(id, std::move(segment), task.exchange.header.id);
  return Allocate::Reply{Errc::ok, id, task.placements, static_cast<std::uint8_t>(copies)};
}

// A client with no link may only be changing rails. But if its file is being resumed, it was killed.
Draft::Reply Keeper::resume_draft(Round& round, const Exchange& exchange, Drafts::Name name, std::uint8_t copies) {
  const Leases& leases = names_.leases();
  const protocol::RequestId request = exchange.header.id;
  Draft::Reply best;
  for (const FileId file : round.drafts.meant_for(name)) {
    const LoadedDraft draft = round.drafts.load(file);
    const LoadedInode inode = round.inodes.load(file);
    if (!draft || !inode || inode->copies != copies) continue;
    if (draft->owner == request.session && draft->serial == request.serial)
      return {Errc::ok, file, inode->size, inode->version};
    const bool is_in_use = !draft->left_at && leases.is_present(draft->owner, exchange.linked) &&
                           leases.keeps(draft->owner, protocol::held_id(file), draft->serial);
    if (!is_in_use && inode->size > best.size) best = {Errc::ok, file, inode->size, inode->version};
  }
  return best;
}

Result<Draft::Reply> Keeper::answer(Round& round, const Task& task, const Draft& request) {
  if (!protocol::is_valid(request.name) || !protocol::is_valid(request.striping)) return malformed();
  Tree::Slot slot = round.tree.find(request.name);
  const Errc refused = round.tree.admit(slot, Kind::file, IfTaken::replace);
  if (refused != Errc::ok) return Draft::Reply{refused};
  const Drafts::Name name{slot.directory, slot.name};
  const protocol::RequestId id = task.exchange.header.id;
  if (request.resumes) {
    const Draft::Reply found = resume_draft(round, task.exchange, name, request.striping.copies);
    if (found.file == FileId{}) return found;
    TRY(grant(round, task.exchange, protocol::held_id(found.file)));
    round.drafts.take_over(found.file, round.drafts.load(found.file).value, id);
    return found;
  }
  const auto file = round.epochs.take_id<FileId>();
  TRY(grant(round, task.exchange, protocol::held_id(file)));
  round.inodes.save(file, {.changed = round.now,
                           .strip_bytes = request.striping.strip_bytes,
                           .is_draft = true,
                           .copies = request.striping.copies});
  round.drafts.begin(file, name, request.is_kept, id);
  return Draft::Reply{Errc::ok, file};
}

Result<Change::Reply> Keeper::answer(Round& round, const Task& task, const Change& request) {
  if (request.edits.empty() || request.edits.size() > protocol::max_items ||
      request.awaited.size() > Change::max_awaited || request.describes.size() > Change::max_described) {
    return malformed();
  }
  if (std::ranges::any_of(request.edits, asks_for_hold)) TRY(check_room(task.exchange));
  const protocol::Header& header = task.exchange.header;
  const bool is_new = names_.runtime().now() - opened_at_ <= protocol::longest_retry;
  const Retention with_room = is_new ? Retention::all : Retention::whole_lifetime;
  Results results(round.records, header.id, round.now,
                  names_.store().is_nearly_full() ? Retention::newest_only : with_room);
  auto earlier = results.find(header.is_repeat);
  TRY(earlier);
  // If the commit that stored it is in doubt, so is the result.
  round.must_commit = round.must_commit || !names_.is_settled() || !*earlier;
  Change::Reply reply = *earlier ? **earlier : Editor(round, header.id).apply(request.edits);
  if (!*earlier) {
    reply.position = round.epochs.upcoming();
    results.keep(reply, request.awaited);
    delegate(round, header.id.session, request, reply);
  }
  TRY(grant_holds(round, task.exchange, request, reply));
  for (const FileId file : request.describes) {
    const bool is_made = file == FileId{} && !reply.values.empty();
    reply.described.push_back(round.tree.look(is_made ? FileId{reply.values.front()} : file, "", false));
  }
  return reply;
}

// ---- Copies ----

Result<protocol::Locate::Reply> Keeper::answer(Round& round, const Task& /*task*/, const protocol::Locate& request) {
  Located located = locate(round, request);
  if (located.is_news) {
    round.after_commit.emplace_back([this, id = ColumnId{request.segment, request.column}] {
      repairer_.look_at(id);
      has_work_->set();
    });
  }
  return std::move(located.reply);
}

Result<protocol::Census::Reply> Keeper::answer(Round& round, const Task& /*task*/, const protocol::Census& request) {
  return take_census(round, request, roster_.members(), copies_);
}

Result<protocol::FindStray::Reply> Keeper::answer(Round& round, const Task& /*task*/,
                                                  const protocol::FindStray& request) {
  return find_stray(round, request);
}

Result<void> Keeper::handle(const Exchange& /*exchange*/, const protocol::Adopt& request) {
  return names_.transact(Store::Mode::remove, [&](Round& round) { return adopt(round, request, roster_.members()); });
}

Result<protocol::Mend::Reply> Keeper::handle(const Exchange& /*exchange*/, const protocol::Mend& request) {
  if (request.goal > protocol::Mend::Goal::rebalance) return malformed();
  TRY(names_.settle());  // Until then the repairer does nothing.
  has_work_->set();
  return repairer_.follow(request);
}

Result<protocol::NextTask::Reply> Keeper::handle(const Exchange& exchange, const protocol::NextTask& request) {
  has_work_->set();
  return repairer_.board().next(exchange.header.id, request);
}

Result<void> Keeper::change_duty(const Administer& request) {
  if (names_.staleness()) return *names_.staleness();
  if (request.task == Administer::Task::cancel_drain) return roster_.cancel_drain(request.server);
  if (request.server == self_.name && names_.store().report().uri.empty()) {
    return fail(Errc::limit,
                "the folder of {} holds the namespace; to drain it, first run `pfs move-namespace` to a database",
                self_.name);
  }
  TRY(roster_.drain(request.server, copies_));
  repairer_.start_run(protocol::Mend::Goal::drain);
  has_work_->set();
  return {};
}

// ---- The keeper's own affairs ----

Result<protocol::Members::Reply> Keeper::handle(const Exchange& /*exchange*/, const protocol::Members& request) {
  return roster_.describe(request.after);
}

Result<protocol::Space::Reply> Keeper::handle(const Exchange& /*exchange*/, const protocol::Capacity& /*request*/) {
  protocol::Space::Reply sum;
  bool has_inode_limit = true;
  for (const auto& [name, member] : roster_.members()) {
    if (!member.answers() || !member.survey) continue;
    const protocol::Space::Reply& space = member.survey->space;
    sum.total_bytes += space.total_bytes;
    sum.used_bytes += space.used_bytes;
    sum.available_bytes += space.available_bytes;
    sum.total_inodes += space.total_inodes;
    sum.available_inodes += space.available_inodes;
    has_inode_limit = has_inode_limit && space.total_inodes > 0;
  }
  if (!has_inode_limit) sum.total_inodes = sum.available_inodes = 0;
  return sum;
}

Result<void> Keeper::handle(const Exchange& /*exchange*/, const protocol::Announce& request) {
  has_work_->set();
  return roster_.announce(request.server);
}

// A server that joined after the backup may be in no configuration here, and takes two intervals to miss the keeper.
Result<void> Keeper::prepare_recovery() const {
  if (names_.staleness() && names_.runtime().now() - opened_at_ < 3 * protocol::Announce::interval) {
    return Error{Errc::busy, "it has just started, and servers may have yet to announce themselves"};
  }
  return roster_.check_recoverable(self_.name);
}

Result<void> Keeper::handle(const Exchange& /*exchange*/, const Administer& request) {
  switch (request.task) {
    case Administer::Task::prepare_recovery: return prepare_recovery();
    case Administer::Task::recover: return roster_.recover(self_.name);
    case Administer::Task::give_up: return roster_.give_up(request.server);
    case Administer::Task::drain:
    case Administer::Task::cancel_drain: return change_duty(request);
    case Administer::Task::note_check:
      if (names_.staleness()) return *names_.staleness();
      return names_.transact(Store::Mode::remove, [&](Round& round) {
        note_losses_checked(round.records, request.losses);
        return Result<void>();
      });
  }
  return malformed();
}

Result<protocol::Summary::Reply> Keeper::answer(Round& round, const Task& /*task*/, const protocol::Summary& request) {
  auto reply = query(round, request);
  TRY(reply);
  const auto writable = names_.store().check_writable();
  reply->trouble = names_.staleness() || writable ? names_.staleness() : writable.error();
  reply->unconfirmed = roster_.unconfirmed();
  reply->store = names_.store().report();
  reply->copies = static_cast<std::uint8_t>(copies_);
  return reply;
}

Result<Classify::Reply> Keeper::answer(Round& round, const Task& /*task*/, const Classify& request) {
  if (request.objects.size() > protocol::max_items || !protocol::is_server_name(request.server)) return malformed();
  Classify::Reply reply;
  reply.fates.reserve(request.objects.size());
  for (const protocol::ObjectId object : request.objects) {
    const auto fate = round.segments.fate_of(request.server, object);
    TRY(fate);
    reply.fates.push_back(round.epochs.is_yet_to_give(held_id(object.segment)) ? protocol::Fate::uploading : *fate);
  }
  if (!request.reclaim || std::ranges::count(reply.fates, protocol::Fate::orphan) == 0) return reply;
  if (!roster_.is_confirmed()) {
    const std::vector<std::string> awaited = roster_.unconfirmed();
    if (awaited.empty()) return namespace_is_damaged("its list of servers cannot be read");
    return fail(Errc::unreachable,
                "nothing is reclaimed until the server {} has shown that the namespace is not an old copy",
                awaited.front());
  }
  for (std::size_t index = 0; index < request.objects.size(); ++index) {
    if (reply.fates[index] == protocol::Fate::orphan) round.segments.reclaim(request.server, request.objects[index]);
  }
  return reply;
}

}  // namespace pfs::server
