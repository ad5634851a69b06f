// Several network threads on each side, and one file on several of them.
#include <unistd.h>

#include <base/user_files.hpp>
#include <fstream>
#include <protocol/threads.hpp>
#include <set>

#include "model_disk.hpp"
#include "servers.hpp"

using namespace test;
using pfs::protocol::bytes_of;

namespace {

constexpr std::size_t one_mib = 1 << 20;

bmi::MethodSurvey method_with(std::string name, const std::vector<double>& gigabits) {
  bmi::MethodSurvey survey{.method = std::move(name)};
  for (const double speed : gigabits) survey.rails.push_back({.chosen = speed >= 0, .gigabits = std::abs(speed)});
  return survey;
}

struct FourThreads {
  static const std::string& text() {
    static const std::string made = seeded_text(66 * one_mib + 12345, 1);
    return made;
  }

  /// Gives the bytes of text(), and notes who has asked.
  pfs::Result<void> give(std::uint64_t offset, bmi::Bytes room) {
    std::memcpy(room.data(), &text().at(offset), room.size());
    const std::scoped_lock lock(mutex);
    callers.insert(std::this_thread::get_id());
    return {};
  }

  pfs::Result<void> put_in_parts(pfs::WriteOptions options = {}) {
    auto writer = client.create("/f", std::move(options));
    TRY(writer);
    TRY(writer->write_from(text().size(), source));
    return writer->commit();
  }

  pfs::Progress progress() {
    return [this, caller = std::this_thread::get_id()](std::uint64_t bytes) {
      reported += std::this_thread::get_id() == caller ? bytes : 0;
    };
  }

  Folder folder;
  Servers servers{backings_in(folder, 2), 4};
  pfs::Client client = servers.client(4);
  pfs::Reread source = std::bind_front(&FourThreads::give, this);
  std::mutex mutex;
  std::set<std::thread::id> callers;
  std::uint64_t reported = 0;
};

}  // namespace

TEST_CASE("the default number of threads follows the cores, the rails and the memory that may be pinned") {
  using pfs::protocol::threads_for;
  std::vector surveys{method_with("shm", {0}), method_with("ib", {200, 200, -400}), method_with("tcp", {0, 25})};
  CHECK(threads_for(1, surveys) == 1);
  CHECK(threads_for(2, surveys) == 1);
  CHECK(threads_for(16, surveys) == 8);
  CHECK(threads_for(128, surveys) == 32);
  surveys[1].pin_limit_bytes = 64 * one_mib;
  CHECK(threads_for(128, surveys) == 4);
  surveys[1].pin_limit_bytes = 64 << 10;
  CHECK(threads_for(128, surveys) == 1);
  surveys[1].error = bmi::Error{bmi::Errc::unavailable, "none"};
  CHECK(threads_for(128, surveys) == 2);
  surveys[2] = method_with("tcp", {0, 0});
  CHECK(threads_for(128, surveys) == 8);
  surveys.push_back(method_with("unix", {}));
  CHECK(threads_for(128, surveys) == 1);
}

TEST_CASE_METHOD(FourThreads, "one file goes in and out on several threads, of what is still one client") {
  pfs::Writer writer = must(client.create("/f", {.servers = 1, .progress = progress()}));
  constexpr std::size_t head = 1000;
  constexpr std::size_t tail = 77;
  must(writer.write(bytes_of(text()).first(head)));
  must(writer.write_from(text().size() - head - tail, source));
  must(writer.write(bytes_of(text()).last(tail)));
  must(writer.commit());
  CHECK(reported == text().size());
  CHECK(callers.size() > 1);
  const pfs::Storage storage = must(client.stat("/f")).storage;
  CHECK(storage.layout.servers.size() == 1);
  CHECK(storage.bytes == text().size());
  CHECK(storage.holes == 0);

  reported = 0;
  callers.clear();
  pfs::Reader reader = must(client.read("/f", progress()));
  std::string back(text().size(), '\0');
  reader.select(head, text().size());
  must(reader.read_in_parts([&](pfs::Reader& part) -> pfs::Result<void> {
    for (auto piece = part.next(); !piece || piece->size > 0; piece = part.next()) {
      TRY(piece);
      std::memcpy(&back.at(piece->offset), piece->data.data(), piece->size);
    }
    const std::scoped_lock lock(mutex);
    callers.insert(std::this_thread::get_id());
    return {};
  }));
  CHECK((back == std::string(head, '\0') + text().substr(head)));
  CHECK(reported == text().size() - head);
  CHECK(callers.size() > 1);
  CHECK(must(reader.next()).size == 0);

  // Each server's own upkeep may be a client of the other.
  std::uint64_t received = 0;
  for (const auto& statistics : client.statistics()) {
    REQUIRE(statistics);
    CHECK(statistics->clients <= 4);
    REQUIRE(statistics->rails.size() == 1);
    received += statistics->rails.front().bytes_received;
  }
  CHECK(received > text().size());
  REQUIRE(client.rails().size() == 1);
  CHECK(client.rails().front().links > 2);
  CHECK(bytes_moved(client) > 2 * text().size() - head);
}

TEST_CASE_METHOD(FourThreads, "a source that fails on any thread fails the file, and leaves nothing") {
  const bool throws = GENERATE(false, true);
  source = [&](std::uint64_t offset, bmi::Bytes room) -> pfs::Result<void> {
    if (offset < 50 * one_mib) return give(offset, room);
    if (throws) throw std::runtime_error("the tape broke");
    return pfs::Error{pfs::Errc::system, "the tape broke"};
  };
  if (throws) {
    CHECK_THROWS_WITH(put_in_parts(), "the tape broke");
  } else {
    CHECK_THAT(error_of(put_in_parts()).message, Catch::Contains("/f") && Catch::Contains("the tape broke"));
  }
  CHECK(error_of(client.stat("/f")).code == pfs::Errc::not_found);
  wait_until("its objects to go", [&] { return objects_in(folder).empty(); });
}

TEST_CASE_METHOD(FourThreads, "a draft whose parts have landed out of order is resumed") {
  // The first part never ends, while the later ones are stored.
  source = [&](std::uint64_t offset, bmi::Bytes room) -> pfs::Result<void> {
    if (offset != 0) return give(offset, room);
    const auto deadline = bmi::Clock::now() + patience;
    const auto sealed = [&] {
      const auto is_sealed = [](const auto& object) { return object.first.parent_path().filename() != "incoming"; };
      return std::ranges::count_if(objects_in(folder), is_sealed);
    };
    while (sealed() < 6 && bmi::Clock::now() < deadline) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return pfs::Error{pfs::Errc::system, "the tape broke"};
  };
  REQUIRE_FALSE(put_in_parts({.unfinished = pfs::Unfinished::keep}));
  client = servers.client(4);
  REQUIRE(must(client.status()).unfinished_bytes >= 16 * one_mib);
  source = std::bind_front(&FourThreads::give, this);
  must(put_in_parts({.unfinished = pfs::Unfinished::resume}));
  CHECK(bytes_moved(client) < text().size() - 15 * one_mib);
  CHECK((must(get(client, "/f")) == text()));
}

TEST_CASE_METHOD(FourThreads, "parts that a server fails are read again, and go to another") {
  const auto break_disk = [&] { std::filesystem::rename(folder / "s1/incoming", folder / "s1/elsewhere"); };
  must(client.file_system_id());
  std::once_flag once;
  std::atomic<std::uint64_t> given = 0;
  source = [&](std::uint64_t offset, bmi::Bytes room) {
    if (given.fetch_add(room.size()) > 20 * one_mib) std::call_once(once, break_disk);
    return give(offset, room);
  };
  must(put_in_parts({.progress = progress()}));
  CHECK(given > text().size());
  CHECK(reported == text().size());
  CHECK((must(get(client, "/f")) == text()));
}

TEST_CASE_METHOD(FourThreads, "threads that start after the secret was replaced have the one that their client read") {
  pfs::Config config = servers.config;
  config.network.secret_file = folder / "secret";
  const std::string home = access("/etc/bmi/secret", R_OK) == 0 ? "/etc" : base::xdg_folder("XDG_CONFIG_HOME");
  std::filesystem::copy_file(home + "/bmi/secret", config.network.secret_file);
  client = must(pfs::Client::open(config, {.threads = 4}));
  std::ofstream(config.network.secret_file) << std::string(64, 'x');
  must(put_in_parts());
  CHECK(client.rails().front().links > 2);
}

TEST_CASE_METHOD(FourThreads, "room that was offered before write_from() is gone after it") {
  pfs::Writer writer = must(client.create("/f"));
  must(writer.room());
  must(writer.write_from(32 * one_mib, source));
  CHECK(error_of(writer.advance(1)).code == pfs::Errc::invalid_argument);
}

TEST_CASE_METHOD(FourThreads, "a file that only just fits is written by one thread") {
  ModelDisk disk;
  disk.capacity_bytes = 60 * one_mib;
  std::vector<pfs::server::Backing> backings;
  backings.push_back(disk.backing());
  const Servers small(std::move(backings));
  pfs::Client own = small.client(4);
  pfs::Writer writer = must(own.create("/f"));
  must(writer.write_from(32 * one_mib, source));
  must(writer.commit());
  CHECK(callers.size() == 1);
}

TEST_CASE("a client refuses more threads than the limit") {
  const pfs::Config config{.servers = {{"s0", "tcp://127.0.0.1:1"}}};
  CHECK_THAT(error_of(pfs::Client::open(config, {.threads = pfs::max_threads + 1})).message,
             Catch::Contains("at most 64"));
}
