// A server among clients that stall, die or talk nonsense.
#include <netinet/in.h>
#include <sys/socket.h>

#include <support/process.hpp>

#include "caller.hpp"
#include "servers.hpp"

using namespace test;
using namespace pfs::protocol;

namespace {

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

struct OneServer {
  static std::vector<pfs::server::Backing> only(ModelDisk& disk) {
    std::vector<pfs::server::Backing> backings;
    backings.push_back(disk.backing());
    return backings;
  }

  std::vector<std::byte> request(Op op, ConstBytes body, RequestId id = {}) {
    return encode_request({op, id, FileSystemId{must(client.file_system_id())}}, split_body(op, body));
  }

  /// Opens a context that sends `message` `count` times, and then stops: it gives no body, and takes no large reply.
  bmi::PeerId add_staller(std::size_t count, ConstBytes message) {
    bmi::Context& context = stallers.emplace_back(must(bmi::Context::open(servers.config.network)));
    const bmi::PeerId peer = must(context.lookup(address));
    constexpr std::uint64_t greeting_tag = 1 << 20;
    must(context.post_unexpected(peer, bmi::Tag{greeting_tag}, greeting));
    receive_reply(context, peer, greeting_tag);
    const Bytes own = messages.emplace_back(message.begin(), message.end());
    if (!must(decode_request(own)).header.is_attached())
      set_token(own, must(context.expose(peer, ConstBytes(large_body))).token);
    for (std::size_t tag = 0; tag < count; ++tag) must(context.post_unexpected(peer, bmi::Tag{tag}, own));
    context.flush();
    return peer;
  }

  pfs::Statistics statistics() { return must(client.statistics().front()); }

  /// Waits until the server has had so many requests since `before`, beside those by which this asks.
  void await_requests(std::uint64_t before, std::uint64_t count) {
    wait_until("the requests to arrive", [&] { return statistics().requests >= ++before + count; });
  }

  void check_a_copy() {
    const std::string data = seeded_text(3 << 20, 1);
    must(put(client, "/f", data));
    CHECK((must(get(client, "/f")) == data));
  }

  ModelDisk disk;
  Servers servers{only(disk), 1};  // Each thread has buffers of its own.
  std::string address = servers.config.servers.front().address;
  pfs::Client client = servers.client();
  std::vector<std::byte> greeting = request(Op::hello, {});
  std::vector<std::byte> large_body = std::vector<std::byte>(100000);
  std::vector<std::byte> write_request = request(Op::write, large_body);
  std::vector<std::vector<std::byte>> messages;
  std::vector<bmi::Context> stallers;
};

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
  const std::uint64_t before = statistics().requests;
  add_staller(count, write_request);
  await_requests(before, std::min<std::size_t>(count, 8 * max_open_requests));  // With more it is disconnected.
  check_a_copy();
}

TEST_CASE_METHOD(OneServer, "clients that died holding every buffer give them up before they are declared lost") {
  constexpr std::size_t clients = 48;
  constexpr std::size_t requests_each = 16;
  const std::uint64_t before = statistics().requests;
  for (std::size_t made = 0; made < clients; ++made) add_staller(requests_each, write_request);
  await_requests(before, clients * (1 + requests_each));
  cut_connections_to(address);
  check_a_copy();
  CHECK(must(client.statistics().front()).clients == clients + 1);
}

TEST_CASE_METHOD(OneServer, "stopped clients give up their buffers, and are told to ask again") {
  constexpr std::size_t clients = 48;
  constexpr std::size_t requests_each = 8;
  for (const char* name : {"/a", "/b", "/c"}) must(put(client, name, seeded_text(30000, 2)));
  const auto listing = request(Op::list, encode(List{.with_contents = true}));
  const auto batch = request(Op::change, large_body);
  const std::array<ConstBytes, 3> kinds{write_request, listing, batch};
  std::array<bmi::PeerId, clients> peers{};
  for (std::size_t index = 0; index < clients; ++index) {
    const std::uint64_t before = statistics().requests;
    peers.at(index) = add_staller(requests_each, kinds.at(index % kinds.size()));
    await_requests(before, 1 + requests_each);
  }
  check_a_copy();
  // The first of each kind fell silent before the others, so it is among those that lose their buffers.
  wait_until("buffers to be taken back", [&] { return statistics().failures >= kinds.size() * requests_each; });
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    bmi::Context& context = stallers.at(index);
    const bmi::PeerId peer = peers.at(index);
    for (std::size_t tag = 0; tag < requests_each; ++tag) {
      wait_until("a refusal", [&] {
        (void)context.test({});
        return context.probe(peer, bmi::Tag{tag}).value_or(buffer_bytes) <= reply_room(Op::hello);
      });
      const auto failure = failure_in(receive_reply(context, peer, tag));
      REQUIRE(failure);
      CHECK(failure->code == pfs::Errc::again);
      CHECK_THAT(failure->message, Catch::Contains("silent"));
    }
  }
}

TEST_CASE_METHOD(OneServer, "a change passes the same client's stalled writes") {
  constexpr std::size_t writes = 32;
  must(put(client, "/first", ""));  // A new keeper asks for changes to be repeated, which a staller does not do.
  const bmi::PeerId peer = add_staller(writes, write_request);
  const auto change = request(Op::change, encode(Change{{directory_at("/d")}}), {SessionId{1}, Serial{1}});
  must(stallers.front().post_unexpected(peer, bmi::Tag{writes}, change));
  stallers.front().flush();
  wait_until("the directory", [&] { return static_cast<bool>(client.stat("/d")); });
  CHECK(statistics().queued >= writes - pfs::server::BufferShares::max_share);
}

TEST_CASE_METHOD(OneServer, "a message that is no request, or whose token is damaged, is answered with an error") {
  bmi::Context context = must(bmi::Context::open(servers.config.network));
  const bmi::PeerId peer = must(context.lookup(address));
  set_token(write_request, must(context.expose(peer, ConstBytes(large_body))).token);
  const bool is_in_token = GENERATE(false, true);
  write_request.at(is_in_token ? write_request.size() - sizeof(bmi::Token) : 20) ^= std::byte{1};
  must(context.post_unexpected(peer, bmi::Tag{1}, write_request));
  const auto failure = failure_in(receive_reply(context, peer, 1));
  CHECK(failure.value().code == (is_in_token ? pfs::Errc::again : pfs::Errc::damaged));
  check_a_copy();
}
