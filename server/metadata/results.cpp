#include "results.hpp"

#include <protocol/rules.hpp>

namespace pfs::server {
namespace {

constexpr std::chrono::seconds result_lifetime = 4 * protocol::longest_retry;
constexpr std::size_t results_expired_at_once = 4;
constexpr std::size_t newest_results = 128;
/// Holds the time until which a result that was dropped early would have stayed.
constexpr std::string_view dropped_key = "results-dropped";

std::string result_key(protocol::RequestId request) { return key_of(request.client) + key_of(request.serial); }
std::uint64_t seconds_now() { return static_cast<std::uint64_t>(protocol::time_now().seconds); }

void expire_results(Records& records, Retention retention) {
  const std::string now = key_of(seconds_now());
  const std::size_t wanted = results_expired_at_once + (retention == Retention::newest_only ? newest_results : 0);
  std::vector<std::string> oldest;
  records.scan(Table::expiry, "", "", [&](std::string_view key, const Record& /*record*/) {
    oldest.emplace_back(key);
    return oldest.size() < wanted;
  });
  for (std::size_t index = 0; index < std::min(oldest.size(), results_expired_at_once); ++index) {
    const std::string& key = oldest[index];
    if (key >= now) {
      if (oldest.size() - index <= newest_results) return;
      records.put(Table::meta, dropped_key, key.substr(0, now.size()));
    }
    if (records.get(Table::expiry, key).state != Record::State::unknown) records.erase(Table::expiry, key);
    const std::string result = key.substr(now.size());
    if (records.get(Table::results, result).state != Record::State::unknown) records.erase(Table::results, result);
  }
}

}  // namespace

Result<std::optional<protocol::Change::Reply>> find_result(Records& records, protocol::RequestId request,
                                                           bool is_repeat) {
  const Record record = records.get(Table::results, result_key(request));
  if (auto reply = protocol::decode<protocol::Change::Reply>(protocol::bytes_of(record.value))) return reply;
  if (!is_repeat) return {std::nullopt};
  if (record.state != Record::State::absent) return namespace_is_damaged("it cannot tell whether this change was made");
  const Record dropped = records.get(Table::meta, dropped_key);
  const bool has_all = dropped.state == Record::State::absent ||
                       (dropped.state == Record::State::sound && dropped.value < key_of(seconds_now()));
  if (has_all) return {std::nullopt};
  return Error{
      Errc::unreachable,
      "a change was cut short, and its disk has been too full to record whether that was made; look, and try again"};
}

// A result that would lie in a gap is not kept, so that damage to these tables does not stop every change.
void keep_result(Records& records, protocol::RequestId request, const protocol::Change::Reply& reply,
                 Retention retention) {
  expire_results(records, retention);
  const std::string key = result_key(request);
  if (records.get(Table::results, key).state == Record::State::unknown) return;
  records.put(Table::results, key, protocol::text_of(protocol::encode(reply)));
  const std::string expiry = key_of(seconds_now() + result_lifetime.count()) + key;
  if (records.get(Table::expiry, expiry).state != Record::State::unknown) records.put(Table::expiry, expiry, "");
}

}  // namespace pfs::server
