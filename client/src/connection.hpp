// Requests and replies as structures, and the way to the namespace and to each server's data folder.
#pragma once

#include <map>
#include <protocol/rules.hpp>

#include "cleaner.hpp"
#include "guard.hpp"
#include "place.hpp"
#include "rpc_client.hpp"

namespace pfs::client {

using bmi::Bytes;
using bmi::ConstBytes;

/// Safe from any thread of the process that made it.
class Connection {
 public:
  using Need = Call::Need;

  /// Borrows `config`.
  Connection(const Config& config, const ClientOptions& options, bmi::Context context);

  /// Whether this is a forked child's copy, which must not be used or destroyed.
  [[nodiscard]] bool is_inherited() const { return fork_depth_ != fork_depth(); }
  [[nodiscard]] const Config& config() const { return config_; }
  protocol::Pool& pool() { return pool_; }
  RpcClient& rpc() { return rpc_; }
  Cleaner& cleaner() { return cleaner_; }
  [[nodiscard]] Result<std::size_t> server_named(std::string_view name) const;

  /// The server that keeps the namespace. The first call finds it, or creates the file system.
  Result<std::size_t> keeper();
  [[nodiscard]] protocol::FileSystemId file_system() const { return file_system_; }
  struct Roster {
    std::map<std::string, protocol::FolderId> folders;  ///< By the name of their server.
    bool is_unconfirmed = false;
  };
  Result<Roster> ask_roster(std::size_t keeper);
  enum class Use : bool { read, write };
  /// Has the keeper list the server with the data folder that it runs on. That fails for a blank folder or an old
  /// copy under a name that is listed already, unless the server was started with --replace.
  Result<void> enrol(std::size_t server, Need need, Use use);

  /// Sends a body that is at the front of `buffer`. A failure to start shows when the call is awaited.
  CallPtr start(std::size_t server, protocol::Op op, protocol::Pool::Lease buffer, std::size_t body_bytes);

  template <class Message>
  CallPtr start(std::size_t server, const Message& request, Need need = Need::awaited) {
    return start_copy(server, Message::op, protocol::encode(request), need);
  }

  /// The reply may point into `call`, which may by then be a repeat. An error names the server.
  template <class Message>
  Result<typename Message::Reply> await(CallPtr& call) {
    auto reply = await_once<Message>(*call);
    if constexpr (protocol::needs_folder(Message::op)) {
      // The server may be new, or have been restarted or replaced since we asked the keeper.
      for (int tries = 0; !reply && reply.error().code == Errc::wrong_server && tries < max_enrolments; ++tries) {
        TRY(repeat_as_enrolled(call));
        reply = await_once<Message>(*call);
      }
    }
    if constexpr (protocol::needs_confirmation(Message::op)) {
      // The keeper may have restarted since we found it. If it is stale indeed, it says so again.
      for (int tries = 0; !reply && reply.error().code == Errc::stale && tries < max_confirmations; ++tries) {
        TRY(repeat_as_confirmed(call));
        reply = await_once<Message>(*call);
      }
    }
    return reply;
  }

  template <class Message>
  Result<typename Message::Reply> ask(std::size_t server, const Message& request, Need need = Need::awaited) {
    CallPtr call = start(server, request, need);
    return await<Message>(call);
  }

  template <class Message>
  Result<typename Message::Reply> ask_keeper(const Message& request, Need need = Need::awaited) {
    const auto server = keeper();
    TRY(server);
    return ask(*server, request, need);
  }

  /// One result for each of `paths`, which have passed is_path(). An entry's name is its path's last.
  std::vector<Result<Entry>> look(const Directory& directory, std::span<const std::string> paths, Contents contents);
  Result<Entry> look(const Place& place, Contents contents);
  /// Completes `edit` with `place`, and makes it.
  Result<void> change(const Place& place, protocol::Edit edit);

  [[nodiscard]] Error blame(std::size_t server, const Error& error) const;
  /// How many requests one of the transfers that are running should keep in flight.
  [[nodiscard]] std::size_t window(const Layout& layout) const;

  /// Counts a running transfer while it lives.
  using Transfer = std::shared_ptr<void>;
  Transfer begin_transfer();

 private:
  /// The keeper may restart again between a confirmation and the request.
  static constexpr int max_confirmations = 3;
  /// A server may restart, or be enrolled by another, between any two requests.
  static constexpr int max_enrolments = 3;

  template <class Message>
  Result<typename Message::Reply> await_once(Call& call) const {
    const auto message = call.wait();
    auto reply = message ? protocol::decode_reply<Message>(*message) : message.error();
    if (!reply) return blame(call.server, reply.error());
    return reply;
  }

  /// With `earlier`, the keeper takes it for that request.
  CallPtr start_copy(std::size_t server, protocol::Op op, ConstBytes body, Need need,
                     const protocol::Header* earlier = nullptr);
  CallPtr launch(CallPtr call, ConstBytes body, const protocol::Header* earlier = nullptr);
  Result<void> list_in_roster(std::size_t server, const protocol::Hello::Reply& identity, Need need);
  Result<void> repeat_as_enrolled(CallPtr& call);
  Result<void> repeat_as_confirmed(CallPtr& call);
  Result<std::optional<std::size_t>> find_keeper();
  Result<std::size_t> create_file_system();
  void learn_folders(const Roster& roster);

  const Config& config_;
  ClientOptions options_;
  unsigned fork_depth_ = fork_depth();
  std::map<std::string, std::size_t, std::less<>> by_name_;
  std::uint64_t client_id_;
  std::atomic<std::uint64_t> serial_ = 0;
  std::atomic<std::size_t> transfers_ = 0;
  std::atomic<protocol::FileSystemId> file_system_{};
  std::vector<std::atomic<protocol::FolderId>> folders_;  ///< Each server's, as the keeper lists it.
  std::recursive_mutex finding_;  // The check of a keeper that has just started asks for it again.
  std::optional<std::size_t> keeper_;
  protocol::Pool pool_;
  RpcClient rpc_;
  Cleaner cleaner_;  // Its end sends its last requests, so it comes last.
};

/// This user's, and now.
[[nodiscard]] Attributes fresh_attributes(std::uint32_t mode);
/// The error does not name the link.
Result<protocol::Edit> link_edit(std::string_view target, const Attributes& attributes, IfTaken if_taken);

}  // namespace pfs::client
