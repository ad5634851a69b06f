#include "converter.hpp"

#include <protocol/rules.hpp>
#include <server/metadata/lmdb_store.hpp>
#include <server/metadata/members.hpp>
#include <server/metadata/namespace.hpp>
#include <set>

#include "old_format.hpp"

namespace pfs::server {
namespace {

/// They bound the pages that a commit holds in memory. A row may be alone on each of the few that it changes.
constexpr std::size_t old_rows_per_commit = 1024;
constexpr std::size_t old_contents_per_commit_bytes = std::size_t{8} << 20U;
constexpr std::size_t max_damaged_entries = 16384;
/// A record that passes its checksum and cannot be parsed counts as damaged, and `pfs check` still goes on past it.
constexpr std::string_view damaged_value;

Error rows_are_lost(std::string_view table) {
  return fail(
      Errc::damaged,
      "the namespace is damaged (its table of {} has lost rows), so it stays in stored format 1; restore {} from "
      "a backup, or copy out what can be read with the previous release",
      table, namespace_file);
}

class Converter {
 public:
  Converter(const std::string& folder, const Identity& keeper, std::uint32_t strip_bytes, Store& draft)
      : folder_(folder), file_system_(keeper.file_system), strip_bytes_(strip_bytes), draft_(draft) {
    servers_.insert(keeper.name);
  }

  Result<void> convert() {
    TRY(write([this](Round& round) {
      round.records.start_chain();
      round.inodes.save(protocol::root_id, load_directory(round, protocol::root_id));
      return Result<void>();
    }));
    TRY(copy_table("meta", &Converter::copy_meta));
    const auto copy_entries = [this](Transaction& contents) {
      contents_ = &contents;
      return copy_table("entries", &Converter::copy_entry);
    };
    TRY(read_table("contents", copy_entries));
    TRY(copy_table("striped", &Converter::keep_objects));
    return write([this](Round& round) {
      for (const DamagedEntry& entry : damaged_) add_damaged_entry(round, entry);
      for (const std::string& name : servers_) {
        put_member(round.records, name, {format1::folder_id_for(file_system_, name)});
      }
      return Result<void>();
    });
  }

  [[nodiscard]] bool has_met_damage() const { return has_met_damage_; }

 private:
  using CopyRow = Result<void> (Converter::*)(Round& round, const Row& row);

  struct DamagedEntry {
    FileId directory;
    std::string name;
    FileId claimed_id;
    FileId directory_before;  ///< Of the nearest sound row on each side.
    std::optional<FileId> directory_after{};
  };

  // ---- Transactions ----

  Result<void> write(const std::function<Result<void>(Round&)>& work) {
    return draft_.transact(Store::Mode::remove, [&](Transaction& transaction) -> Result<void> {
      Round round(transaction, epochs_, now_, nullptr);
      TRY(work(round));
      round.inodes.flush();
      return round.records.check();
    });
  }

  Result<void> read_table(const std::string& table, const std::function<Result<void>(Transaction&)>& work) const {
    const auto store = open_lmdb_store({.folder = folder_, .table = table});
    TRY(store);
    return (*store)->transact(Store::Mode::read, work);
  }

  Result<void> copy_table(const std::string& table, CopyRow copy) {
    return read_table(table, [&](Transaction& reader) -> Result<void> {
      const std::uint64_t expected_rows = reader.count_rows();
      std::uint64_t rows = 0;
      std::optional<Row> row = reader.seek({"\0", 1}).at_or_after;
      const auto copy_some = [&](Round& round) -> Result<void> {
        contents_bytes_ = 0;
        do {
          TRY((this->*copy)(round, *row));
          ++rows;
          row = reader.next();
        } while (row && rows % old_rows_per_commit != 0 && contents_bytes_ < old_contents_per_commit_bytes);
        return {};
      };
      while (row && rows <= expected_rows) TRY(write(copy_some));
      TRY(reader.status());
      // The draft's links would vouch for whatever is missing now.
      return rows == expected_rows ? Result<void>() : rows_are_lost(table);
    });
  }

  // ---- Rows ----

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): copy_table() calls it as a member.
  Result<void> copy_meta(Round& round, const Row& row) {
    const auto file_system = protocol::decode<protocol::FileSystemId>(protocol::bytes_of(row.value));
    if (row.key == "file-system" && file_system) put_file_system_id(round.records, *file_system);
    return {};
  }

  Result<void> copy_entry(Round& round, const Row& row) {
    if (row.key.size() < sizeof(FileId) || row.key.size() > sizeof(FileId) + max_name_bytes) {
      return namespace_is_damaged("one of its names cannot be read");
    }
    const auto directory = number_in<FileId>(row.key);
    const std::string_view name = row.key.substr(sizeof directory);
    const auto entry = format1::parse_entry(row);
    if (!entry) {
      has_met_damage_ = true;
      if (row.key == key_of(0)) return {};  // The root keeps the attributes that it was given.
      if (damaged_.size() == max_damaged_entries) {
        return namespace_is_damaged("thousands of its entries cannot be read");
      }
      damaged_.push_back({directory, std::string(name), format1::claimed_id(row), last_directory_});
      return {};
    }
    // Damage to a page's index can put one sound row in the place of another, which leaves the count right.
    if (row.key <= last_sound_key_) return rows_are_lost("entries");
    last_sound_key_ = row.key;
    add_inode(round, *entry, directory, name);
    if (name.empty()) return {};
    stored::save(round.records, Table::entries, row.key, stored::Entry{entry->id, entry->kind});
    count_entry(round, directory, entry->kind);
    last_directory_ = directory;
    for (; enclosed_ < damaged_.size(); ++enclosed_) damaged_[enclosed_].directory_after = directory;
    return {};
  }

  // A sound entry has made its own segment. A damaged segment keeps the objects of any other from being orphans.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): copy_table() calls it as a member.
  Result<void> keep_objects(Round& round, const Row& row) {
    const bool is_id = row.key.size() == sizeof(FileId);
    if (is_id && round.records.get(Table::segments, row.key).state == Record::State::absent) {
      round.records.put(Table::segments, row.key, damaged_value);
    }
    return {};
  }

  // ---- Directories ----

  /// A directory that was moved into a younger one has its entries before its own, and those make its inode.
  [[nodiscard]] stored::Inode load_directory(Round& round, FileId directory) const {
    if (LoadedInode known = round.inodes.load(directory)) return std::move(known.value);
    return {.kind = Kind::directory, .mode = 0755, .changed = now_, .links = 2};
  }

  void count_entry(Round& round, FileId directory, Kind kind) const {
    stored::Inode inode = load_directory(round, directory);
    ++inode.entries;
    if (kind == Kind::directory) ++inode.links;
    round.inodes.save(directory, inode);
  }

  // It must show in a listing of its true directory, but the damage may be in its key. So the key is believed only
  // where the sound rows around it agree, and no sound name is ever overwritten.
  void add_damaged_entry(Round& round, const DamagedEntry& entry) {
    const LoadedInode named = round.inodes.load(entry.directory);
    const bool fits = named && named->kind == Kind::directory && entry.directory_before <= entry.directory &&
                      entry.directory <= entry.directory_after.value_or(entry.directory);
    const std::set<FileId> neighbours{entry.directory_before, entry.directory_after.value_or(entry.directory_before)};
    for (const FileId directory : fits ? std::set{entry.directory} : neighbours) {
      const bool is_free =
          protocol::is_name(entry.name) &&
          round.records.get(Table::entries, key_of(directory) + entry.name).state == Record::State::absent;
      const std::string name = is_free ? entry.name : fmt::format("damaged record {}", ++unnamed_);
      round.records.put(Table::entries, key_of(directory) + name, damaged_value);
      count_entry(round, directory, Kind::file);
      adopt_directory(round, entry.claimed_id, directory, name);
    }
  }

  /// If `lost` is a directory that no sound entry names, making a directory at this name will bring it back.
  static void adopt_directory(Round& round, FileId lost, FileId parent, const std::string& name) {
    LoadedInode inode = round.inodes.load(lost);
    const bool is_lost = inode && inode->kind == Kind::directory && inode->parent == FileId{};
    if (!is_lost || lost == protocol::root_id || lost == parent) return;
    inode->parent = parent;
    inode->name = name;
    round.inodes.save(lost, inode.value);
    if (LoadedInode above = round.inodes.load(parent)) {
      ++above->links;
      round.inodes.save(parent, above.value);
    }
  }

  // ---- Inodes ----

  void add_inode(Round& round, const format1::Entry& entry, FileId directory, std::string_view name) {
    stored::Inode inode{.kind = entry.kind, .changed = now_, .links = 1, .size = entry.size};
    if (entry.kind == Kind::directory) {
      inode = load_directory(round, entry.id);
      inode.parent = directory;
      inode.name = name;
    } else if (entry.kind == Kind::link) {
      inode.link_target = entry.link_target;
    } else {
      inode.map_version = 1;
      inode.stored_bytes = entry.data_bytes();
      inode.holes = entry.holes;
      inode.strip_bytes = protocol::is_strip_size(entry.strip_bytes) ? entry.strip_bytes : strip_bytes_;
      if (!entry.servers.empty()) {
        add_striped_data(round, entry, inode);
      } else if (inode.stored_bytes > 0 && !add_small_data(round, entry, inode)) {
        has_met_damage_ = true;
        round.files.mark_damaged(entry.id, inode, true);  // It gets no contents, so every read fails as it did.
      }
    }
    set_attributes(inode, entry.attributes);
    round.inodes.save(entry.id, inode);
  }

  /// A file's one segment has the file's id, by which its objects are named and their checksums made.
  static format1::SparseFile shape_of(const format1::Entry& entry) {
    return {static_cast<protocol::SegmentId>(entry.id), entry.size, entry.data_bytes(), entry.holes};
  }

  static void add_map(Round& round, FileId file, const protocol::Extents& extents, stored::Inode& inode) {
    ExtentMap map(round.records, file);
    for (const protocol::Extent& extent : extents) map.put(extent);
    inode.extents = static_cast<std::uint64_t>(map.save());
  }

  /// False if its stored bytes are missing or wrong.
  bool add_small_data(Round& round, const format1::Entry& entry, stored::Inode& inode) {
    inode.checksum = entry.checksum;
    const bmi::ConstBytes bytes = protocol::bytes_of(contents_->get(key_of(entry.id)).value_or(""));
    if (bytes.size() != entry.stored_bytes || protocol::crc32c(bytes) != entry.checksum) return false;
    contents_bytes_ += bytes.size();
    const format1::SparseFile file = shape_of(entry);
    const bmi::ConstBytes data = bytes.first(file.data_bytes);
    format1::ListPosition position;
    const auto extents = format1::extents_around(file, bytes.subspan(data.size()), position);
    if (!extents) return false;
    if (extents->front().offset == 0 && extents->front().length == data.size()) {
      if (entry.holes > 0) inode.checksum = protocol::crc32c(data);
      round.records.put_contents(key_of(entry.id), protocol::text_of(data));
      return true;
    }
    inode.checksum = 0;
    inode.segment_bytes = inode.inline_bytes = data.size();
    add_map(round, entry.id, *extents, inode);
    round.segments.commit(file.segment, {.file = entry.id, .born = 1, .bytes = data.size(), .live_bytes = data.size()},
                          data);
    return true;
  }

  // Until its holes are known, a sparse file has all its data in one extent. So removing it frees its objects.
  void add_striped_data(Round& round, const format1::Entry& entry, stored::Inode& inode) {
    const format1::SparseFile file = shape_of(entry);
    stored::Segment segment{.file = entry.id, .born = 1, .bytes = entry.stored_bytes, .live_bytes = file.data_bytes};
    segment.strip_bytes = entry.strip_bytes;
    segment.columns.reserve(entry.servers.size());
    for (const std::string& server : entry.servers) segment.columns.push_back({stored::Copy{server, 0}});
    servers_.insert(entry.servers.begin(), entry.servers.end());
    round.segments.commit(file.segment, std::move(segment), {});
    if (file.data_bytes == 0) return;

    inode.segment_bytes = entry.stored_bytes;
    inode.servers = entry.servers;
    inode.awaits_migration = entry.holes > 0;
    add_map(round, entry.id, {protocol::Extent{0, file.data_bytes, file.segment}}, inode);
    if (inode.awaits_migration) {
      stored::save(round.records, Table::migrations, key_of(entry.id), format1::ListPosition{});
    }
  }

  const std::string& folder_;
  protocol::FileSystemId file_system_;
  std::uint32_t strip_bytes_;
  Store& draft_;
  Epochs epochs_{rpc::system_runtime()};  ///< No id is taken from it.
  Time now_ = protocol::time_now();
  Transaction* contents_ = nullptr;  ///< The old table, while entries are copied.
  std::size_t contents_bytes_ = 0;   ///< In the present transaction.
  std::set<std::string> servers_;
  std::string last_sound_key_;
  FileId last_directory_ = protocol::root_id;
  std::vector<DamagedEntry> damaged_;
  std::size_t enclosed_ = 0;  ///< How many of them a sound row has followed.
  std::size_t unnamed_ = 0;
  bool has_met_damage_ = false;
};

}  // namespace

Result<bool> convert_namespace(const std::string& folder, const Identity& keeper, std::uint32_t strip_bytes,
                               Store& draft) {
  Converter converter(folder, keeper, strip_bytes, draft);
  TRY(converter.convert());
  return converter.has_met_damage();
}

}  // namespace pfs::server
