// What the namespace does unasked: it ends the uploads and drafts that no session keeps, frees the files that have no
// name and no reader, and finds those that are worth compacting.
#pragma once

#include <deque>
#include <server/metadata/namespace.hpp>

namespace pfs::server {

/// For one thread at a time.
class Housekeeper {
 public:
  /// Borrows `names`.
  explicit Housekeeper(Namespace& names) : names_(names) {}

  /// Does one transaction's worth. True if it has been through everything since there last was more to collect.
  bool step();
  /// What Namespace::wanted() was at the start of the last pass that it has finished.
  [[nodiscard]] std::uint64_t covered() const { return covered_; }
  /// Has it go through everything again, since time has passed.
  void start_again() { is_due_ = true; }

  /// Whether waiting would bring room. If only drafts that were left can bring it, this has the oldest dropped.
  bool make_room();

  /// Drops some of the locks that no session keeps.
  void sweep_locks();

  /// Looks among the listed files for some that are due.
  void find_compactions();
  [[nodiscard]] std::size_t compactions_due() const { return due_.size(); }
  /// One that is due, which the caller has `session` hold. None if there is none.
  FileId take_compaction(protocol::SessionId session);

 private:
  //   owned -> drafts -> orphans -> done: each may make work for those after it
  enum class Stage : std::uint8_t { owned, drafts, orphans, done };

  /// How far a pass has come. A transaction works on a copy.
  struct Pass {
    Stage stage = Stage::done;
    std::string cursor{};
    std::string tried{};                                    ///< The last key that it has dealt with.
    std::optional<std::pair<Time, FileId>> oldest_draft{};  ///< Of those that are left.
    bool has_waiting_orphans = false;                       ///< For the end of the grace time.

    void begin(Stage next) {
      stage = next;
      cursor.clear();
    }
  };

  struct Compaction {
    protocol::SessionId session{};
    std::uint64_t version = 0;  ///< Of the file, when it was handed out.
    rpc::Instant retry_at{};
  };

  [[nodiscard]] std::size_t budget() const;
  void note_failure(const Pass& tried);
  void end_unkept(Round& round, Pass& pass) const;
  void end_old_drafts(Round& round, Pass& pass) const;
  void reap_orphans(Round& round, Pass& pass) const;
  [[nodiscard]] bool is_due(FileId file, const stored::Inode& inode, Time now) const;

  Namespace& names_;
  Pass pass_;
  Pass last_pass_;
  std::uint64_t wanted_at_start_ = 0;
  std::uint64_t covered_ = 0;
  std::size_t failures_ = 0;  ///< In this pass.
  bool is_wary_ = false;      ///< The last step has failed, so the next takes one row.
  bool is_due_ = true;
  std::uint64_t room_wanted_at_ = 0;  ///< What Namespace::wanted() was when room was first found short,
  rpc::Instant room_asked_at_{};      ///< and when that was last asked about.
  std::string lock_cursor_;
  std::string compaction_cursor_;
  std::deque<std::pair<FileId, std::uint64_t>> due_;  ///< With their versions.
  std::map<FileId, Compaction> compactions_;          ///< Handed out lately.
};

}  // namespace pfs::server
