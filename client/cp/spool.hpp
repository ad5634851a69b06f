// A list that may be too long for memory.
#pragma once

#include <base/descriptor.hpp>
#include <cstring>
#include <optional>
#include <pfs/result.hpp>
#include <string_view>

namespace pfs::cp {

/// Bytes that are appended and then read. Past 1 MiB they go to an unnamed file in $TMPDIR, while that has room.
class SpooledBytes {
 public:
  void append(std::string_view bytes);
  [[nodiscard]] std::uint64_t size() const { return spilled_bytes_ + tail_.size(); }
  /// Appends some of the bytes from `offset` on to `out`. Safe from several threads.
  Result<void> read_some(std::uint64_t offset, std::string& out) const;

 private:
  void spill();

  base::Descriptor file_;
  std::uint64_t spilled_bytes_ = 0;
  std::string tail_;
  bool can_spill_ = true;
};

/// Records of a fixed `Header` and a text. Add them all, and then read them in order, any number of times.
template <class Header>
class Spool {
  static_assert(std::is_trivially_copyable_v<Header>);
  static constexpr std::size_t fixed_bytes = sizeof(Header) + sizeof(std::uint32_t);

 public:
  struct Record {
    Header header;
    std::string text;
  };

  class Cursor {
   public:
    explicit Cursor(const Spool& spool) : bytes_(spool.bytes_) {}

    /// Nothing at the end.
    Result<std::optional<Record>> next() {
      if (offset_ + used_ == bytes_.size()) return std::optional<Record>();
      if (const auto filled = fill(fixed_bytes); !filled) return filled.error();
      Record record{};
      std::uint32_t text_bytes = 0;
      std::memcpy(&record.header, &buffer_[used_], sizeof(Header));
      std::memcpy(&text_bytes, &buffer_[used_ + sizeof(Header)], sizeof text_bytes);
      if (const auto filled = fill(fixed_bytes + text_bytes); !filled) return filled.error();
      record.text = buffer_.substr(used_ + fixed_bytes, text_bytes);
      used_ += fixed_bytes + text_bytes;
      return std::optional(std::move(record));
    }

   private:
    Result<void> fill(std::size_t wanted) {
      while (buffer_.size() - used_ < wanted) {
        buffer_.erase(0, used_);
        offset_ += std::exchange(used_, 0);
        if (auto more = bytes_.read_some(offset_ + buffer_.size(), buffer_); !more) return more;
      }
      return {};
    }

    const SpooledBytes& bytes_;
    std::string buffer_;
    std::uint64_t offset_ = 0;  ///< Of the buffer's start.
    std::size_t used_ = 0;
  };

  void add(const Header& header, std::string_view text) {
    const auto text_bytes = static_cast<std::uint32_t>(text.size());
    bytes_.append({reinterpret_cast<const char*>(&header), sizeof header});
    bytes_.append({reinterpret_cast<const char*>(&text_bytes), sizeof text_bytes});
    bytes_.append(text);
  }
  [[nodiscard]] bool is_empty() const { return bytes_.size() == 0; }

 private:
  SpooledBytes bytes_;
};

}  // namespace pfs::cp
