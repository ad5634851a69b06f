#include "connect/paths.hpp"

#include <fmt/core.h>

namespace bmi::core {

using namespace std::chrono_literals;

bool Path::is_dialling() const { return link != nullptr && !link->has_joined(); }

Clock::time_point Path::retry_at(bool peer_is_up) const {
  if (failures == 0) return {};
  const Clock::duration doubling = 10ms * (1U << std::min(failures - 1, 10U));
  return failed_at + std::min<Clock::duration>(doubling, peer_is_up ? 2s : 250ms);
}

void Paths::plan(Methods& methods, std::span<const Address> addresses) {
  // No path leaves the list until all the allocating is done, as a link must always find its own.
  std::vector<std::list<Path>::iterator> wanted;
  ruled_out_.clear();
  for (OpenMethod& open : methods) {
    std::vector<Address> remote;
    for (const Address& address : addresses) {
      if (address.method == open.name && std::ranges::count(remote, address) == 0) remote.push_back(address);
    }
    if (remote.empty()) continue;
    method::RoutePlan plan = open.method->plan(remote);
    std::ranges::move(plan.ruled_out, std::back_inserter(ruled_out_));
    for (method::Route& route : plan.routes) {
      auto known = std::ranges::find_if(paths_, [&](const Path& path) {
        return path.route.device == route.device && path.route.remote == route.remote;
      });
      if (known == paths_.end()) {
        known = paths_.insert(paths_.end(), {&open, std::move(route)});
      } else {
        known->route = std::move(route);
      }
      if (std::ranges::count(wanted, known) == 0) wanted.push_back(known);
    }
  }
  std::list<Path> planned;
  for (const auto path : wanted) planned.splice(planned.end(), paths_, path);
  for (Path& path : planned) path.planned = true;
  for (Path& path : paths_) path.planned = false;
  std::erase_if(paths_, [](const Path& path) { return path.link == nullptr; });
  paths_.splice(paths_.begin(), planned);
  paths_.sort([](const Path& a, const Path& b) {
    return std::pair(a.route.introduction_only, a.method->rank) < std::pair(b.route.introduction_only, b.method->rank);
  });
}

std::string Paths::explain(const OpenMethod* method) const {
  constexpr std::size_t most_shown = 6;
  std::string text;
  std::size_t count = 0;
  const auto add = [&](const std::string& device, const Address& remote, std::string_view why) {
    if ((method != nullptr && remote.method != method->name) || ++count > most_shown) return;
    text += fmt::format("{}{}{}: {}", text.empty() ? "" : "; ", to_string(remote),
                        device.empty() ? "" : " from " + device, why);
  };
  for (const Path& path : paths_) {
    if (path.is_dialling() && (path.link->has_opened() || !path.error)) {
      add(path.route.device, path.route.remote,
          path.link->has_opened() ? "connected, but the program does not answer" : "no answer");
    } else if (path.error) {
      add(path.route.device, path.route.remote, path.error->message);
    }
  }
  for (const auto& [device, remote, reason] : ruled_out_) add(device, remote, reason);
  return count > most_shown ? fmt::format("{}; and {} more", text, count - most_shown) : text;
}

}  // namespace bmi::core
