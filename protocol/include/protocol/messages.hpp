// Every request, and its reply. docs/file-system.md describes the conversation.
#pragma once

#include <protocol/blocks.hpp>
#include <protocol/codec.hpp>

namespace pfs::protocol {

/// Random, and made with the namespace.
enum class FileSystemId : std::uint64_t { none };

/// Tells a server's own folder from a blank one, and from an old copy. Its high 48 bits are random at first, and count
/// each later run that takes data. The rest are drawn for each such run, so that two copies never go on as one.
enum class FolderId : std::uint64_t { none };

inline constexpr unsigned folder_tag_bits = 16;

[[nodiscard]] constexpr FolderId next_folder_id(FolderId id, std::uint16_t tag) {
  return FolderId{((static_cast<std::uint64_t>(id) >> folder_tag_bits) + 1) << folder_tag_bits | tag};
}

/// Whether `later` is the folder that had the id `earlier`, in that run or since.
[[nodiscard]] constexpr bool continues(FolderId later, FolderId earlier) {
  constexpr std::uint64_t max_runs = std::uint64_t{1} << 20U;
  const auto next = static_cast<std::uint64_t>(next_folder_id(earlier, 0));
  return later == earlier || static_cast<std::uint64_t>(later) - next < max_runs << folder_tag_bits;
}

/// One run of the keeper, from its start to its end. Random.
enum class Epoch : std::uint64_t { none };

/// A point in the namespace's history. A copy of the namespace that was made before that point lacks it for good,
/// since each start of the keeper begins a new epoch.
struct Position {
  Epoch epoch{};
  std::uint64_t commits = 0;  ///< In that epoch.
  static auto fields(auto& m) { return std::tie(m.epoch, m.commits); }
};

inline constexpr FileId root_id{1};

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
  witness,
  // Only the keeper of the namespace answers these.
  look,
  list,
  begin,
  change,
  classify,
  abort,
  members,
  enrol,
  confirm,
  audit,
};
inline constexpr Op last_op = Op::audit;

/// Whether the request is for the data folder that the keeper lists, and no other.
[[nodiscard]] constexpr bool needs_folder(Op op) { return op >= Op::write && op <= Op::witness; }
/// Whether the keeper must also list the id of the server's present run.
[[nodiscard]] constexpr bool brings_data(Op op) { return op == Op::write || op == Op::seal; }

/// Whether a keeper that has just started refuses the request, with Errc::stale, until a Confirm has brought it what
/// the servers remember. The refusal changes nothing, so the same request can then go again.
[[nodiscard]] constexpr bool needs_confirmation(Op op) { return op >= Op::look && op <= Op::classify; }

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
    FolderId folder{};
    bool replaces = false;  ///< Its administrator has given up any other folder that had this name.
    static auto fields(auto& m) { return std::tie(m.name, m.file_system, m.keeps_namespace, m.folder, m.replaces); }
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
struct Join {
  static constexpr Op op = Op::join;
  using Reply = Hello::Reply;
  FolderId renews{};  ///< The folder that has this id takes the next, unless this run has one of its own.
  /// It takes an unrelated one instead, if its server replaces another. The keeper has refused it as an old copy.
  bool is_old_copy = false;
  static auto fields(auto& m) { return std::tie(m.renews, m.is_old_copy); }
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
  Position begun{};  ///< Of the upload's beginning, for the server to remember.
  static auto fields(auto& m) { return std::tie(m.file, m.data_bytes, m.digest, m.begun); }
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

/// Fails with Errc::stale, and removes no sealed object, while the server remembers another epoch than that of
/// `decided`. Confirm and Witness settle that.
struct Discard {
  static constexpr Op op = Op::discard;
  using Reply = Empty;
  std::vector<FileId> files;
  Position decided{};  ///< Where the namespace stood when it gave them up.
  static auto fields(auto& m) { return std::tie(m.files, m.decided); }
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

/// Tells a server how far the namespace has come, and asks what it remembers.
struct Witness {
  static constexpr Op op = Op::witness;
  static constexpr std::size_t max_positions = 1000;
  struct Reply {
    std::vector<Position> positions;
    static auto fields(auto& m) { return std::tie(m.positions); }
  };
  Position reached{};  ///< With no epoch, nothing changes.
  std::vector<Position>
      confirmed{};  ///< The keeper has said that these lead up to `reached`, so they may be forgotten.
  static auto fields(auto& m) { return std::tie(m.reached, m.confirmed); }
};

// ---- The namespace ----
//
// A path starts at a directory that is given by its id, so no rename above that directory can change what it means.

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
  FileId directory = root_id;
  static auto fields(auto& m) { return std::tie(m.paths, m.with_contents, m.directory); }
};

/// The entries whose names follow `after`, in byte order.
struct List {
  static constexpr Op op = Op::list;
  struct Reply {
    Errc outcome = Errc::ok;
    std::vector<Found> found;
    bool more = false;
    bool has_gap = false;  ///< Damage hides names that belong in this reply.
    static auto fields(auto& m) { return std::tie(m.outcome, m.found, m.more, m.has_gap); }
  };
  std::string path;
  std::string after;
  bool with_contents = false;
  FileId directory = root_id;
  FileId only{};  ///< If set, the outcome is Errc::changed where `path` leads to another directory.
  static auto fields(auto& m) { return std::tie(m.path, m.after, m.with_contents, m.directory, m.only); }
};

struct DeadFile {
  FileId file{};
  std::vector<std::string> servers;
  static auto fields(auto& m) { return std::tie(m.file, m.servers); }
};

/// Objects that no name leads to, and none ever will. The client that hears of them discards them.
struct Garbage {
  std::vector<DeadFile> files;
  Position position{};  ///< Where the namespace stands, even if there are none.
  static auto fields(auto& m) { return std::tie(m.files, m.position); }
};

/// Opens an upload, which lives until it is committed or aborted, its client departs or the keeper restarts.
struct Begin {
  static constexpr Op op = Op::begin;
  struct Reply {
    Errc outcome = Errc::ok;  ///< Why the path could not take a file now.
    FileId file{};
    Garbage garbage;
    static auto fields(auto& m) { return std::tie(m.outcome, m.file, m.garbage); }
  };
  std::string path;
  std::vector<std::string> servers;
  FileId directory = root_id;
  static auto fields(auto& m) { return std::tie(m.path, m.servers, m.directory); }
};

/// Ends an upload, unless it was committed. It needs no commit itself, so it works on a full disk.
struct Abort {
  static constexpr Op op = Op::abort;
  using Reply = Garbage;
  FileId file{};
  static auto fields(auto& m) { return std::tie(m.file); }
};

/// The last three fail with Errc::changed if `entry.id` is set, and the name has another.
enum class Action : std::uint8_t {
  put,     ///< Gives `entry` the name `path`. A striped file's id is that of its upload.
  rename,  ///< To `to`, as rename(2) does. Both paths start at the same directory.
  remove,  ///< A file, a link or an empty directory.
  set_attributes,
  mark_damaged,  ///< Sets `known_damaged` to that of `entry`.
};

struct Edit {
  Action action = Action::put;
  IfTaken if_taken = IfTaken::fail;
  std::string path;
  std::string to;
  Entry entry;
  FileId directory = root_id;
  /// If not 0, `path` starts instead at the directory that this edit of the same request put, counting from 1.
  std::uint32_t directory_edit = 0;
  static auto fields(auto& m) {
    return std::tie(m.action, m.if_taken, m.path, m.to, m.entry, m.directory, m.directory_edit);
  }
};

/// Makes the edits in order and in one commit, each succeeding or failing alone. The reply covers as
/// many as were made, and at least one. A repeat of the request gets the first reply again.
struct Change {
  static constexpr Op op = Op::change;
  struct Reply {
    std::vector<Errc> outcomes;
    std::vector<FileId> directories;  ///< One for each put of a directory that succeeded.
    Garbage garbage;
    bool opens_epoch = false;  ///< No server may have heard of this epoch, so the client is to tell them all.
    static auto fields(auto& m) { return std::tie(m.outcomes, m.directories, m.garbage, m.opens_epoch); }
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
    Position position{};  ///< With `reclaim`.
    static auto fields(auto& m) { return std::tie(m.fates, m.position); }
  };
  std::vector<FileId> files;
  bool reclaim = false;
  static auto fields(auto& m) { return std::tie(m.files, m.reclaim); }
};

// ---- The keeper's own affairs ----

/// The servers that have joined, each with its data folder, in byte order of their names.
struct Members {
  static constexpr Op op = Op::members;
  /// So few that a reply waits for none of the buffers that data needs.
  static constexpr std::size_t per_reply = 200;
  struct Member {
    std::string name;
    FolderId folder{};
    static auto fields(auto& m) { return std::tie(m.name, m.folder); }
  };
  struct Reply {
    std::vector<Member> members;
    bool more = false;
    bool is_unconfirmed = false;  ///< Since the keeper started, no client has heard what every server remembers.
    static auto fields(auto& m) { return std::tie(m.members, m.more, m.is_unconfirmed); }
  };
  std::string after;
  static auto fields(auto& m) { return std::tie(m.after); }
};

/// Lists a server as it describes itself, unless its name is already that of another folder, or of a later run.
struct Enrol {
  static constexpr Op op = Op::enrol;
  using Reply = Empty;
  Hello::Reply server;
  static auto fields(auto& m) { return std::tie(m.server); }
};

/// Fails with Errc::stale unless the namespace's history holds all of `positions`.
struct Confirm {
  static constexpr Op op = Op::confirm;
  enum class Purpose : std::uint8_t {
    verify,   ///< Writes nothing, and gives no position.
    advance,  ///< Gives a position that they all lead up to.
    accept,   ///< Adds those that it lacks to the history. What they stood for is given up.
  };
  /// The servers that `positions` come from.
  enum class Source : std::uint8_t { some, all_that_answer, all };
  using Reply = Position;
  std::vector<Position> positions;
  Purpose purpose = Purpose::verify;
  Source source = Source::some;
  static auto fields(auto& m) { return std::tie(m.positions, m.purpose, m.source); }
};

/// Checks a stretch of the namespace's records, whether or not a name leads to them. Start with no cursor.
struct Audit {
  static constexpr Op op = Op::audit;
  struct Reply {
    std::string cursor;  ///< Empty at the end.
    static auto fields(auto& m) { return std::tie(m.cursor); }
  };
  std::string cursor;
  static auto fields(auto& m) { return std::tie(m.cursor); }
};

}  // namespace pfs::protocol
