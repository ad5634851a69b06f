// Servers on threads of this process, and what tests do with their clients.
#pragma once

#include <catch2/catch.hpp>
#include <pfs/client.hpp>
#include <server/server.hpp>
#include <support/must.hpp>

namespace test {

class Servers {
 public:
  /// One for each of `backings`, named `prefix` and its number from 0.
  explicit Servers(std::vector<pfs::server::Backing> backings, const std::string& prefix = "s");
  Servers(const Servers&) = delete;
  Servers& operator=(const Servers&) = delete;
  ~Servers();

  [[nodiscard]] pfs::Client client() const { return must(pfs::Client::open(config)); }

  pfs::Config config;

 private:
  std::vector<std::unique_ptr<pfs::server::Service>> services_;
  std::vector<std::unique_ptr<pfs::server::Server>> servers_;
  std::vector<std::jthread> threads_;
};

/// Real storage in `folder`, for the server `name`. It is not synced.
[[nodiscard]] pfs::server::Backing backing_in(const std::string& folder, const std::string& name);

[[nodiscard]] std::string seeded_text(std::size_t size, std::uint64_t seed);
pfs::Result<void> put(pfs::Client& client, const std::string& path, std::string_view data,
                      pfs::WriteOptions options = {});
pfs::Result<std::string> get(pfs::Client& client, const std::string& path);

}  // namespace test
