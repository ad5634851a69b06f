// One client's part in the benchmark of pfs::File. $PFS_CONFIG names the file system.
//
//   shared_file write PATH BYTES RANK RANKS        every RANKS-th record, from record RANK on
//   shared_file read PATH BYTES                    checks each record, and prints the count of extents
//   shared_file overwrite PATH BYTES COUNT LOT     COUNT random pages, with a sync after each LOT; then checks all
//   shared_file scatter PATH BYTES                 each page once, in an order that makes it an extent; then checks all
//   shared_file pages PATH BYTES COUNT             reads COUNT random pages, and prints the bytes moved for each
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <pfs/client.hpp>
#include <random>
#include <support/pattern.hpp>

namespace {

constexpr std::size_t record_bytes = 47008;
constexpr std::size_t page_bytes = 4096;
constexpr std::size_t variety = std::size_t{1} << 20U;

template <class T>
T need(pfs::Result<T>&& result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// Different bytes for each number, at no cost.
bmi::ConstBytes sample(std::uint64_t number, std::size_t size) {
  static const std::vector<std::byte> bytes = [] {
    std::vector<std::byte> made(variety + record_bytes);
    test::fill(made, 1);
    return made;
  }();
  return std::span(bytes).subspan(number * 7919 % variety, size);
}

bmi::ConstBytes record(std::uint64_t number, std::uint64_t file_bytes) {
  return sample(number, std::min<std::uint64_t>(record_bytes, file_bytes - number * record_bytes));
}

void expect(pfs::File& file, std::uint64_t offset, bmi::ConstBytes wanted) {
  static std::vector<std::byte> room(record_bytes);
  const std::size_t count = need(file.read(offset, std::span(room).first(wanted.size())));
  if (count != wanted.size() || std::memcmp(room.data(), wanted.data(), count) != 0) {
    throw std::runtime_error(fmt::format("wrong bytes at {}", offset));
  }
}

void overwrite(pfs::File& file, std::uint64_t bytes, std::uint64_t count, std::uint64_t lot) {
  std::vector<std::uint64_t> samples(bytes / page_bytes);
  for (std::size_t page = 0; page < samples.size(); ++page) {
    samples[page] = page;
    need(file.write(page * page_bytes, sample(page, page_bytes)));
  }
  std::mt19937_64 random(1);
  for (std::uint64_t done = 0; done < count; ++done) {
    if (done % lot == 0) need(file.sync());
    const std::size_t page = random() % samples.size();
    samples[page] = random();
    need(file.write(page * page_bytes, sample(samples[page], page_bytes)));
  }
  need(file.sync());
  for (std::size_t page = 0; page < samples.size(); ++page) {
    expect(file, page * page_bytes, sample(samples[page], page_bytes));
  }
}

void scatter(pfs::File& file, std::uint64_t bytes) {
  const std::uint64_t pages = bytes / page_bytes;
  std::vector<std::uint32_t> order(pages);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(1));
  for (const std::uint64_t page : order) need(file.write(page * page_bytes, sample(page, page_bytes)));
  need(file.sync());
  if (need(file.stat()).storage.extents < pages / 4) throw std::runtime_error("the file has too few extents");
  for (std::uint64_t page = 0; page < pages; ++page) expect(file, page * page_bytes, sample(page, page_bytes));
}

std::uint64_t bytes_moved(const pfs::Client& client) {
  std::uint64_t bytes = 0;
  for (const bmi::RailCounters& rail : client.rails()) bytes += rail.bytes_sent + rail.bytes_received;
  return bytes;
}

void run(std::span<const std::string> words) {
  const auto number = [&](std::size_t index) -> std::uint64_t { return std::stoull(words[index]); };
  pfs::Client client = need(pfs::Client::open(need(pfs::load_config())));
  pfs::File file = need(client.open_file(words[1], {.create = pfs::Create::if_missing}));
  const std::uint64_t bytes = number(2);
  if (words[0] == "write" && words.size() == 5) {
    for (std::uint64_t next = number(3), ranks = number(4); next * record_bytes < bytes; next += ranks) {
      need(file.write(next * record_bytes, record(next, bytes)));
    }
    need(file.sync());
  } else if (words[0] == "read") {
    for (std::uint64_t next = 0; next * record_bytes < bytes; ++next)
      expect(file, next * record_bytes, record(next, bytes));
    fmt::print("{}\n", need(file.stat()).storage.extents);
  } else if (words[0] == "overwrite" && words.size() == 5) {
    overwrite(file, bytes, number(3), number(4));
  } else if (words[0] == "scatter") {
    scatter(file, bytes);
  } else if (words[0] == "pages" && words.size() == 4) {
    std::mt19937_64 random(1);
    std::vector<std::byte> room(page_bytes);
    const std::uint64_t before = bytes_moved(client);
    for (std::uint64_t left = number(3); left > 0; --left) need(file.read(random() % (bytes - page_bytes), room));
    fmt::print("{}\n", (bytes_moved(client) - before) / number(3));
  } else {
    throw std::runtime_error("see the top of shared_file.cpp for its usage");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) return 2;
  run(std::vector<std::string>(argv + 1, argv + argc));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "shared_file: %s\n", error.what());
  return 1;
}
