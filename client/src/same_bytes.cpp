#include "same_bytes.hpp"

#include <protocol/stripes.hpp>

namespace pfs::client {

Result<bool> has_same_hashes(Connection& connection, const protocol::Segment& segment, std::uint64_t offset,
                             ConstBytes data) {
  struct Column {
    CallPtr call;
    protocol::Hasher ours;
  };
  const protocol::Stripes stripes(segment.strip_bytes, segment.columns.size());
  const Need need = connection.options().skips_lost_servers ? Need::unless_lost : Need::awaited;
  std::map<std::uint16_t, Column> columns;
  for (std::size_t index = 0; index < segment.columns.size(); ++index) {
    const auto column = static_cast<std::uint16_t>(index);
    const std::uint64_t first = stripes.share_of(column, offset);
    const auto bytes = static_cast<std::uint32_t>(stripes.share_of(column, offset + data.size()) - first);
    if (bytes == 0) continue;
    const protocol::Copy& copy = segment.columns[column].front();
    const auto server = connection.server_named(copy.server);
    TRY(server);
    const protocol::Digest request{
        {{segment.id, copy.generation}, column, stripes.share_of(column, segment.bytes), first, bytes}};
    columns[column].call = connection.caller().start(*server, request, {need});
  }
  for (std::size_t done = 0; done < data.size();) {
    const auto place = stripes.place_of(offset + done);
    const ConstBytes strip = data.subspan(done, std::min<std::uint64_t>(place.left_in_strip, data.size() - done));
    columns.at(place.column).ours.add(strip);
    done += strip.size();
  }
  for (auto& [index, column] : columns) {
    connection.follow_until_settled(column.call);
    const auto theirs = connection.caller().await<protocol::Digest>(column.call);
    TRY(theirs);
    if (*theirs != column.ours.finish()) return false;
  }
  return true;
}

}  // namespace pfs::client
