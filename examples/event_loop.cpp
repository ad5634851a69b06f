// A context inside a program's own poll() loop. Like request_reply's server it answers each request
// with its bytes reversed, but for any number of clients, until its standard input ends.
#include <poll.h>
#include <unistd.h>

#include <array>
#include <bmi/bmi.hpp>
#include <iostream>
#include <map>

int main() try {
  std::map<bmi::OpId, std::vector<std::byte>> replies;  // A send borrows its bytes, so these outlive the context.
  auto context = bmi::Context::open({.listen = "tcp://127.0.0.1:0"});
  if (!context) throw std::runtime_error(context.error().message);
  std::cout << "ready " << to_string(context->addresses()) << '\n' << std::flush;

  for (;;) {
    std::array<pollfd, 2> watched{{{STDIN_FILENO, POLLIN, 0}, {context->descriptor(), POLLIN, 0}}};
    poll(watched.data(), watched.size(), context->arm() ? -1 : 0);
    if (char ignored = 0; watched[0].revents != 0 && read(STDIN_FILENO, &ignored, 1) <= 0) return 0;

    std::array<bmi::Completion, 16> done;
    for (const bmi::Completion& sent : std::span(done).first(context->test(done))) replies.erase(sent.op);
    while (const auto request = context->take_arrival()) {
      if (request->departure) continue;
      std::vector reply(request->data.rbegin(), request->data.rend());
      if (const auto op = context->post_send(request->peer, request->tag, reply)) replies[*op] = std::move(reply);
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
