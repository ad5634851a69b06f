// The file system: its configuration, requests into a real data folder, and replies.
#include <protocol/config.hpp>
#include <server/service.hpp>

#include "fuzz/fuzz.hpp"
#include "support/must.hpp"
#include "support/process.hpp"

namespace fuzz {
namespace {

namespace protocol = pfs::protocol;
using protocol::Op;

/// Calls `visit` with an empty message of the type that `op` names.
template <class Visit>
void with_message(Op op, Visit visit) {
  using namespace protocol;
  const auto one_of = [&](const auto&... message) { ((message.op == op ? visit(message) : void()), ...); };
  one_of(Hello{}, Status{}, Roster{}, Join{}, Space{}, Write{}, Seal{}, Read{}, Discard{}, Objects{}, Witness{}, Look{},
         List{}, Begin{}, Change{}, Classify{}, Abort{}, Members{}, Enrol{}, Confirm{}, Audit{});
}

Op any_op(Input& input) { return static_cast<Op>(1 + input.below(static_cast<std::size_t>(protocol::last_op))); }

Bytes reply_memory() {
  static std::vector<std::byte> memory(protocol::buffer_bytes);
  return memory;
}

}  // namespace

void config(Input input) {
  const auto parsed = protocol::parse_config(as_text(input.rest()), "/etc/pfs/pfs.toml", "node1");
  if (!parsed) return require(parsed.error().message.find("pfs.toml") != std::string::npos);
  for (const pfs::ServerConfig& server : parsed->servers) require(!server.name.empty() && !server.address.empty());
}

void replies(Input input) {
  const Op op = any_op(input);
  const ConstBytes body = input.rest();
  const Bytes room = reply_memory();
  std::ranges::copy(body, room.begin() + protocol::reply_header_bytes);
  // Sealed with a true checksum, and copied so that the sanitizer knows where it ends.
  const Bytes sealed = room.first(protocol::close_reply(op, body.size(), room));
  const std::vector message(sealed.begin(), sealed.end());
  with_message(op, [&]<class Message>(const Message& /*type*/) {
    (void)protocol::decode_reply<Message>(body);
    (void)protocol::decode_reply<Message>(message);
  });
}

void requests(Input input) {
  const test::Folder folder;
  const pfs::Config settings{.sync = false, .servers = {{"s", "tcp://127.0.0.1:1", folder / "data"}}};
  const auto service = test::must(pfs::server::Service::open(
      settings, settings.servers.front(), test::must(pfs::server::open_backing(settings, settings.servers.front()))));
  protocol::Hello::Reply identity;
  const auto serve = [&](Op op, std::uint8_t who, ConstBytes body) {
    const auto message = protocol::encode_request(
        {.op = op, .id = {1, who}, .file_system = identity.file_system, .folder = identity.folder}, body);
    const std::vector own_body(body.begin(), body.end());
    pfs::server::Exchange exchange{.session = pfs::server::SessionId{1U + who % 2U},
                                   .header = test::must(protocol::decode_request(message)).header,
                                   .body = own_body,
                                   .room = reply_memory().last(protocol::reply_room(op))};
    service->serve(std::array{&exchange});
    return ConstBytes(exchange.room.first(exchange.reply_bytes));
  };
  identity = test::must(protocol::decode_reply<protocol::Join>(serve(Op::join, 0, protocol::encode(protocol::Join{}))));

  while (!input.empty()) {
    const Op op = any_op(input);
    const std::uint8_t who = input.byte();
    const ConstBytes body = input.chunk();
    (void)protocol::decode_request(body);
    const ConstBytes reply = serve(op, who, body);
    // Whatever was asked, the answer is one that a client accepts.
    with_message(op, [&]<class Message>(const Message& /*type*/) {
      require(protocol::failure_in(reply) || protocol::decode_reply<Message>(reply));
    });
    if (who < 250) continue;
    for (const auto lane : {pfs::server::Lane::disk, pfs::server::Lane::names}) {
      service->end_session(lane, pfs::server::SessionId{1});
    }
  }
  require(std::ranges::distance(std::filesystem::directory_iterator(folder.path())) == 1);
}

}  // namespace fuzz
