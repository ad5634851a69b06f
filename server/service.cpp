#include "service.hpp"

namespace pfs::server {
namespace {

using protocol::FileSystemId;
using protocol::Op;

template <class Message>
Result<Message> parse_body(const Exchange& exchange) {
  auto request = protocol::decode<Message>(exchange.body);
  if (!request) return Error{Errc::protocol, "the request is malformed"};
  return *std::move(request);
}

template <class Message, class Handler>
void answer_with(Exchange& exchange, const Handler& handle) {
  const auto request = parse_body<Message>(exchange);
  if (!request) return exchange.refuse(request.error());
  const auto outcome = handle(*request);
  if (!outcome) return exchange.refuse(outcome.error());
  if constexpr (std::is_same_v<typename Message::Reply, protocol::Empty>) {
    exchange.reply_bytes = protocol::close_reply(Message::op, 0, exchange.room);
  } else {
    exchange.reply_bytes = protocol::encode_reply<Message>(outcome, exchange.room);
  }
}

template <class Message>
Result<NamespaceTask> task_of(const Exchange& exchange) {
  auto request = parse_body<Message>(exchange);
  TRY(request);
  NamespaceTask task{*std::move(request), exchange.header.id, exchange.session, exchange.absent, exchange.room};
  task.is_repeat = exchange.header.is_repeat;
  return task;
}

}  // namespace

Lane lane_of(Op op) {
  if (op <= Op::roster) return Lane::prompt;
  return op == Op::join || op >= Op::look ? Lane::names : Lane::disk;
}

std::optional<FileId> strand_of(const Exchange& exchange) {
  FileId file{};  // Both requests start with it.
  const bool ordered = protocol::brings_data(exchange.header.op);
  return ordered && protocol::Decoder(exchange.body).get(file) ? std::optional(file) : std::nullopt;
}

Service::Service(const Config& config, const ServerConfig& self, Backing backing)
    : roster_{self.name, config.strip_bytes},
      backing_(std::move(backing)),
      folder_(*backing_.disk, self.data),
      history_(*backing_.disk),
      objects_(*backing_.disk) {
  for (const ServerConfig& server : config.servers) roster_.servers.push_back({server.name, server.address});
}

Result<std::unique_ptr<Service>> Service::open(const Config& config, const ServerConfig& self, Backing backing,
                                               Replace replace) {
  auto service = std::make_unique<Service>(config, self, std::move(backing));
  TRY(service->folder_.claim(self.name, replace, service->backing_.unwritten_identity));
  const Identity identity = service->folder_.identity();
  TRY(service->history_.start());
  if (identity.keeps_namespace) {
    TRY(service->open_keeper(IfMissing::fail));
    if (service->keeper_->file_system() != identity.file_system) {
      return fail(Errc::wrong_server, "the namespace in {} is that of another file system than its identity names",
                  self.data);
    }
  }
  TRY(service->objects_.start());
  return service;
}

Result<void> Service::open_keeper(IfMissing if_missing) {
  if (backing_.unfit_for_namespace) return *backing_.unfit_for_namespace;
  auto store = backing_.open_store(if_missing);
  TRY(store);
  auto keeper = Keeper::open(*std::move(store), if_missing, folder_.identity(), history_);
  TRY(keeper);
  keeper_ = *std::move(keeper);
  return {};
}

Result<Identity> Service::join(FileSystemId file_system, const protocol::Join& request) {
  if (file_system != FileSystemId::none) {
    TRY(folder_.bind(file_system, false));
    TRY(folder_.renew(request));
  } else if (folder_.identity().file_system == FileSystemId::none) {
    if (!keeper_) TRY(open_keeper(IfMissing::create));
    TRY(backing_.disk->sync_directory("."));
    TRY(folder_.bind(keeper_->file_system(), true));
  }
  return folder_.identity();
}

Result<void> Service::admit(const Exchange& exchange) {
  const protocol::Header& header = exchange.header;
  TRY(check_body(header, exchange.body));
  if (!header.server.empty() && header.server != roster_.name) {
    return fail(Errc::wrong_server, "the server at that address is {}; check the names and addresses in pfs.toml",
                roster_.name);
  }
  if (header.op <= Op::space) return {};
  TRY(folder_.admit(header.file_system));
  if (!protocol::needs_folder(header.op)) return {};
  if (!folder_.serves(header.op, header.folder)) {
    return Error{Errc::wrong_server, "its data folder is not the one that the file system lists for it"};
  }
  return folder_.bind(header.file_system, false);
}

Result<void> Service::discard(const protocol::Discard& request) {
  if (request.files.size() > protocol::max_items || request.decided.epoch == protocol::Epoch::none) {
    return Error{Errc::protocol, "the request is malformed"};
  }
  for (const FileId file : request.files) TRY(objects_.discard_unsealed(file));
  TRY(history_.allow_removal(request.decided));
  for (const FileId file : request.files) TRY(objects_.discard_sealed(file));
  return {};
}

Result<protocol::Witness::Reply> Service::witness(const protocol::Witness& request) {
  TRY(history_.advance(request.reached, request.confirmed));
  return protocol::Witness::Reply{history_.positions()};
}

void Service::serve_alone(Exchange& exchange) {
  using namespace protocol;
  const FileSystemId file_system = exchange.header.file_system;
  switch (exchange.header.op) {
    case Op::hello: return answer_with<Hello>(exchange, [&](auto&) { return Result<Identity>(folder_.identity()); });
    case Op::status: return answer_with<Status>(exchange, [&](auto&) { return Result<Status::Reply>(status()); });
    case Op::roster: return answer_with<Roster>(exchange, [&](auto&) { return Result<Roster::Reply>(roster_); });
    case Op::join: return answer_with<Join>(exchange, [&](auto& request) { return join(file_system, request); });
    case Op::space: return answer_with<Space>(exchange, [&](auto&) { return backing_.disk->space(); });
    case Op::seal:
      return answer_with<Seal>(exchange, [&](const Seal& request) -> Result<void> {
        TRY(history_.note(request.begun));
        return objects_.seal(request);
      });
    case Op::write:
      return answer_with<Write>(exchange,
                                [&](const Write& request) { return objects_.write(exchange.session, request); });
    case Op::read:
      return answer_with<Read>(exchange, [&](const Read& request) -> Result<Read::Reply> {
        const auto slots = objects_.read(request, exchange.room.subspan(reply_header_bytes));
        TRY(slots);
        return Read::Reply{{*slots}};
      });
    case Op::discard: return answer_with<Discard>(exchange, [&](const Discard& request) { return discard(request); });
    case Op::witness: return answer_with<Witness>(exchange, [&](const Witness& request) { return witness(request); });
    default:
      return answer_with<protocol::Objects>(exchange, [&](auto& request) { return objects_.list(request.cursor); });
  }
}

Result<NamespaceTask> Service::task_for(Exchange& exchange) const {
  if (!folder_.identity().keeps_namespace) return Error{Errc::wrong_server, "it does not keep the namespace"};
  switch (exchange.header.op) {
    case Op::look: return task_of<protocol::Look>(exchange);
    case Op::list: return task_of<protocol::List>(exchange);
    case Op::begin: return task_of<protocol::Begin>(exchange);
    case Op::change: return task_of<protocol::Change>(exchange);
    case Op::classify: return task_of<protocol::Classify>(exchange);
    case Op::abort: return task_of<protocol::Abort>(exchange);
    case Op::members: return task_of<protocol::Members>(exchange);
    case Op::enrol: return task_of<protocol::Enrol>(exchange);
    case Op::confirm: return task_of<protocol::Confirm>(exchange);
    default: return task_of<protocol::Audit>(exchange);
  }
}

void Service::serve(std::span<Exchange* const> exchanges) {
  std::vector<NamespaceTask> tasks;
  std::vector<Exchange*> owners;
  for (Exchange* const exchange : exchanges) {
    if (const auto admitted = admit(*exchange); !admitted) {
      exchange->refuse(admitted.error());
    } else if (exchange->header.op < Op::look) {
      serve_alone(*exchange);
    } else if (auto task = task_for(*exchange); !task) {
      exchange->refuse(task.error());
    } else {
      tasks.push_back(*std::move(task));
      owners.push_back(exchange);
    }
  }
  if (tasks.empty()) return;
  keeper_->serve(tasks);
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    owners[index]->reply_bytes = tasks[index].reply_bytes;
    owners[index]->failure = std::move(tasks[index].failure);
  }
}

void Service::end_session(Lane lane, SessionId session) {
  if (lane == Lane::disk) objects_.end_session(session);
  if (lane == Lane::names && keeper_) keeper_->end_session(session);
}

}  // namespace pfs::server
