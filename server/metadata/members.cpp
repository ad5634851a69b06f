#include "members.hpp"

namespace pfs::server {
namespace {

constexpr std::string_view losses_key = "losses";

/// How many there have been, and how many of them a check has followed.
using Losses = std::pair<std::uint64_t, std::uint64_t>;

Losses load_losses(Records& records) { return stored::load<Losses>(records, Table::meta, losses_key).value; }

}  // namespace

ListedMembers list_members(Records& records) {
  ListedMembers listed;
  const auto coverage = records.scan(Table::members, "", "", [&](std::string_view name, const Record& record) {
    auto member = stored::parse<stored::Member>(record);
    if (member) listed.members.emplace(name, std::move(member.value));
    listed.is_whole = listed.is_whole && member;
    return true;
  });
  listed.is_whole = listed.is_whole && coverage == Records::Coverage::whole;
  return listed;
}

void put_member(Records& records, std::string_view name, const stored::Member& member) {
  stored::save(records, Table::members, name, member);
}

void note_loss(Records& records) {
  const auto [all, checked] = load_losses(records);
  stored::save(records, Table::meta, losses_key, Losses{all + 1, checked});
}

std::uint64_t unchecked_losses(Records& records) {
  const auto [all, checked] = load_losses(records);
  return all > checked ? all : 0;
}

void note_losses_checked(Records& records, std::uint64_t losses) {
  const auto [all, checked] = load_losses(records);
  if (losses > checked && losses <= all) stored::save(records, Table::meta, losses_key, Losses{all, losses});
}

}  // namespace pfs::server
