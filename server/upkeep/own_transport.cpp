#include "own_transport.hpp"

namespace pfs::server {

OwnTransport::Hub::Hub(Service& service, bmi::Options network, rpc::Environment environment)
    : service_(service), network_(std::move(network)), environment_(std::move(environment)) {
  network_.listen.clear();
  network_.reachable_at.clear();
  network_.spin = {};
  network_.log = nullptr;  // The server's own context has said all that there is to say of the ports.
}

void OwnTransport::Hub::interrupt() {
  const std::scoped_lock lock(mutex_);
  is_interrupted_ = true;
  for (rpc::Transport* const remote : remotes_) remote->interrupt();
}

OwnTransport::~OwnTransport() {
  const std::scoped_lock lock(hub_.mutex_);
  std::erase(hub_.remotes_, remote_.get());
}

Result<rpc::Transport*> OwnTransport::remote() {
  const std::scoped_lock lock(hub_.mutex_);
  if (hub_.is_interrupted_) return Error{Errc::cancelled, "interrupted"};
  if (remote_) return remote_.get();
  auto opened = hub_.environment_.open_transport(hub_.network_);
  TRY(opened);
  hub_.remotes_.push_back(opened->get());
  remote_ = *std::move(opened);
  return remote_.get();
}

Result<std::size_t> OwnTransport::serve(rpc::Call& call) {
  const auto request = protocol::decode_request(call.message);
  TRY(request);
  Exchange exchange{ConnectionId::local, request->header, request->attached, call.room};
  // A body that came in two parts is put together as a network loop would.
  auto joined = call.pulled.empty() ? protocol::Pool::Lease() : pool_.take();
  TRY(joined);
  if (*joined) {
    const Bytes body = place_body(*request, joined->padded());
    std::ranges::copy(call.pulled, body.subspan(request->attached.size()).begin());
    exchange.body = body;
  }
  // A caller gives only as much room as the reply needs, and a read may need more on the way.
  const bool lacks_room = call.op == protocol::Op::read && call.room.size() < protocol::buffer_bytes;
  auto scratch = lacks_room ? pool_.take() : protocol::Pool::Lease();
  TRY(scratch);
  if (lacks_room) exchange.room = scratch->bytes();
  for (rpc::Backoff backoff(hub_.runtime(), hub_.network_.timeout);;) {
    if (hub_.is_interrupted_) return Error{Errc::cancelled, "interrupted"};
    hub_.service_.serve(std::array{&exchange});
    if (!exchange.failure || exchange.failure->code != Errc::busy || !backoff.pause()) break;
  }
  if (exchange.reply_bytes > call.room.size()) return Error{Errc::protocol, "its reply is too long"};
  if (lacks_room) std::ranges::copy(exchange.room.first(exchange.reply_bytes), call.room.begin());
  return exchange.reply_bytes;
}

void OwnTransport::send(rpc::CallPtr call) {
  if (call->route->name == hub_.service_.name()) return call->settle(serve(*call));
  const auto transport = remote();
  if (!transport) return call->settle(transport.error());
  (*transport)->send(std::move(call));
}

}  // namespace pfs::server
