#include "members.hpp"

#include <protocol/fail.hpp>
#include <protocol/rules.hpp>

namespace pfs::server {
namespace {

using protocol::FolderId;

std::optional<FolderId> folder_in(const Record& record) {
  return protocol::decode<FolderId>(protocol::bytes_of(record.value));
}

Error roster_is_damaged() { return namespace_is_damaged("its list of servers cannot be read"); }

Result<void> check_room_for_member(Records& records) {
  const auto listed = list_members(records, "", protocol::max_servers);
  TRY(listed);
  if (listed->members.size() < protocol::max_servers) return {};
  return fail(Errc::limit, "a file system has at most {} servers", protocol::max_servers);
}

}  // namespace

Result<protocol::Members::Reply> list_members(Records& records, const std::string& after, std::size_t most) {
  protocol::Members::Reply reply;
  bool is_sound = true;
  const auto coverage =
      records.scan(Table::members, "", after + '\0', [&](std::string_view name, const Record& record) {
        const auto folder = folder_in(record);
        is_sound = folder.has_value();
        reply.more = reply.members.size() == most;
        if (!is_sound || reply.more) return false;
        reply.members.push_back({std::string(name), *folder});
        return true;
      });
  if (!is_sound || coverage == Records::Coverage::has_gap) return roster_is_damaged();
  return reply;
}

void put_member(Records& records, std::string_view name, FolderId folder) {
  records.put(Table::members, name, protocol::text_of(protocol::encode(folder)));
}

Result<void> enrol_member(Records& records, const protocol::Hello::Reply& server) {
  const bool is_blank = server.file_system == protocol::FileSystemId::none;
  const Record record = records.get(Table::members, server.name);
  const auto listed = folder_in(record);
  if (listed == server.folder) return {};
  if (record.state == Record::State::absent) {
    TRY(check_room_for_member(records));
  } else if (!listed) {
    // What can be read of a damaged file system must stay readable, and each block is checked on its own.
    return is_blank ? roster_is_damaged() : Result<void>();
  } else if (is_blank && !server.replaces) {
    return Error{Errc::wrong_server,
                 "its data folder is blank, but it has held data for this file system; mount its disk and restart it "
                 "or, if that data is lost for good, start it with --replace"};
  } else if (protocol::continues(*listed, server.folder)) {
    return Error{Errc::wrong_server,
                 "its data folder is an old copy, which lacks later data; mount its disk and restart it or, if that "
                 "data is lost for good, start it with --replace"};
  } else if (!server.replaces && !protocol::continues(server.folder, *listed)) {
    return Error{Errc::wrong_server,
                 "another data folder has taken the place of the one that it runs on; restart it on that one or, to "
                 "give that one up, start it with --replace"};
  }
  put_member(records, server.name, server.folder);
  return {};
}

}  // namespace pfs::server
