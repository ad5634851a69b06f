#include "results.hpp"

namespace pfs::server {
namespace {

constexpr std::chrono::seconds result_lifetime = 4 * protocol::longest_retry;
constexpr std::size_t results_expired_at_once = 4;
constexpr std::size_t newest_results = 128;
/// Holds the time until which a result that was dropped early would have stayed.
constexpr std::string_view dropped_key = "results-dropped";

std::string result_key(protocol::RequestId request) { return key_of(request.session) + key_of(request.serial); }

}  // namespace

void Results::expire() {
  const std::string now = key_of(now_);
  const std::size_t wanted = results_expired_at_once + (retention_ == Retention::newest_only ? newest_results : 0);
  std::vector<std::string> oldest;
  records_.scan(Table::expiry, "", "", [&](std::string_view key, const Record& /*record*/) {
    oldest.emplace_back(key);
    return oldest.size() < wanted;
  });
  for (std::size_t index = 0; index < std::min(oldest.size(), results_expired_at_once); ++index) {
    const std::string& key = oldest[index];
    if (key >= now) {
      if (oldest.size() - index <= newest_results) return;
      records_.put(Table::meta, dropped_key, key.substr(0, now.size()));
    }
    if (records_.get(Table::expiry, key).state != Record::State::unknown) records_.erase(Table::expiry, key);
    const std::string result = key.substr(now.size());
    if (records_.get(Table::results, result).state != Record::State::unknown) records_.erase(Table::results, result);
  }
}

Result<std::optional<protocol::Change::Reply>> Results::find(protocol::RequestId request, bool is_repeat) {
  const Record record = records_.get(Table::results, result_key(request));
  if (auto reply = protocol::decode_message<protocol::Change::Reply>(protocol::bytes_of(record.value))) return reply;
  if (!is_repeat) return {std::nullopt};
  if (record.state != Record::State::absent) return namespace_is_damaged("it cannot tell whether this change was made");
  const Record dropped = records_.get(Table::meta, dropped_key);
  const bool has_all =
      dropped.state == Record::State::absent || (dropped.state == Record::State::sound && dropped.value < key_of(now_));
  if (has_all) return {std::nullopt};
  return Error{
      Errc::unreachable,
      "a change was cut short, and its disk has been too full to record whether that was made; look, and try again"};
}

// A result that would lie in a gap is not kept, so that damage to these tables does not stop every change.
void Results::keep(protocol::RequestId request, const protocol::Change::Reply& reply) {
  expire();
  const std::string key = result_key(request);
  if (records_.get(Table::results, key).state == Record::State::unknown) return;
  records_.put(Table::results, key, protocol::text_of(protocol::encode(reply)));
  const std::string expiry = key_of(now_ + result_lifetime.count()) + key;
  if (records_.get(Table::expiry, expiry).state != Record::State::unknown) records_.put(Table::expiry, expiry, "");
}

void Results::cancel(protocol::RequestId request) {
  if (records_.get(Table::results, result_key(request)).state == Record::State::absent)
    keep(request, {{Errc::cancelled}});
}

}  // namespace pfs::server
