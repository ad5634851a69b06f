#include "servers.hpp"

#include <support/pattern.hpp>
#include <support/process.hpp>

namespace test {

Servers::Servers(std::vector<pfs::server::Backing> backings, const std::string& prefix) {
  config.file = "a test's configuration";
  config.network.methods = {"tcp"};
  config.network.timeout = patience;
  config.network.spin = {};
  bmi::Options network = config.network;
  network.listen = "tcp://127.0.0.1:0";
  for (pfs::server::Backing& backing : backings) {
    pfs::ServerConfig& self = config.servers.emplace_back(pfs::ServerConfig{prefix + std::to_string(servers_.size())});
    services_.push_back(must(pfs::server::Service::open(config, self, std::move(backing))));
    self.address = servers_.emplace_back(must(pfs::server::Server::open(*services_.back(), network)))->addresses();
  }
  for (const auto& server : servers_) threads_.emplace_back([&server] { server->run(); });
}

Servers::~Servers() {
  for (const auto& server : servers_) server->stop();
}

pfs::server::Backing backing_in(const std::string& folder, const std::string& name) {
  const pfs::Config config{.sync = false, .servers = {{name, "", folder}}};
  return must(pfs::server::open_backing(config, config.servers.front()));
}

std::string seeded_text(std::size_t size, std::uint64_t seed) {
  std::string text(size, '\0');
  fill(std::as_writable_bytes(std::span(text)), seed);
  return text;
}

pfs::Result<void> put(pfs::Client& client, const std::string& path, std::string_view data, pfs::WriteOptions options) {
  auto writer = client.create(path, std::move(options));
  TRY(writer);
  TRY(writer->write(pfs::protocol::bytes_of(data)));
  return writer->commit();
}

pfs::Result<std::string> get(pfs::Client& client, const std::string& path) {
  auto reader = client.read(path);
  TRY(reader);
  std::string data(reader->entry().size, '\1');
  TRY(reader->read(0, std::as_writable_bytes(std::span(data))));
  return data;
}

}  // namespace test
