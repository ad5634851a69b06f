// Servers on threads of this process, and what tests do with their clients.
#pragma once

#include <catch2/catch.hpp>
#include <pfs/client.hpp>
#include <server/server.hpp>
#include <server/upkeep/upkeep.hpp>
#include <support/must.hpp>
#include <support/process.hpp>
#include <thread>

namespace test {

/// The system's runtime, but its time of day moves only when the test says so. No file is compacted until then.
class Calendar final : public pfs::rpc::Runtime {
 public:
  void skip(std::chrono::seconds time) { seconds_ += time.count(); }

  pfs::Time time_of_day() override { return {seconds_}; }
  pfs::rpc::Instant now() override { return system_.now(); }
  std::uint64_t random() override { return system_.random(); }
  bool wait(pfs::rpc::Signal& signal, pfs::rpc::Duration limit) override { return system_.wait(signal, limit); }
  std::unique_ptr<pfs::rpc::Thread> start(std::function<void()> work) override {
    return system_.start(std::move(work));
  }

 private:
  pfs::rpc::Runtime& system_ = pfs::rpc::system_runtime();
  std::atomic<std::int64_t> seconds_ = system_.time_of_day().seconds;
};

class Servers {
 public:
  /// One for each of `backings`, named s0, s1 and so on.
  explicit Servers(std::vector<pfs::server::Backing> backings, std::size_t threads = 2);
  Servers(const Servers&) = delete;
  Servers& operator=(const Servers&) = delete;
  ~Servers();

  [[nodiscard]] pfs::Client client(std::size_t threads = 2) const {
    return must(pfs::Client::open(config, {.threads = threads}));
  }

  pfs::Config config;
  Calendar calendar;

 private:
  std::vector<std::unique_ptr<pfs::server::Service>> services_;
  std::vector<std::unique_ptr<pfs::server::Server>> servers_;
  std::vector<std::jthread> threads_;
  std::vector<std::unique_ptr<pfs::server::Upkeep>> upkeeps_;
};

/// Real storage in `folder`, for the server `name`. It is not synced.
[[nodiscard]] pfs::server::Backing backing_in(const std::string& folder, const std::string& name);
/// The same for `count` servers, each in the folder of its name.
[[nodiscard]] std::vector<pfs::server::Backing> backings_in(const Folder& folder, std::size_t count);
/// The size of each object in them, sealed or not.
[[nodiscard]] std::map<std::filesystem::path, std::uint64_t> objects_in(const Folder& folder);

/// Three servers on real storage, and a client.
struct FileSystem {
  Folder folder;
  Servers servers{backings_in(folder, 3)};
  pfs::Client client = servers.client();
};

[[nodiscard]] std::string seeded_text(std::size_t size, std::uint64_t seed);
pfs::Result<void> put(pfs::Client& client, const std::string& path, std::string_view data,
                      pfs::WriteOptions options = {});
pfs::Result<std::string> get(pfs::Client& client, const std::string& path);
/// In both directions.
[[nodiscard]] std::uint64_t bytes_moved(const pfs::Client& client);

/// From a Reader or a File.
template <class Source>
pfs::Result<std::string> read_text(Source& source, std::uint64_t offset, std::size_t size) {
  std::string text(size, '\1');
  const auto count = source.read(offset, std::as_writable_bytes(std::span(text)));
  TRY(count);
  text.resize(*count);
  return text;
}

}  // namespace test
