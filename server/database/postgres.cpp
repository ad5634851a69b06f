#include "postgres.hpp"

#include <server/identity.hpp>

#include "keeper_lease.hpp"
#include "pq_connection.hpp"

namespace pfs::server {
namespace {

/// After this, another server may have taken over anyway.
constexpr rpc::Duration header_time_limit = takeover_time;
constexpr rpc::Duration rows_time_limit = std::chrono::seconds(15);

// Whatever the site's defaults are, a commit waits for the standby and is not cancelled, and its warning is heard. A
// plan that was made for an empty table must still suit a full one. A connection may idle while the cache serves, but a
// transaction whose host has died must give up its locks. A setting that an older server lacks is passed over.
constexpr const char* set_up_sql = R"(
  select set_config(name, value, false) from (values
    ('synchronous_commit', 'on'), ('statement_timeout', '0'), ('lock_timeout', '2s'), ('client_min_messages', 'warning'),
    ('default_transaction_isolation', 'read committed'), ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'),
    ('jit', 'off'), ('plan_cache_mode', 'force_generic_plan'), ('idle_session_timeout', '0'),
    ('idle_in_transaction_session_timeout', '15s')) as settings (name, value)
  where current_setting(name, true) is not null)";

// A write of rows holds `tenure` for key share. A change of a unique column waits for that, and a beat does not.
constexpr const char* create_header_sql = R"(
  create table if not exists pfs_header (
    only_row boolean primary key default true check (only_row), format bigint not null, file_system bigint not null,
    stage bigint not null, tenure bigint not null unique, beats bigint not null default 0,
    missed_at bigint not null default -1))";
constexpr const char* create_rows_sql = R"(
  create table if not exists pfs_rows (key bytea primary key, value bytea not null) with (toast_tuple_target = 8160))";
constexpr const char* store_plainly_sql = "alter table pfs_rows alter column value set storage external";

constexpr const char* header_sql = "select file_system, stage, tenure, beats, format from pfs_header";
constexpr const char* insert_header_sql = R"(
  insert into pfs_header (file_system, stage, tenure, format) values ($1, $2, $3, $4) on conflict do nothing returning 1)";
constexpr const char* swap_sql = R"(
  update pfs_header set file_system = $1, stage = $2, tenure = $3, beats = 0, missed_at = -1
  where file_system = $4 and stage = $5 and tenure = $6 and $7::bigint in (beats, -1) returning 1)";
// Backup tools that stream the log are listed among the standbys, but replay nothing. One that is named as synchronous
// can confirm a commit in a standby's place, and * names any that may come, so that no commit is sure to wait for a
// standby. The state is null to a role that may not see it.
constexpr const char* beat_sql = R"sql(
  update pfs_header set beats = beats + 1 from current_setting('synchronous_standby_names') as names, lateral (
    select count(replay_lsn) filter (where state = 'streaming' and (names = '' or sync_state <> 'async')) as standbys,
      count(*) filter (where replay_lsn is null and sync_state <> 'async') as tools,
      count(*) filter (where state is null) as hidden
    from pg_stat_replication) as followers
  where tenure = $1 and beats >= $2
  returning beats, (missed_at >= greatest(beats - 2, 0))::int::bigint,
    case when names = '' or names ~ '[*]' then 0
      else greatest(coalesce(substring(lower(names) from '^ *(?:any|first)? *([0-9]+) *[(]')::bigint, 1) - tools, 0) end,
    standbys, hidden)sql";
constexpr const char* touch_sql =
    "update pfs_header set missed_at = case when $1::bigint = 1 then beats else missed_at end";
// Those of servers that were cut off or frozen in the middle of a write. None of them hears of a success.
constexpr const char* end_stuck_sql = R"(
  select pg_terminate_backend(pid) from pg_locks join pg_stat_activity using (pid)
  where relation = 'pfs_header'::regclass and datname = current_database() and application_name = 'pfs-server'
    and backend_xid is not null and xact_start < now() - interval '2 s')";

constexpr const char* load_sql = R"(
  (select key, value from pfs_rows where key < $1 order by key desc limit 1) union all
  (select key, value from pfs_rows where key >= $1 order by key limit $2))";
constexpr const char* apply_sql = R"(
  with held as materialized (select from pfs_header where tenure = $1 and beats >= $7 for key share),
  added as (insert into pfs_rows select unnest($2::bytea[]), unnest($3::bytea[]) where exists (select from held)),
  replaced as (insert into pfs_rows select unnest($4::bytea[]), unnest($5::bytea[]) where exists (select from held)
               on conflict (key) do update set value = excluded.value),
  erased as (delete from pfs_rows where key = any($6::bytea[]) and exists (select from held))
  select count(*) from held)";

template <class Enum>
std::string parameter(Enum value) {
  return pq_number(static_cast<std::uint64_t>(value));
}

template <class Item, class Part>
PqArray array_of(const std::vector<Item>& items, const Part& part) {
  PqArray array(items.size());
  for (const Item& item : items) array.add(std::invoke(part, item));
  return array;
}

class Postgres final : public Database {
 public:
  explicit Postgres(std::unique_ptr<PqConnection> connection) : connection_(std::move(connection)) {}

  Result<std::optional<DatabaseHeader>> header() override {
    const auto table = connection_->run(header_sql, {}, header_time_limit);
    if (table ? table->rows() == 0 : table.error().code == Errc::not_found) return {std::nullopt};
    TRY(table);
    if (table->number(4) != stored_format) {
      return fail(Errc::version, "the database is in stored format {}, and this pfs-server reads only {}; upgrade it",
                  table->number(4), stored_format);
    }
    return {DatabaseHeader{protocol::FileSystemId{table->number(0)},
                           static_cast<DatabaseHeader::Stage>(table->number(1)), Tenure{table->number(2)},
                           table->number(3)}};
  }

  Result<bool> swap_header(const std::optional<DatabaseHeader>& expected, const DatabaseHeader& next) override {
    if (next.stage != DatabaseHeader::Stage::incoming) return write_swap(expected, next);
    for (const char* const statement : {"begin", create_header_sql, create_rows_sql})
      TRY(connection_->run(statement, {}, rows_time_limit));
    auto swapped = write_swap(expected, next);
    TRY(swapped);
    if (*swapped) {
      for (const char* const statement : {"truncate pfs_rows", store_plainly_sql})
        TRY(connection_->run(statement, {}, rows_time_limit));
    }
    TRY(connection_->run("commit", {}, rows_time_limit));
    return swapped;
  }

  Result<std::optional<Pulse>> beat(Claim claim) override {
    const auto table = connection_->run(beat_sql, {parameter(claim.tenure), pq_number(claim.beats)}, header_time_limit);
    TRY(table);
    if (table->rows() == 0) return {std::nullopt};
    protocol::Standbys standbys{static_cast<std::uint32_t>(table->number(2)),
                                static_cast<std::uint32_t>(table->number(3))};
    if (table->number(4) > 0) standbys.following.reset();
    return {Pulse{table->number(1) != 0, standbys, table->number(0)}};
  }

  Result<void> touch(bool is_missed) override {
    TRY(write_header(touch_sql, {parameter(is_missed)}));
    return {};
  }

  Result<std::vector<OwnedRow>> load(std::string_view key, std::size_t count) override {
    const auto table = connection_->run(load_sql, {key, pq_number(count)}, rows_time_limit);
    TRY(table);
    std::vector<OwnedRow> rows;
    rows.reserve(static_cast<std::size_t>(table->rows()));
    for (int row = 0; row < table->rows(); ++row) rows.emplace_back(table->bytes(row, 0), table->bytes(row, 1));
    // SQL promises no order across the two halves. A damaged index must not lead the cache in a circle.
    std::ranges::sort(rows);
    const auto earlier = std::ranges::count_if(rows, [&](const OwnedRow& row) { return row.first < key; });
    if (earlier > 1 || rows.size() > count + static_cast<std::size_t>(earlier))
      return namespace_is_damaged("the database's index is out of order");
    return rows;
  }

  Result<bool> apply(Claim claim, const Changes& changes) override {
    const auto table =
        connection_->run(apply_sql,
                         {parameter(claim.tenure), array_of(changes.added, &Row::key).bytes(),
                          array_of(changes.added, &Row::value).bytes(), array_of(changes.replaced, &Row::key).bytes(),
                          array_of(changes.replaced, &Row::value).bytes(),
                          array_of(changes.erased, std::identity()).bytes(), pq_number(claim.beats)},
                         rows_time_limit);
    TRY(table);
    return table->number(0) == 1;
  }

 private:
  Result<PqConnection::Table> write_header(const char* statement, std::initializer_list<std::string_view> parameters) {
    auto table = connection_->run(statement, parameters, header_time_limit);
    if (!table && table.error().code == Errc::locked) (void)connection_->run(end_stuck_sql, {}, header_time_limit);
    return table;
  }

  Result<bool> write_swap(const std::optional<DatabaseHeader>& expected, const DatabaseHeader& next) {
    const std::string file_system = parameter(next.file_system);
    const std::string stage = parameter(next.stage);
    const std::string tenure = parameter(next.tenure);
    const auto table = expected
                           ? write_header(swap_sql, {file_system, stage, tenure, parameter(expected->file_system),
                                                     parameter(expected->stage), parameter(expected->tenure),
                                                     pq_number(expected->beats.value_or(UINT64_MAX))})
                           : write_header(insert_header_sql, {file_system, stage, tenure, pq_number(stored_format)});
    TRY(table);
    return table->rows() == 1;
  }

  std::unique_ptr<PqConnection> connection_;
};

}  // namespace

Result<std::unique_ptr<Database>> connect_to_postgres(const std::string& uri,
                                                      const std::function<bool()>& is_abandoned) {
  auto connection = PqConnection::open(uri, is_abandoned);
  TRY(connection);
  TRY((*connection)->run(set_up_sql, {}, header_time_limit));
  return {std::make_unique<Postgres>(*std::move(connection))};
}

}  // namespace pfs::server
