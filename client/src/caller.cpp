#include "caller.hpp"

namespace pfs::client {

Caller::Caller(rpc::Runtime& runtime, std::unique_ptr<rpc::Transport> transport, Need usual_need)
    : runtime_(runtime),
      usual_need_(usual_need),
      session_(protocol::SessionId{runtime.random() | 1U}),
      transport_(std::move(transport)) {}

Error Caller::blame(const rpc::Route& server, const Error& error) {
  if (error.code == Errc::cancelled) return error;
  return about("server " + (server.name.empty() ? server.addresses.front() : server.name), error);
}

CallPtr Caller::make_call(const Server& server, protocol::Op op, const CallOptions& options) {
  auto call = std::make_shared<rpc::Call>();
  call->route = server.route;
  call->op = op;
  call->need = options.need == Need::awaited ? usual_need_ : options.need;
  call->serial = options.serial != protocol::Serial::none ? options.serial : take_serial();
  call->listener = options.listener;
  call->thread = options.thread;
  return call;
}

CallPtr Caller::failed_call(const Server& server, const Error& error) {
  auto call = std::make_shared<rpc::Call>();
  call->route = server.route;
  call->settle(error);
  return call;
}

CallPtr Caller::start(const Server& server, protocol::Op op, protocol::Pool::Lease buffer, std::size_t body_bytes,
                      const CallOptions& options) {
  CallPtr call = make_call(server, op, options);
  const protocol::Body body = protocol::split_body(op, buffer.bytes().first(body_bytes));
  call->body_buffer = std::make_shared<protocol::Pool::Lease>(std::move(buffer));
  return launch(std::move(call), server, body, options);
}

CallPtr Caller::start_write(const Server& server, const protocol::Write& request, rpc::SharedBuffer buffer,
                            const CallOptions& options) {
  if (protocol::size_of(request) <= protocol::max_attached_bytes) return start(server, request, options);
  std::array<std::byte, protocol::Write::slots_offset> head{};
  protocol::encode(request, head);  // It leaves out the slots, for which there is no room.
  CallPtr call = make_call(server, request.op, options);
  call->body_buffer = std::move(buffer);
  return launch(std::move(call), server, {head, request.slots.bytes}, options);
}

CallPtr Caller::start(const Server& server, protocol::Op op, ConstBytes body, const CallOptions& options) {
  if (body.size() <= protocol::max_attached_bytes)
    return launch(make_call(server, op, options), server, {body, {}}, options);
  auto buffer = pool_.take();
  if (!buffer) return failed_call(server, buffer.error());
  std::ranges::copy(body, buffer->bytes().begin());
  return start(server, op, *std::move(buffer), body.size(), options);
}

CallPtr Caller::launch(CallPtr call, const Server& server, const protocol::Body& body, const CallOptions& options) {
  call->message = protocol::encode_request(
      {call->op, {session_, call->serial}, file_system_, server.name(), server.folder, options.is_repeat}, body);
  call->pulled = body.pulled;
  const std::size_t room = options.reply_bytes > 0 ? std::max(protocol::reply_header_bytes + options.reply_bytes,
                                                              protocol::small_reply_bytes)
                                                   : protocol::reply_room(call->op);
  if (room <= protocol::buffer_bytes / 2) {
    call->small_room.resize(room);
    call->room = call->small_room;
  } else if (auto buffer = pool_.take()) {
    call->reply_buffer = *std::move(buffer);
    call->room = call->reply_buffer.bytes();
  } else {
    call->settle(buffer.error());
    return call;
  }
  transport_->send(call);
  return call;
}

}  // namespace pfs::client
