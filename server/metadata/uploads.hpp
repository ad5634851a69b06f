// The uploads that have begun and not ended. They live in the keeper's memory alone.
#pragma once

#include <deque>
#include <map>
#include <protocol/messages.hpp>
#include <server/session.hpp>
#include <set>

namespace pfs::server {

class Uploads {
 public:
  /// The directory and the path that a file is to get.
  using Target = std::pair<FileId, std::string>;
  struct Upload {
    SessionId owner;
    Target target;
    std::vector<std::string> servers;
  };

  void add(FileId file, Upload upload);
  void remove(FileId file);
  [[nodiscard]] const Upload* find(FileId file) const;
  [[nodiscard]] std::size_t count_of(SessionId owner) const;

  /// Ends an upload, and queues its objects for a client to clear away.
  void abandon(FileId file);
  void abandon_all_of(SessionId owner);
  void abandon_at(SessionId owner, const Target& target);

  /// The oldest first. One whose commit was in doubt may have been committed after all.
  [[nodiscard]] const std::deque<protocol::DeadFile>& abandoned() const { return abandoned_; }
  void forget_abandoned(std::size_t count);

 private:
  [[nodiscard]] std::vector<FileId> files_of(SessionId owner) const;

  std::map<FileId, Upload> uploads_;
  std::map<SessionId, std::set<FileId>> by_owner_;
  std::deque<protocol::DeadFile> abandoned_;
};

}  // namespace pfs::server
