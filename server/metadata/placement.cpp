#include "placement.hpp"

#include <random>

namespace pfs::server {
namespace {

constexpr std::size_t default_width = 64;
constexpr std::uint64_t spare_bytes = std::uint64_t{1} << 20U;
/// Servers whose room is within this factor of the most take part in every segment, which keeps a stripe wide. The
/// others take part in fewer, and so do not fill first.
constexpr double tolerated_imbalance = 4;

/// The best first. A segment goes only to servers of one rank.
enum class Rank : std::uint8_t { has_room, short_of_room, avoided, failing, silent };

struct Candidate {
  const Roster::Members::value_type* server;
  Rank rank;
  double room;
  bool is_preferred = false;
  double draw = 0;
};

std::vector<Candidate> best_candidates(const Roster::Members& members, const protocol::Allocate& request,
                                       std::size_t width) {
  const std::set<std::string_view> full(request.full.begin(), request.full.end());
  const std::set<std::string_view> avoided(request.avoid.begin(), request.avoid.end());
  const std::uint64_t share =
      std::max<std::uint64_t>(request.bytes / std::min(width, members.size()),
                              std::min<std::uint64_t>(request.striping.strip_bytes, request.bytes));
  std::vector<Candidate> candidates;
  for (const auto& server : members) {
    const auto& [name, member] = server;
    if (!member.takes_data() || full.contains(name)) continue;
    Rank rank =
        member.room() > spare_bytes && member.room() - spare_bytes >= share ? Rank::has_room : Rank::short_of_room;
    if (avoided.contains(name)) rank = Rank::avoided;
    if (member.state != ServerState::up) rank = member.answers() ? Rank::failing : Rank::silent;
    if (!candidates.empty() && rank > candidates.front().rank) continue;
    if (!candidates.empty() && rank < candidates.front().rank) candidates.clear();
    candidates.push_back({&server, rank, static_cast<double>(member.room()) + 1});
  }
  // Among servers in trouble one is tried at a time, so that the one which has recovered is not held to the others'
  // fate.
  if (!candidates.empty() && candidates.front().rank >= Rank::avoided) {
    const auto trouble = [&](const Candidate& candidate) {
      const auto listed = std::ranges::find(request.avoid, candidate.server->first);
      return listed == request.avoid.end() ? 0 : 1 + listed - request.avoid.begin();
    };
    candidates = {std::ranges::min(candidates, {}, trouble)};
  }
  return candidates;
}

}  // namespace

Choice choose_servers(const Roster::Members& members, const protocol::Allocate& request, rpc::Runtime& runtime) {
  const bool is_width_given = request.striping.width > 0;
  const std::size_t width = is_width_given ? request.striping.width : default_width;
  std::vector<Candidate> candidates = best_candidates(members, request, width);
  if (candidates.empty()) return {};

  std::mt19937_64 random(runtime.random());
  const double most = std::ranges::max(candidates, {}, &Candidate::room).room;
  const bool has_room = candidates.front().rank == Rank::has_room;
  std::erase_if(candidates, [&](const Candidate& candidate) {
    const double chance = tolerated_imbalance * candidate.room / most;
    return has_room ? !is_width_given && std::uniform_real_distribution<double>()(random) >= chance : chance < 1;
  });
  // Sorting by these draws picks each next server with a chance in proportion to its room.
  const std::set<std::string_view> preferred(request.prefer.begin(), request.prefer.end());
  for (Candidate& candidate : candidates) {
    candidate.draw = std::exponential_distribution<double>(candidate.room)(random);
    candidate.is_preferred = is_width_given && preferred.contains(candidate.server->first);
  }
  std::ranges::sort(candidates, {}, [](const Candidate& one) { return std::pair(!one.is_preferred, one.draw); });
  candidates.resize(std::min(candidates.size(), width));

  Choice choice{.has_room = has_room};
  choice.columns.reserve(candidates.size());
  for (const Candidate& candidate : candidates) {
    const auto& [name, member] = *candidate.server;
    const auto generation = static_cast<std::uint32_t>(choice.columns.size() + 1);
    choice.columns.push_back({name, member.listed.folder, generation, member.survey->permit});
  }
  return choice;
}

}  // namespace pfs::server
