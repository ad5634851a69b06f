// A file of the data folder, past the page cache. That saves a copy and the pages' allocation, which together cost
// more than all else that a server does with the bytes.
//
// A slot is four bytes longer than a block, so a write starts and ends amid a page. Each such page waits in memory
// until the neighbouring write has brought the rest of it, and then goes to the disk with that one.
#pragma once

#include <map>

#include "local_file.hpp"

namespace pfs::server {

/// Its descriptor has O_DIRECT. See Caching::direct for what it may be asked.
class DirectFile final : public LocalFile {
 public:
  /// A client's writes leave two for each gap between them, and it has at most 64 open.
  static constexpr std::size_t max_waiting_pages = 256;

  /// Borrows `folder`, a directory above it. Only that shows a project's quota.
  DirectFile(base::Descriptor file, std::string path, int folder)
      : LocalFile(std::move(file), std::move(path), true), folder_(folder) {}

  Result<void> write(std::uint64_t offset, ConstBytes data) override { return write_overlapped(offset, data, {}); }
  Result<void> write_overlapped(std::uint64_t offset, ConstBytes data,
                                const std::function<void()>& on_started) override;
  Result<void> read(std::uint64_t offset, Bytes room) override;
  void start_writeback() override {}
  Result<void> sync() override;

 private:
  struct alignas(direct_page_bytes) Page {
    std::array<std::byte, direct_page_bytes> bytes{};
  };
  struct WaitingPage {
    std::unique_ptr<Page> page = std::make_unique<Page>();
    std::size_t filled_bytes = 0;
  };

  /// `data` lies within one page, which this gives if it is whole now.
  std::unique_ptr<Page> add_to_page(std::uint64_t offset, ConstBytes data);
  /// Whether the file has room up to `end`.
  bool allocate(std::uint64_t end);
  Result<void> write_pages(std::uint64_t offset, std::array<ConstBytes, 3> runs);
  [[nodiscard]] bool stop_being_direct() const;

  int folder_;

  // These belong to the write that has yet to call its `on_started`.
  std::map<std::uint64_t, WaitingPage> waiting_;  ///< By offset.
  std::uint64_t end_ = 0;
  std::uint64_t allocated_bytes_ = 0;
  bool may_allocate_ = true;
};

}  // namespace pfs::server
