// libpfs: a connection to one file system.
#pragma once

#include <bmi/counters.hpp>
#include <chrono>
#include <map>
#include <pfs/config.hpp>
#include <pfs/file.hpp>
#include <pfs/files.hpp>
#include <span>
#include <string_view>

namespace pfs {

struct ClientOptions {
  /// The most file data that is in flight. 0: 16 MiB or two strips for each server of a file, up to 48 MiB. Each
  /// further thread that is at work adds as much, up to 16 MiB.
  std::size_t buffer_bytes = 0;
  /// Whether a wait for a silent server is logged as a warning, for a person who is watching.
  bool announce_waits = false;
  /// Once a server has been silent for `timeout`, reads from it fail at once until it answers again. A walk over many
  /// files then waits for it only once. Unless that server is the keeper, they fail with Errc::unavailable.
  bool skips_lost_servers = false;
  /// Once a server has been silent for `timeout`, each call waits only 2 s for it, until it answers again.
  bool hurries_after_loss = false;
  /// The most network threads, each with connections of its own. Transfers that run at once are spread over them, and
  /// Writer::write_from() and Reader::read_in_parts() spread one. 0: what the host's cores and adapters call for.
  std::size_t threads = 0;
};

struct Page {
  std::vector<Entry> entries;        ///< In byte order of their names.
  std::vector<std::string> damaged;  ///< Names whose records cannot be read.
  std::optional<std::string> next;   ///< If more follow, the `after` that lists them.
};

struct Space {
  std::uint64_t total_bytes = 0;  ///< Of the local file system that holds the server's data folder.
  std::uint64_t used_bytes = 0;
  std::uint64_t available_bytes = 0;
  std::uint64_t total_inodes = 0;  ///< 0: it has no such limit. Each object takes one.
  std::uint64_t available_inodes = 0;
};

/// Totals count from the server's start.
struct Statistics {
  std::uint64_t clients = 0;
  std::uint64_t requests = 0;
  std::uint64_t failures = 0;
  std::uint64_t queued = 0;               ///< Requests that are waiting for a buffer or the disk now.
  std::chrono::microseconds disk_wait{};  ///< Summed over requests.
  std::vector<bmi::RailCounters> rails;   ///< With bytes sent and received, errors and failovers.
  std::uint64_t bad_checksums = 0;        ///< How often it has found data wrong or missing, on its disk or as it came.
};

struct ServerStatus {
  std::string name;
  std::string address;
  ServerState state = ServerState::up;
  std::optional<Error> trouble{};  ///< Why it is not up. It names the server.
  std::optional<Space> space{};
  std::optional<Statistics> statistics{};
  std::string host{};  ///< Empty until it has joined.
  bool is_draining = false;
  bool may_keep = false;             ///< It would take over the namespace, if the keeper were lost.
  std::string why_it_cannot_keep{};  ///< If it should be able to.
};

struct Status {
  std::vector<ServerStatus> servers;  ///< Those of the configuration, and then the others of the roster.
  std::string keeper;                 ///< Empty if none answers. The figures below are then 0.
  bool is_unused = false;             ///< Every server is blank, so the first use will create the file system.
  /// Servers that have not answered since the keeper started. Until they do, or are given up, the space of files from
  /// before that start does not return.
  std::vector<std::string> unconfirmed;
  std::uint64_t unfinished_files = 0;  ///< That wait for Unfinished::resume.
  std::uint64_t unfinished_bytes = 0;
  std::uint64_t garbage_objects = 0;  ///< That have yet to be removed, counted up to 100,000.
  std::uint64_t damaged_files = 0;    ///< That a reader has found so, counted likewise.
  /// Not 0 if a data folder has been replaced, or the namespace recovered, since every file was last read.
  std::uint64_t unchecked_losses = 0;
  std::size_t copies = 1;           ///< As the keeper's configuration has it.
  std::string store;                ///< The URI of the namespace's database. Empty: LMDB, in the keeper's folder.
  std::size_t needed_standbys = 0;  ///< Each commit of the database waits for so many.
  /// That follow it now and, if any are needed, could confirm a commit. None if its role may not see that.
  std::optional<std::size_t> standbys = 0;
  std::optional<Error> keeper_trouble;  ///< Why no server has taken over, if one could.
};

/// How the copies of large files stand. The bytes are those of whole objects, of which a file may use only a part.
struct Redundancy {
  std::uint64_t short_bytes = 0;                      ///< Can be read, and lack a copy.
  std::uint64_t unavailable_bytes = 0;                ///< Only a server that is away has them.
  std::uint64_t lost_bytes = 0;                       ///< No server has them whole.
  std::map<std::string, std::uint64_t> only_on_host;  ///< What the loss of each would cost. None is 0.
  std::map<std::string, std::uint64_t> on_server;     ///< Of all copies.
};

/// Hears a few times a second how far the servers have come. The total may change.
using Advance = std::function<void(std::uint64_t done_bytes, std::uint64_t total_bytes)>;

struct Orphans {
  std::uint64_t objects = 0;  ///< That no record explains. The servers remove all other garbage by themselves.
  std::uint64_t bytes = 0;
  std::uint64_t uploading = 0;  ///< Objects that were passed over, because their uploads are live.
};

/// Safe from any thread. Threads of its own keep transfers moving, and in a forked child it connects
/// anew. Calls wait for a server that is down or restarting, for up to `timeout`.
///
/// A lack of memory is Errc::no_resources. Only a call that has no Result to say so in throws std::bad_alloc.
///
/// Paths start at the root, with or without a slash. Only resolve() follows symbolic links.
class PFS_EXPORT Client {
 public:
  /// Connects to no server until one is needed.
  static Result<Client> open(Config config, const ClientOptions& options = {});
  /// Asks the server at `addresses` for the list of servers. Of `config`, only `network` matters.
  static Result<Client> open_at(std::string_view addresses, Config config, const ClientOptions& options = {});

  Client(Client&& other) noexcept;
  Client& operator=(Client&& other) noexcept;
  /// Waits up to 10 s until the objects of replaced and removed files are gone, unless their server is silent.
  ~Client();

  [[nodiscard]] const Config& config() const;
  /// The same for all clients of one file system. On its first use, any call to the namespace creates it.
  Result<std::uint64_t> file_system_id();

  Result<Entry> stat(std::string_view path);
  /// One result for each path, in few requests.
  std::vector<Result<Entry>> stat(std::span<const std::string> paths);
  /// The path with no symbolic link in it that means the same. Its last name need not exist. A link's
  /// absolute target starts at this file system's root.
  Result<std::string> resolve(std::string_view path);
  /// Each page is of the directory that has the path then, so a walk wants a Listing. Fails with Errc::damaged if
  /// damage hides names.
  Result<Page> list(std::string_view directory, std::string_view after = {}, Contents contents = Contents::omit);

  Result<void> make_directory(std::string_view path, std::uint32_t mode = 0755);
  Result<void> make_link(std::string_view path, std::string_view target);
  /// Makes `path` another name of `existing`, which is not a directory.
  Result<void> make_hard_link(std::string_view path, std::string_view existing);
  /// A file, a link or an empty directory.
  Result<void> remove(std::string_view path);
  /// In one step, as rename(2). With IfTaken::fail it replaces nothing.
  Result<void> rename(std::string_view from, std::string_view to, IfTaken if_taken = IfTaken::replace);
  Result<void> set_attributes(std::string_view path, const AttributeChanges& changes);
  /// All of them, in byte order of their names.
  Result<std::vector<ExtendedAttribute>> extended_attributes(std::string_view path);
  Result<void> set_extended_attribute(std::string_view path, std::string_view name, std::string_view value,
                                      IfTaken if_taken = IfTaken::replace);
  Result<void> remove_extended_attribute(std::string_view path, std::string_view name);
  Batch batch(Batch::Listener listener);

  Result<File> open_file(std::string_view path, const OpenOptions& options = {});
  Result<Writer> create(std::string_view path, WriteOptions options = {});
  Result<Reader> read(std::string_view path, Progress progress = {});
  /// Reads the version that `entry`, from stat() or list(), describes.
  Result<Reader> read(std::string_view path, Entry entry, Progress progress = {});

  // The same, in a directory that is known by its identity. A name may be a path below it.
  std::vector<Result<Entry>> stat(const Directory& directory, std::span<const std::string> names);
  Listing list(const Directory& directory, Contents contents = Contents::omit);
  /// Lists the directory that `entry` describes, but fails with Errc::changed if it has left its name in `parent`
  /// before the first page. So a walk does not follow a directory that has been moved out of its tree.
  Listing list(const Directory& parent, const Entry& entry, Contents contents = Contents::omit);
  Result<Reader> read(const Directory& directory, Entry entry, Progress progress = {});
  Result<File> open_file(const Directory& directory, std::string_view name, const OpenOptions& options = {});
  Result<void> rename(const Directory& directory, std::string_view from, std::string_view to,
                      IfTaken if_taken = IfTaken::replace);
  /// Those of the file that `entry` describes. If it says that there are none, this needs no request.
  Result<std::vector<ExtendedAttribute>> extended_attributes(const Directory& directory, const Entry& entry);

  // These ask all servers at once, and answer in the order of config().servers. A server whose data folder is not
  // the one that the file system knows gives an error.
  std::vector<Result<Space>> space();
  std::vector<Result<Statistics>> statistics();
  /// Every server of the roster, and what is amiss. While the keeper answers, it waits only seconds for the others.
  Result<Status> status();

  /// Counts the orphans on one server and, with `reclaim`, removes them. Safe while others write. If the
  /// namespace is damaged where they would be listed, or older than that server remembers, this fails instead.
  Result<Orphans> find_orphans(std::string_view server, bool reclaim);
  /// Fails with Errc::stale if a server remembers a newer namespace. It passes over servers that are silent.
  Result<void> check_history();
  /// Reads the namespace's own records, and fails with Errc::damaged if any is lost or wrong.
  Result<void> check_namespace();
  /// Accepts the namespace as it is, though servers remember a newer one. What only that one held is given up.
  /// It finds the copies that have been moved since, and changes nothing unless every server answers at its start.
  Result<void> recover();
  /// Says that every file has been read since `before`, so those that its losses have harmed are known.
  Result<void> note_check(const Status& before);
  /// Stops waiting for a server that is down, and may be for good. It is taken back if it answers again.
  Result<void> give_up(std::string_view server);

  /// Its cost grows with the number of segments.
  Result<Redundancy> redundancy();
  // The servers do this work while the file system is in use, and go on if the caller does not wait. Each fails, and
  // says why, if they cannot reach its goal.
  /// Restores the copies that are missing or have been found bad, and those on servers that are away.
  Result<void> repair(const Advance& advance = {});
  /// Moves a server's data to the others, and then drops it from the roster. It need not be up, if they have copies.
  Result<void> drain(std::string_view server, const Advance& advance = {});
  /// Lets a server that is being drained take data again. What has moved stays where it is.
  Result<void> cancel_drain(std::string_view server);
  /// Moves data until each server holds about the same share of its disk's size.
  Result<void> rebalance(const Advance& advance = {});

  /// To a libpq URI or, with "lmdb", to the keeper's folder. Clients pause only at the very end. If this is cut short,
  /// the namespace is whole in one of the two places, and only that one is used.
  Result<void> move_namespace(std::string_view store);

  /// What ClientOptions::threads comes to now. Their connections take at most a quarter of `ulimit -n`.
  [[nodiscard]] std::size_t threads() const;
  /// This client's own traffic.
  [[nodiscard]] std::vector<bmi::RailCounters> rails() const;
  /// Makes every call fail with Errc::cancelled from now on. Safe from a signal handler.
  void interrupt() const;

  struct State;
  explicit Client(std::unique_ptr<State> state);

 private:
  friend class Inodes;

  std::unique_ptr<State> state_;
};

}  // namespace pfs
