// pfs::File, through real servers.
#include <future>
#include <random>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;
using namespace std::chrono_literals;
using pfs::Create;
using pfs::Errc;
using pfs::protocol::bytes_of;

namespace {

pfs::File open_shared(pfs::Client& client) { return must(client.open_file("/f", {.create = Create::if_missing})); }

/// Runs `work` at once for each of `count` clients, which all race to create the file.
void on_each_client(const Servers& servers, std::size_t count,
                    const std::function<void(std::size_t, pfs::File&)>& work) {
  std::vector<std::future<void>> runs;
  runs.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank) {
    runs.push_back(std::async(std::launch::async, [&, rank] {
      pfs::Client client = servers.client();
      pfs::File file = open_shared(client);
      work(rank, file);
      must(file.sync());
    }));
  }
  for (auto& run : runs) run.get();
}

}  // namespace

TEST_CASE_METHOD(FileSystem, "a File does what a string does, and reads its own writes before they are synced") {
  pfs::Client other = servers.client();
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    const auto up_to = [&] { return random() % (std::uint64_t{2} << (random() % (seed % 2 == 0 ? 15 : 20))); };
    const std::string path = "/" + std::to_string(seed);
    pfs::File file = must(client.open_file(path, {.create = Create::exclusive, .strip_bytes = 512U << seed}));
    pfs::File watcher = must(other.open_file(path));
    std::string model;
    for (int step = 0; step < 80; ++step) {
      CAPTURE(seed, step);
      const std::size_t offset = random() % 4 == 0 ? up_to() : random() % (model.size() + 1);
      const std::string data = seeded_text(up_to(), random());
      const std::string there = model.substr(std::min(offset, model.size()), data.size());
      switch (random() % 12) {
        case 0:
          must(file.truncate(offset));
          model.resize(offset);
          break;
        case 1:
          must(file.punch_hole(offset, data.size()));
          if (!there.empty()) model.replace(offset, there.size(), there.size(), '\0');
          break;
        case 2:
          REQUIRE(must(file.append(bytes_of(data))) == model.size());
          model += data;
          break;
        case 3:
          must(file.sync());
          REQUIRE((must(read_text(watcher, offset, data.size())) == there));
          break;
        case 4:
        case 5:
        case 6: REQUIRE((must(read_text(file, offset, data.size())) == there)); break;
        default:
          must(file.write(offset, bytes_of(data)));
          if (data.empty()) break;
          model.resize(std::max(model.size(), offset + data.size()));
          model.replace(offset, data.size(), data);
      }
    }
    CHECK(must(file.stat()).size == model.size());
    CHECK((must(get(other, path)) == model));
  }
}

TEST_CASE_METHOD(FileSystem, "interleaved records of several clients are right to the byte, in a small map") {
  constexpr std::size_t clients = 4;
  constexpr std::size_t record = 47008;
  const std::string data = seeded_text(clients * 60 * record, 1);
  on_each_client(servers, clients, [&](std::size_t rank, pfs::File& file) {
    for (std::size_t offset = rank * record; offset < data.size(); offset += clients * record) {
      must(file.write(offset, bytes_of(data).subspan(offset, record)));
    }
  });
  CHECK((must(get(client, "/f")) == data));
  const pfs::Storage storage = must(client.stat("/f")).storage;
  CHECK(storage.extents == clients);
  CHECK(storage.bytes == data.size());
  CHECK(storage.holes == 0);
}

TEST_CASE_METHOD(FileSystem, "appends of several clients are all kept, and each is whole") {
  std::array<std::map<std::uint64_t, std::string>, 4> appended;
  on_each_client(servers, appended.size(), [&](std::size_t rank, pfs::File& file) {
    for (std::size_t count = 0; count < 25; ++count) {
      const std::string record = seeded_text(count % 8 == 7 ? 100000 : 1000 + count, 100 * rank + count);
      appended.at(rank).emplace(must(file.append(bytes_of(record))), record);
    }
  });
  for (auto& more : std::span(appended).subspan(1)) appended.front().merge(more);
  REQUIRE(appended.front().size() == 100);
  std::string expected;
  for (const auto& [offset, record] : appended.front()) {
    REQUIRE(offset == expected.size());
    expected += record;
  }
  CHECK((must(get(client, "/f")) == expected));
}

TEST_CASE_METHOD(FileSystem, "cutting a file and punching it give its space back") {
  pfs::File file = open_shared(client);
  for (int count = 0; count < 3; ++count) must(file.append(bytes_of(seeded_text(100000, 1))));
  REQUIRE(objects_in(folder).size() == 3);
  must(file.truncate(200000));
  must(file.punch_hole(0, 100000));
  const pfs::Entry entry = must(file.stat());
  CHECK(std::array{entry.size, entry.storage.bytes} == std::array<std::uint64_t, 2>{200000, 100000});
  CHECK(entry.storage.holes == 1);
  wait_until("two objects to go", [&] { return objects_in(folder).size() == 1; });
  CHECK((must(read_text(file, 0, 300000)) == std::string(100000, '\0') + seeded_text(100000, 1)));
}

TEST_CASE_METHOD(FileSystem, "a file is opened as its options say") {
  const auto refusal_of = [&](const char* path, Create create) {
    return error_of(client.open_file(path, {.create = create})).code;
  };
  must(client.make_directory("/d"));
  must(client.make_link("/l", "f"));
  CHECK(refusal_of("/f", Create::no) == Errc::not_found);
  CHECK(refusal_of("/none/f", Create::if_missing) == Errc::not_found);
  CHECK(refusal_of("/d", Create::if_missing) == Errc::is_directory);
  CHECK(refusal_of("/l", Create::if_missing) == Errc::loop);
  CHECK(error_of(client.open_file("/f", {.create = Create::exclusive, .strip_bytes = 1})).code ==
        Errc::invalid_argument);

  const pfs::OpenOptions options{
      .create = Create::exclusive, .attributes = pfs::Attributes{0600}, .strip_bytes = 4096, .servers = 2};
  must(must(client.open_file("/f", options)).write(0, bytes_of(seeded_text(100000, 1))));  // Its end syncs.
  CHECK(refusal_of("/f", Create::exclusive) == Errc::exists);
  const pfs::Entry made = must(open_shared(client).stat());
  CHECK((made.name == "f" && made.size == 100000 && made.attributes.mode == 0600));
  CHECK((made.storage.layout.strip_bytes == 4096 && made.storage.layout.servers.size() == 2));

  const pfs::Entry emptied = must(must(client.open_file("/f", {.truncate = true})).stat());
  CHECK((emptied.id == made.id && emptied.size == 0 && emptied.version > made.version));
}

TEST_CASE_METHOD(FileSystem, "an open file outlives its name, and goes when it is closed") {
  const std::string data = seeded_text(GENERATE(100U, 200000U), 1);
  must(put(client, "/f", data));
  const bool is_replaced = GENERATE(false, true);
  {
    pfs::File file = open_shared(client);
    pfs::Client reading = servers.client();
    pfs::Reader reader = must(reading.read("/f"));
    {
      pfs::Client other = servers.client();  // Its end waits for all that can be collected.
      must(is_replaced ? put(other, "/f", "new") : other.remove("/f"));
    }
    CHECK((must(read_text(reader, 0, data.size())) == data));
    const std::string more = seeded_text(100000, 2);
    must(file.write(data.size(), bytes_of(more)));
    CHECK((must(read_text(file, 0, 1000000)) == data + more));
    CHECK(must(file.stat()).links == 0);
  }
  wait_until("its objects to go", [&] { return objects_in(folder).empty(); });
  if (is_replaced) CHECK(must(get(client, "/f")) == "new");
}

TEST_CASE_METHOD(FileSystem, "a File reaches the largest size, and a call that would pass it harms nothing") {
  constexpr std::uint64_t most = pfs::max_file_bytes;
  const std::string data = seeded_text(GENERATE(3U, 100000U), 1);
  pfs::File file = open_shared(client);
  must(file.write(most - 2 * data.size(), bytes_of(data)));
  CHECK(must(file.append(bytes_of(data))) == most - data.size());
  CHECK(error_of(file.append(bytes_of(data))).code == Errc::limit);
  CHECK(error_of(file.write(most, bytes_of("x"))).code == Errc::limit);
  CHECK(error_of(file.write(UINT64_MAX, bytes_of("xy"))).code == Errc::limit);
  CHECK(error_of(file.truncate(most + 1)).code == Errc::limit);

  CHECK(must(file.stat()).size == most);
  CHECK((must(read_text(file, most - 2 * data.size() - 1, 1000000)) == '\0' + data + data));
  for (const std::uint64_t offset : {most, most + 1, UINT64_MAX}) CHECK(must(read_text(file, offset, 9)).empty());
  must(file.punch_hole(most - 1, UINT64_MAX));
  CHECK(must(read_text(file, most - 2, 9)) == std::string{data[data.size() - 2], '\0'});
  must(file.punch_hole(0, UINT64_MAX));
  CHECK(must(file.stat()).storage.bytes == 0);
}

TEST_CASE("a File that has lost a write says so from then on") {
  std::atomic<bool> fails = false;
  ModelDisk disk({}, [&] { return fails.load(); });
  std::vector<pfs::server::Backing> backings;
  backings.push_back(disk.backing());
  const Servers servers(std::move(backings));
  pfs::Client client = servers.client();
  {
    pfs::File file = open_shared(client);
    must(file.append(bytes_of("kept")));
    fails = true;
    const auto written = file.write(0, bytes_of(seeded_text(GENERATE(10U, 200000U), 1)));
    const pfs::Error first = error_of(written ? file.sync() : written);
    CHECK(first.code == Errc::system);
    fails = false;
    for (const pfs::Error& later :
         {error_of(file.sync()), error_of(file.write(0, bytes_of("x"))), error_of(read_text(file, 0, 1)),
          error_of(file.truncate(0)), error_of(file.stat())}) {
      CHECK(later.message == first.message);
    }
  }
  CHECK(must(get(client, "/f")) == "kept");
}

TEST_CASE_METHOD(FileSystem, "a File goes by what it has heard for as long as its cache time, and no longer") {
  must(put(client, "/f", "old"));
  pfs::File uncached = open_shared(client);
  pfs::File brief = must(client.open_file("/f", {.cache_time = 20ms}));
  pfs::File lasting = must(client.open_file("/f", {.cache_time = 1h}));
  for (pfs::File* const file : {&uncached, &brief, &lasting}) CHECK(must(read_text(*file, 0, 3)) == "old");

  must(open_shared(client).write(0, bytes_of("newer")));
  CHECK(must(read_text(uncached, 0, 3)) == "new");
  CHECK(must(read_text(lasting, 0, 3)) == "old");
  std::this_thread::sleep_for(20ms);
  CHECK(must(read_text(brief, 0, 3)) == "new");
  CHECK(must(read_text(lasting, 0, 5)) == "newer");  // The end of a file is never taken on trust.
  must(lasting.write(0, bytes_of("f")));
  CHECK(must(read_text(lasting, 0, 5)) == "fewer");
}

TEST_CASE_METHOD(FileSystem, "seek finds the edges of data that is not yet synced, and stops at the end") {
  const std::size_t piece = GENERATE(10U, 100000U);  // In the namespace, and on the servers.
  pfs::File file = open_shared(client);
  CHECK((must(file.seek(0, pfs::Seek::data)) == 0 && must(file.seek(0, pfs::Seek::hole)) == 0));
  must(file.write(0, bytes_of(seeded_text(piece, 1))));
  must(file.grow(2 * piece));
  CHECK(must(file.seek(1, pfs::Seek::hole)) == piece);
  CHECK(must(file.seek(piece, pfs::Seek::data)) == 2 * piece);

  must(file.write(1000000, bytes_of(seeded_text(piece, 2))));
  const std::uint64_t size = 1000000 + piece;
  CHECK(must(file.seek(piece, pfs::Seek::data)) == 1000000);
  CHECK(must(file.seek(piece - 1, pfs::Seek::data)) == piece - 1);
  CHECK(must(file.seek(piece + 1, pfs::Seek::hole)) == piece + 1);
  CHECK(must(file.seek(1000000, pfs::Seek::hole)) == size);
  CHECK((must(file.seek(size, pfs::Seek::data)) == size && must(file.seek(UINT64_MAX, pfs::Seek::hole)) == size));
}

TEST_CASE_METHOD(FileSystem, "grow never cuts what another has written, and refuses a size past the limit") {
  pfs::File file = open_shared(client);
  must(open_shared(client).append(bytes_of("longer")));
  must(file.grow(2));
  CHECK(error_of(file.grow(pfs::max_file_bytes + 1)).code == Errc::limit);
  must(file.grow(8));
  CHECK(must(read_text(file, 0, 20)) == std::string("longer\0\0", 8));
}

TEST_CASE_METHOD(FileSystem, "a duplicate outlasts its original and its name, but not the locks that it relies on") {
  const std::array<pfs::Lock, 1> locks{};
  std::optional<pfs::File> file = open_shared(client);
  must(file->append(bytes_of("data")));
  pfs::File early = must(file->duplicate());
  must(file->set_locks(locks));
  pfs::File late = must(file->duplicate());
  CHECK(must(read_text(late, 0, 4)) == "data");
  must(client.remove("/f"));
  file.reset();
  CHECK(error_of(read_text(late, 0, 4)).code == Errc::lock_lost);
  CHECK(error_of(late.seek(0, pfs::Seek::data)).code == Errc::lock_lost);
  CHECK(error_of(late.grow(9)).code == Errc::lock_lost);
  must(late.write(0, bytes_of("lost")));
  CHECK(error_of(late.sync()).code == Errc::lock_lost);
  CHECK((late.has_failed() && error_of(late.duplicate()).code == Errc::lock_lost));
  CHECK(must(read_text(early, 0, 9)) == "data");
}
