// The namespace's keeper: it serves requests in groups that share a commit.
#pragma once

#include <server/exchange.hpp>
#include <server/metadata/delegations.hpp>
#include <server/metadata/housekeeper.hpp>
#include <server/metadata/roster.hpp>

namespace pfs::server {

/// Safe from any thread.
class Keeper {
 public:
  /// Its parts, for as long as this lives and no longer.
  struct Access {
    std::unique_lock<std::mutex> lock;
    Namespace& names;
    Roster& roster;
    Housekeeper& housekeeper;
  };

  /// As for Namespace.
  Keeper(std::unique_ptr<Store> store, History& history, rpc::Runtime& runtime, rpc::Duration lease_term,
         const std::shared_ptr<rpc::Signal>& has_work)
      : names_(std::move(store), history, runtime, lease_term, has_work), has_work_(has_work) {}

  Result<void> open(IfMissing if_missing, const protocol::Hello::Reply& self, std::span<const ServerConfig> configured,
                    protocol::Owner owner);

  [[nodiscard]] Access access() { return {std::unique_lock(mutex_), names_, roster_, housekeeper_}; }
  /// Never waits.
  [[nodiscard]] std::uint64_t bad_checksums() const { return bad_checksums_; }

  /// No reply is final until this returns: a later exchange's failure can take an earlier one's commit with it.
  void serve(std::span<Exchange* const> exchanges);

 private:
  using Request = std::variant<protocol::Look, protocol::List, protocol::Map, protocol::Peek,
                               protocol::GetExtendedAttributes, protocol::FindLock, protocol::Audit, protocol::Summary,
                               protocol::Allocate, protocol::Draft, protocol::Change, protocol::Classify>;

  /// A request that needs a transaction.
  struct Task {
    Exchange& exchange;
    Request request;
    std::vector<protocol::Placement> columns{};  ///< For an Allocate.

    [[nodiscard]] Store::Mode mode() const;
    [[nodiscard]] std::size_t edits() const;
    void keep_first_edits(std::size_t count);
  };

  [[nodiscard]] Result<void> admit(const Exchange& exchange) const;
  void take(Exchange& exchange, std::vector<Task>& tasks);
  bool place(Task& task);
  void run_group(std::span<Task* const> tasks);
  void run_alone(Task& task);
  Result<void> run(std::span<Task* const> tasks);

  // These need no transaction, or have their own.
  Result<protocol::Renew::Reply> handle(const Exchange& exchange, const protocol::Renew& request);
  Result<FileId> handle(const Exchange& exchange, const protocol::NextCompaction& request);
  Result<protocol::Members::Reply> handle(const Exchange& exchange, const protocol::Members& request);
  Result<protocol::Space::Reply> handle(const Exchange& exchange, const protocol::Capacity& request);
  Result<void> handle(const Exchange& exchange, const protocol::Announce& request);
  Result<void> handle(const Exchange& exchange, const protocol::Administer& request);

  template <class Message>
  Result<typename Message::Reply> answer(Round& round, const Task& task, const Message& request);
  Result<protocol::Map::Reply> answer(Round& round, const Task& task, const protocol::Map& request);
  Result<protocol::Audit::Reply> answer(Round& round, const Task& task, const protocol::Audit& request);
  Result<protocol::Summary::Reply> answer(Round& round, const Task& task, const protocol::Summary& request);
  Result<protocol::Allocate::Reply> answer(Round& round, const Task& task, const protocol::Allocate& request);
  Result<protocol::Draft::Reply> answer(Round& round, const Task& task, const protocol::Draft& request);
  Result<protocol::Change::Reply> answer(Round& round, const Task& task, const protocol::Change& request);
  Result<protocol::Classify::Reply> answer(Round& round, const Task& task, const protocol::Classify& request);

  protocol::Draft::Reply resume_draft(Round& round, const Exchange& exchange, Drafts::Name name);
  void delegate(Round& round, protocol::SessionId session, const protocol::Change& request,
                protocol::Change::Reply& reply);
  Result<void> grant_holds(Round& round, const Exchange& exchange, const protocol::Change& request,
                           const protocol::Change::Reply& reply);
  [[nodiscard]] Result<void> check_room(const Exchange& exchange);
  Result<void> grant(Round& round, const Exchange& exchange, protocol::HeldId id);

  std::mutex mutex_;
  Namespace names_;
  Roster roster_{names_};
  Housekeeper housekeeper_{names_};
  Delegations delegations_;
  std::shared_ptr<rpc::Signal> has_work_;
  std::atomic<std::uint64_t> bad_checksums_ = 0;
};

}  // namespace pfs::server
