#include "service.hpp"

#include <protocol/config.hpp>
#include <protocol/rules.hpp>

namespace pfs::server {

using protocol::FileSystemId;
using protocol::Op;
using protocol::Scope;

std::optional<protocol::ObjectId> strand_of(const Exchange& exchange) {
  protocol::ObjectId object;  // Both requests start with it.
  const bool is_ordered = exchange.header.op == Op::write || exchange.header.op == Op::seal;
  return is_ordered && protocol::Decoder(exchange.body).get(object) ? std::optional(object) : std::nullopt;
}

Bytes place_body(const protocol::Request& request, Bytes buffer) {
  std::size_t start = 0;
  if (request.header.op == Op::write) {
    const std::uint64_t block =
        protocol::decode_message<protocol::Write>(request.attached).value_or(protocol::Write{}).first_block;
    start = (block * protocol::slot_bytes - protocol::Write::slots_offset) % direct_page_bytes;
  }
  const Bytes body = buffer.subspan(start, request.header.body_bytes);
  std::ranges::copy(request.attached, body.begin());
  return body;
}

// ---- Starting ----

Service::Service(const Config& config, const ServerConfig& self, Backing backing, rpc::Runtime& runtime)
    : config_(config),
      self_(self),
      host_(self.host.empty() ? protocol::short_host_name().substr(0, protocol::max_server_name_bytes) : self.host),
      contacts_{self.name, config.strip_bytes, {}, config.store},
      runtime_(runtime),
      backing_(std::move(backing)),
      folder_(*backing_.disk, self.data, runtime),
      history_(*backing_.disk),
      objects_(*backing_.disk, runtime.random()),
      health_(*backing_.disk, runtime) {
  for (const ServerConfig& server : config.servers) contacts_.servers.push_back({server.name, server.address});
}

Result<std::unique_ptr<Service>> Service::open(const Config& config, const ServerConfig& self, Backing backing,
                                               Replace replace, rpc::Runtime& runtime) {
  auto service = std::make_unique<Service>(config, self, std::move(backing), runtime);
  TRY(service->folder_.claim(self.name, replace, service->backing_.unwritten_identity));
  TRY(service->history_.start());
  TRY(service->custody_.start());
  TRY(service->objects_.start());
  return service;
}

// ---- Serving ----

Result<void> Service::admit(const Exchange& exchange) {
  const protocol::Header& header = exchange.header;
  TRY(check_body(header, exchange.body));
  if (!header.server.empty() && header.server != name()) {
    return fail(Errc::wrong_server, "the server at that address is {}; check the names and addresses in pfs.toml",
                name());
  }
  const Scope scope = protocol::operation(header.op).scope;
  if (scope == Scope::server) return {};
  TRY(folder_.admit(header.file_system));
  if (scope == Scope::folder) return folder_.check(header.folder);
  return {};
}

void Service::serve_alone(Exchange& exchange) {
  with_message<protocol::Hello, protocol::Status, protocol::Contacts, protocol::Join, protocol::Space, protocol::Survey,
               protocol::Witness, protocol::Write, protocol::Seal, protocol::Read, protocol::Digest, protocol::Complain,
               protocol::Discard, protocol::Objects, protocol::Verify, protocol::MoveNamespace>(
      exchange, [&]<class Message>(const Message& request) { exchange.answer<Message>(handle(exchange, request)); });
}

void Service::serve(std::span<Exchange* const> exchanges) {
  std::vector<Exchange*> for_keeper;
  for (Exchange* const exchange : exchanges) {
    if (const auto admitted = admit(*exchange); !admitted) {
      exchange->refuse(admitted.error());
    } else if (protocol::operation(exchange->header.op).scope >= Scope::keeper &&
               exchange->header.op != Op::move_namespace) {
      for_keeper.push_back(exchange);
    } else {
      serve_alone(*exchange);
    }
  }
  if (for_keeper.empty()) return;
  if (const std::shared_ptr<Keeper> current = keeper()) return current->serve(for_keeper);
  for (Exchange* const exchange : for_keeper) exchange->refuse(custody_.refusal());
}

// ---- The server itself ----

Result<protocol::Hello::Reply> Service::handle(Exchange& /*exchange*/, const protocol::Hello& /*request*/) const {
  return custody_.describe();
}

Result<protocol::MoveNamespace::Reply> Service::handle(Exchange& /*exchange*/, const protocol::MoveNamespace& request) {
  return custody_.move(request);
}

Result<protocol::Status::Reply> Service::handle(Exchange& exchange, const protocol::Status& /*request*/) const {
  protocol::Status::Reply reply = exchange.traffic;
  const std::shared_ptr<Keeper> current = keeper();
  reply.bad_checksums = bad_checksums_ + (current ? current->bad_checksums() : 0);
  return reply;
}

Result<protocol::Contacts::Reply> Service::handle(Exchange& /*exchange*/, const protocol::Contacts& /*request*/) {
  return contacts_;
}

Result<protocol::Space::Reply> Service::handle(Exchange& /*exchange*/, const protocol::Space& /*request*/) const {
  return backing_.disk->space();
}

Result<protocol::Hello::Reply> Service::handle(Exchange& exchange, const protocol::Join& request) {
  const FileSystemId file_system = exchange.header.file_system;
  if (file_system != FileSystemId::none) {
    TRY(folder_.bind(file_system, false));
    TRY(folder_.renew(request));
  } else if (folder_.identity().file_system == FileSystemId::none) {
    TRY(custody_.create(request.owner));
  }
  return custody_.describe();
}

Result<protocol::Survey::Reply> Service::handle(Exchange& exchange, const protocol::Survey& request) {
  const Identity identity = folder_.identity();
  const bool is_meant =
      identity.file_system != FileSystemId::none && protocol::continues(identity.folder, exchange.header.folder);
  // A disk that is too full for this must still be emptied.
  if (is_meant) (void)health_.note(history_.advance(request.reached, request.confirmed));
  custody_.note_survey(request);
  if (request.has_compaction) compactor_has_work.set();
  if (request.has_tasks) copier_has_work.set();
  was_surveyed.set();
  objects_.remove_a_stray();
  const auto space = backing_.disk->space();
  TRY(space);
  return protocol::Survey::Reply{
      custody_.describe(), *space, history_.positions(), objects_.permit(), health_.trouble(),
      self_.address,       host_,  client_transfers_};
}

Result<void> Service::handle(Exchange& /*exchange*/, const protocol::Witness& request) {
  return history_.note(request.reached);
}

// ---- Objects ----

void Service::note_damage(const Error& error) {
  ++bad_checksums_;
  const rpc::Instant now = runtime_.now();
  if (!config_.network.log || now < next_damage_log_.load()) return;
  next_damage_log_ = now + std::chrono::seconds(1);
  config_.network.log(bmi::LogLevel::warning, error.message);
}

Result<void> Service::handle(Exchange& exchange, const protocol::Write& request) {
  if (exchange.connection != ConnectionId::local) ++client_transfers_;
  auto written = health_.note(objects_.write(exchange.connection, request, exchange.leave_strand));
  if (!written && written.error().code == Errc::damaged) ++bad_checksums_;
  return written;
}

Result<void> Service::handle(Exchange& /*exchange*/, const protocol::Seal& request) {
  return health_.note(objects_.seal(request));
}

Result<protocol::Read::Reply> Service::handle(Exchange& exchange, const protocol::Read& request) {
  if (!request.is_repair) ++client_transfers_;
  constexpr std::size_t head_bytes = protocol::reply_header_bytes + protocol::Read::Reply::slots_offset;
  const Bytes room = exchange.room.subspan(head_bytes);
  auto reply = objects_.read(request.range, room);
  // The reply is built around the slots, wherever they have landed.
  if (reply) exchange.room = exchange.room.subspan(static_cast<std::size_t>(reply->slots.bytes.data() - room.data()));
  return reply;
}

Result<protocol::Hash> Service::handle(Exchange& /*exchange*/, const protocol::Digest& request) {
  return objects_.hash(request.range);
}

// A missing object is no news of this disk: the keeper asks about each that a replaced folder had.
Result<void> Service::handle(Exchange& /*exchange*/, const protocol::Verify& request) {
  auto checked = objects_.verify(request.range);
  if (!checked && checked.error().code == Errc::damaged && !request.is_doubtful) {
    note_damage(about("a check has found damage", checked.error()));
  }
  return checked;
}

Result<void> Service::handle(Exchange& /*exchange*/, const protocol::Complain& request) {
  const auto checked = objects_.verify(request.range);
  if (!checked && checked.error().code == Errc::protocol) return checked.error();
  note_damage(checked ? fail(Errc::damaged, "a reader got wrong bytes of object {}, which is right on the disk",
                             to_string(request.range.object))
                      : about("a reader has found damage", checked.error()));
  return {};
}

Result<protocol::Discard::Reply> Service::handle(Exchange& /*exchange*/, const protocol::Discard& request) {
  if (request.objects.size() > protocol::Discard::max_objects || request.decided.epoch == protocol::Epoch::none)
    return malformed();
  TRY(history_.allow_removal(request.decided));
  protocol::Discard::Reply reply;
  TRY(health_.note(objects_.discard(request.objects, reply)));
  const auto space = backing_.disk->space();
  TRY(space);
  reply.space = *space;
  return reply;
}

Result<protocol::Objects::Reply> Service::handle(Exchange& /*exchange*/, const protocol::Objects& request) {
  return objects_.list(request.cursor);
}

}  // namespace pfs::server
