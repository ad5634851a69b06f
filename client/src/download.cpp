#include "download.hpp"

namespace pfs::client {

using protocol::block_bytes;

Download::Download(Connection& connection, const Entry& entry)
    : connection_(connection), transfer_(connection.begin_transfer()), entry_(entry), stripes_(entry.storage.layout) {
  for (std::size_t index = 0; index < entry.storage.layout.servers.size(); ++index) {
    columns_.push_back({stripes_.share_of(index, entry.storage.bytes)});
  }
}

void Download::select(std::uint64_t first, std::uint64_t end) {
  if (first == position_ && end == end_) return;
  position_ = first;
  end_ = end;
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const std::uint64_t from = stripes_.share_of(index, first);
    const std::uint64_t to = stripes_.share_of(index, end);
    Column& column = columns_[index];
    if (!column.asked.empty() && from / block_bytes < column.asked.front().first_block) drop_before(column, UINT64_MAX);
    drop_before(column, from / block_bytes);
    if (column.asked.empty()) column.next_block = from / block_bytes;
    column.end_block = from == to ? 0 : protocol::blocks_in(to);
  }
}

void Download::drop_before(Column& column, std::uint64_t block) {
  while (!column.asked.empty() && block >= column.asked.front().first_block + column.asked.front().blocks) {
    column.asked.pop_front();
    column.checked_block.reset();
    --in_flight_;
  }
}

Result<void> Download::ask(std::size_t index) {
  const auto server = connection_.server_named(entry_.storage.layout.servers[index]);
  TRY(server);
  Column& column = columns_[index];
  const std::uint64_t blocks = std::min<std::uint64_t>(protocol::chunk_blocks, column.end_block - column.next_block);
  const protocol::Read request{entry_.id, column.next_block, static_cast<std::uint32_t>(blocks), column.object_bytes};
  column.asked.push_back({connection_.start(*server, request), column.next_block, blocks});
  column.next_block += blocks;
  ++in_flight_;
  return {};
}

// Asks for what will be needed soonest.
Result<void> Download::read_ahead() {
  while (in_flight_ < connection_.window(entry_.storage.layout)) {
    std::optional<std::pair<std::uint64_t, std::size_t>> soonest;
    for (std::size_t index = 0; index < columns_.size(); ++index) {
      if (columns_[index].next_block >= columns_[index].end_block) continue;
      const std::pair candidate(stripes_.stored_offset(index, columns_[index].next_block * block_bytes), index);
      soonest = std::min(soonest.value_or(candidate), candidate);
    }
    if (!soonest) break;
    TRY(ask(soonest->second));
  }
  return {};
}

Result<ConstBytes> Download::block(std::uint16_t index, std::uint64_t number) {
  Column& column = columns_[index];
  drop_before(column, number);
  if (column.asked.empty()) TRY(ask(index));
  Asked& asked = column.asked.front();
  if (asked.slots.empty()) {
    TRY(read_ahead());
    const auto reply = connection_.await<protocol::Read>(asked.call);
    if (!reply && reply.error().code == Errc::not_found) {
      // The folder that we know may have been left behind since we asked the keeper.
      const auto listed = connection_.enrol(asked.call->server, Connection::Need::awaited, Connection::Use::read);
      if (!listed && listed.error().code == Errc::wrong_server) return listed.error();
    }
    TRY(reply);
    const std::uint64_t bytes =
        std::min(asked.blocks * block_bytes, column.object_bytes - asked.first_block * block_bytes);
    if (reply->slots.bytes.size() != protocol::with_checksums(bytes)) {
      return connection_.blame(asked.call->server, {Errc::protocol, "its reply has the wrong length"});
    }
    asked.slots = reply->slots.bytes;
  }
  const ConstBytes rest = asked.slots.subspan((number - asked.first_block) * protocol::slot_bytes);
  const ConstBytes slot = rest.first(std::min(rest.size(), protocol::slot_bytes));
  // Checked only now, so that the block is still in the cache when the caller uses it.
  if (number != column.checked_block && !protocol::check_slot({entry_.id, index, number}, slot)) {
    return connection_.blame(
        asked.call->server,
        fail(Errc::damaged, "checksum mismatch in block {} of object {:016x}, on its disk or in transit", number,
             static_cast<std::uint64_t>(entry_.id)));
  }
  column.checked_block = number;
  return slot.first(slot.size() - protocol::checksum_bytes);
}

Result<ConstBytes> Download::next(std::uint64_t limit) {
  const auto place = stripes_.place_of(position_);
  const auto data = block(place.column, place.offset / block_bytes);
  TRY(data);
  const ConstBytes rest = data->subspan(place.offset % block_bytes);
  const auto size = std::min<std::uint64_t>({rest.size(), limit, place.left_in_strip, end_ - position_});
  position_ += size;
  return rest.first(size);
}

}  // namespace pfs::client
