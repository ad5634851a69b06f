#include "connect/paths.hpp"

#include <fmt/core.h>

#include <base/check.hpp>

namespace bmi::core {
namespace {

/// Every pair of two hosts' sixteen ports.
constexpr std::size_t max_shelved_paths = 256;

}  // namespace

Path::Path(OpenMethod& its_method, method::Route its_route)
    : method(&its_method),
      route(std::move(its_route)),
      backoff(std::hash<std::string>{}(route.device + to_string(route.remote))) {}

Clock::time_point Path::retry_at(bool is_peer_up, Clock::duration timeout) const {
  const bool is_past_doubt = is_speculative() && proven;
  return backoff.retry_at({is_past_doubt ? method::Dialling::ordinary : route.dialling, is_peer_up, timeout});
}

void Path::drop_dial() {
  if (dial == nullptr) return;
  claims_rail = false;
  dial->set_watcher(nullptr);
  // A dialler's destructor comes here, so the text is short enough to need no allocation.
  std::exchange(dial, nullptr)->fail({Errc::cancelled, "not needed"});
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
      const auto path = find_or_add(open, std::move(route));
      if (std::ranges::count(wanted, path) == 0) wanted.push_back(path);
    }
  }
  for (Path& path : paths_) path.planned = false;
  std::list<Path> planned;
  for (const auto path : wanted) {
    path->planned = true;
    planned.splice(planned.end(), paths_, path);
  }
  paths_.splice(paths_.begin(), planned);
  shelve_unplanned();
  paths_.sort([](const Path& a, const Path& b) {
    return std::pair(a.route.introduction_only, a.method->rank) < std::pair(b.route.introduction_only, b.method->rank);
  });
}

std::list<Path>::iterator Paths::find_or_add(OpenMethod& method, method::Route route) {
  const auto is_same = [&](const Path& path) {
    return path.route.device == route.device && path.route.remote == route.remote;
  };
  auto path = std::ranges::find_if(paths_, is_same);
  if (path == paths_.end()) {
    const auto shelved = std::ranges::find_if(shelved_, is_same);
    if (shelved == shelved_.end()) return paths_.emplace(paths_.end(), method, std::move(route));
    paths_.splice(paths_.end(), shelved_, shelved);
    path = std::prev(paths_.end());
  }
  path->route = std::move(route);
  return path;
}

void Paths::shelve_unplanned() {
  for (auto next = paths_.begin(); next != paths_.end();) {
    const auto path = next++;
    if (path->planned || path->dial != nullptr || !path->links.empty()) continue;
    path->failure.reset();  // If it returns, something has changed, and the reason may no longer hold.
    shelved_.splice(shelved_.end(), paths_, path);
  }
  shelved_.remove_if([](const Path& path) { return !path.proven && !path.backoff.has_failures(); });
  while (shelved_.size() > max_shelved_paths) shelved_.pop_front();
}

void Paths::forget_history() {
  shelved_.clear();
  for (Path& path : paths_) {
    path.proven = false;
    path.backoff.reset();
  }
}

Path& Paths::of(const Link& link) {
  const auto found = std::ranges::find_if(
      paths_, [&](const Path& path) { return path.dial == &link || std::ranges::count(path.links, &link) > 0; });
  BMI_CHECK(found != paths_.end());
  return *found;
}

bool Paths::is_refused(Clock::time_point since) const {
  const auto has_failed = [&](const Path& path) { return path.failure && path.failure->at >= since; };
  const auto is_worth_waiting_for = [&](const Path& path) {
    if (path.has_open_dial() || !path.links.empty()) return true;
    // A speculative path meets a peer that has ended with silence, and a costly one may pause for seconds.
    const bool is_pausing = path.route.dialling == method::Dialling::costly && path.failure && path.dial == nullptr;
    return path.planned && !has_failed(path) && !path.is_speculative() && !is_pausing;
  };
  const auto was_refused = [&](const Path& path) { return has_failed(path) && path.failure->is_refusal(); };
  return std::ranges::any_of(paths_, was_refused) && std::ranges::none_of(paths_, is_worth_waiting_for);
}

std::string Paths::explain(const OpenMethod* method) const {
  constexpr std::size_t most_shown = 6;
  std::string text;
  std::size_t count = 0;
  const auto add = [&](const std::string& device, const Address& remote, std::string_view why) {
    if (method != nullptr && remote.method != method->name) return;
    ++count;
    if (count > most_shown) return;
    text += fmt::format("{}{}{}: {}", text.empty() ? "" : "; ", to_string(remote),
                        device.empty() ? "" : " from " + device, why);
  };
  const auto add_path = [&](const Path& path) {
    if (path.has_open_dial()) {
      const bool broke_before = path.failure && path.failure->had_opened;
      add(path.route.device, path.route.remote,
          "connected, but the program does not answer" +
              (broke_before ? " (earlier: " + path.failure->error.message + ")" : ""));
    } else if (path.failure) {
      add(path.route.device, path.route.remote, path.failure->error.message);
    } else if (path.dial != nullptr) {
      add(path.route.device, path.route.remote, "no answer");
    }
  };
  // Unanswered guesses are many, and say the least, so they come last.
  const auto says_little = [](const Path& path) {
    return path.is_guess() && !path.has_open_dial() && !(path.failure && path.failure->was_answered());
  };
  for (const Path& path : paths_) {
    if (!says_little(path)) add_path(path);
  }
  for (const auto& [device, remote, reason] : ruled_out_) add(device, remote, reason);
  for (const Path& path : paths_) {
    if (says_little(path)) add_path(path);
  }
  return count > most_shown ? fmt::format("{}; and {} more", text, count - most_shown) : text;
}

}  // namespace bmi::core
