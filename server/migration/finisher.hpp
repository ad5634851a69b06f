// Finishes the migration of sparse files, whose lists of holes format 1 kept at the end of their objects.
#pragma once

#include <client/src/connection.hpp>
#include <server/metadata/keeper.hpp>
#include <set>

#include "old_format.hpp"

namespace pfs::server {

/// For one thread. It goes round the files that await migration, and gives each one transaction in turn. It asks only
/// servers that answer the keeper, so neither a long list nor a dead server holds up another file.
class Finisher {
 public:
  using Work = std::function<Result<void>(client::Connection&)>;
  /// Runs the work as a client of the keeper's file system.
  using Connect = std::function<Result<void>(const Work&)>;

  /// Borrows `keeper` and `runtime`.
  Finisher(Keeper& keeper, rpc::Runtime& runtime, Connect connect, bmi::LogSink log);

  /// Works for about a second at most, and gives how long the next turn can wait.
  rpc::Duration turn();
  /// No file awaits migration, and none ever will.
  [[nodiscard]] bool is_done() const { return is_done_; }

 private:
  /// One transaction's part of a file's list.
  struct Step {
    FileId id{};
    format1::SparseFile file{};
    format1::ListPosition position{};
    stored::Segment segment{};
    std::uint64_t first = 0;  ///< In the segment.
    std::uint64_t end = 0;
  };

  bool start_pass_if_due();
  std::optional<Step> next_step();
  [[nodiscard]] std::optional<Step> plan(Round& round, FileId file) const;
  void take_step(client::Connection& connection, const Step& step);
  Result<void> place_holes(const Step& step, bmi::ConstBytes list);
  void mark_damaged(FileId file, const Error& cause);

  Keeper& keeper_;
  rpc::Runtime& runtime_;
  Connect connect_;
  bmi::LogSink log_;
  rpc::Instant started_at_;
  bool is_done_ = false;

  std::optional<std::string> cursor_;  ///< The next key, during a pass.
  bool has_seen_file_ = false;         ///< In this pass.
  bool is_pass_due_ = false;           ///< Since this one began, holes have been placed or a server has come back.
  std::set<std::string> answering_;
  std::set<std::string> given_up_;
  rpc::Instant retry_at_{};
  rpc::Duration retry_interval_{};
  rpc::Instant turn_ends_at_{};
};

}  // namespace pfs::server
