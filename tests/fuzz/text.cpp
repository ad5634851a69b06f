// What people type, and the small formats of the methods.
#include <sys/socket.h>

#include <base/descriptor.hpp>
#include <base/text.hpp>
#include <bmi/address.hpp>

#include "fuzz/fuzz.hpp"
#include "ib/connect/datagram.hpp"
#include "ib/topology/direct_address.hpp"
#include "ib/topology/selector.hpp"
#include "runtime/methods.hpp"
#include "tcp/receiver.hpp"

namespace fuzz {
namespace {

template <class T>
void check_message(const bmi::Result<T>& result) {
  if (!result) require(base::printable(result.error().message) == result.error().message);
}

struct FrameChecker final : bmi::method::LinkEvents {
  void on_frame(ConstBytes frame) override {
    require(!frame.empty() && frame.size() <= bmi::tcp::max_frame_bytes);
    last.assign(frame.begin(), frame.end());
  }
  void on_open() override {}
  void on_room() override {}
  void on_done(bmi::method::RequestId /*request*/, bool /*whole*/) override {}
  void on_failed(bmi::Error /*cause*/) override {}

  std::vector<std::byte> last;
};

}  // namespace

void addresses(Input input) {
  const std::string_view text = as_text(input.rest());
  const auto parsed = bmi::parse_addresses(text);
  check_message(parsed);
  if (parsed) require(*bmi::parse_addresses(to_string(*parsed)) == *parsed);
  bmi::core::Methods methods;
  for (const bmi::Address& address : methods.read_advertisement(text, true)) require(address.port.has_value());
}

void sizes(Input input) {
  const std::string_view option = bmi::option_names()[input.below(bmi::option_names().size())];
  const std::string_view text = as_text(input.rest());
  const auto size = base::parse_size(text);
  check_message(size);
  if (size) require(*base::parse_size(std::to_string(*size)) == *size && !base::format_size(*size).empty());
  check_message(base::parse_time(text));
  bmi::Options options;
  check_message(set_option(options, option, text));
  const std::string shown = base::printable(text);
  require(base::printable(shown) == shown && shown.find_first_of("\x1b\n\r") == std::string::npos);
}

void selectors(Input input) {
  const ConstBytes bytes = input.rest();
  check_message(bmi::ib::parse_hello(bytes));
  if (const auto frame = bmi::ib::parse_frame(bytes)) require(frame->payload.size() < bytes.size());
  if (const auto datagram = bmi::ib::Datagram::parse(bytes)) require(datagram->magic == bmi::ib::Datagram{}.magic);
  const bmi::Address address{"ib", std::string(as_text(bytes)), bmi::ib::default_port};
  if (const auto direct = bmi::ib::DirectAddress::parse(address)) require(direct->to_address() == address);
  const auto selector = bmi::ib::Selector::parse(as_text(bytes));
  check_message(selector);
  if (!selector) return;
  bmi::ib::Port port;
  port.hca = "mlx5_0";
  port.number = 1;
  port.addresses.push_back({.interface = "ib0", .address = *base::SocketAddress::parse("10.1.2.3"), .prefix_bits = 16});
  if (selector->names(port)) require(selector->selects(port));
  (void)selector->unmatched({&port, 1});
}

void tcp_units(Input input) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const base::Descriptor near(ends[0]);
  const base::Descriptor far(ends[1]);
  static bmi::tcp::Receiver::Buffer buffer;
  std::vector<std::byte> region(100);
  bmi::tcp::Receiver receiver;
  FrameChecker checker;
  receiver.expose(1, region);
  while (!input.empty()) {
    const ConstBytes bytes = input.chunk();
    if (bytes.empty()) {
      receiver.revoke(1);
      region = std::vector<std::byte>();
      continue;
    }
    require(send(far.get(), bytes.data(), bytes.size(), 0) > 0);
    if (!receiver.read(near.get(), buffer, checker)) return;
  }
}

}  // namespace fuzz
