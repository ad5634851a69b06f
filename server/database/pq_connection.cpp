#include "pq_connection.hpp"

#include <poll.h>

#include <base/text.hpp>
#include <boost/algorithm/string/split.hpp>
#include <protocol/fail.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {
namespace {

constexpr int binary_format = 1;
constexpr std::size_t bytea_type = 17;
constexpr int abandonment_poll_ms = 100;

/// libpq's messages have several lines, and indent some.
std::string as_one_line(std::string_view text) {
  std::string line;
  for (const char letter : base::trim(text)) {
    const bool is_blank = letter == '\n' || letter == '\t' || letter == ' ';
    if (!is_blank || !line.ends_with(' ')) line += is_blank ? ' ' : letter;
  }
  return line;
}

/// By libpq's keywords. An empty value stands for libpq's default.
using PqSettings = std::map<std::string, std::string>;

Result<PqSettings> settings_for(const Libpq& pq, const std::string& uri) {
  char* message = nullptr;
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> options(pq.parse_options(uri.c_str(), &message),
                                                                               pq.free_options);
  const std::unique_ptr<char, void (*)(void*)> why(message, pq.free_memory);
  if (!options) return fail(Errc::unreachable, "the database: {}", why ? as_one_line(why.get()) : "out of memory");
  PqSettings settings{{"connect_timeout", "2"}};
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr) settings[option->keyword] = option->val;
  }
  settings["target_session_attrs"] = "read-write";
  settings["application_name"] = "pfs-server";
  return settings;
}

/// A list of another length than that of the hosts stays whole: one port serves all, and libpq refuses the rest.
std::vector<PqSettings> split_by_host(PqSettings settings) {
  std::map<std::string, std::vector<std::string>> lists;
  for (const char* const key : {"host", "hostaddr", "port"})
    boost::split(lists[key], settings[key], [](char letter) { return letter == ','; });
  std::vector<PqSettings> hosts(std::max(lists["host"].size(), lists["hostaddr"].size()), settings);
  for (const auto& [key, items] : lists) {
    if (items.size() != hosts.size()) continue;
    for (std::size_t index = 0; index < hosts.size(); ++index) hosts[index][key] = items[index];
  }
  return hosts;
}

PGconn* connect_with(const Libpq& pq, const PqSettings& settings) {
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : settings) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  keys.push_back(nullptr);
  values.push_back(nullptr);
  return pq.connect(keys.data(), values.data(), 0);
}

}  // namespace

std::string pq_number(std::uint64_t number) { return key_of(number); }

// The head gives the dimensions, whether any item is null, the items' type, and each dimension's length and first
// index.
PqArray::PqArray(std::size_t count) {
  for (const std::size_t number : std::initializer_list<std::size_t>{1, 0, bytea_type, count, 1}) add_int(number);
}

void PqArray::add_int(std::size_t number) {
  const std::uint32_t big = boost::endian::native_to_big(static_cast<std::uint32_t>(number));
  bytes_.append(reinterpret_cast<const char*>(&big), sizeof big);
}

void PqArray::add(std::string_view item) {
  add_int(item.size());
  bytes_ += item;
}

std::string_view PqConnection::Table::bytes(int row, int column) const {
  return {pq_->value(result_.get(), row, column), static_cast<std::size_t>(pq_->length(result_.get(), row, column))};
}

std::uint64_t PqConnection::Table::number(int column) const { return number_in<std::uint64_t>(bytes(0, column)); }

// A commit whose wait for the standby has been cancelled succeeds with nothing but a warning.
PqConnection::PqConnection(const Libpq& pq, PGconn* connection, std::function<bool()> is_abandoned)
    : pq_(pq), connection_(connection, pq.finish), is_abandoned_(std::move(is_abandoned)) {
  const auto on_notice = [](void* opaque, const PGresult* notice) {
    auto& self = *static_cast<PqConnection*>(opaque);
    const char* const source = self.pq_.error_field(notice, PG_DIAG_SOURCE_FUNCTION);
    if (source != nullptr && std::string_view(source) == "SyncRepWaitForLSN") self.is_unconfirmed_ = true;
  };
  pq_.set_notice_receiver(connection, on_notice, this);
}

// libpq would go through the hosts itself, but it stops at one that refuses the login, though a later one may be the
// primary.
Result<std::unique_ptr<PqConnection>> PqConnection::open(const std::string& uri,
                                                         const std::function<bool()>& is_abandoned) {
  const auto loaded = load_libpq();
  TRY(loaded);
  const Libpq& pq = **loaded;
  const auto settings = settings_for(pq, uri);
  TRY(settings);
  std::string refusals;
  for (const PqSettings& host : split_by_host(*settings)) {
    auto opened = std::make_unique<PqConnection>(pq, connect_with(pq, host), is_abandoned);
    PGconn* const connection = opened->connection_.get();
    if (pq.status(connection) == CONNECTION_OK && pq.set_nonblocking(connection, 1) == 0) return opened;
    refusals += pq.error_message(connection);
  }
  return fail(Errc::unreachable, "the database: {}", as_one_line(refusals));
}

Error PqConnection::close(std::string_view why) {
  Error error = fail(Errc::unreachable, "the database: {}", as_one_line(why));
  connection_.reset();
  return error;
}

Error PqConnection::judge(const Table& failed) {
  const char* const state = pq_.error_field(failed.result_.get(), PG_DIAG_SQLSTATE);
  const char* const severity = pq_.error_field(failed.result_.get(), PG_DIAG_SEVERITY_NONLOCALIZED);
  const char* const primary = pq_.error_field(failed.result_.get(), PG_DIAG_MESSAGE_PRIMARY);
  const std::string_view message = primary != nullptr ? primary : pq_.result_message(failed.result_.get());
  constexpr auto harmless = std::to_array<std::pair<std::string_view, Errc>>(
      {{"53100", Errc::no_space}, {"42P01", Errc::not_found}, {"55P03", Errc::locked}});
  for (const auto& [known_state, code] : harmless) {
    const bool is_rolled_back = severity != nullptr && std::string_view(severity) == "ERROR";
    if (is_rolled_back && state != nullptr && state == known_state)
      return fail(code, "the database: {}", as_one_line(message));
  }
  return close(message);
}

Result<void> PqConnection::await_socket(bool has_output, rpc::Instant deadline) {
  pollfd socket{pq_.socket(connection_.get()), static_cast<short>(has_output ? POLLIN | POLLOUT : POLLIN), 0};
  while (poll(&socket, 1, abandonment_poll_ms) <= 0) {
    if (is_abandoned_ && is_abandoned_()) return close("its answer is no longer awaited");
    if (bmi::Clock::now() > deadline)
      return close("it has not answered in time; check that it and its synchronous standby run");
  }
  if (pq_.consume_input(connection_.get()) == 0) return close(pq_.error_message(connection_.get()));
  return {};
}

// The commit may fail after the statement's own result, so all results are read.
Result<PqConnection::Table> PqConnection::await_result(rpc::Instant deadline) {
  std::optional<Table> table;
  while (true) {
    const int unsent = pq_.flush(connection_.get());
    if (unsent < 0) return close(pq_.error_message(connection_.get()));
    if (unsent > 0 || pq_.is_busy(connection_.get()) != 0) {
      TRY(await_socket(unsent > 0, deadline));
      continue;
    }
    Table next(pq_, pq_.get_result(connection_.get()));
    if (!next.result_) break;
    if (!table || is_success(*table)) table = std::move(next);
  }
  if (!table || pq_.status(connection_.get()) != CONNECTION_OK) return close(pq_.error_message(connection_.get()));
  if (!is_success(*table)) return judge(*table);
  if (is_unconfirmed_) return close("a commit's wait for the standby was cancelled");
  return *std::move(table);
}

bool PqConnection::is_success(const Table& table) const {
  const ExecStatusType status = pq_.result_status(table.result_.get());
  return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
}

Result<PqConnection::Table> PqConnection::run(const char* statement, std::initializer_list<std::string_view> parameters,
                                              rpc::Duration limit) {
  if (!connection_) return close("the connection has failed");
  const rpc::Instant deadline = bmi::Clock::now() + limit;
  if (!prepared_.contains(statement)) {
    std::string name = fmt::format("s{}", prepared_.size());
    if (pq_.send_prepare(connection_.get(), name.c_str(), statement, 0, nullptr) == 0)
      return close(pq_.error_message(connection_.get()));
    TRY(await_result(deadline));
    prepared_.emplace(statement, std::move(name));
  }
  std::vector<const char*> values;
  std::vector<int> lengths;
  for (const std::string_view parameter : parameters) {
    values.push_back(parameter.empty() ? "" : parameter.data());
    lengths.push_back(static_cast<int>(parameter.size()));
  }
  const std::vector<int> formats(values.size(), binary_format);
  const int sent =
      pq_.send_prepared(connection_.get(), prepared_.at(statement).c_str(), static_cast<int>(values.size()),
                        values.data(), lengths.data(), formats.data(), binary_format);
  if (sent == 0) return close(pq_.error_message(connection_.get()));
  return await_result(deadline);
}

}  // namespace pfs::server
