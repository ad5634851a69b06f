// The namespace's keeper: it serves requests in groups that share a commit.
#pragma once

#include <protocol/envelope.hpp>
#include <server/data/history.hpp>
#include <server/metadata/epochs.hpp>
#include <server/metadata/tree.hpp>
#include <server/metadata/uploads.hpp>
#include <variant>

namespace pfs::server {

using NamespaceRequest =
    std::variant<protocol::Look, protocol::List, protocol::Begin, protocol::Change, protocol::Classify, protocol::Abort,
                 protocol::Members, protocol::Enrol, protocol::Confirm, protocol::Audit>;

struct NamespaceTask {
  NamespaceRequest request;
  protocol::RequestId id;
  SessionId session{};
  std::span<const SessionId> absent;  ///< Sorted. Sessions that may matter to it, and have no link now.
  protocol::Bytes room;               ///< Gets the reply,
  std::size_t reply_bytes = 0;        ///< of this size.
  std::optional<Error> failure;       ///< What the reply says, if the whole request failed.
  bool is_repeat = false;
};

/// Gives `records`, which hold nothing but the chain's start, the id of their file system.
void put_file_system_id(Records& records, protocol::FileSystemId file_system);

/// For one thread at a time.
class Keeper {
 public:
  static constexpr std::size_t max_uploads_per_session = 256;

  /// With IfMissing::create, an empty store gets a namespace whose first member is `self`. Borrows `history`, which
  /// is this server's own.
  static Result<std::unique_ptr<Keeper>> open(std::unique_ptr<Store> store, IfMissing if_missing,
                                              const protocol::Hello::Reply& self, History& history);
  Keeper(std::unique_ptr<Store> store, History& history) : store_(std::move(store)), history_(history) {}

  [[nodiscard]] protocol::FileSystemId file_system() const { return file_system_; }
  /// Why it serves no files, if the namespace is older than a server remembers.
  [[nodiscard]] const std::optional<Error>& staleness() const { return staleness_; }
  /// No reply is final until this returns: a later task's failure can take an earlier one's commit with it.
  void serve(std::span<NamespaceTask> tasks);
  void end_session(SessionId session) { uploads_.abandon_all_of(session); }

 private:
  /// One transaction, and what is to change in memory once its outcome is known.
  struct Round {
    explicit Round(std::unique_ptr<Transaction> transaction) : records(std::move(transaction)) {}

    Records records;
    Tree tree{records};
    bool must_commit = false;
    bool opens_epoch = false;
    bool ends_staleness = false;
    std::vector<FileId> opened_uploads;
    std::set<FileId> closed_uploads;
    std::size_t abandoned_taken = 0;
  };

  void run_group(std::span<NamespaceTask* const> tasks);
  void run_alone(NamespaceTask& task);
  Result<void> run(std::span<NamespaceTask* const> tasks);
  void answer_task(Round& round, NamespaceTask& task);
  Result<void> commit(Round& round);
  protocol::Position position(Round& round) const;
  void check_own_history(Records& records);

  static Result<protocol::Look::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Look& request);
  static Result<protocol::List::Reply> answer(Round& round, const NamespaceTask& task, const protocol::List& request);
  Result<protocol::Begin::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Begin& request);
  Result<protocol::Change::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Change& request);
  Result<protocol::Classify::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Classify& request);
  Result<protocol::Garbage> answer(Round& round, const NamespaceTask& task, const protocol::Abort& request);
  Result<protocol::Members::Reply> answer(Round& round, const NamespaceTask& task,
                                          const protocol::Members& request) const;
  Result<protocol::Empty> answer(Round& round, const NamespaceTask& task, const protocol::Enrol& request) const;
  Result<protocol::Position> answer(Round& round, const NamespaceTask& task, const protocol::Confirm& request);
  Result<protocol::Audit::Reply> answer(Round& round, const NamespaceTask& task, const protocol::Audit& request) const;

  Errc apply(Round& round, const protocol::Edit& edit, Path path, FileId& made_directory);
  Errc put(Round& round, const protocol::Edit& edit, Path path, FileId& made_directory);
  [[nodiscard]] const Uploads::Upload* live_upload(const Round& round, FileId file) const;
  void add_abandoned(Round& round, protocol::Garbage& garbage) const;

  std::unique_ptr<Store> store_;
  History& history_;
  protocol::FileSystemId file_system_{};
  std::optional<Error> staleness_;
  bool has_heard_servers_ = false;  ///< Those that answered, since the start.
  bool is_confirmed_ = false;       ///< By all of them.
  Epochs epochs_;
  protocol::Epoch announced_ = protocol::Epoch::none;  ///< The last that a client was told to pass on.
  Uploads uploads_;
  /// A commit has failed, and may yet be found on the disk. Until another succeeds, nothing is garbage.
  bool in_doubt_ = false;
};

}  // namespace pfs::server
