// A request and its reply.  Server: request_reply   Client: request_reply ADDRESS TEXT
#include <array>
#include <bmi/bmi.hpp>
#include <iostream>

template <class T>
T must(bmi::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

/// Waits for the next completion, and returns its size.
std::size_t finish(bmi::Context& context) {
  std::array<bmi::Completion, 1> done;
  while (context.wait(done, std::chrono::seconds(1)) == 0) continue;
  if (done[0].error) throw std::runtime_error(done[0].error->message);
  return done[0].size;
}

int main(int argc, char** argv) try {
  if (argc == 3) {
    auto context = must(bmi::Context::open());
    const bmi::PeerId server = must(context.lookup(argv[1]));
    const std::string_view request = argv[2];
    std::string reply(request.size(), ' ');
    must(context.post_unexpected(server, bmi::Tag{1}, std::as_bytes(std::span(request))));
    finish(context);
    must(context.post_receive(server, bmi::Tag{1}, std::as_writable_bytes(std::span(reply))));
    std::cout << reply.substr(0, finish(context)) << '\n';
    return 0;
  }
  auto context = must(bmi::Context::open({.listen = "tcp://127.0.0.1:0"}));
  std::cout << "ready " << to_string(context.addresses()) << '\n' << std::flush;
  std::optional<bmi::Arrival> request;
  while (!(request = context.take_arrival())) (void)context.wait({}, std::chrono::seconds(1));
  const std::vector reply(request->data.rbegin(), request->data.rend());
  must(context.post_send(request->peer, request->tag, reply));
  finish(context);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
