// Files that are being written and have no name yet, within one transaction. One that its session lets go of ends, or
// is left for another session to resume.
#pragma once

#include <server/metadata/files.hpp>

namespace pfs::server {

using LoadedDraft = stored::Loaded<stored::Draft>;

class Drafts {
 public:
  /// A name in a directory.
  struct Name {
    FileId directory;
    std::string_view text;
  };

  Drafts(Records& records, Files& files) : records_(records), files_(files) {}

  LoadedDraft load(FileId file) { return stored::load<stored::Draft>(records_, Table::drafts, key_of(file)); }
  /// Those that are meant to get `name`.
  std::vector<FileId> meant_for(Name name);

  /// The caller makes the inode.
  void begin(FileId file, Name name, bool is_kept, protocol::RequestId request);
  void take_over(FileId file, stored::Draft draft, protocol::RequestId request);
  /// Whether it is that session's. If the session had left it, it has it again.
  bool claim(FileId file, protocol::RequestId request);

  /// Its owner has let go of it, or its lease has run out.
  void let_go(FileId file, protocol::SessionId owner, Time now);
  void drop(FileId file);
  /// It gets a name, and is no draft any more.
  void finish(FileId file);
  /// A file has got `name`, so nobody will resume the others.
  void supersede(Name name);

 private:
  void erase(FileId file, const LoadedDraft& draft);

  Records& records_;
  Files& files_;
};

}  // namespace pfs::server
