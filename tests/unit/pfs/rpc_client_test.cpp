// The client's network thread, against a server that the test plays by hand.
#include <netinet/in.h>
#include <sys/socket.h>

#include <deque>
#include <rpc/rpc_client.hpp>
#include <support/process.hpp>

#include "servers.hpp"

using namespace test;
using namespace std::chrono_literals;
using namespace pfs::protocol;
using pfs::rpc::Call;
using pfs::rpc::CallPtr;

namespace {

/// A port of our own, at which nothing listens.
struct DeadPort {
  DeadPort() {
    sockaddr_in unused{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof unused;
    REQUIRE(bind(holder.get(), reinterpret_cast<sockaddr*>(&unused), size) == 0);
    REQUIRE(getsockname(holder.get(), reinterpret_cast<sockaddr*>(&unused), &size) == 0);
    address = fmt::format("tcp://127.0.0.1:{}", ntohs(unused.sin_port));
  }

  base::Descriptor holder{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string address;
};

struct HandPlayed {
  static bmi::Options over_tcp(std::string listen = "") {
    bmi::Options options;
    options.methods = {"tcp"};
    options.timeout = patience;
    options.listen = std::move(listen);
    return options;
  }

  explicit HandPlayed(std::chrono::milliseconds timeout = patience) {
    bmi::Options network = over_tcp();
    network.timeout = timeout;
    client.emplace(must(bmi::Context::open(network)), network, bmi::LogLevel::info, lost);
  }

  CallPtr send(Op op, Call::Need need = Call::Need::awaited, bmi::ConstBytes body = {}) {
    auto call = std::make_shared<Call>();
    call->route = route;
    call->op = op;
    call->need = need;
    call->message = encode_request({op}, split_body(op, body));
    call->pulled = split_body(op, body).pulled;
    call->small_room.resize(small_reply_bytes);
    call->room = call->small_room;
    client->send(call);
    return call;
  }

  /// Answers every request but a read, probes included, and takes no body.
  void serve_until(const std::function<bool()>& is_done) {
    const auto deadline = bmi::Clock::now() + patience;
    std::array<bmi::Completion, 4> completions;
    while (!is_done()) {
      REQUIRE(bmi::Clock::now() < deadline);
      (void)server.wait(completions, 1ms);
      while (const auto arrival = server.take_arrival()) {
        if (!arrival->departure) answer(*arrival);
      }
    }
  }

  pfs::Result<bmi::ConstBytes> serve(const CallPtr& call) {
    serve_until([&] { return call->is_settled(); });
    return outcome_of(call);
  }

  void answer(const bmi::Arrival& arrival) {
    const Header header = must(decode_request(arrival.data)).header;
    if (!first) first = arrival;
    if (header.op != Op::hello) heard.push_back(header);
    if (header.op == Op::read) return;
    std::vector<std::byte>& reply = replies.emplace_back(small_reply_bytes);
    const bool refuses = header.op != Op::hello && heard.size() <= refusals.size();
    reply.resize(refuses ? encode_failure({refusals.at(heard.size() - 1), "not now"}, reply)
                         : close_reply(header.op, 0, reply));
    (void)server.post_send(arrival.peer, arrival.tag, reply);  // It fails once the server has hung up.
  }

  static pfs::Result<bmi::ConstBytes> outcome_of(const CallPtr& call) { return call->wait(pfs::rpc::system_runtime()); }

  static pfs::rpc::RoutePtr route_to(std::vector<std::string> addresses) {
    return std::make_shared<pfs::rpc::Route>(pfs::rpc::Route{0, "s", std::move(addresses)});
  }

  std::vector<pfs::Errc> refusals;  ///< Of the first requests.
  std::vector<Header> heard;        ///< Without the probes.
  std::deque<std::vector<std::byte>> replies;
  std::optional<bmi::Arrival> first;
  std::vector<std::byte> sent = std::vector<std::byte>(buffer_bytes);
  std::vector<std::byte> taken = sent;
  bmi::Context server = must(bmi::Context::open(over_tcp("tcp://127.0.0.1:0")));
  pfs::rpc::RoutePtr route = route_to({bmi::to_string(server.addresses().front())});
  pfs::rpc::LostServers lost;
  std::optional<pfs::rpc::RpcClient> client;
};

}  // namespace

TEST_CASE_METHOD(HandPlayed, "a server can pull a body until it has replied, and no longer") {
  const CallPtr call = send(Op::read, Call::Need::awaited, sent);
  serve_until([&] { return first.has_value(); });
  const bmi::Token token = must(decode_request(first->data)).token;
  const auto pull = [&] {
    const bmi::OpId get = must(server.post_get(first->peer, token, 0, taken));
    std::array<bmi::Completion, 1> done;
    wait_until("the body", [&] { return server.wait(done, 1ms) == 1 && done[0].op == get; });
    return done[0].error;
  };
  sent.back() = std::byte{7};
  CHECK_FALSE(pull());
  CHECK((taken == sent));

  std::vector<std::byte>& reply = replies.emplace_back(small_reply_bytes);
  reply.resize(close_reply(Op::read, 0, reply));
  must(server.post_send(first->peer, first->tag, reply));
  CHECK(must(serve(call)).size() == reply_header_bytes);
  CHECK(pull().value().code == bmi::Errc::denied);
}

TEST_CASE_METHOD(HandPlayed, "a request for a name does not wait behind a full window of stalled reads") {
  for (std::size_t count = 0; count < max_open_requests + 10; ++count) send(Op::read);
  serve_until([&] { return heard.size() >= max_open_requests; });
  must(serve(send(Op::look)));
  CHECK(heard.size() == max_open_requests + 1);
}

TEST_CASE_METHOD(HandPlayed, "a request is marked as a repeat only if an earlier try may have done something") {
  refusals = {pfs::Errc::busy, pfs::Errc::busy, pfs::Errc::again, pfs::Errc::busy};
  CHECK_FALSE(failure_in(must(serve(send(Op::change)))));
  CHECK(std::ranges::equal(heard, std::array{false, false, false, true, true}, {}, &Header::is_repeat));
}

TEST_CASE_METHOD(HandPlayed, "an impatient call gives up on a silent server, and the others wait on", "[slow]") {
  must(serve(send(Op::look)));
  const CallPtr awaited = send(Op::look);
  const CallPtr unless_lost = send(Op::look, Call::Need::unless_lost);
  CHECK(error_of(outcome_of(send(Op::write, Call::Need::impatient))).code == pfs::Errc::unreachable);
  must(serve(awaited));
  must(serve(unless_lost));
}

TEST_CASE("a call can skip a server that has been lost, until that answers again") {
  HandPlayed play(500ms);
  CHECK(error_of(HandPlayed::outcome_of(play.send(Op::look))).code == pfs::Errc::unreachable);
  CHECK(error_of(HandPlayed::outcome_of(play.send(Op::look, Call::Need::unless_lost))).message == "still no answer");
  wait_until("the server to be found",
             [&] { return static_cast<bool>(play.serve(play.send(Op::look, Call::Need::unless_lost))); });
}

TEST_CASE_METHOD(HandPlayed, "a server is found at its second address") {
  const DeadPort dead;
  route = route_to({dead.address, route->addresses.front()});
  must(serve(send(Op::look)));
  CHECK(heard.size() == 1);
}

TEST_CASE("brief calls that never pause find a lost server at its other address", "[slow]") {
  HandPlayed play(11s);  // By then each address gets longer than such a call lasts, and it is the dead one's turn.
  const DeadPort dead;
  play.route = HandPlayed::route_to({play.route->addresses.front(), dead.address});
  CHECK(error_of(HandPlayed::outcome_of(play.send(Op::look))).code == pfs::Errc::unreachable);
  int failures = 0;
  while (!play.serve(play.send(Op::look, Call::Need::brief_if_lost))) REQUIRE(++failures < 8);
}
