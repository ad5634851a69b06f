#include "results.hpp"

#include <protocol/rules.hpp>

namespace pfs::server {
namespace {

constexpr std::chrono::seconds result_lifetime = 4 * protocol::longest_retry;
constexpr std::size_t results_expired_at_once = 4;

std::string result_key(protocol::RequestId request) { return key_of(request.client) + key_of(request.serial); }

void expire_results(Records& records, std::uint64_t now_s) {
  std::vector<std::string> expired;
  records.scan(Table::expiry, "", "", [&](std::string_view key, const Record& /*record*/) {
    if (key >= key_of(now_s)) return false;
    expired.emplace_back(key);
    return expired.size() < results_expired_at_once;
  });
  for (const std::string& key : expired) {
    records.erase(Table::expiry, key);
    const std::string result = key.substr(sizeof now_s);
    if (records.get(Table::results, result).state != Record::State::unknown) records.erase(Table::results, result);
  }
}

}  // namespace

Result<std::optional<protocol::Change::Reply>> find_result(Records& records, protocol::RequestId request) {
  const Record record = records.get(Table::results, result_key(request));
  if (record.state == Record::State::absent) return {std::nullopt};
  auto reply = protocol::decode<protocol::Change::Reply>(protocol::bytes_of(record.value));
  if (!reply) return namespace_is_damaged("it cannot tell whether this change was made before");
  return reply;
}

void keep_result(Records& records, protocol::RequestId request, const protocol::Change::Reply& reply) {
  const auto now_s = static_cast<std::uint64_t>(protocol::time_now().seconds);
  expire_results(records, now_s);
  records.put(Table::results, result_key(request), protocol::text_of(protocol::encode(reply)));
  records.put(Table::expiry, key_of(now_s + result_lifetime.count()) + result_key(request), "");
}

}  // namespace pfs::server
