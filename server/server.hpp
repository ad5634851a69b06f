// A server's threads: a network loop on each context of a group, and the workers that they share.
#pragma once

#include <server/network_loop.hpp>

namespace pfs::server {

class Server {
 public:
  /// A context for each of `threads`, at `network.listen`. Errc::again: the host has none of those addresses yet.
  static Result<std::vector<bmi::Context>> listen(const bmi::Options& network, std::size_t threads);
  /// `service` must outlive the server.
  Server(Service& service, std::vector<bmi::Context> contexts, const bmi::Options& network);
  ~Server();

  [[nodiscard]] const std::string& addresses() const { return addresses_; }
  /// Serves until stop().
  void run();
  /// Safe from any thread, and from a signal handler.
  void stop();

 private:
  std::string addresses_;
  std::unique_ptr<Workers> workers_;
  NetworkLoop::Shared shared_;
  std::vector<std::unique_ptr<NetworkLoop>> loops_;
};

}  // namespace pfs::server
