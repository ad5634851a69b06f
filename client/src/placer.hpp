// Asking the keeper where a writer's next segment goes.
#pragma once

#include "segment_upload.hpp"

namespace pfs::client {

class Placer {
 public:
  /// Gives the name that the file is to get. `is_second_try` is set once the keeper has refused it.
  using Name = std::function<protocol::Target(bool is_second_try)>;

  Placer(Connection& connection, protocol::Striping striping) : connection_(connection), striping_(striping) {}

  /// The first placement fails unless a file could have that name.
  void check_name(Name name) { name_ = std::move(name); }
  void prefer(std::vector<std::string> servers) { preferred_ = std::move(servers); }
  [[nodiscard]] const std::vector<std::string>& preferred() const { return preferred_; }

  /// Asks now for what the next place() will need.
  void ask_ahead(std::uint64_t bytes);
  /// Null if every server is full. Errc::busy: so they are, but room is being freed or a server is joining.
  /// Errc::unavailable: there are fewer servers than copies.
  /// `failed` are the servers that have failed these bytes.
  Result<std::unique_ptr<SegmentUpload>> place(std::uint64_t bytes, SegmentUpload::Keep keep,
                                               std::span<const std::string> failed);
  /// Sets preferred() to where a segment would go now, unless it is set.
  Result<void> choose_servers(std::uint64_t bytes);
  /// What was asked ahead may lead to a server that has failed.
  void forget_asked() { asked_.reset(); }
  void note_lack_of_room() { lacks_room_ = true; }
  /// It counts as a running transfer from its first place() until this.
  void rest() { transfer_.reset(); }

 private:
  struct Asked {
    Lease::Expectation expectation;
    KeeperCall call;
  };

  Result<void> ask(std::uint64_t bytes, std::optional<protocol::Target> name);
  Result<protocol::Allocate::Reply> await_reply(std::uint64_t bytes);

  Connection& connection_;
  protocol::Striping striping_;
  Name name_;
  std::vector<std::string> preferred_;
  std::optional<Asked> asked_;
  std::optional<Transfers::Ticket> transfer_;
  bool lacks_room_ = false;
};

}  // namespace pfs::client
