// A file of the data folder, through the page cache.
#pragma once

#include <base/descriptor.hpp>

#include "disk.hpp"

namespace pfs::server {

class LocalFile : public File {
 public:
  /// `path` is for messages. Without `sync`, syncs do nothing.
  LocalFile(base::Descriptor file, std::string path, bool sync)
      : file_(std::move(file)), path_(std::move(path)), sync_(sync) {}

  Result<void> write(std::uint64_t offset, ConstBytes data) override;
  Result<void> read(std::uint64_t offset, Bytes room) override;
  Result<std::uint64_t> size() override;
  void start_writeback() override;
  Result<void> sync() override;

 protected:
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  base::Descriptor file_;
  std::string path_;
  bool sync_;
};

}  // namespace pfs::server
