#include "rpc_group.hpp"

#include <protocol/rails.hpp>
#include <protocol/threads.hpp>

#include "guard.hpp"

namespace pfs::rpc {
namespace {

constexpr std::chrono::minutes echo_time{1};
constexpr std::size_t max_lines_remembered = 256;

}  // namespace

Environment system_environment(bmi::LogLevel waits, std::size_t threads) {
  return {system_runtime(), [=](const bmi::Options& network) { return RpcGroup::open(network, waits, threads); }};
}

bmi::LogSink RpcGroup::SharedLog::sink_for(ThreadIndex thread) {
  if (!sink_) return nullptr;
  return [this, thread](bmi::LogLevel level, std::string_view line) {
    const std::scoped_lock lock(mutex_);
    const Instant now = bmi::Clock::now();
    const auto earlier = said_.find(line);
    if (earlier != said_.end() && earlier->second.thread != thread && now - earlier->second.at < echo_time) return;
    if (said_.size() == max_lines_remembered) said_.clear();
    attempt([&] { said_.insert_or_assign(std::string(line), Said{thread, now}); });
    sink_(level, line);
  };
}

// ---- Opening ----

RpcGroup::RpcGroup(bmi::Options network, bmi::LogLevel waits, std::size_t threads)
    : network_(std::move(network)), waits_(waits), threads_(threads), log_(network_.log) {
  clients_.reserve(max_threads);
}

Result<std::unique_ptr<Transport>> RpcGroup::open(const bmi::Options& network, bmi::LogLevel waits,
                                                  std::size_t threads) {
  auto group = std::make_unique<RpcGroup>(network, waits, threads);
  const auto first = group->open_client(ThreadIndex::first);
  TRY(first);
  group->chosen_.front() = *first;
  return {std::move(group)};
}

std::size_t RpcGroup::threads() {
  if (const std::size_t known = threads_; known > 0) return known;
  const std::scoped_lock lock(opening_);
  if (threads_ == 0) threads_ = protocol::default_threads(network_);
  return threads_;
}

Result<RpcClient*> RpcGroup::open_client(ThreadIndex thread) {
  bmi::Options network = network_;
  network.log = log_.sink_for(thread);
  const RpcClient* const first = chosen_.front();
  auto context = first != nullptr ? first->open_sibling(network.log) : bmi::Context::open(network);
  if (!context) return from_network(context.error());
  auto client = std::make_unique<RpcClient>(*std::move(context), network, waits_, lost_);
  const std::scoped_lock lock(mutex_);
  has_several_ = !clients_.empty();
  return clients_.emplace_back(std::move(client)).get();
}

RpcClient& RpcGroup::client_for(ThreadIndex thread) {
  std::atomic<RpcClient*>& chosen = chosen_.at(static_cast<std::size_t>(thread));
  if (RpcClient* const client = chosen) return *client;
  const std::scoped_lock lock(opening_);
  if (RpcClient* const client = chosen) return *client;
  const auto opened = catching([&] { return open_client(thread); });
  RpcClient* const client = opened ? *opened : chosen_.front().load();
  chosen = client;
  if (interrupted_) client->interrupt();
  if (!opened && network_.log) {
    log_.sink_for(thread)(bmi::LogLevel::info, "cannot add a network thread: " + opened.error().message);
  }
  return *client;
}

// ---- Calls ----

void RpcGroup::send(CallPtr call) {
  RpcClient& client = client_for(call->thread);
  if (has_several_ && !call->route->addresses.empty()) spread(call->route);
  client.send(std::move(call));
}

// Only the thread that carries the keeper's calls would otherwise hear that a server has moved.
void RpcGroup::spread(const RoutePtr& route) {
  const std::scoped_lock lock(mutex_);
  if (route->index >= routes_.size()) routes_.resize(route->index + 1);
  if (routes_[route->index] == route) return;
  for (const auto& client : clients_) client->reroute(route);
  routes_[route->index] = route;
}

void RpcGroup::interrupt() {
  interrupted_ = true;
  for (RpcClient* const client : chosen_) {
    if (client != nullptr) client->interrupt();
  }
}

std::vector<bmi::RailCounters> RpcGroup::rails() {
  const std::scoped_lock lock(opening_);
  std::vector<bmi::RailCounters> sums;
  for (const auto& client : clients_) protocol::add_rails(sums, client->rails());
  return sums;
}

}  // namespace pfs::rpc
