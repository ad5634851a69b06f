#include "finisher.hpp"

#include <protocol/stripes.hpp>

namespace pfs::server {
namespace {

using namespace std::chrono_literals;

/// So few that one request can read a column's share of them, in whole blocks.
constexpr std::uint32_t holes_per_step = 8192;
static_assert(holes_per_step * format1::hole_bytes + 2 * protocol::block_bytes <= protocol::chunk_bytes);

constexpr rpc::Duration finisher_turn_time = 1s;
/// Files that have failed are tried again after a time that doubles between these.
constexpr rpc::Duration first_list_retry = 1s;
constexpr rpc::Duration last_list_retry = 10min;

/// The checked bytes of one column's object, from `first` up to `end`.
Result<std::vector<std::byte>> read_column(client::Connection& connection, const std::string& server_name,
                                           protocol::ObjectRange range, std::uint64_t first, std::uint64_t end) {
  using protocol::block_bytes;
  const auto server = connection.server_named(server_name);
  TRY(server);
  range.offset = first / block_bytes * block_bytes;
  const std::uint64_t blocks_end = std::min(protocol::blocks_in(end) * block_bytes, range.object_bytes);
  range.bytes = static_cast<std::uint32_t>(blocks_end - range.offset);
  const std::size_t slots_bytes = protocol::with_checksums(range.bytes);
  const client::CallOptions options{.need = client::Need::impatient,
                                    .reply_bytes = protocol::Read::Reply::slots_offset + slots_bytes};
  const rpc::CallPtr call = connection.caller().start(*server, protocol::Read{range}, options);
  const auto reply = connection.caller().await<protocol::Read>(call);
  TRY(reply);
  bmi::ConstBytes slots = reply->slots.bytes;
  if (slots.size() != slots_bytes) return fail(Errc::protocol, "server {}: its reply is malformed", server_name);

  std::vector<std::byte> data;
  data.reserve(range.bytes);
  for (std::uint64_t block = range.first_block(); !slots.empty(); ++block) {
    const bmi::ConstBytes slot = slots.first(std::min(slots.size(), protocol::slot_bytes));
    if (!protocol::check_slot({range.object.segment, range.column, block}, slot)) {
      return fail(Errc::damaged, "server {}: checksum mismatch in block {} of object {}", server_name, block,
                  protocol::to_string(range.object));
    }
    std::ranges::copy(slot.first(slot.size() - protocol::checksum_bytes), std::back_inserter(data));
    slots = slots.subspan(slot.size());
  }
  data.resize(end - range.offset);
  data.erase(data.begin(), data.begin() + static_cast<std::ptrdiff_t>(first - range.offset));
  return data;
}

Result<std::vector<std::byte>> read_segment(client::Connection& connection, protocol::SegmentId id,
                                            const stored::Segment& segment, std::uint64_t first, std::uint64_t end) {
  const protocol::Stripes stripes(segment.strip_bytes, segment.columns.size());
  std::vector<std::vector<std::byte>> shares(segment.columns.size());
  for (std::size_t column = 0; column < shares.size(); ++column) {
    const std::uint64_t from = stripes.share_of(column, first);
    const std::uint64_t to = stripes.share_of(column, end);
    if (from == to) continue;
    const stored::Copy& copy = segment.columns[column].front();
    const protocol::ObjectId object{id, copy.generation};
    const protocol::ObjectRange whole{object, static_cast<std::uint16_t>(column),
                                      stripes.share_of(column, segment.bytes)};
    auto share = read_column(connection, copy.server, whole, from, to);
    TRY(share);
    shares[column] = *std::move(share);
  }
  std::vector<std::byte> bytes;
  bytes.reserve(end - first);
  while (first + bytes.size() < end) {
    const std::uint64_t position = first + bytes.size();
    const auto place = stripes.place_of(position);
    const auto rest = std::span(shares[place.column]).subspan(place.offset - stripes.share_of(place.column, first));
    std::ranges::copy(rest.first(std::min(place.left_in_strip, end - position)), std::back_inserter(bytes));
  }
  return bytes;
}

/// Those that hold a byte of the range.
std::vector<std::string> servers_with(const stored::Segment& segment, std::uint64_t first, std::uint64_t end) {
  const protocol::Stripes stripes(segment.strip_bytes, segment.columns.size());
  std::vector<std::string> servers;
  for (std::size_t column = 0; column < segment.columns.size(); ++column) {
    if (stripes.share_of(column, first) == stripes.share_of(column, end)) continue;
    servers.push_back(segment.columns[column].front().server);
  }
  return servers;
}

/// Changes nothing in a namespace that may be an old copy.
Result<void> change_namespace(Keeper& keeper, Store::Mode mode, const std::function<Result<void>(Round&)>& work) {
  const Keeper::Access access = keeper.access();
  if (access.names.staleness()) return *access.names.staleness();
  return access.names.transact(mode, work);
}

}  // namespace

Finisher::Finisher(Keeper& keeper, rpc::Runtime& runtime, Connect connect, bmi::LogSink log)
    : keeper_(keeper),
      runtime_(runtime),
      connect_(std::move(connect)),
      log_(std::move(log)),
      started_at_(runtime.now()),
      retry_interval_(first_list_retry) {
  (void)keeper.access().names.transact(Store::Mode::read, [this](Round& round) {
    is_done_ = round.records.keys(Table::migrations, "", "", 1).empty() && round.records.check();
    return Result<void>();
  });
}

rpc::Duration Finisher::turn() {
  const rpc::Instant now = runtime_.now();
  turn_ends_at_ = now + finisher_turn_time;
  // It looks at the roster most often just after the start, when clients are likely to be waiting.
  const rpc::Duration pause = std::clamp<rpc::Duration>((now - started_at_) / 4, 2ms, 250ms);
  std::optional<Step> step = next_step();
  if (!step) return pause;
  const auto connected = connect_([&](client::Connection& connection) -> Result<void> {
    TRY(connection.keeper());
    while (step) {
      take_step(connection, *step);
      step = next_step();
    }
    return {};
  });
  return connected ? 0s : pause;
}

// ---- Choosing ----

/// Whether a pass is under way. A server that comes back starts one at once.
bool Finisher::start_pass_if_due() {
  if (is_done_) return false;
  const Keeper::Access keeper = keeper_.access();
  if (!keeper.roster.is_open() || keeper.names.staleness()) return false;
  std::set<std::string> answering;
  std::set<std::string> given_up;
  for (const auto& [name, member] : keeper.roster.members()) {
    if (member.answers()) answering.insert(name);
    if (member.state == ServerState::given_up) given_up.insert(name);
  }
  if (!std::ranges::includes(answering_, answering) || given_up != given_up_) {
    is_pass_due_ = true;
    retry_interval_ = first_list_retry;
  }
  answering_ = std::move(answering);
  given_up_ = std::move(given_up);
  if (cursor_) return true;
  if (!is_pass_due_ && runtime_.now() < retry_at_) return false;
  cursor_ = "";
  has_seen_file_ = is_pass_due_ = false;
  return true;
}

/// None if nothing is due, or the turn is over.
std::optional<Finisher::Step> Finisher::next_step() {
  while (runtime_.now() < turn_ends_at_ && start_pass_if_due()) {
    std::vector<std::string> keys;
    std::optional<Step> step;
    bool is_gone = false;
    const auto looked = keeper_.access().names.transact(Store::Mode::read, [&](Round& round) {
      keys = round.records.keys(Table::migrations, "", *cursor_, 1);
      if (keys.empty()) return Result<void>();
      const auto file = number_in<FileId>(keys.front());
      is_gone = round.inodes.load(file).outcome == Errc::not_found;
      step = plan(round, file);
      return Result<void>();
    });
    if (!looked || keys.empty()) {
      is_done_ = looked && !has_seen_file_;
      cursor_.reset();
      retry_at_ = runtime_.now() + retry_interval_;
      if (!is_pass_due_) retry_interval_ = std::min(2 * retry_interval_, last_list_retry);
      continue;
    }
    cursor_ = keys.front() + '\0';
    has_seen_file_ = true;
    if (is_gone) {
      (void)change_namespace(keeper_, Store::Mode::remove, [&](Round& round) {
        round.records.drop_key(Table::migrations, keys.front());
        return Result<void>();
      });
    }
    if (step) return step;
  }
  return std::nullopt;
}

/// None if the file is gone, its records are damaged, or it must wait for a server.
std::optional<Finisher::Step> Finisher::plan(Round& round, FileId file) const {
  const auto segment_id = static_cast<protocol::SegmentId>(file);
  const LoadedInode inode = round.inodes.load(file);
  LoadedSegment segment = round.segments.load(segment_id);
  if (!inode || !inode->awaits_migration || !segment) return std::nullopt;
  Step step{file, {segment_id, inode->size, inode->stored_bytes, inode->holes}};
  // If this is damaged, the list is read from its start again.
  step.position = stored::load<format1::ListPosition>(round.records, Table::migrations, key_of(file)).value;
  step.segment = std::move(segment.value);
  step.first = step.file.data_bytes + std::uint64_t{step.position.holes} * format1::hole_bytes;
  step.end = std::min(step.first + holes_per_step * format1::hole_bytes, step.segment.bytes);
  const std::vector<std::string> servers = servers_with(step.segment, step.first, step.end);
  const auto is_given_up = [this](const std::string& name) { return given_up_.contains(name); };
  const auto is_answering = [this](const std::string& name) { return answering_.contains(name); };
  const bool has_news =
      std::ranges::any_of(servers, is_given_up) ? !inode->known_damaged : std::ranges::all_of(servers, is_answering);
  return has_news ? std::optional(std::move(step)) : std::nullopt;
}

// ---- One step ----

void Finisher::take_step(client::Connection& connection, const Step& step) {
  for (const std::string& name : servers_with(step.segment, step.first, step.end)) {
    if (!given_up_.contains(name)) continue;
    return mark_damaged(step.id, fail(Errc::damaged, "the server {} has been given up", name));
  }
  const auto list = read_segment(connection, step.file.segment, step.segment, step.first, step.end);
  const auto placed = list ? place_holes(step, *list) : list.error();
  if (placed) {
    is_pass_due_ = true;
  } else if (placed.error().code == Errc::damaged || placed.error().code == Errc::not_found) {
    mark_damaged(step.id, placed.error());
  }
}

// Before and after, the map leads to each byte of the data once. So the segment's live bytes stay as they are, and the
// file can be removed between any two steps.
Result<void> Finisher::place_holes(const Step& step, bmi::ConstBytes list) {
  format1::ListPosition reached = step.position;
  const auto extents = format1::extents_around(step.file, list, reached);
  if (!extents) return Error{Errc::damaged, "it is malformed"};
  return change_namespace(keeper_, Store::Mode::write, [&](Round& round) -> Result<void> {
    LoadedInode inode = round.inodes.load(step.id);
    if (!inode) return {};
    const Error lost = namespace_is_damaged("the file's map cannot be read");
    ExtentMap map(round.records, step.id);
    map.clear(step.position.offset, inode->size);
    if (map.is_damaged()) return lost;
    // Saving here lets the map forget that it reached further, so that it need not search for what each extent covers.
    inode->extents += static_cast<std::uint64_t>(map.save());
    for (const protocol::Extent& extent : *extents) map.put(extent);
    if (map.is_damaged()) return lost;
    inode->extents += static_cast<std::uint64_t>(map.save());

    inode->awaits_migration = reached.holes < step.file.holes;
    if (inode->awaits_migration) {
      stored::save(round.records, Table::migrations, key_of(step.id), reached);
    } else {
      round.records.erase(Table::migrations, key_of(step.id));
    }
    round.files.mark_damaged(step.id, inode.value, false);
    round.inodes.save(step.id, inode.value);
    return {};
  });
}

void Finisher::mark_damaged(FileId file, const Error& cause) {
  bool is_news = false;
  const auto marked = change_namespace(keeper_, Store::Mode::remove, [&](Round& round) {
    LoadedInode inode = round.inodes.load(file);
    is_news = inode && !inode->known_damaged;
    if (!is_news) return Result<void>();
    round.files.mark_damaged(file, inode.value, true);
    round.inodes.save(file, inode.value);
    return Result<void>();
  });
  if (!marked || !is_news || !log_) return;
  log_(bmi::LogLevel::warning,
       fmt::format("the file with the id {:016x} cannot be upgraded, as its list of holes cannot be read: {}",
                   static_cast<std::uint64_t>(file), cause.message));
}

}  // namespace pfs::server
