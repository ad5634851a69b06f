// Writes a file with libpfs, lists its directory, and reads a range back. It finds pfs.toml as pfs-cp does.
#include <array>
#include <iostream>
#include <pfs/client.hpp>

template <class T>
T must(pfs::Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

void must(const pfs::Result<void>& result) {
  if (!result) throw std::runtime_error(result.error().message);
}

int main() try {
  auto client = must(pfs::Client::open(must(pfs::load_config())));
  must(client.make_directory("/example"));

  auto writer = must(client.create("/example/lines"));
  for (int number = 0; number < 100'000; ++number) {
    const std::string line = "line " + std::to_string(100'000 + number) + '\n';
    must(writer.write(std::as_bytes(std::span(line))));
  }
  must(writer.commit());  // Only now does the file have its name.

  const pfs::Page page = must(client.list("/example"));
  for (const pfs::Entry& entry : page.entries) std::cout << entry.name << ' ' << entry.size << '\n';

  std::array<char, 12> line{};
  auto reader = must(client.read("/example/lines"));
  const std::size_t size = must(reader.read(54'321 * line.size(), std::as_writable_bytes(std::span(line))));
  std::cout << std::string_view(line.data(), size);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
