// Requests and replies as structures, for one session.
#pragma once

#include <atomic>
#include <rpc/transport.hpp>

#include "server_list.hpp"

namespace pfs::client {

using bmi::Bytes;
using bmi::ConstBytes;
using rpc::CallPtr;
using Need = rpc::Call::Need;

struct CallOptions {
  Need need = Need::awaited;
  protocol::Serial serial{};    ///< None: the next.
  std::size_t reply_bytes = 0;  ///< The longest body that a success can have. 0: as the operation's.
  std::shared_ptr<rpc::Signal> listener{};
  bool is_repeat = false;
  rpc::ThreadIndex thread{};
};

/// Safe from any thread.
class Caller {
 public:
  /// `usual_need` takes the place of Need::awaited.
  Caller(rpc::Runtime& runtime, std::unique_ptr<rpc::Transport> transport, Need usual_need = Need::awaited);

  [[nodiscard]] rpc::Runtime& runtime() const { return runtime_; }
  [[nodiscard]] rpc::Transport& transport() const { return *transport_; }
  protocol::Pool& pool() { return pool_; }
  [[nodiscard]] protocol::SessionId session() const { return session_; }
  protocol::Serial take_serial() { return protocol::Serial{++serials_}; }

  /// Each request from now on names it.
  void set_file_system(protocol::FileSystemId file_system) { file_system_ = file_system; }
  [[nodiscard]] protocol::FileSystemId file_system() const { return file_system_; }

  // A failure to start shows when the call is awaited.

  /// The slots lie in `buffer`.
  CallPtr start_write(const Server& server, const protocol::Write& request, rpc::SharedBuffer buffer,
                      const CallOptions& options);

  /// Copies `body`.
  CallPtr start(const Server& server, protocol::Op op, ConstBytes body, const CallOptions& options);

  template <class Message>
  CallPtr start(const Server& server, const Message& request, const CallOptions& options = {}) {
    const std::size_t bytes = protocol::size_of(request);
    if (bytes <= protocol::max_attached_bytes) {
      return launch(make_call(server, Message::op, options), server, {protocol::encode(request), {}}, options);
    }
    auto buffer = bytes <= protocol::buffer_bytes ? pool_.take() : Error{Errc::limit, "the request is too long"};
    if (!buffer) return failed_call(server, buffer.error());
    protocol::encode(request, buffer->bytes());
    return start(server, Message::op, *std::move(buffer), bytes, options);
  }

  /// The reply may point into `call`. An error names the server.
  template <class Message>
  Result<typename Message::Reply> await(const CallPtr& call) const {
    const auto message = call->wait(runtime_);
    auto reply = message ? protocol::decode_reply<Message>(*message) : message.error();
    if (!reply) return blame(*call->route, reply.error());
    return reply;
  }

  template <class Message>
  Result<typename Message::Reply> ask(const Server& server, const Message& request, const CallOptions& options = {}) {
    return await<Message>(start(server, request, options));
  }

  [[nodiscard]] static Error blame(const rpc::Route& server, const Error& error);

 private:
  CallPtr make_call(const Server& server, protocol::Op op, const CallOptions& options);
  static CallPtr failed_call(const Server& server, const Error& error);
  /// The body is at the front of `buffer`.
  CallPtr start(const Server& server, protocol::Op op, protocol::Pool::Lease buffer, std::size_t body_bytes,
                const CallOptions& options);
  CallPtr launch(CallPtr call, const Server& server, const protocol::Body& body, const CallOptions& options);

  rpc::Runtime& runtime_;
  Need usual_need_;
  protocol::SessionId session_;
  std::atomic<std::uint64_t> serials_ = 0;
  std::atomic<protocol::FileSystemId> file_system_{};
  protocol::Pool pool_;
  std::unique_ptr<rpc::Transport> transport_;  // Its calls borrow from the pool.
};

}  // namespace pfs::client
