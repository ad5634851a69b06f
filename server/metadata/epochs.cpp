#include "epochs.hpp"

#include <protocol/codec.hpp>

namespace pfs::server {
namespace {

using protocol::Epoch;

constexpr std::uint64_t ids_per_epoch = std::uint64_t{1} << 40U;
/// More than one transaction takes.
constexpr std::uint64_t spare_ids = std::uint64_t{1} << 24U;
/// The ids below are the root's, and those of files from before the first epoch.
constexpr std::uint64_t lowest_epoch = std::uint64_t{1} << 62U;
/// With so many epochs that this many draws all land near one, the last will do: few use more than their first ids.
constexpr int max_draws = 64;

std::string epoch_key(Epoch epoch) { return key_of(static_cast<std::uint64_t>(epoch)); }

bool is_near_an_epoch(Records& records, std::uint64_t number) {
  bool is_near = false;
  records.scan(Table::epochs, "", key_of(number - ids_per_epoch), [&](std::string_view key, const Record& /*record*/) {
    is_near = key < key_of(number + ids_per_epoch);
    return false;
  });
  return is_near;
}

}  // namespace

void Epochs::prepare(Records& records) {
  if (epoch_ != Epoch::none && next_id_ - static_cast<std::uint64_t>(epoch_) < ids_per_epoch - spare_ids) return;
  const auto draw = [this] { return lowest_epoch + runtime_.random() % (UINT64_MAX - ids_per_epoch - lowest_epoch); };
  std::uint64_t number = draw();
  for (int draws = 1; draws < max_draws && is_near_an_epoch(records, number); ++draws) number = draw();
  epoch_ = Epoch{number};
  next_id_ = number;
}

bool Epochs::is_yet_to_give(protocol::HeldId id) const {
  const auto number = static_cast<std::uint64_t>(id);
  return epoch_ != Epoch::none && number >= next_id_ && number - static_cast<std::uint64_t>(epoch_) < ids_per_epoch;
}

bool Epochs::has_given(protocol::HeldId id) const {
  const auto number = static_cast<std::uint64_t>(id);
  return number >= static_cast<std::uint64_t>(epoch_) && number < next_id_;
}

std::pair<protocol::SegmentId, protocol::SegmentId> Epochs::given() const {
  return {static_cast<protocol::SegmentId>(epoch_), protocol::SegmentId{next_id_}};
}

void Epochs::record_upcoming(Records& records) const { adopt(records, upcoming()); }

Result<bool> Epochs::holds(Records& records, protocol::Position position) {
  const Record record = records.get(Table::epochs, epoch_key(position.epoch));
  if (record.state == Record::State::absent) return false;
  const auto commits = protocol::decode<std::uint64_t>(protocol::bytes_of(record.value));
  if (!commits) return namespace_is_damaged("its history cannot be read");
  return position.commits <= *commits;
}

void Epochs::adopt(Records& records, protocol::Position position) {
  records.put(Table::epochs, epoch_key(position.epoch), protocol::text_of(protocol::encode(position.commits)));
}

}  // namespace pfs::server
