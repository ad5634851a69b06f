// Both ends of 8-byte tagged messages over shared memory, in one thread, so that only the library's own cost shows.
//
//   overhead WINDOW MESSAGES [PEERS]
//
// Prints the nanoseconds of processor time that a message took. With PEERS, one end talks to that many in turn,
// and each message has a new tag. -DUCX builds the same loop on UCX. Under callgrind, use --toggle-collect=counted.
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <vector>

#ifdef UCX
#include <ucp/api/ucp.h>
#else
#include <bmi/bmi.hpp>
#endif

namespace {

constexpr std::size_t max_window = 64;
std::uint64_t sent = 0;
std::array<std::uint64_t, max_window> received;
std::uint64_t first_tag = 0;
std::uint64_t tag_step = 0;

#ifdef UCX

struct End {
  ucp_worker_h worker;
  ucp_ep_h peer;
};
struct Pair {
  End near;
  End far;
};

ucp_worker_h open_worker() {
  ucp_context_h context;
  ucp_worker_h worker;
  const ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  const ucp_worker_params_t none{};
  if (ucp_init(&wanted, nullptr, &context) || ucp_worker_create(context, &none, &worker)) std::abort();
  return worker;
}

End connect(ucp_worker_h from, ucp_worker_h to) {
  ucp_address_t* address;
  std::size_t size;
  ucp_worker_get_address(to, &address, &size);
  const ucp_ep_params_t target{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
  End end{from};
  if (ucp_ep_create(from, &target, &end.peer)) std::abort();
  return end;
}

Pair add_peer() {
  static const ucp_worker_h hub = open_worker();
  const ucp_worker_h other = open_worker();
  return {connect(other, hub), connect(hub, other)};
}

void move(const End& from, const End& to, std::size_t count) {
  static const ucp_request_param_t plain{};
  std::array<void*, 2 * max_window> requests;
  for (std::size_t i = 0; i < count; ++i) {
    requests[2 * i] = ucp_tag_recv_nbx(to.worker, &received[i], 8, first_tag + i * tag_step, ~0UL, &plain);
  }
  for (std::size_t i = 0; i < count; ++i) {
    requests[2 * i + 1] = ucp_tag_send_nbx(from.peer, &sent, 8, first_tag + i * tag_step, &plain);
  }
  for (std::size_t next = 0; next < 2 * count;) {
    ucp_worker_progress(from.worker);
    ucp_worker_progress(to.worker);
    for (; next < 2 * count && (!requests[next] || ucp_request_check_status(requests[next]) != UCS_INPROGRESS);
         ++next) {
      if (requests[next]) ucp_request_free(requests[next]);
    }
  }
}

#else

struct End {
  bmi::Context* context;
  bmi::PeerId peer;
};
struct Pair {
  End near;
  End far;
};
std::array<bmi::Completion, max_window> done;

/// Never destroyed: each context would wait in close() for another that this thread no longer polls.
bmi::Context* open_context(const char* listen) {
  return new bmi::Context(*bmi::Context::open({.listen = listen, .methods = {"shm"}}));
}

Pair add_peer() {
  static bmi::Context* const hub = open_context("shm://127.0.0.1:0");
  bmi::Context* const other = open_context("");
  const bmi::PeerId peer = *other->lookup(to_string(hub->addresses()));
  (void)other->post_unexpected(peer, {}, {});
  std::optional<bmi::Arrival> hello;
  for (; !hello; hello = hub->take_arrival()) (void)(other->test(done) + hub->test(done));
  (void)other->test(done);
  return {{other, peer}, {hub, hello->peer}};
}

void move(const End& from, const End& to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const bmi::Bytes room = std::as_writable_bytes(std::span(&received[i], 1));
    (void)to.context->post_receive(to.peer, bmi::Tag{first_tag + i * tag_step}, room);
  }
  for (std::size_t i = 0; i < count; ++i) {
    (void)from.context->post_send(from.peer, bmi::Tag{first_tag + i * tag_step}, std::as_bytes(std::span(&sent, 1)));
  }
  for (std::size_t out = 0, in = 0; out < count || in < count;) {
    out += from.context->test(done);
    in += to.context->test(done);
  }
}

#endif

void exchange(const std::vector<Pair>& pairs, std::size_t window, std::size_t messages) {
  const auto send = [&](const End& from, const End& to) {
    ++sent;
    move(from, to, window);
    first_tag += window * tag_step;
  };
  auto pair = pairs.begin();
  for (std::size_t count = 0; count < messages; count += 2 * window) {
    send(pair->near, pair->far);
    send(pair->far, pair->near);
    if (received[window - 1] != sent) std::abort();
    ++pair;
    if (pair == pairs.end()) pair = pairs.begin();
  }
}

}  // namespace

extern "C" [[gnu::noinline]] void counted(const std::vector<Pair>& pairs, std::size_t window, std::size_t messages) {
  exchange(pairs, window, messages);
  asm("");  // Keeps the call above from becoming a jump, which callgrind would take for a return.
}

int main(int argc, char** argv) try {
  const auto number = [&](int index) { return index < argc ? std::strtoul(argv[index], nullptr, 10) : 0; };
  const std::size_t window = number(1);
  const std::size_t messages = number(2);
  if (window == 0 || window > max_window || messages == 0) {
    std::fputs("Usage: overhead WINDOW MESSAGES [PEERS]\n", stderr);
    return 2;
  }
  tag_step = number(3) > 0 ? 1 : 0;
  std::vector<Pair> pairs{add_peer()};
  while (pairs.size() < number(3)) pairs.push_back(add_peer());
  exchange(pairs, window, 20'000 * pairs.size());
  const std::clock_t start = std::clock();
  counted(pairs, window, messages);
  std::printf("%.2f\n", static_cast<double>(std::clock() - start) * 1e3 / static_cast<double>(messages));
  std::fflush(stdout);
  std::_Exit(0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "overhead: %s\n", error.what());
  return 1;
}
