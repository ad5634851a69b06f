#include "housekeeper.hpp"

namespace pfs::server {
namespace {

using namespace std::chrono_literals;

/// They keep a transaction short, and small enough for the reserve of a full disk.
constexpr std::size_t rows_per_step = 1024;
constexpr std::size_t changes_per_step = 256;
constexpr std::size_t changes_when_nearly_full = 16;
/// After so many in one pass, the fault is taken to be the disk's, and not that of some rows.
constexpr std::size_t max_failures = 32;

constexpr std::chrono::seconds draft_lifetime = 24h;
/// A file is compacted once it has been left alone for so long, unless it cannot wait.
constexpr std::chrono::seconds quiet_time = 2s;
/// A compaction that has failed is tried again after so long, or when the file has been written.
constexpr auto compaction_retry_time = 30s;
constexpr std::size_t max_compactions_due = 16;

}  // namespace

// ---- Collecting ----

std::size_t Housekeeper::budget() const {
  if (is_wary_) return 1;
  return names_.store().is_nearly_full() ? changes_when_nearly_full : changes_per_step;
}

void Housekeeper::end_unkept(Round& round, Pass& pass) const {
  const std::vector<std::string> keys = round.records.keys(Table::owned, "", pass.cursor, rows_per_step);
  std::size_t left = budget();
  for (const std::string& key : keys) {
    pass.cursor = key + '\0';
    const auto owner = number_in<protocol::SessionId>(key);
    const auto id = number_in<protocol::HeldId>(std::string_view(key).substr(sizeof owner));
    const auto owned = stored::load<stored::Owned>(round.records, Table::owned, key);
    if (!owned || names_.leases().keeps(owner, id, owned->serial)) continue;
    pass.tried = key;
    if (owned->is_draft) {
      round.drafts.let_go(static_cast<FileId>(id), owner, round.now);
    } else {
      round.segments.end_upload(static_cast<protocol::SegmentId>(id), owner);
    }
    if (--left == 0) return;
  }
  if (keys.size() < rows_per_step) pass.begin(Stage::drafts);
}

void Housekeeper::end_old_drafts(Round& round, Pass& pass) const {
  const std::vector<std::string> keys = round.records.keys(Table::drafts, "", pass.cursor, rows_per_step);
  std::size_t left = budget();
  for (const std::string& key : keys) {
    pass.cursor = key + '\0';
    const auto file = number_in<FileId>(key);
    const LoadedDraft draft = round.drafts.load(file);
    if (!draft || !draft->left_at) continue;
    const bool is_empty = round.inodes.load(file)->stored_bytes == 0;
    if (is_empty || round.now.seconds - draft->left_at->seconds > draft_lifetime.count()) {
      pass.tried = key;
      round.drafts.drop(file);
      if (--left == 0) return;
    } else if (!pass.oldest_draft || *draft->left_at < pass.oldest_draft->first) {
      pass.oldest_draft = {*draft->left_at, file};
    }
  }
  if (keys.size() < rows_per_step) pass.begin(Stage::orphans);
}

void Housekeeper::reap_orphans(Round& round, Pass& pass) const {
  const std::vector<std::string> keys = round.records.keys(Table::orphans, "", pass.cursor, rows_per_step);
  std::size_t steps = 0;
  for (const std::string& key : keys) {
    const auto file = number_in<FileId>(key);
    pass.cursor = key;
    // A damaged row is passed over, since its key might name another file than it did.
    const bool is_sound = round.records.get(Table::orphans, key).state == Record::State::sound;
    const bool is_in_use = names_.is_in_use(file);
    if (is_in_use && !names_.leases().is_held(protocol::held_id(file))) pass.has_waiting_orphans = true;
    for (bool is_gone = is_in_use || !is_sound; !is_gone; ++steps) {
      if (steps + round.segments.garbage_added() / 8 >= budget()) return;
      pass.tried = key;
      is_gone = round.files.reap(file);
    }
    pass.cursor += '\0';
  }
  if (keys.size() < rows_per_step) pass.begin(Stage::done);
}

// A row that fails alone is passed over until the next pass, so that it holds up no other.
void Housekeeper::note_failure(const Pass& tried) {
  if (!tried.tried.empty()) ++failures_;
  if (tried.tried.empty() || failures_ > max_failures) {
    pass_ = {};  // Nobody is to wait for work that cannot be done.
  } else if (is_wary_) {
    pass_.cursor = tried.tried + '\0';
  }
  is_wary_ = !is_wary_;
}

bool Housekeeper::step() {
  if (pass_.stage == Stage::done) {
    if (!std::exchange(is_due_, false) && covered_ == names_.wanted()) return true;
    wanted_at_start_ = names_.wanted();
    pass_ = {Stage::owned};
    failures_ = 0;
    is_wary_ = false;
  }
  Pass next;
  const auto stepped = names_.transact(Store::Mode::remove, [&](Round& round) {
    next = pass_;
    next.tried.clear();
    const auto is_at = [&](Stage stage) { return next.stage == stage && (!is_wary_ || stage == pass_.stage); };
    if (is_at(Stage::owned)) end_unkept(round, next);
    if (is_at(Stage::drafts)) end_old_drafts(round, next);
    if (is_at(Stage::orphans)) reap_orphans(round, next);
    return Result<void>();
  });
  if (stepped) {
    is_wary_ = is_wary_ && next.tried.empty();
    pass_ = std::move(next);
  } else {
    note_failure(next);
  }
  if (pass_.stage != Stage::done) return false;
  last_pass_ = pass_;
  covered_ = wanted_at_start_;
  return covered_ == names_.wanted();
}

// It waits only for the garbage that there was when room ran short, since others may make more without end.
bool Housekeeper::make_room() {
  const rpc::Instant now = names_.runtime().now();
  if (now - std::exchange(room_asked_at_, now) > 1s || room_wanted_at_ == 0) room_wanted_at_ = names_.wanted();
  if (names_.collected() < room_wanted_at_ || last_pass_.has_waiting_orphans) return true;
  room_wanted_at_ = 0;
  const auto oldest = std::exchange(last_pass_.oldest_draft, std::nullopt);
  if (!oldest) return false;
  const auto dropped = names_.transact(Store::Mode::remove, [&](Round& round) {
    if (const LoadedDraft draft = round.drafts.load(oldest->second); draft && draft->left_at) {
      round.drafts.drop(oldest->second);
    }
    return Result<void>();
  });
  if (dropped) names_.want_collection();
  return static_cast<bool>(dropped);
}

void Housekeeper::sweep_locks() {
  std::string cursor;
  (void)names_.transact(Store::Mode::remove, [&](Round& round) {
    cursor = round.locks.sweep(lock_cursor_);
    return Result<void>();
  });
  lock_cursor_ = std::move(cursor);
}

// ---- Compacting ----

bool Housekeeper::is_due(FileId file, const stored::Inode& inode, Time now) const {
  if (const auto last = compactions_.find(file); last != compactions_.end()) {
    const Compaction& compaction = last->second;
    if (names_.leases().holds(compaction.session, protocol::held_id(file))) return false;
    if (compaction.version == inode.version && names_.runtime().now() < compaction.retry_at) return false;
  }
  return waste_of(inode) == Waste::much || std::abs(now.seconds - inode.changed.seconds) > quiet_time.count();
}

void Housekeeper::find_compactions() {
  const rpc::Instant now = names_.runtime().now();
  std::erase_if(compactions_, [&](const auto& each) {
    return now >= each.second.retry_at && !names_.leases().holds(each.second.session, protocol::held_id(each.first));
  });
  decltype(due_) due;
  std::string cursor;
  const auto found = names_.transact(Store::Mode::remove, [&](Round& round) {
    due.clear();
    const std::vector<std::string> keys =
        round.records.keys(Table::compactions, "", compaction_cursor_, changes_per_step);
    cursor = keys.size() == changes_per_step ? keys.back() + '\0' : "";
    for (const std::string& key : keys) {
      const auto file = number_in<FileId>(key);
      const LoadedInode inode = round.inodes.load(file);
      if (!inode || waste_of(inode.value) == Waste::little) {
        round.records.erase(Table::compactions, key);
      } else if (due.size() < max_compactions_due && is_due(file, inode.value, round.now)) {
        due.emplace_back(file, inode->version);
      }
    }
    return Result<void>();
  });
  due_ = found ? std::move(due) : decltype(due_)();
  compaction_cursor_ = std::move(cursor);
}

FileId Housekeeper::take_compaction(protocol::SessionId session) {
  if (due_.empty()) find_compactions();
  if (due_.empty()) return FileId{};
  const auto [file, version] = due_.front();
  due_.pop_front();
  compactions_[file] = {session, version, names_.runtime().now() + compaction_retry_time};
  return file;
}

}  // namespace pfs::server
