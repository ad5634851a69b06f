// The roster: which servers have joined, and with which data folder.
#pragma once

#include <protocol/messages.hpp>
#include <server/metadata/records.hpp>

namespace pfs::server {

Result<protocol::Members::Reply> list_members(Records& records, const std::string& after, std::size_t most);
void put_member(Records& records, std::string_view name, protocol::FolderId folder);
/// Lists `server`, unless that would put another folder in the place of the one that holds its data.
Result<void> enrol_member(Records& records, const protocol::Hello::Reply& server);

}  // namespace pfs::server
