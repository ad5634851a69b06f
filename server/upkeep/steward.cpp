#include "steward.hpp"

namespace pfs::server {
namespace {

using namespace std::chrono_literals;
using protocol::Discard;
using protocol::Join;
using protocol::Survey;

constexpr rpc::Duration survey_interval = 1s;
/// A sweep finds what an earlier one could not remove.
constexpr rpc::Duration sweep_interval = 5s;
constexpr rpc::Duration lapse_poll_interval = 100ms;

bool knows_only(const Member& member, protocol::Epoch epoch) {
  return std::ranges::all_of(member.survey->positions, [&](const auto& position) { return position.epoch == epoch; });
}

bool may_change(const Keeper::Access& keeper) { return keeper.roster.is_open() && !keeper.names.staleness(); }

}  // namespace

Steward::Steward(Keeper& keeper, rpc::Runtime& runtime, std::unique_ptr<rpc::Transport> transport,
                 std::shared_ptr<rpc::Signal> has_work, bmi::LogSink log)
    : keeper_(keeper), has_work_(std::move(has_work)), log_(std::move(log)), caller_(runtime, std::move(transport)) {
  caller_.set_file_system(keeper.access().names.file_system());
}

// ---- Replies ----

// A survey that waits for a server which has since announced itself is dropped, so that a new one dials at once.
void Steward::follow(const std::string& name, const Member& member, Dealing& dealing) {
  if (dealing.route && dealing.announcements == member.announcements) return;
  rpc::Route route{dealing.route ? dealing.route->index : dealings_.size() - 1, name, member.addresses};
  dealing.route = std::make_shared<const rpc::Route>(std::move(route));
  dealing.announcements = member.announcements;
  dealing.survey_at = dealing.join_at = dealing.discard_at = now_;
  if (!member.answers() && std::holds_alternative<Survey>(dealing.request)) dealing.call.reset();
}

void Steward::take_reply(Keeper::Access& keeper, const std::string& name, Member& member, Dealing& dealing) {
  const rpc::CallPtr call = std::exchange(dealing.call, nullptr);
  const auto message = call->wait(caller_.runtime());
  const auto decode = [&]<class Message>(const Message& /*request*/) {
    auto reply = message ? protocol::decode_reply<Message>(*message) : message.error();
    // A server that refuses a discard as stale has restarted, and the next survey deals with it.
    const bool is_failure = !reply && reply.error().code != Errc::stale && reply.error().code != Errc::cancelled;
    if (is_failure) keeper.roster.note_failure(member, reply.error());
    return reply;
  };
  if (const auto* const survey = std::get_if<Survey>(&dealing.request)) {
    auto reply = decode(*survey);
    const bool has_answered = static_cast<bool>(reply);
    if (has_answered) keeper.roster.note_survey(member, *std::move(reply));
    dealing.needs_admission = has_answered && member.answers();
  } else if (const auto* const join = std::get_if<Join>(&dealing.request)) {
    const bool has_joined = static_cast<bool>(decode(*join));
    if (has_joined) dealing.survey_at = now_;
    if (!has_joined) dealing.join_at = now_ + survey_interval;
  } else {
    const auto& discard = std::get<Discard>(dealing.request);
    const auto reply = decode(discard);
    if (!reply) {
      dealing.discard_at = now_ + survey_interval;
      return;
    }
    member.survey->space = reply->space;
    note_discarded(keeper, name, dealing, discard.objects, *reply);
  }
}

void Steward::note_discarded(Keeper::Access& keeper, const std::string& name, Dealing& dealing,
                             std::span<const protocol::ObjectId> objects, const Discard::Reply& reply) const {
  const auto forgotten = keeper.names.transact(Store::Mode::remove, [&](Round& round) {
    for (const protocol::ObjectId object : objects) {
      if (std::ranges::count(reply.kept, object) == 0) round.segments.forget_garbage(name, object);
    }
    return Result<void>();
  });
  if (!forgotten) dealing.discard_at = now_ + survey_interval;
  Sweep& sweep = *dealing.sweep;
  if (!reply.kept.empty() && log_ && now_ >= dealing.log_at) {
    dealing.log_at = now_ + 1min;
    log_(bmi::LogLevel::warning, fmt::format("the server {} cannot remove garbage: {}", name, reply.why));
  }
  sweep.next = {objects.back().segment, objects.back().generation + 1};
  if (objects.size() < Discard::max_objects) dealing.last_sweep = *std::exchange(dealing.sweep, std::nullopt);
}

void Steward::log_change(const std::string& name, const Member& member, Dealing& dealing) const {
  if (!member.has_been_asked || member.state == ServerState::joining || member.state == dealing.logged) return;
  dealing.logged = member.state;
  if (!log_) return;
  if (member.state == ServerState::drained)
    return log_(bmi::LogLevel::info, fmt::format("the server {} is drained", name));
  if (member.state == ServerState::up) return log_(bmi::LogLevel::info, fmt::format("the server {} is up", name));
  log_(bmi::LogLevel::warning, fmt::format("the server {} gets no new data: {}", name, member.trouble));
}

// ---- Requests ----

// The garbage of a server that has been given up or drained is forgotten. If it returns, `pfs check --reclaim` finds
// that.
bool Steward::may_sweep(const Keeper::Access& keeper, const Member& member, const Dealing& dealing) const {
  const bool can_remove = member.is_gone() || (member.answers() && member.is_confirmed);
  return can_remove && may_change(keeper) && keeper.names.is_settled() && now_ >= dealing.discard_at;
}

// Garbage from before this epoch waits for every server: one that is down may know the namespace to be an old copy.
std::vector<protocol::ObjectId> Steward::find_garbage(Keeper::Access& keeper, const std::string& name,
                                                      const Member& member, Dealing& dealing) const {
  Namespace& names = keeper.names;
  std::vector<protocol::ObjectId> garbage;
  if (!may_sweep(keeper, member, dealing)) return garbage;
  if (!dealing.sweep) {
    const Sweep& last = dealing.last_sweep;
    if (last.wanted == names.wanted() && last.covered == keeper.housekeeper.covered() && now_ < dealing.sweep_at)
      return garbage;
    dealing.sweep = Sweep{names.wanted(), keeper.housekeeper.covered()};
    dealing.sweep_at = now_ + sweep_interval;
  }
  auto range = names.epochs().given();
  if (keeper.roster.is_confirmed()) range = {protocol::SegmentId{}, protocol::SegmentId{UINT64_MAX}};
  const auto found = names.transact(Store::Mode::read, [&](Round& round) {
    garbage =
        round.segments.garbage(name, std::max(dealing.sweep->next, {range.first}), range.second, Discard::max_objects);
    return Result<void>();
  });
  if (!found) garbage.clear();
  if (garbage.empty()) dealing.last_sweep = *std::exchange(dealing.sweep, std::nullopt);
  return garbage;
}

std::optional<Steward::Request> Steward::choose_request(Keeper::Access& keeper, const std::string& name, Member& member,
                                                        Dealing& dealing) {
  const bool is_discarding = dealing.call && std::holds_alternative<Discard>(dealing.request);
  auto garbage = is_discarding ? std::vector<protocol::ObjectId>() : find_garbage(keeper, name, member, dealing);
  if (member.is_gone() && !garbage.empty()) {
    note_discarded(keeper, name, dealing, std::exchange(garbage, {}), {});
    has_work_->set();
  }
  if (dealing.call) return std::nullopt;
  if (dealing.needs_admission && may_change(keeper) && member.answers()) {
    dealing.needs_admission = false;
    const auto join = keeper.roster.admit(name, member);
    if (join && now_ >= dealing.join_at) return *join;
  }
  const protocol::Position reached = keeper.names.epochs().reached();
  const bool may_tell = may_change(keeper) && keeper.names.is_settled() && member.answers() && member.is_confirmed;
  const auto* const last = std::get_if<Survey>(&dealing.request);
  const bool has_yet_to_hear = may_tell && last != nullptr && last->reached.epoch != reached.epoch;
  const TaskBoard& board = keeper.repairer.board();
  if (!board.awaits(name)) dealing.has_heard_of_tasks = false;
  const bool has_new_tasks = may_change(keeper) && board.awaits(name) && !dealing.has_heard_of_tasks;
  if (has_new_tasks) dealing.has_heard_of_tasks = true;
  if (now_ < dealing.survey_at && !has_yet_to_hear && !has_new_tasks) {
    if (garbage.empty()) return std::nullopt;
    if (knows_only(member, reached.epoch)) return Discard{std::move(garbage), reached};
    dealing.discard_at = now_ + survey_interval;
    return std::nullopt;
  }
  dealing.survey_at = now_ + survey_interval;
  Survey survey{.has_tasks = board.has_tasks(name),
                .keeper = keeper_.contact(),
                .is_drained = member.state == ServerState::drained};
  if (!may_tell) return survey;
  survey.reached = reached;
  survey.confirmed = member.survey->positions;
  survey.store = keeper.names.store().report().uri;
  survey.has_compaction = compactors_wanted_ > 0 && member.state == ServerState::up &&
                          caller_.runtime().random() % dealings_.size() < 2 * compactors_wanted_;
  return survey;
}

// ---- A turn ----

/// True if the housekeeper and the repairer have nothing left to do.
bool Steward::keep_house(Keeper::Access& keeper) {
  if (keeper.names.staleness() && log_ && !has_logged_staleness_)
    log_(bmi::LogLevel::warning, keeper.names.staleness()->message);
  has_logged_staleness_ = keeper.names.staleness().has_value();
  const bool is_tick = now_ >= tick_at_;
  if (is_tick) tick_at_ = now_ + std::min(survey_interval, keeper.names.leases().term() / 4);
  if (!may_change(keeper)) return true;
  if (!keeper.names.settle()) return true;
  if (is_tick) {
    keeper.housekeeper.start_again();
    keeper.housekeeper.sweep_locks();
    keeper.housekeeper.find_compactions();
    compactors_wanted_ = keeper.roster.is_confirmed() ? keeper.housekeeper.compactions_due() : 0;
    keeper.names.store().tidy();
    keeper.repairer.tick();
  }
  const bool is_repairer_idle = keeper.repairer.step();
  return keeper.housekeeper.step() && is_repairer_idle;
}

rpc::Duration Steward::turn() {
  keeper_.note_turn(caller_.runtime().now());
  std::vector<std::pair<Dealing*, protocol::FolderId>> to_send;
  bool is_house_kept = true;
  {
    Keeper::Access keeper = keeper_.access();
    // The servers then miss it, and no client's lease runs down.
    if (!keeper.names.check_current()) return lapse_poll_interval;
    now_ = caller_.runtime().now();
    if (keeper.names.leases().advance(now_)) keeper.names.want_collection();
    for (auto& [name, member] : keeper.roster.members()) {
      Dealing& dealing = dealings_[name];
      follow(name, member, dealing);
      if (dealing.call && dealing.call->is_settled()) take_reply(keeper, name, member, dealing);
    }
    keeper.roster.open_if_all_asked();
    is_house_kept = keep_house(keeper);
    std::uint64_t collected =
        may_change(keeper) && keeper.names.is_settled() ? keeper.housekeeper.covered() : keeper.names.wanted();
    for (auto& [name, member] : keeper.roster.members()) {
      Dealing& dealing = dealings_[name];
      auto request = choose_request(keeper, name, member, dealing);
      if (may_sweep(keeper, member, dealing)) collected = std::min(collected, dealing.last_sweep.covered);
      log_change(name, member, dealing);
      if (!request) continue;
      dealing.request = *std::move(request);
      to_send.emplace_back(&dealing, member.listed.folder);
    }
    keeper.names.note_collected(collected);
  }
  // The keeper's own server serves its call on this thread, and that must not hold up the namespace.
  for (const auto& [dealing, folder] : to_send) {
    const client::CallOptions options{.need = client::Need::impatient, .listener = has_work_};
    const client::Server server{dealing->route, folder};
    dealing->call =
        std::visit([&](const auto& request) { return caller_.start(server, request, options); }, dealing->request);
    if (dealing->call->is_settled()) has_work_->set();
  }
  if (!is_house_kept) return 0s;
  rpc::Instant next = tick_at_;
  for (const auto& [name, dealing] : dealings_) {
    if (!dealing.call) next = std::min(next, dealing.survey_at);
  }
  return next - caller_.runtime().now();
}

}  // namespace pfs::server
