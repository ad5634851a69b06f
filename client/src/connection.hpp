// One session with a file system: the way to its keeper and to each server's data folder.
#pragma once

#include <pfs/client.hpp>
#include <protocol/rules.hpp>

#include "guard.hpp"
#include "lease.hpp"
#include "open_changes.hpp"
#include "place.hpp"
#include "transfers.hpp"

namespace pfs::client {

/// Safe from any thread of the process that made it.
class Connection {
 public:
  /// Whether the first use of the namespace makes a file system, where every server is blank.
  enum class Creation : bool { never, on_first_use };

  /// Borrows `config` and `runtime`.
  Connection(const Config& config, const ClientOptions& options, rpc::Runtime& runtime,
             std::unique_ptr<rpc::Transport> transport, Creation creation = Creation::on_first_use);

  /// Whether this is a forked child's copy, which must not be used or destroyed.
  [[nodiscard]] bool is_inherited() const { return fork_depth_ != fork_depth(); }
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const ClientOptions& options() const { return options_; }
  [[nodiscard]] rpc::Runtime& runtime() const { return caller_.runtime(); }
  Caller& caller() { return caller_; }
  ServerList& servers() { return servers_; }
  Transfers& transfers() { return transfers_; }
  OpenChanges& open_changes() { return open_changes_; }
  /// Only once keeper() has succeeded.
  Lease& lease() { return lease_; }
  /// Likewise.
  KeeperLink& link() { return link_; }

  /// The server that kept the namespace when it was last heard of. The first call finds it, or creates the file system.
  Result<Server> keeper();
  /// Asks the keeper, and notes what it says.
  Result<std::vector<protocol::Member>> ask_roster();
  /// Asks the keeper of a name that is not known.
  /// Fails with Errc::damaged if it has been given up, and with Errc::not_found if it has been drained.
  Result<Server> server_named(std::string_view name);
  /// For a call that has waited a while: asks the keeper whether its server has moved, and brings `route` up to date.
  void follow(rpc::RoutePtr& route);
  /// Asks the keeper for the roster now and then, and takes in an answer that has come. It waits for none.
  void refresh_roster();
  /// Fails with Errc::wrong_server if it does not run on the data folder that the roster lists now.
  Result<void> check_folder(std::string_view name);

  template <class Message>
  Result<typename Message::Reply> ask_keeper(const Message& request, const CallOptions& options = {}) {
    TRY(keeper());
    return link_.ask(request, options);
  }

  /// One result for each of `paths`, which have passed is_path(). An entry's name is its path's last.
  std::vector<Result<Entry>> look(const Directory& directory, std::span<const std::string> paths, Contents contents);
  Result<Entry> look(const Place& place, Contents contents);

 private:
  Result<Server> create_file_system();
  Result<std::vector<protocol::Member>> ask_roster(Need need);

  const Config& config_;
  ClientOptions options_;
  Creation creation_;
  unsigned fork_depth_ = fork_depth();
  std::mutex finding_;
  bool has_found_keeper_ = false;
  ServerList servers_;
  Caller caller_;
  Transfers transfers_{caller_.transport(), servers_, options_.buffer_bytes};
  KeeperLink link_;
  std::mutex refreshing_;
  CallPtr roster_call_;
  rpc::Instant refresh_at_{};
  OpenChanges open_changes_;
  Lease lease_;  // Its end sends its last requests, so it comes last.
};

[[nodiscard]] Entry to_entry(std::string name, protocol::Node node);
Result<Page> to_page(protocol::List::Reply reply);
/// This user's, and now.
[[nodiscard]] Attributes fresh_attributes(rpc::Runtime& runtime, std::uint32_t mode);
/// As a caller chooses it, where 0 stands for the default. The error does not name the file.
Result<protocol::Striping> choose_striping(const Config& config, std::uint32_t strip_bytes, std::size_t servers,
                                           std::size_t copies);

}  // namespace pfs::client
