#include "server.hpp"

namespace pfs::server {
namespace {

/// They mostly wait, and a disk is fastest with several requests in hand.
constexpr std::size_t disk_threads_per_loop = 4;
constexpr std::size_t least_disk_threads = 8;

Error explain_listening(const bmi::Error& error) {
  if (error.code == bmi::Errc::address_in_use) return {Errc::exists, error.message};
  if (error.code == bmi::Errc::unreachable) return {Errc::again, error.message};
  return from_network(error);
}

}  // namespace

Result<std::vector<bmi::Context>> Server::listen(const bmi::Options& network, std::size_t threads) {
  if (threads > 1) {
    auto group = bmi::Context::open_group(network, threads);
    if (!group) return explain_listening(group.error());
    return *std::move(group);
  }
  auto context = bmi::Context::open(network);  // Not every method can listen for a group.
  if (!context) return explain_listening(context.error());
  std::vector<bmi::Context> contexts;
  contexts.push_back(*std::move(context));
  return contexts;
}

Server::Server(Service& service, std::vector<bmi::Context> contexts, const bmi::Options& network)
    : addresses_(to_string(contexts.front().addresses())),
      workers_(
          std::make_unique<Workers>(service, std::max(least_disk_threads, disk_threads_per_loop * contexts.size()))),
      shared_{service, *workers_, network.log, network.timeout} {
  for (bmi::Context& context : contexts) loops_.push_back(std::make_unique<NetworkLoop>(shared_, std::move(context)));
  for (std::size_t index = 0; index < loops_.size(); ++index) {
    loops_[index]->set_next(*loops_[(index + 1) % loops_.size()]);
  }
}

// The workers and every inbox borrow requests from every loop.
Server::~Server() {
  workers_.reset();
  for (const auto& loop : loops_) loop->drop_inbox();
}

void Server::run() {
  std::vector<std::jthread> threads;
  try {
    for (const auto& loop : loops_) {
      threads.emplace_back([&loop] { loop->run(); });
      threads.emplace_back([&loop] { loop->stand_by(); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

void Server::stop() {
  for (const auto& loop : loops_) loop->stop();
}

}  // namespace pfs::server
