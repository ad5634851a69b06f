// The namespace's keeper: it serves requests in groups that share a commit, tracks uploads, and
// remembers changes so that a repeat does nothing new.
#pragma once

#include <deque>
#include <map>
#include <protocol/envelope.hpp>
#include <server/metadata/tree.hpp>
#include <server/session.hpp>
#include <set>
#include <variant>

namespace pfs::server {

struct NamespaceTask {
  std::variant<protocol::Look, protocol::List, protocol::Begin, protocol::Change, protocol::Classify> request;
  protocol::RequestId id;
  SessionId session{};
  std::span<const SessionId> absent;  ///< Sessions that have not departed, but have no link now.
  protocol::Bytes room;               ///< Gets the reply,
  std::size_t reply_bytes = 0;        ///< of this size.
  std::optional<Error> failure;       ///< What the reply says, if the whole request failed.
};

/// For one thread at a time.
class Keeper {
 public:
  static constexpr std::size_t max_uploads_per_session = 256;

  /// With IfMissing::create, a store that holds no namespace gets an empty one.
  static Result<std::unique_ptr<Keeper>> open(std::unique_ptr<Store> store, IfMissing if_missing);
  explicit Keeper(std::unique_ptr<Store> store) : store_(std::move(store)) {}

  [[nodiscard]] protocol::FileSystemId file_system() const { return file_system_; }
  /// No reply is final until this returns: a later task's failure can take an earlier one's commit with it.
  void serve(std::span<NamespaceTask> tasks);
  void end_session(SessionId session);

 private:
  struct Upload {
    SessionId owner;
    std::string path;
    std::vector<std::string> servers;
  };

  /// One transaction, and what is to change in memory once it has committed.
  struct Round {
    Transaction& transaction;
    Tree tree;
    std::set<FileId> closed_uploads;
  };

  Result<void> run(std::span<NamespaceTask* const> tasks, Store::Mode mode);
  void run_writers(std::span<NamespaceTask* const> tasks);
  void reserve_ids(Transaction& transaction) const;

  static Result<protocol::Look::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Look& request);
  static Result<protocol::List::Reply> answer(Round& round, const NamespaceTask& task, const protocol::List& request);
  Result<protocol::Begin::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Begin& request);
  Result<protocol::Change::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Change& request);
  Result<protocol::Classify::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Classify& request);

  Errc apply(Round& round, const protocol::Edit& edit, std::vector<protocol::Garbage>& garbage);
  Errc put(Round& round, const protocol::Edit& edit);
  [[nodiscard]] const Upload* live_upload(const Round& round, FileId file) const;
  void abandon_if(const std::function<bool(FileId, const Upload&)>& is_lost);

  std::unique_ptr<Store> store_;
  protocol::FileSystemId file_system_{};
  std::uint64_t next_id_ = 0;
  std::map<FileId, Upload> uploads_;
  std::deque<protocol::Garbage> abandoned_;  ///< For the next client that begins an upload to clear away.
  /// A commit has failed, and may yet be found on the disk. Until another succeeds, nothing is garbage.
  bool in_doubt_ = false;
};

}  // namespace pfs::server
