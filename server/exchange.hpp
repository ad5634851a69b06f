// One request in a server, and the room for its reply.
#pragma once

#include <functional>
#include <protocol/envelope.hpp>
#include <server/connection_id.hpp>

namespace pfs::server {

using bmi::Bytes;
using bmi::ConstBytes;

struct Exchange {
  ConnectionId connection{};
  protocol::Header header;
  ConstBytes body;
  /// For the reply: reply_room(op) or more. It may hold the body too. A read with room to spare may move its start.
  Bytes room;
  std::vector<ConnectionId> linked;  ///< For a draft that is to be resumed: the connections that have a link, sorted.
  std::size_t reply_bytes = 0;
  std::optional<Error> failure;       ///< What the reply says, if it is a failure.
  protocol::Status::Reply traffic{};  ///< For a status request: the network's part of the reply.
  /// For a write. It lets the next request for the same object start, before this one has ended. May be empty.
  std::function<void()> leave_strand{};

  void refuse(const Error& error) {
    failure = error;
    reply_bytes = protocol::encode_failure(error, room);
  }

  /// Replaces any earlier answer.
  template <class Message>
  void answer(const Result<typename Message::Reply>& reply) {
    failure = reply ? std::nullopt : std::optional(reply.error());
    reply_bytes = protocol::encode_reply<Message>(reply, room);
  }

  template <class Message>
  void answer(const Result<void>& done) {
    answer<Message>(done ? Result<protocol::Empty>(protocol::Empty{}) : done.error());
  }
};

[[nodiscard]] inline Error malformed() { return {Errc::protocol, "the request is malformed"}; }

/// Calls `use` with the message of `exchange`, or refuses one that is malformed. False if it is none of `Messages`.
template <class... Messages, class Use>
bool with_message(Exchange& exchange, const Use& use) {
  const auto try_one = [&]<class Message>(std::type_identity<Message>) {
    if (exchange.header.op != Message::op) return false;
    auto request = protocol::decode_message<Message>(exchange.body);
    if (request) {
      use(*std::move(request));
    } else {
      exchange.refuse(malformed());
    }
    return true;
  };
  return (try_one(std::type_identity<Messages>()) || ...);
}

}  // namespace pfs::server
