// The client's network thread, against a server that the test plays by hand.
#include <client/src/rpc_client.hpp>
#include <support/process.hpp>

#include "servers.hpp"

using namespace test;
using namespace std::chrono_literals;
using pfs::client::CallPtr;

namespace {

struct HandPlayed {
  static bmi::Options over_tcp(std::string listen = "") {
    bmi::Options options;
    options.methods = {"tcp"};
    options.timeout = patience;
    options.listen = std::move(listen);
    return options;
  }

  CallPtr send(bmi::ConstBytes body) {
    auto call = std::make_shared<pfs::client::Call>();
    call->message = pfs::protocol::encode_request({pfs::protocol::Op::hello}, body);
    call->body = body;
    call->small_room.resize(reply.size());
    call->room = call->small_room;
    client.send(call);
    return call;
  }

  /// Answers every request, probes included, and takes no body.
  void serve_until_settled(pfs::client::Call& call) {
    const auto deadline = bmi::Clock::now() + patience;
    std::array<bmi::Completion, 4> completions;
    pfs::protocol::close_reply(pfs::protocol::Op::hello, 0, reply);
    while (!call.is_settled()) {
      REQUIRE(bmi::Clock::now() < deadline);
      (void)server.wait(completions, 1ms);
      while (const auto arrival = server.take_arrival()) {
        (void)server.post_send(arrival->peer, arrival->tag, reply);  // It fails once the server has hung up.
        if (!first) first = arrival;
      }
    }
  }

  std::array<std::byte, pfs::protocol::reply_header_bytes> reply{};
  std::optional<bmi::Arrival> first;
  std::vector<std::byte> sent = std::vector<std::byte>(pfs::protocol::buffer_bytes);
  std::vector<std::byte> taken = sent;
  bmi::Context server = must(bmi::Context::open(over_tcp("tcp://127.0.0.1:0")));
  pfs::Config config{.network = over_tcp(), .servers = {{"s", bmi::to_string(server.addresses().front())}}};
  pfs::client::RpcClient client{must(bmi::Context::open(config.network)), config, {}};
};

}  // namespace

// A reply can overtake, on another rail, the word that frees the body. A caller that went on then would need more
// buffers than its window has.
TEST_CASE_METHOD(HandPlayed, "a call that has its reply lasts until its body is free, and then has succeeded") {
  const CallPtr call = send(sent);
  serve_until_settled(*send({}));
  const bmi::Arrival request = first.value();
  CHECK_FALSE(call->is_settled());

  SECTION("the server takes the body") { must(server.post_receive(request.peer, request.tag, taken)); }
  SECTION("the server refuses the body") { must(server.post_receive(request.peer, request.tag, {})); }
  SECTION("the server hangs up") { server.release(request.peer); }
  SECTION("the caller is interrupted") { client.interrupt(); }
  serve_until_settled(*call);
  CHECK(must(call->wait()).size() == reply.size());
}
