// Every request, and its reply. docs/file-system.md describes the conversation.
#pragma once

#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

namespace pfs::protocol {

/// Random, and made with the namespace.
enum class FileSystemId : std::uint64_t { none };

enum class Op : std::uint8_t {
  // Any server answers these.
  hello = 1,
  status,
  roster,
  join,
  space,
  write,
  seal,
  read,
  discard,
  objects,
  // Only the keeper of the namespace answers these.
  look,
  list,
  begin,
  change,
  classify,
};

/// The most paths, changes, entries or ids in one message.
inline constexpr std::size_t max_items = 4096;

struct Empty {
  static auto fields(auto& /*m*/) { return std::tie(); }
};

// ---- Servers ----

/// Answered without the disk, so it also tells a slow server from a frozen one.
struct Hello : Empty {
  static constexpr Op op = Op::hello;
  struct Reply {
    std::string name;
    FileSystemId file_system{};
    bool keeps_namespace = false;
    static auto fields(auto& m) { return std::tie(m.name, m.file_system, m.keeps_namespace); }
  };
};

struct Rail {
  std::string method;
  std::string device;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t errors = 0;
  std::uint64_t failovers = 0;
  static auto fields(auto& m) {
    return std::tie(m.method, m.device, m.bytes_sent, m.bytes_received, m.errors, m.failovers);
  }
};

struct Status : Empty {
  static constexpr Op op = Op::status;
  struct Reply {
    std::uint64_t clients = 0;
    std::uint64_t requests = 0;
    std::uint64_t failures = 0;
    std::uint64_t queued = 0;
    std::uint64_t disk_wait_us = 0;
    std::vector<Rail> rails;
    static auto fields(auto& m) {
      return std::tie(m.clients, m.requests, m.failures, m.queued, m.disk_wait_us, m.rails);
    }
  };
};

struct Member {
  std::string name;
  std::string address;
  static auto fields(auto& m) { return std::tie(m.name, m.address); }
};

/// The server's own configuration, for a client that has none.
struct Roster : Empty {
  static constexpr Op op = Op::roster;
  struct Reply {
    std::string name;
    std::uint32_t strip_bytes = 0;
    std::vector<Member> servers;
    static auto fields(auto& m) { return std::tie(m.name, m.strip_bytes, m.servers); }
  };
};

/// Binds an unused data folder to the header's file system or, if that is none, creates one in it.
struct Join : Empty {
  static constexpr Op op = Op::join;
  using Reply = Hello::Reply;
};

struct Space : Empty {
  static constexpr Op op = Op::space;
  struct Reply {
    std::uint64_t total_bytes = 0;
    std::uint64_t used_bytes = 0;
    std::uint64_t available_bytes = 0;
    static auto fields(auto& m) { return std::tie(m.total_bytes, m.used_bytes, m.available_bytes); }
  };
};

// ---- Objects ----

struct Write {
  static constexpr Op op = Op::write;
  /// Where `slots` starts in the body.
  static constexpr std::size_t slots_offset = 26;
  using Reply = Empty;
  BlockAddress first;
  std::uint64_t confirmed_blocks = 0;  ///< As many as earlier replies have confirmed. The server must still have them.
  Tail slots;
  static auto fields(auto& m) { return std::tie(m.first, m.confirmed_blocks, m.slots); }
};

struct Seal {
  static constexpr Op op = Op::seal;
  using Reply = Empty;
  FileId file{};
  std::uint64_t data_bytes = 0;
  std::uint64_t digest = 0;
  static auto fields(auto& m) { return std::tie(m.file, m.data_bytes, m.digest); }
};

struct Read {
  static constexpr Op op = Op::read;
  struct Reply {
    Tail slots;
    static auto fields(auto& m) { return std::tie(m.slots); }
  };
  FileId file{};
  std::uint64_t first_block = 0;
  std::uint32_t blocks = 0;
  std::uint64_t data_bytes = 0;  ///< Of the whole object, which is damaged if it has another length.
  static auto fields(auto& m) { return std::tie(m.file, m.first_block, m.blocks, m.data_bytes); }
};

struct Discard {
  static constexpr Op op = Op::discard;
  using Reply = Empty;
  std::vector<FileId> files;
  static auto fields(auto& m) { return std::tie(m.files); }
};

struct Object {
  FileId file{};
  std::uint64_t bytes = 0;
  static auto fields(auto& m) { return std::tie(m.file, m.bytes); }
};

/// Pages through a server's objects, sealed or not. Start with zeros, then send each reply's cursor.
struct Objects {
  static constexpr Op op = Op::objects;
  struct Cursor {
    std::uint16_t folder = 0;
    FileId after{};
    static auto fields(auto& m) { return std::tie(m.folder, m.after); }
  };
  struct Reply {
    std::vector<Object> objects;
    bool more = false;
    Cursor cursor;
    static auto fields(auto& m) { return std::tie(m.objects, m.more, m.cursor); }
  };
  Cursor cursor;
  static auto fields(auto& m) { return std::tie(m.cursor); }
};

// ---- The namespace ----

struct Found {
  Errc outcome = Errc::ok;
  Entry entry;
  static auto fields(auto& m) { return std::tie(m.outcome, m.entry); }
};

/// The reply covers as many of the first paths as fit it, and at least one.
struct Look {
  static constexpr Op op = Op::look;
  struct Reply {
    std::vector<Found> found;
    static auto fields(auto& m) { return std::tie(m.found); }
  };
  std::vector<std::string> paths;
  bool with_contents = false;
  static auto fields(auto& m) { return std::tie(m.paths, m.with_contents); }
};

/// The entries whose names follow `after`, in byte order.
struct List {
  static constexpr Op op = Op::list;
  struct Reply {
    Errc outcome = Errc::ok;
    std::vector<Found> found;
    bool more = false;
    static auto fields(auto& m) { return std::tie(m.outcome, m.found, m.more); }
  };
  std::string path;
  std::string after;
  bool with_contents = false;
  static auto fields(auto& m) { return std::tie(m.path, m.after, m.with_contents); }
};

/// Objects that no name leads to, and none ever will. The client that hears of them discards them.
struct Garbage {
  FileId file{};
  std::vector<std::string> servers;
  static auto fields(auto& m) { return std::tie(m.file, m.servers); }
};

/// Opens an upload, which lives until it is committed or aborted, its client departs or the keeper restarts.
struct Begin {
  static constexpr Op op = Op::begin;
  struct Reply {
    Errc outcome = Errc::ok;  ///< Why the path could not take a file now.
    FileId file{};
    std::vector<Garbage> garbage;
    static auto fields(auto& m) { return std::tie(m.outcome, m.file, m.garbage); }
  };
  std::string path;
  std::vector<std::string> servers;
  static auto fields(auto& m) { return std::tie(m.path, m.servers); }
};

enum class Action : std::uint8_t {
  put,     ///< Gives `entry` the name `path`. A striped file's id is that of its upload.
  remove,  ///< A file, a link or an empty directory.
  rename,  ///< To `to`, as rename(2) does.
  abort,   ///< The upload `entry.id`, unless it was committed.
};

struct Edit {
  Action action = Action::put;
  IfTaken if_taken = IfTaken::fail;
  std::string path;
  std::string to;
  Entry entry;
  static auto fields(auto& m) { return std::tie(m.action, m.if_taken, m.path, m.to, m.entry); }
};

/// Makes the edits in order and in one commit, each succeeding or failing alone. The reply covers as
/// many as were made, and at least one. A repeat of the request gets the first reply again.
struct Change {
  static constexpr Op op = Op::change;
  struct Reply {
    std::vector<Errc> outcomes;
    std::vector<Garbage> garbage;
    static auto fields(auto& m) { return std::tie(m.outcomes, m.garbage); }
  };
  std::vector<Edit> edits;
  static auto fields(auto& m) { return std::tie(m.edits); }
};

enum class Fate : std::uint8_t { committed, uploading, orphan };

/// With `reclaim`, each id that is called an orphan stays one for ever.
struct Classify {
  static constexpr Op op = Op::classify;
  struct Reply {
    std::vector<Fate> fates;
    static auto fields(auto& m) { return std::tie(m.fates); }
  };
  std::vector<FileId> files;
  bool reclaim = false;
  static auto fields(auto& m) { return std::tie(m.files, m.reclaim); }
};

}  // namespace pfs::protocol
