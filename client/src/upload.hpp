// The stored bytes of one striped file, on their way to its servers.
#pragma once

#include <deque>
#include <protocol/stripes.hpp>

#include "connection.hpp"

namespace pfs::client {

/// After any error, only the destructor may be called. Errors do not name the file.
class Upload {
 public:
  using Commit = std::function<Result<void>(protocol::Edit)>;

  /// Fails at once if `place` could not take a file now.
  static Result<std::unique_ptr<Upload>> begin(Connection& connection, const Place& place, const WriteOptions& options);
  Upload(Connection& connection, const protocol::Begin::Reply& begun, Layout layout,
         const std::vector<std::size_t>& servers);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  /// Aborts, unless it has committed.
  ~Upload();

  Result<Bytes> room();
  Result<void> advance(std::size_t bytes);
  /// Makes every object durable.
  Result<void> seal();
  /// Completes `edit` with the file's id and layout, and has `send_edit` make it. This error is that one's.
  Result<void> commit(protocol::Edit edit, const Commit& send_edit);

 private:
  struct Column {
    std::size_t server = 0;
    protocol::Pool::Lease buffer;  ///< Holds the blocks from `first_block` on, which are still to be sent.
    std::uint64_t first_block = 0;
    std::size_t filled = 0;
    std::uint64_t confirmed_blocks = 0;
    std::uint64_t digest = 0;
  };

  struct Sent {
    CallPtr call;
    std::uint16_t column;
    std::uint64_t blocks;
  };

  void abort();
  void close_last_block(std::uint16_t index);
  Result<void> send(std::uint16_t index);
  Result<void> await_oldest();

  Connection& connection_;
  Connection::Transfer transfer_;
  FileId file_;
  protocol::Position begun_;
  Layout layout_;
  protocol::Stripes stripes_;
  std::vector<Column> columns_;
  std::deque<Sent> sent_;
  std::uint64_t stored_bytes_ = 0;
  //   writing     -> committing  the commit is sent
  //   writing     -> collided    a server has sealed another object with this id
  //   committing  -> committed   the keeper has named the file
  //   committing  -> writing     the keeper says that it never will
  enum class Stage { writing, collided, committing, committed } stage_ = Stage::writing;
};

}  // namespace pfs::client
