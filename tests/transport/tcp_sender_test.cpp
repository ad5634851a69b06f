// What tcp keeps of writes that are cancelled while the peer reads nothing.
#include <sys/socket.h>

#include <base/descriptor.hpp>
#include <catch2/catch.hpp>

#include "tcp/sender.hpp"

TEST_CASE("copies of cancelled writes have one bound for all links, which frees as they leave") {
  using bmi::tcp::Sender;
  constexpr std::uint32_t write_bytes = 1U << 20U;
  std::vector<std::byte> data(write_bytes);
  std::uint64_t last_id = 0;
  const auto write_and_detach = [&](Sender& sender) {
    const bmi::method::RegionId region{++last_id};
    const bmi::method::LocalSegment from{data, region};
    const bmi::method::RemoteSegment into{0, last_id, write_bytes};
    sender.add_write(bmi::method::RequestId{last_id}, {&from, 1}, {&into, 1});
    return sender.detach(region);
  };

  std::size_t detached_bytes = 0;
  Sender woken(detached_bytes);
  REQUIRE(write_and_detach(woken));
  {
    Sender stopped(detached_bytes);
    for (std::size_t bytes = write_bytes; bytes < bmi::tcp::max_detached_bytes; bytes += write_bytes) {
      REQUIRE(write_and_detach(stopped));
    }
    CHECK_FALSE(write_and_detach(stopped));
  }
  CHECK(detached_bytes == write_bytes);

  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
  const base::Descriptor ours(ends[0]);
  const base::Descriptor theirs(ends[1]);
  while (!woken.empty()) {
    REQUIRE(woken.flush(ours.get()) == 0);
    REQUIRE(recv(theirs.get(), data.data(), data.size(), 0) > 0);
  }
  CHECK(detached_bytes == 0);
}
