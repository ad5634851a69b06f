// Files whose writers end without a commit, and those that take them over.
#include "servers.hpp"

using namespace test;
using pfs::Unfinished;
using pfs::protocol::bytes_of;

namespace {

struct Interrupted : FileSystem {
  static constexpr std::size_t mib = 1 << 20;
  /// Hashes prove this much at a time.
  static constexpr std::size_t lot = pfs::protocol::Digest::max_bytes;

  /// A file with one hole.
  struct Source {
    std::string before = seeded_text(mib, 1);
    std::size_t hole = mib / 2;
    std::string after = seeded_text(13 * mib, 2);

    [[nodiscard]] std::size_t stored() const { return before.size() + after.size(); }
    [[nodiscard]] std::string text() const { return before + std::string(hole, '\0') + after; }
  };

  static pfs::Writer write(pfs::Client& by, const Source& source, Unfinished unfinished) {
    // Transfers share a client's memory, so these make the segments small, and some are stored early.
    std::vector<pfs::Writer> others;
    others.reserve(5);
    while (others.size() < 5) must(others.emplace_back(must(by.create("/other"))).write(bytes_of(filler)));
    pfs::Writer writer = must(by.create("/f", {.unfinished = unfinished}));
    must(writer.write(bytes_of(source.before)));
    must(writer.skip(source.hole));
    must(writer.write(bytes_of(source.after)));
    return writer;
  }

  /// Gives how many bytes are kept.
  std::uint64_t leave_unfinished() {
    write(client, source, Unfinished::keep);
    client = servers.client();
    const pfs::Status status = must(client.status());
    REQUIRE(status.unfinished_files == 1);
    REQUIRE(status.unfinished_bytes >= 2 * lot);
    REQUIRE(error_of(client.stat("/f")).code == pfs::Errc::not_found);
    return status.unfinished_bytes;
  }

  void await_nothing_left() {
    wait_until("its objects to go", [&] { return objects_in(folder).empty(); });
    CHECK(must(client.status()).unfinished_files == 0);
  }

  static inline const std::string filler = std::string(pfs::max_inline_bytes + 1, 'x');
  Source source;
};

}  // namespace

TEST_CASE_METHOD(Interrupted, "a resumed file is its new source, and only what differs is sent") {
  const std::uint64_t kept = leave_unfinished();
  std::uint64_t needed = source.stored() - kept;
  Unfinished unfinished = Unfinished::resume;
  SECTION("nothing has changed") {}
  SECTION("a byte has changed") {
    source.after[4 * mib] ^= 1;
    needed += lot;
  }
  SECTION("the hole has moved") {
    const std::string moved = source.after.substr(0, mib);
    source.before += seeded_text(source.hole, 3) + moved.substr(source.hole);
    source.after.erase(0, mib);
    needed += source.before.size() + source.hole;
  }
  SECTION("it is longer") {
    source.after += seeded_text(mib, 3);
    needed += mib;
  }
  SECTION("it is shorter than what was kept") {
    source.after.resize(GENERATE(as<std::size_t>(), 5 * mib + 3, 0));
    needed = 0;
  }
  SECTION("it is tiny, or empty") {
    source = {GENERATE("", "tiny"), 0, ""};
    needed = 0;
  }
  SECTION("it is not asked to resume") {
    unfinished = Unfinished::remove;
    needed = source.stored();
  }

  const std::uint64_t before = bytes_moved(client);
  must(write(client, source, unfinished).commit());
  CHECK(bytes_moved(client) - before < needed + mib / 2);
  CHECK((must(get(client, "/f")) == source.text()));
  CHECK(must(client.stat("/f")).storage.bytes == source.stored());
  CHECK(must(client.status()).unfinished_files == 0);
  must(client.remove("/f"));
  await_nothing_left();
}

TEST_CASE_METHOD(Interrupted, "an unfinished file goes") {
  SECTION("at once, unless it is to be kept") { write(client, source, Unfinished::remove); }
  SECTION("when its writer discards it") { write(client, source, Unfinished::keep).discard(); }
  SECTION("when a writer that has resumed it discards it") {
    leave_unfinished();
    pfs::Writer writer = write(client, source, Unfinished::resume);
    writer.discard();
    CHECK_FALSE(writer.commit());
  }
  SECTION("after a day") {
    leave_unfinished();
    servers.calendar.skip(std::chrono::hours(25));
  }
  await_nothing_left();
}

TEST_CASE_METHOD(Interrupted, "a file is not taken from a writer that is alive") {
  pfs::Client other = servers.client();
  pfs::Writer alive = write(other, source, Unfinished::keep);
  must(put(client, "/f", seeded_text(mib, 3), {.unfinished = Unfinished::resume}));
  must(alive.commit());
  CHECK((must(get(client, "/f")) == source.text()));
}
