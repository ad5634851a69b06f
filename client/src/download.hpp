// A range of one striped file's stored bytes, read ahead from all its servers.
#pragma once

#include <deque>
#include <protocol/stripes.hpp>

#include "connection.hpp"

namespace pfs::client {

class Download {
 public:
  /// Borrows `entry`.
  Download(Connection& connection, const Entry& entry);

  /// The range lies within the stored bytes. What was read ahead for an earlier one serves this one where it can.
  void select(std::uint64_t first, std::uint64_t end);

  /// The next checked bytes, at least one and at most `limit`. They last until the next call. The error
  /// concerns position(), and names the server but not the file.
  Result<ConstBytes> next(std::uint64_t limit);
  [[nodiscard]] std::uint64_t position() const { return position_; }

 private:
  struct Asked {
    CallPtr call;
    std::uint64_t first_block;
    std::uint64_t blocks;
    ConstBytes slots;  ///< Once the reply is in.
  };

  struct Column {
    std::uint64_t object_bytes;
    std::uint64_t next_block = 0;  ///< To ask for.
    std::uint64_t end_block = 0;
    std::optional<std::uint64_t> checked_block;
    std::deque<Asked> asked;
  };

  void drop_before(Column& column, std::uint64_t block);
  Result<void> ask(std::size_t index);
  Result<void> read_ahead();
  Result<ConstBytes> block(std::uint16_t index, std::uint64_t number);

  Connection& connection_;
  Connection::Transfer transfer_;
  const Entry& entry_;
  protocol::Stripes stripes_;
  std::vector<Column> columns_;
  std::size_t in_flight_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace pfs::client
