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

  /// Opens a context that asks to write `count` times, and sends no data.
  void add_staller(std::size_t count) {
    bmi::Context& context = stallers.emplace_back(must(bmi::Context::open(servers.config.network)));
    const bmi::PeerId peer = must(context.lookup(address));
    for (std::size_t tag = 0; tag < count; ++tag) must(context.post_unexpected(peer, bmi::Tag{tag}, write_request));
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
  std::vector<std::byte> write_request =
      encode_request({Op::write, {}, FileSystemId{must(client.file_system_id())}}, std::vector<std::byte>(100000));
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
  add_staller(count);
  wait_until("the requests to arrive",
             [&] { return queued() >= 192 || (count > 200 && stallers.front().pending().empty()); });
  check_a_copy();
}

TEST_CASE_METHOD(OneServer, "clients that died holding every buffer give them up before they are declared lost") {
  constexpr std::size_t clients = 48;
  constexpr std::size_t requests_each = 16;
  for (std::size_t made = 0; made < clients; ++made) add_staller(requests_each);
  wait_until("the requests to arrive", [&] {
    return queued() > 0 && std::ranges::all_of(stallers, [](bmi::Context& one) { return one.pending().empty(); });
  });
  cut_connections_to(address);
  check_a_copy();
  CHECK(must(client.statistics().front()).clients == clients + 1);
}

TEST_CASE_METHOD(OneServer, "a message that is no request is answered with an error") {
  bmi::Context context = must(bmi::Context::open(servers.config.network));
  const bmi::PeerId peer = must(context.lookup(address));
  std::vector<std::byte> reply(4096);
  const bmi::OpId heard = must(context.post_receive(peer, bmi::Tag{1}, reply));
  write_request.back() ^= std::byte{1};
  must(context.post_unexpected(peer, bmi::Tag{1}, write_request));
  std::array<bmi::Completion, 1> done;
  wait_until("the reply", [&] { return context.test(done) == 1 && done[0].op == heard; });
  CHECK_THAT(error_of(decode_reply<Write>(std::span(reply).first(done[0].size))).message, Catch::Contains("damaged"));
  check_a_copy();
}
