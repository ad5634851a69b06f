// A threaded service with timeouts. It pulls each client's data when it has room, and replies with the sum of the
// bytes.
//   Server: service            runs until its standard input ends
//   Client: service ADDRESS    makes a call for each line of its standard input
#include <bmi/bmi.hpp>
#include <iostream>
#include <limits>
#include <map>
#include <numeric>
#include <thread>

using namespace std::chrono_literals;

constexpr auto time_allowed = 5s;
constexpr std::size_t max_calls = 16;  // On each thread. With max_call_bytes, it bounds the server's memory.
constexpr std::size_t max_call_bytes = 16 << 20;

template <class T>
T must(bmi::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

/// It has one operation pending: first the get, then the send of its reply.
struct Call {
  bmi::Arrival request;
  std::vector<std::byte> data{};
  std::string reply{};
};

bmi::Result<bmi::OpId> pull(bmi::Context& context, Call& call, bmi::PostOptions options) {
  const auto token = bmi::Token::from(call.request.data);
  if (!token) return token.error();
  if (token->size() > max_call_bytes) return bmi::Error{bmi::Errc::limit, "that is too much data"};
  call.data.resize(token->size());
  return context.post_get(call.request.peer, *token, 0, call.data, options);
}

void serve(const std::stop_token& stop, bmi::Context context) {
  std::map<std::uint64_t, Call> calls;  // By the `user` of their operations.
  const auto options = [](std::uint64_t id) { return bmi::PostOptions{id, bmi::Clock::now() + time_allowed}; };
  const auto answer = [&](std::uint64_t id, std::string reply) {
    Call& call = calls.at(id);
    call.reply = std::move(reply);
    const auto bytes = std::as_bytes(std::span(call.reply));
    if (!context.post_send(call.request.peer, call.request.tag, bytes, options(id))) calls.erase(id);
  };
  std::array<bmi::Completion, max_calls> batch;
  for (std::uint64_t next_id = 0; !stop.stop_requested();) {
    for (const bmi::Completion& done : std::span(batch).first(context.wait(batch, 100ms))) {
      const Call& call = calls.at(done.user);
      if (!call.reply.empty()) {
        calls.erase(done.user);  // If the reply failed, the client has gone or will time out.
      } else if (done.error) {
        answer(done.user, "refused: " + done.error->message);
      } else {
        const auto add = [](std::uint64_t sum, std::byte each) { return sum + std::to_integer<unsigned>(each); };
        answer(done.user, std::to_string(std::accumulate(call.data.begin(), call.data.end(), std::uint64_t{0}, add)));
      }
    }
    while (calls.size() < max_calls) {  // Arrivals that are left untaken hold their senders back.
      auto arrival = context.take_arrival();
      if (!arrival) break;
      if (arrival->departure) continue;  // That peer's operations fail, and so end its calls.
      const std::uint64_t id = next_id++;
      Call& call = calls[id] = {std::move(*arrival)};
      if (const auto get = pull(context, call, options(id)); !get) answer(id, "refused: " + get.error().message);
    }
  }
  (void)context.close(time_allowed);  // While the memory that it has borrowed still exists.
}

class Client {
 public:
  explicit Client(std::string_view address) : server_(must(context_.lookup(address))) {}

  bmi::Result<std::string> call(std::string data) {
    const bmi::Tag tag{++calls_};  // A fresh one, so that no reply can be taken for another call's.
    const bmi::PostOptions options{.deadline = bmi::Clock::now() + time_allowed};
    data_ = std::move(data);
    const auto exposure = context_.expose(server_, std::as_bytes(std::span(data_)));
    if (!exposure) return exposure.error();
    token_ = exposure->token;
    const bmi::Completion request = await(context_.post_unexpected(server_, tag, token_.bytes, options));
    const auto room = std::as_writable_bytes(std::span(reply_));
    const bmi::Completion reply = request.error ? request : await(context_.post_receive(server_, tag, room, options));
    context_.end_exposure(*exposure);
    await(exposure->op);  // Until then, the server may still be reading the data.
    if (!reply.error) return std::string(reply_.data(), reply.size);
    if (request.error || reply.needed > 0) return *reply.error;
    // The reply may still come, and libbmi would hold it for a receive that nobody posts.
    const auto discarded = context_.discard(server_, tag);
    return discarded ? *reply.error : discarded.error();
  }

 private:
  /// Keeps other completions for their turn: the exposure's comes early if the server is lost.
  bmi::Completion await(const bmi::Result<bmi::OpId>& op) {
    if (!op) return {.error = op.error()};
    for (std::array<bmi::Completion, 1> one; !ended_.contains(*op);) {
      if (context_.wait(one, 1s) == 1) ended_[one[0].op] = one[0];
    }
    return ended_.extract(*op).mapped();
  }

  std::string data_;  // The context borrows these three, so they come before it, and outlive it.
  bmi::Token token_;
  std::array<char, 1024> reply_{};
  bmi::Context context_ = must(bmi::Context::open());
  bmi::PeerId server_;
  std::map<bmi::OpId, bmi::Completion> ended_;
  std::uint64_t calls_ = 0;
};

int main(int argc, char** argv) try {
  if (argc == 2) {
    Client client(argv[1]);
    for (std::string line; std::getline(std::cin, line);) {
      const auto reply = client.call(line);
      std::cout << (reply ? *reply : "failed: " + reply.error().message) << '\n' << std::flush;
    }
    return 0;
  }
  auto contexts = must(bmi::Context::open_group({.listen = "tcp://127.0.0.1:0"}, 4));
  std::cout << "ready " << to_string(contexts.front().addresses()) << '\n' << std::flush;
  std::vector<std::jthread> threads;
  threads.reserve(contexts.size());
  for (bmi::Context& context : contexts) threads.emplace_back(serve, std::move(context));
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
