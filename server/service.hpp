// Turns the bytes of a request into the bytes of its reply. It has no thread and no network of its own.
#pragma once

#include <pfs/config.hpp>
#include <server/backing.hpp>
#include <server/data/objects.hpp>
#include <server/data_folder.hpp>
#include <server/metadata/keeper.hpp>

namespace pfs::server {

struct Exchange {
  SessionId session{};
  protocol::Header header;
  ConstBytes body;
  Bytes room;                     ///< For the reply: reply_room(op) or more. It may hold the body too.
  std::vector<SessionId> absent;  ///< For begin and classify, as in NamespaceTask.
  std::size_t reply_bytes = 0;
  std::optional<Error> failure;  ///< What the reply says, if it is a failure.

  void refuse(const Error& error) {
    failure = error;
    reply_bytes = protocol::encode_failure(error, room);
  }
};

/// Who may serve a request.
enum class Lane {
  prompt,  ///< Anyone; it never waits.
  disk,    ///< Any number of threads, but one at a time for each strand.
  names,   ///< One thread at a time.
};

[[nodiscard]] Lane lane_of(protocol::Op op);
/// The file that a write or a seal is for, and otherwise none.
[[nodiscard]] std::optional<FileId> strand_of(const Exchange& exchange);

class Service {
 public:
  /// `config.servers` must hold `self`.
  static Result<std::unique_ptr<Service>> open(const Config& config, const ServerConfig& self, Backing backing,
                                               Replace replace = Replace::no);
  Service(const Config& config, const ServerConfig& self, Backing backing);

  /// Why it will serve no files, if it keeps a namespace that has gone back in time. Ask before serving.
  [[nodiscard]] std::optional<Error> staleness() const { return keeper_ ? keeper_->staleness() : std::nullopt; }

  /// Gives each exchange its reply. Those of the names lane share a commit.
  void serve(std::span<Exchange* const> exchanges);
  /// Call this on the disk lane and on the names lane, after the session's last exchange.
  void end_session(Lane lane, SessionId session);

  /// Supplies the reply to a status request, on the thread that serves it.
  std::function<protocol::Status::Reply()> status = [] { return protocol::Status::Reply{}; };

 private:
  Result<void> admit(const Exchange& exchange);
  void serve_alone(Exchange& exchange);
  Result<NamespaceTask> task_for(Exchange& exchange) const;
  Result<Identity> join(protocol::FileSystemId file_system, const protocol::Join& request);
  Result<void> discard(const protocol::Discard& request);
  Result<protocol::Witness::Reply> witness(const protocol::Witness& request);
  Result<void> open_keeper(IfMissing if_missing);

  protocol::Roster::Reply roster_;
  Backing backing_;
  DataFolder folder_;
  History history_;
  Objects objects_;
  std::unique_ptr<Keeper> keeper_;
};

}  // namespace pfs::server
