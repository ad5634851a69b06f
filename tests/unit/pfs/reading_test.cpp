// What a read checks, what it moves, and what it survives.
#include <random>

#include "servers.hpp"

using namespace test;
using namespace pfs::protocol;
using pfs::Errc;

namespace {

/// Overwrites `lots` times `writes` random places in /f, and in `model`. Each lot is synced.
void overwrite_at_random(pfs::Client& client, std::string& model, int lots, int writes, std::size_t bytes) {
  std::mt19937_64 random(1);
  pfs::File file = must(client.open_file("/f"));
  for (int count = 1; count <= lots * writes; ++count) {
    const std::size_t offset = random() % (model.size() - bytes);
    const std::string data = seeded_text(bytes, random());
    must(file.write(offset, bytes_of(data)));
    model.replace(offset, bytes, data);
    if (count % writes == 0) must(file.sync());
  }
}

void flip_bit(const std::filesystem::path& object, std::size_t offset) {
  std::string bytes = read_file(object);
  bytes.at(offset) ^= 1;
  write_file(object, bytes);
}

}  // namespace

TEST_CASE("the CRC of two runs of bytes follows from that of each") {
  const std::string text = seeded_text(2 * block_bytes, 1);
  const std::array<std::size_t, 9> sizes{0, 1, 7, 8, 9, 4096, 47008, block_bytes - 1, block_bytes};
  for (const std::size_t first : sizes) {
    for (const std::size_t second : sizes) {
      CAPTURE(first, second);
      const ConstBytes both = bytes_of(text).first(first + second);
      CHECK(join_crcs(crc32c(both.first(first)), crc32c(both.last(second)), second) == crc32c(both));
    }
  }
}

TEST_CASE_METHOD(FileSystem,
                 "a read with any edges is right, and fails just if it touches a block with a flipped bit") {
  constexpr std::size_t size = 3 * block_bytes + 100;
  const std::string data = seeded_text(size, 1);
  must(put(client, "/f", data, {.servers = 1}));
  const std::filesystem::path object = objects_in(folder).begin()->first;
  const std::array<std::size_t, 10> edges{0,
                                          1,
                                          block_bytes - 1,
                                          block_bytes,
                                          block_bytes + 1,
                                          block_bytes + 4096,
                                          2 * block_bytes,
                                          3 * block_bytes + 1,
                                          size - 1,
                                          size};

  // The first and the last byte of a block, its middle, its checksum, and the short block at the end.
  for (const std::size_t flipped : {SIZE_MAX, std::size_t{0}, slot_bytes + 100, slot_bytes + block_bytes - 1,
                                    2 * slot_bytes - 1, 3 * slot_bytes, 3 * slot_bytes + 99}) {
    if (flipped != SIZE_MAX) flip_bit(object, flipped);
    for (const std::size_t first : edges) {
      for (const std::size_t end : edges) {
        if (first >= end) continue;
        CAPTURE(flipped, first, end);
        pfs::Reader reader = must(client.read("/f"));
        const auto found = read_text(reader, first, end - first);
        if (first / block_bytes <= flipped / slot_bytes && flipped / slot_bytes <= (end - 1) / block_bytes) {
          REQUIRE(error_of(found).code == Errc::damaged);
        } else {
          REQUIRE((must(found) == data.substr(first, end - first)));
        }
      }
    }
    if (flipped != SIZE_MAX) flip_bit(object, flipped);
  }
  CHECK(must(client.stat("/f")).known_damaged);
  CHECK((must(get(client, "/f")) == data));
  CHECK_FALSE(must(client.stat("/f")).known_damaged);
}

TEST_CASE_METHOD(FileSystem, "a read of 4 KiB moves less than 8 KiB") {
  const auto [size, lots] =
      GENERATE(table<std::size_t, int>({{8 << 20, 0}, {8 << 20, 20}, {pfs::max_inline_bytes, 0}, {100000, 0}}));
  std::string data = seeded_text(size, 1);
  must(put(client, "/f", data));
  overwrite_at_random(client, data, lots, 100, 1000);
  REQUIRE(must(client.stat("/f")).storage.extents >= static_cast<std::uint64_t>(lots) * 100);

  const auto check_reads = [&, span = size](auto source) {
    for (std::size_t sixteenth = 15; sixteenth > 0; --sixteenth) {  // Backwards, so that nothing is read ahead.
      const std::size_t offset = sixteenth * (span / 16) - sixteenth % 3 * 1000;
      CAPTURE(span, offset);
      const std::uint64_t before = bytes_moved(client);
      REQUIRE((must(read_text(source, offset, 4096)) == data.substr(offset, 4096)));
      CHECK(bytes_moved(client) - before < 8192);
    }
  };
  check_reads(must(client.read("/f")));
  check_reads(must(client.open_file("/f")));
}

TEST_CASE_METHOD(FileSystem, "a file that has been overwritten at random is compacted under its readers") {
  std::string data = seeded_text(2 << 20, 1);
  must(put(client, "/f", data));
  overwrite_at_random(client, data, 30, 32, 4096);
  const auto stored_bytes = [&] {
    std::uint64_t sum = 0;
    for (const auto& [path, bytes] : objects_in(folder)) sum += bytes;
    return sum;
  };
  REQUIRE(stored_bytes() > 2 * data.size());
  pfs::Reader reader = must(client.read("/f"));
  pfs::File cached = must(client.open_file("/f", {.cache_time = std::chrono::hours(1)}));
  CHECK((must(read_text(reader, 0, data.size())) == data));
  CHECK((must(read_text(cached, 0, data.size())) == data));

  servers.calendar.skip(std::chrono::seconds(10));
  wait_until("the compaction", [&] { return stored_bytes() < data.size() * 3 / 2; });
  CHECK((must(read_text(reader, 0, data.size())) == data));
  CHECK((must(read_text(cached, 0, data.size())) == data));
  const pfs::Entry after = must(client.stat("/f"));
  CHECK(after.storage.extents < reader.entry().storage.extents / 10);
  CHECK((after.version == reader.entry().version && after.changed == reader.entry().changed && !after.known_damaged));
}

TEST_CASE_METHOD(FileSystem, "a Reader gives its own version or an error, when a File writes over it") {
  must(put(client, "/f", seeded_text(200000, 1)));
  pfs::Reader reader = must(client.read("/f"));
  {
    pfs::Client other = servers.client();  // Its end waits until the old objects are gone.
    must(must(other.open_file("/f")).write(0, bytes_of(seeded_text(200000, 2))));
  }
  CHECK(error_of(reader.next()).code == Errc::changed);
  CHECK_FALSE(must(client.stat("/f")).known_damaged);
}

TEST_CASE_METHOD(FileSystem, "a Reader tells whether it holds some bytes, and long runs of them do not travel") {
  constexpr std::size_t run = 5 << 20;
  constexpr std::size_t hole = 1 << 20;
  std::string data = seeded_text(run, 1) + std::string(hole, '\0') + "tail";
  pfs::Writer writer = must(client.create("/f", {.strip_bytes = 100000}));
  must(writer.write(bytes_of(data).first(run)));
  must(writer.skip(hole));
  must(writer.write(bytes_of("tail")));
  must(writer.commit());

  pfs::Reader reader = must(client.read("/f"));
  const std::uint64_t before = bytes_moved(client);
  CHECK(must(reader.holds(0, bytes_of(data))));
  CHECK(must(reader.holds(12345, bytes_of(data).subspan(12345, 300000))));
  CHECK(bytes_moved(client) - before < 16384);
  for (const std::size_t offset : {std::size_t{0}, run / 2, run - 1, run, run + hole - 1, data.size() - 1}) {
    data[offset] ^= 1;
    CHECK_FALSE(must(reader.holds(0, bytes_of(data))));
    data[offset] ^= 1;
  }
  CHECK_FALSE(must(reader.holds(1, bytes_of(data).first(run))));
  CHECK_FALSE(must(reader.holds(run + hole, bytes_of("tails"))));
  CHECK_FALSE(must(reader.holds(UINT64_MAX, bytes_of("ta"))));
  CHECK(must(reader.holds(data.size(), {})));

  flip_bit(objects_in(folder).begin()->first, 1000);
  CHECK(error_of(reader.holds(0, bytes_of(data))).code == Errc::damaged);

  must(put(client, "/small", "contents"));
  pfs::Reader small = must(client.read("/small"));
  CHECK(must(small.holds(3, bytes_of("tent"))));
  CHECK_FALSE(must(small.holds(3, bytes_of("test"))));
}
