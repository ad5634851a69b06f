#include "servers.hpp"

#include <support/pattern.hpp>

namespace test {

Servers::Servers(std::vector<pfs::server::Backing> backings, std::size_t threads) {
  config.file = "a test's configuration";
  config.network.methods = {"tcp"};
  config.network.timeout = patience;
  config.network.spin = {};
  bmi::Options network = config.network;
  network.listen = "tcp://127.0.0.1:0";
  // Each service is told every address, so the ports come first.
  std::vector<std::vector<bmi::Context>> contexts;
  contexts.reserve(backings.size());
  for (std::size_t index = 0; index < backings.size(); ++index) {
    const bmi::Context& context = contexts.emplace_back(must(pfs::server::Server::listen(network, threads))).front();
    config.servers.push_back({"s" + std::to_string(index), bmi::to_string(context.addresses())});
  }
  for (std::size_t index = 0; index < backings.size(); ++index) {
    services_.push_back(must(pfs::server::Service::open(config, config.servers[index], std::move(backings[index]),
                                                        pfs::server::Replace::no, calendar)));
    servers_.push_back(std::make_unique<pfs::server::Server>(*services_.back(), std::move(contexts[index]), network));
  }
  for (const auto& server : servers_) threads_.emplace_back([&server] { server->run(); });
  for (const auto& service : services_) upkeeps_.push_back(std::make_unique<pfs::server::Upkeep>(*service, config));
}

Servers::~Servers() {
  upkeeps_.clear();
  for (const auto& server : servers_) server->stop();
}

pfs::server::Backing backing_in(const std::string& folder, const std::string& name) {
  const pfs::Config config{.sync = false, .servers = {{name, "", folder}}};
  return must(pfs::server::open_backing(config, config.servers.front()));
}

std::vector<pfs::server::Backing> backings_in(const Folder& folder, std::size_t count) {
  std::vector<pfs::server::Backing> backings;
  backings.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    const std::string name = "s" + std::to_string(index);
    backings.push_back(backing_in(folder / name, name));
  }
  return backings;
}

std::map<std::filesystem::path, std::uint64_t> objects_in(const Folder& folder) {
  std::map<std::filesystem::path, std::uint64_t> sizes;
  for (const auto& server : std::filesystem::directory_iterator(folder.path())) {
    for (const char* const part : {"incoming", "objects"}) {
      for (const auto& entry : std::filesystem::recursive_directory_iterator(server.path() / part)) {
        std::error_code is_no_file;  // A folder, or an object that has just been removed.
        const std::uint64_t size = entry.file_size(is_no_file);
        if (!is_no_file) sizes.emplace(entry.path(), size);
      }
    }
  }
  return sizes;
}

std::uint64_t bytes_moved(const pfs::Client& client) {
  std::uint64_t bytes = 0;
  for (const bmi::RailCounters& rail : client.rails()) bytes += rail.bytes_sent + rail.bytes_received;
  return bytes;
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
  return read_text(*reader, 0, reader->entry().size);
}

}  // namespace test
