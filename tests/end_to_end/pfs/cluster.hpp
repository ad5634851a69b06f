// Real servers and their clients, in a folder of their own.
#pragma once

#include <catch2/catch.hpp>
#include <memory>
#include <pfs/client.hpp>
#include <support/process.hpp>

namespace test {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;

/// A loopback address that no other test has, so that a server can come back on the same port.
[[nodiscard]] std::string own_host();

class Cluster {
 public:
  /// Starts servers named s0, s1 and so on. `settings` goes at the top of pfs.toml.
  explicit Cluster(std::size_t servers = 1, std::string settings = "");

  /// Lists the servers in this order.
  void configure(const std::vector<std::size_t>& order) const;
  /// Returns once it listens. The keeper may take a second more to count it as up, and to place data on it.
  void start(std::size_t server, const Setup& how = {});
  /// Returns once the keeper, which must be running, counts it as up.
  void await_up(std::size_t server) const;
  /// start(), and then await_up().
  void join(std::size_t server, const Setup& how = {});
  /// With SIGKILL.
  void kill(std::size_t server) { servers_.at(server).reset(); }
  [[nodiscard]] Process& server(std::size_t index) const { return *servers_.at(index); }
  [[nodiscard]] std::string address(std::size_t server) const;
  [[nodiscard]] fs::path data(std::size_t server) const { return folder / ("data/s" + std::to_string(server)); }
  /// Every server's objects, sealed or not.
  [[nodiscard]] std::vector<fs::path> objects() const;
  [[nodiscard]] std::vector<fs::path> objects(std::size_t server) const;
  /// Returns once there are just so many, since the servers collect garbage in their own time.
  void await_objects(std::size_t count) const;

  /// Runs in `folder`, with this configuration.
  [[nodiscard]] Setup setup(const Words& environment = {}) const;
  [[nodiscard]] std::unique_ptr<Process> launch(const std::string& name, Words words, const Setup& how) const;
  [[nodiscard]] Outcome cp(const Words& words, const Words& environment = {}) const;
  [[nodiscard]] Outcome pfs(const Words& words, const Words& environment = {}) const;
  /// With this configuration as it is now. It waits for a server as long as the test does.
  [[nodiscard]] pfs::Client client() const;
  /// Runs a bash script in `folder`, with the programs on its path. The first command that fails ends it.
  [[nodiscard]] Outcome shell(const std::string& script) const;

  /// Writes a seeded file in `folder`, and returns its contents.
  std::string make_file(const std::string& name, std::size_t size, std::uint64_t seed = 1) const;
  [[nodiscard]] std::string local(const std::string& name) const { return read_file(folder / name); }
  [[nodiscard]] std::string remote(const std::string& path) const;

  Folder folder;
  std::string host = own_host();

 private:
  std::string settings_;
  std::vector<std::unique_ptr<Process>> servers_;
};

/// Requires exit status 0 and a silent stderr, and returns stdout.
std::string succeeds(const Outcome& outcome);
/// Requires `status`, and one line on stderr that holds each of `parts`.
void fails(const Outcome& outcome, int status, const Words& parts);
[[nodiscard]] bool has(std::string_view text, std::string_view part);
/// In order, with hidden ones.
[[nodiscard]] Words names_in(const fs::path& folder);
/// The command that a stopped pfs-cp has printed.
[[nodiscard]] std::string continuation_in(const Outcome& outcome);

/// A named pipe that stays open for writing until it is closed, so that its reader is held in mid-copy.
class Feed {
 public:
  explicit Feed(const std::string& path);
  /// Returns once the reader has taken it all.
  void write(std::string_view data) const;
  void close() { pipe_ = {}; }

 private:
  base::Descriptor pipe_;
};

// For Setup::before.
/// Makes permissions hold even for root.
void obey_permissions();
/// Makes a system call fail with `error` whenever its third argument has all of `flags`.
void refuse_call(long call, int error, std::uint32_t flags = 0);
/// Makes a system call end the process, with SIGSYS and no core.
void die_at_call(long call);

}  // namespace test
