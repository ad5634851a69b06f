// Requests and replies as structures, and the way to the namespace.
#pragma once

#include <map>
#include <protocol/rules.hpp>

#include "courier.hpp"

namespace pfs::client {

using bmi::Bytes;
using bmi::ConstBytes;

/// Safe from any thread.
class Connection {
 public:
  Connection(Config config, const ClientOptions& options, bmi::Context context);
  ~Connection();

  [[nodiscard]] const Config& config() const { return config_; }
  protocol::Pool& pool() { return pool_; }
  Courier& courier() { return courier_; }
  [[nodiscard]] Result<std::size_t> server_named(std::string_view name) const;

  /// The server that keeps the namespace. The first call finds it, or creates the file system.
  Result<std::size_t> keeper();
  [[nodiscard]] protocol::FileSystemId file_system() const { return file_system_; }

  /// Sends a body that is at the front of `buffer`. A failure to start shows when the call is awaited.
  CallPtr start(std::size_t server, protocol::Op op, protocol::Pool::Lease buffer, std::size_t body_bytes);

  template <class Message>
  CallPtr start(std::size_t server, const Message& request, Call::Need need = Call::Need::awaited) {
    return start_copy(server, Message::op, protocol::encode(request), need);
  }

  /// The reply may point into `call`. An error names the server.
  template <class Message>
  Result<typename Message::Reply> await(Call& call) const {
    const auto message = call.wait();
    auto reply = message ? protocol::decode_reply<Message>(*message) : message.error();
    if (!reply) return blame(call.server, reply.error());
    return reply;
  }

  template <class Message>
  Result<typename Message::Reply> ask(std::size_t server, const Message& request) {
    return await<Message>(*start(server, request));
  }

  template <class Message>
  Result<typename Message::Reply> ask_keeper(const Message& request) {
    const auto server = keeper();
    TRY(server);
    return ask(*server, request);
  }

  /// One result for each of `paths`, which have passed normalise().
  std::vector<Result<Entry>> look(std::span<const std::string> paths, Contents contents);
  Result<void> change(const protocol::Edit& edit);
  /// Has the objects removed, without waiting for that.
  void discard(const std::vector<protocol::Garbage>& garbage);

  [[nodiscard]] Error blame(std::size_t server, const Error& error) const;
  /// How many requests one of the transfers that are running should keep in flight.
  [[nodiscard]] std::size_t window(const Layout& layout) const;

  /// Counts a running transfer while it lives.
  using Transfer = std::unique_ptr<Connection, void (*)(Connection*)>;
  Transfer begin_transfer();

 private:
  CallPtr start_copy(std::size_t server, protocol::Op op, ConstBytes body, Call::Need need);
  CallPtr launch(CallPtr call, ConstBytes body);
  Result<std::optional<std::size_t>> find_keeper();
  Result<std::size_t> create_file_system();
  void finish_discards(std::size_t keep);

  Config config_;
  ClientOptions options_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
  std::uint64_t client_id_;
  std::atomic<std::uint64_t> serial_ = 0;
  std::atomic<std::size_t> transfers_ = 0;
  std::atomic<protocol::FileSystemId> file_system_{};
  std::mutex finding_;
  std::optional<std::size_t> keeper_;
  protocol::Pool pool_;
  std::mutex discarding_;
  std::deque<CallPtr> discards_;
  std::vector<bool> told_of_orphans_;
  Courier courier_;
};

/// `error`, as it concerns the remote `path`.
[[nodiscard]] inline Error about_path(std::string_view path, const Error& error) {
  return about(fmt::format("pfs:{}", path), error);
}

/// This user's, and now.
[[nodiscard]] Attributes fresh_attributes(std::uint32_t mode);
Result<protocol::Edit> link_edit(std::string_view path, std::string_view target, const Attributes& attributes,
                                 IfTaken if_taken);

}  // namespace pfs::client

struct pfs::Client::State : client::Connection {
  using Connection::Connection;
};
