#include "ib/link/reception.hpp"

#include <base/fail.hpp>
#include <base/user_files.hpp>

#include "ib/connect/cm_connection.hpp"
#include "ib/connect/direct_connection.hpp"
#include "ib/connect/listeners.hpp"

namespace bmi::ib {
namespace {

ConstBytes bytes_of(const Hello& hello) { return std::as_bytes(std::span(&hello, 1)); }

}  // namespace

// ---- From the network ----

void Reception::on_request(const CmEvent& request, method::Acceptor& acceptor) {
  const auto taken = take_ip(Owned<rdma_cm_id>(request.id), request.private_data, acceptor);
  if (!taken) log_rejection(taken.error());
}

void Reception::on_request(const std::shared_ptr<DirectPort>& direct, const DirectPort::Request& request,
                           method::Acceptor& acceptor) {
  // The port may have gained or lost an IP address since the dialler heard of it.
  DirectAddress dialled = direct->address();
  dialled.has_ip = request.datagram.has(Datagram::dialled_has_ip);
  const auto taken = take_direct(direct, request, dialled, acceptor);
  if (!taken) log_rejection(taken.error());
}

// ---- From a group's listener ----

void Reception::adopt(method::Incoming& incoming, method::Acceptor& acceptor) {
  auto* const by_ip = dynamic_cast<CmIncoming*>(&incoming);
  const auto taken =
      by_ip != nullptr ? adopt_ip(*by_ip, acceptor) : adopt_direct(static_cast<DirectIncoming&>(incoming), acceptor);
  if (!taken) log_rejection(taken.error());
}

Result<void> Reception::adopt_ip(CmIncoming& incoming, method::Acceptor& acceptor) {
  auto id = incoming.move_to(sources_.channel);
  TRY(id);
  return take_ip(std::move(*id), bytes_of(incoming.offer()), acceptor);
}

Result<void> Reception::adopt_direct(const DirectIncoming& incoming, method::Acceptor& acceptor) {
  if (!incoming.waiting->is_wanted(Clock::now())) return Error{Errc::system, "its dialler has given up"};
  const Port* const port = sources_.ports.find(incoming.device, incoming.port);
  if (port == nullptr || !port->fabric_address) return Error{Errc::system, "the port has gone"};
  const auto direct = sources_.direct.get(*port, incoming.dialled.partition);
  if (!direct) {
    incoming.waiting->refuse();
    return direct.error();
  }
  // A dialler that misses our answer asks the listener again, which hands that request on too.
  const bool is_repeated = (*direct)->answer_again(incoming.request);
  if (is_repeated) return {};
  return take_direct(*direct, incoming.request, incoming.dialled, acceptor);
}

// ---- From either ----

Result<void> Reception::take_ip(Owned<rdma_cm_id> id, ConstBytes hello, method::Acceptor& acceptor) {
  const auto local = base::SocketAddress::from(rdma_get_local_addr(id.get()));
  const auto remote = base::SocketAddress::from(rdma_get_peer_addr(id.get()));
  const std::span<const Port> ports = sources_.ports.all();
  const auto port = std::ranges::find_if(
      ports, [&](const Port& candidate) { return is_bound_to(*id, candidate.device, candidate.number); });
  const base::InterfaceAddress* own = nullptr;
  if (local && remote && port != ports.end()) own = port->find(*local);
  if (own == nullptr) {
    reject(id.get(), Refusal::wrong_port);
    return Error{Errc::unreachable, "it came in on a port that does not have the address dialled; see arp_ignore"};
  }
  method::LinkInfo info{.local = to_address(*local),
                        .remote = to_address(*remote),
                        .introduction_only = !sources_.ports.selector().selects(*port, *own)};
  const auto offer = check(hello, info, acceptor);
  if (!offer) {
    reject(id.get(), offer.error().refusal);
    return offer.error().why;
  }

  if (dispatcher_ != nullptr) {
    auto incoming = CmIncoming::make(std::move(id), offer->hello);
    TRY(incoming);
    dispatcher_->dispatch(offer->hello.dialler_id(), std::move(*incoming));
    return {};
  }

  auto adapter = sources_.ports.adapter_for(*port);
  if (!adapter) {
    reject(id.get(), Refusal::resources);
    return adapter.error();
  }
  const CmConnection::Ends ends{port->number, *local, *remote};
  auto connection = std::make_unique<CmConnection>(std::move(id), (*adapter)->device(), ends, sources_.wakeup);
  return admit({*port, std::move(*adapter), std::move(connection), std::move(info)}, *offer, acceptor);
}

Result<void> Reception::take_direct(const std::shared_ptr<DirectPort>& direct, const DirectPort::Request& request,
                                    const DirectAddress& dialled, method::Acceptor& acceptor) {
  const Port* const port = sources_.ports.find(direct->device().id(), direct->number());
  if (port == nullptr) return Error{Errc::system, "the port has gone"};
  const DirectAddress remote{request.from.gid, request.from.lid, request.from.queue_pair, dialled.partition};
  method::LinkInfo info{.local = dialled.to_address(), .remote = remote.to_address()};
  const auto offer = check(bytes_of(request.datagram.hello), info, acceptor);
  if (!offer) {
    direct->refuse(request.from, request.datagram.id(), offer.error().refusal);
    return offer.error().why;
  }

  if (dispatcher_ != nullptr) {
    auto incoming = std::make_unique<DirectIncoming>();
    incoming->device = port->device;
    incoming->port = port->number;
    incoming->dialled = dialled;
    incoming->request = request;
    incoming->waiting = direct->let_wait(request);
    dispatcher_->dispatch(offer->hello.dialler_id(), std::move(incoming));
    return {};
  }

  auto adapter = sources_.ports.adapter_for(*port);
  if (!adapter) {
    direct->refuse(request.from, request.datagram.id(), Refusal::resources);
    return adapter.error();
  }
  auto connection = std::make_unique<DirectConnection>(direct, request);
  return admit({*port, std::move(*adapter), std::move(connection), std::move(info)}, *offer, acceptor);
}

// A connected peer can try RDMA keys, so this comes before it has a queue pair, or a place in a group.
Result<Reception::Offer, Reception::Objection> Reception::check(ConstBytes hello, const method::LinkInfo& info,
                                                                const method::Acceptor& acceptor) const {
  const auto offer = parse_hello(hello);
  if (!offer) return Objection{Refusal::version, offer.error()};
  const method::Passwords passwords = acceptor.passwords(info.local);
  const auto known = check_password(*offer, passwords.dialler);
  if (!known) {
    return Objection{Refusal::secret, base::fail(known.error().code, "{}: {}; {}", info.remote.host,
                                                 known.error().message, base::secret_advice(options_.secret_file))};
  }
  return Offer{*offer, passwords};
}

Result<void> Reception::admit(LinkFactory::Draft draft, const Offer& offer, method::Acceptor& acceptor) {
  auto link = factory_.make_link(std::move(draft), Role::listener, offer.passwords);
  TRY(link->accept(offer.hello));
  IbLink& accepted = *link;
  method::LinkEvents& events = acceptor.accept(std::move(link));
  accepted.set_events(events);
  return {};
}

void Reception::log_rejection(const Error& why) {
  if (!options_.log) return;
  // A dialler that has given up meanwhile is no news, and nor is one that keeps being refused.
  const auto now = Clock::now();
  const bool warn = why.code != Errc::system && why.code != Errc::protocol && now >= next_warning_at_;
  if (warn) next_warning_at_ = now + std::chrono::seconds(10);
  options_.log(warn ? LogLevel::warning : LogLevel::debug, "turned away an ib connection: " + why.message);
}

}  // namespace bmi::ib
