#include <catch2/catch.hpp>
#include <mount/new_directories.hpp>

using namespace pfs;
using namespace pfs::mount;
using namespace std::chrono_literals;

namespace {

struct OneNewDirectory {
  static constexpr FileId directory{2};

  OneNewDirectory() { known->note_made(directory); }

  const Instant asked = Instant{} + 1h;
  std::unique_ptr<NewDirectories> known = std::make_unique<NewDirectories>();
};

}  // namespace

TEST_CASE_METHOD(OneNewDirectory, "a name is surely missing only while the delegation runs, and until it is expected") {
  CHECK_FALSE(known->surely_lacks(directory, "a", asked));
  known->note_delegation(directory, asked);
  CHECK(known->surely_lacks(directory, "a", asked + delegation_time - 1ns));
  CHECK_FALSE(known->surely_lacks(directory, "a", asked + delegation_time));
  known->expect(directory, "a");
  CHECK_FALSE(known->surely_lacks(directory, "a", asked));
  CHECK(known->surely_lacks(directory, "b", asked));
}

TEST_CASE_METHOD(OneNewDirectory, "a directory is forgotten with its names, and no delegation brings it back") {
  known->expect(directory, "a");
  if (GENERATE(true, false)) {
    for (std::uint64_t id = 3; id < 2000; ++id) known->note_made(FileId{id});
  } else {
    for (int count = 0; count < 300000; ++count) known->expect(directory, "b");
  }
  const FileId newest{5000};
  known->note_made(newest);
  for (const FileId each : {directory, newest}) known->note_delegation(each, asked);
  CHECK_FALSE(known->surely_lacks(directory, "a", asked));
  CHECK_FALSE(known->surely_lacks(directory, "c", asked));
  CHECK(known->surely_lacks(newest, "a", asked));
}
