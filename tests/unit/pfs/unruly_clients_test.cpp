// A server among clients that stall, die or talk nonsense.
#include <netinet/in.h>
#include <sys/socket.h>

#include <support/process.hpp>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;
using namespace pfs::protocol;

namespace {

struct OneServer {
  static std::vector<pfs::server::Backing> only(ModelDisk& disk) {
    std::vector<pfs::server::Backing> backings;
    backings.push_back(disk.backing());
    return backings;
  }

  std::vector<std::byte> request(Op op, ConstBytes body) {
    return encode_request({op, {}, FileSystemId{must(client.file_system_id())}}, split_body(op, body));
  }

  /// Opens a context that sends `message` `count` times. It sends no body, and takes no large reply.
  bmi::PeerId add_staller(std::size_t count, ConstBytes message) {
    bmi::Context& context = stallers.emplace_back(must(bmi::Context::open(servers.config.network)));
    const bmi::PeerId peer = must(context.lookup(address));
    for (std::size_t tag = 0; tag < count; ++tag) must(context.post_unexpected(peer, bmi::Tag{tag}, message));
    return peer;
  }

  void await_stallers() {
    wait_until("the requests to arrive", [&] {
      (void)queued();
      return std::ranges::all_of(stallers, [](bmi::Context& one) { return one.pending().empty(); });
    });
  }

  /// Lets the stallers send, and returns how many requests the server then holds.
  std::uint64_t queued() {
    std::array<bmi::Completion, 64> ignored;
    for (bmi::Context& context : stallers) (void)context.test(ignored);
    return must(client.statistics().front()).queued;
  }

  void check_a_copy() {
    const std::string data = seeded_text(3 << 20, 1);
    must(put(client, "/f", data));
    CHECK((must(get(client, "/f")) == data));
  }

  ModelDisk disk;
  Servers servers{only(disk)};
  std::string address = servers.config.servers.front().address;
  pfs::Client client = servers.client();
  std::vector<std::byte> write_request = request(Op::write, std::vector<std::byte>(100000));
  std::vector<bmi::Context> stallers;
};

std::vector<std::byte> receive_reply(bmi::Context& context, bmi::PeerId peer, std::uint64_t tag) {
  std::vector<std::byte> reply(buffer_bytes);
  const bmi::OpId heard = must(context.post_receive(peer, bmi::Tag{tag}, reply));
  std::array<bmi::Completion, 1> done;
  wait_until("the reply",
             [&] { return context.wait(done, std::chrono::milliseconds(10)) == 1 && done[0].op == heard; });
  REQUIRE_FALSE(done[0].error);
  reply.resize(done[0].size);
  return reply;
}

/// Ends each connection that this process has made to `address`, with no goodbye, as its death would.
void cut_connections_to(const std::string& address) {
  const std::uint16_t port = must(bmi::parse_addresses(address)).front().port.value();
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int socket = std::stoi(entry.path().filename());
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    if (getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) != 0) continue;
    if (peer.sin_family == AF_INET && ntohs(peer.sin_port) == port) shutdown(socket, SHUT_RDWR);
  }
}

}  // namespace

TEST_CASE_METHOD(OneServer, "a client that takes no replies, or never sends its data, holds up no other") {
  const std::size_t count = GENERATE(200U, 1000U);
  add_staller(count, write_request);
  wait_until("the requests to arrive",
             [&] { return queued() >= 192 || (count > 200 && stallers.front().pending().empty()); });
  check_a_copy();
}

TEST_CASE_METHOD(OneServer, "clients that died holding every buffer give them up before they are declared lost") {
  constexpr std::size_t clients = 48;
  constexpr std::size_t requests_each = 16;
  for (std::size_t made = 0; made < clients; ++made) add_staller(requests_each, write_request);
  await_stallers();
  cut_connections_to(address);
  check_a_copy();
  CHECK(must(client.statistics().front()).clients == clients + 1);
}

TEST_CASE_METHOD(OneServer, "stopped clients give up their buffers, and are told to ask again") {
  constexpr std::size_t clients = 48;
  constexpr std::size_t requests_each = 8;
  for (const char* name : {"/a", "/b", "/c"}) must(put(client, name, seeded_text(30000, 2)));
  const auto listing = request(Op::list, encode(List{.with_contents = true}));
  const auto batch = request(Op::change, std::vector<std::byte>(100000));
  const std::array<ConstBytes, 3> kinds{write_request, listing, batch};
  std::array<bmi::PeerId, clients> peers{};
  for (std::size_t index = 0; index < clients; ++index) {
    peers.at(index) = add_staller(requests_each, kinds.at(index % kinds.size()));
    if (index < kinds.size()) await_stallers();
  }
  await_stallers();
  check_a_copy();
  // The first of each kind fell silent before the others, so it is among those that lose their buffers.
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    bmi::Context& context = stallers.at(index);
    const bmi::PeerId peer = peers.at(index);
    for (std::size_t tag = 0; tag < requests_each; ++tag) {
      wait_until("a refusal", [&] {
        (void)queued();
        return context.probe(peer, bmi::Tag{tag}).value_or(buffer_bytes) <= reply_room(Op::hello);
      });
      const auto failure = failure_in(receive_reply(context, peer, tag));
      REQUIRE(failure);
      CHECK(failure->code == pfs::Errc::again);
      CHECK_THAT(failure->message, Catch::Contains("silent"));
    }
  }
}

TEST_CASE_METHOD(OneServer, "a look passes the same client's stalled writes") {
  constexpr std::size_t writes = 32;
  must(client.make_directory("/d"));
  const bmi::PeerId peer = add_staller(writes, write_request);
  bmi::Context& context = stallers.front();
  const auto look = request(Op::look, encode(Look{{"/d"}}));
  must(context.post_unexpected(peer, bmi::Tag{writes}, look));
  const auto reply = receive_reply(context, peer, writes);
  CHECK(must(decode_reply<Look>(reply)).found.at(0).node.kind == pfs::Kind::directory);
  for (std::size_t tag = 0; tag < writes; ++tag) CHECK_FALSE(context.probe(peer, bmi::Tag{tag}));
}

TEST_CASE_METHOD(OneServer, "a message that is no request is answered with an error") {
  bmi::Context context = must(bmi::Context::open(servers.config.network));
  const bmi::PeerId peer = must(context.lookup(address));
  write_request.back() ^= std::byte{1};
  must(context.post_unexpected(peer, bmi::Tag{1}, write_request));
  CHECK_THAT(error_of(decode_reply<Write>(receive_reply(context, peer, 1))).message, Catch::Contains("damaged"));
  check_a_copy();
}
