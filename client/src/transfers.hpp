// The transfers that a client has running: which network thread carries each, and how much each may keep in flight.
#pragma once

#include <pfs/config.hpp>
#include <rpc/transport.hpp>

#include "server_list.hpp"

namespace pfs::client {

/// Safe from any thread.
class Transfers {
 public:
  /// Counts a running transfer while it lives.
  class Ticket {
   public:
    Ticket(Transfers& transfers, rpc::ThreadIndex thread) : transfers_(&transfers, End{thread}) {}
    [[nodiscard]] rpc::ThreadIndex thread() const { return transfers_.get_deleter().thread; }

   private:
    struct End {
      rpc::ThreadIndex thread;
      void operator()(Transfers* transfers) const noexcept { transfers->end(thread); }
    };
    std::unique_ptr<Transfers, End> transfers_;
  };

  /// Borrows the first two. `buffer_bytes` is as in ClientOptions.
  Transfers(rpc::Transport& transport, const ServerList& servers, std::size_t buffer_bytes)
      : transport_(transport), servers_(servers), buffer_bytes_(buffer_bytes) {}

  /// The transport's, or fewer if their connections would take too many of the process's descriptors.
  [[nodiscard]] std::size_t threads() const;
  /// On the thread that has the fewest, and of those the first.
  [[nodiscard]] Ticket begin();
  /// At least 1.
  [[nodiscard]] std::size_t count() const { return std::max<std::size_t>(count_, 1); }
  /// How many requests of `chunk_blocks` a transfer on `thread` should keep in flight.
  [[nodiscard]] std::size_t window(rpc::ThreadIndex thread, std::size_t columns, std::uint32_t strip_bytes) const;

  /// Takes up to `wanted` of the threads that may help large transfers, and gives how many it got.
  [[nodiscard]] std::size_t take_helpers(std::size_t wanted);
  void return_helpers(std::size_t count);

 private:
  void end(rpc::ThreadIndex thread);

  rpc::Transport& transport_;
  const ServerList& servers_;
  std::size_t buffer_bytes_;
  std::mutex mutex_;  // For changes. A window may go by counts that are a moment old.
  std::atomic<std::size_t> count_ = 0;
  std::atomic<std::size_t> busy_threads_ = 0;
  std::array<std::atomic<std::size_t>, max_threads> on_thread_{};
  std::size_t helpers_ = 0;
};

}  // namespace pfs::client
