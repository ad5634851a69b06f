#include "migration.hpp"

#include <protocol/rules.hpp>
#include <server/identity.hpp>
#include <server/metadata/keeper.hpp>
#include <server/metadata/lmdb_store.hpp>
#include <server/metadata/members.hpp>
#include <set>
#include <sstream>

namespace pfs::server {
namespace {

constexpr const char* draft_file = "namespace.new";
constexpr std::size_t bytes_per_commit = std::size_t{16} << 20U;
/// What a row counts for beside its value: it may be alone on the page that it dirties.
constexpr std::size_t row_overhead_bytes = 1024;
constexpr std::size_t max_damaged_entries = 16384;

/// Nothing, unless `text` is a sound identity of format 1.
std::optional<Identity> parse_old_identity(const std::string& text) {
  std::istringstream words(text);
  std::string skipped;
  Identity identity;
  std::uint64_t file_system = 0;
  words >> skipped >> skipped >> skipped >> identity.name >> skipped >> std::hex >> file_system >> skipped >>
      identity.keeps_namespace;
  identity.file_system = protocol::FileSystemId{file_system};
  const std::string lines = fmt::format("pfs-format 1\nserver {}\nfile-system {:016x}\nkeeps-namespace {:d}\n",
                                        identity.name, file_system, identity.keeps_namespace);
  return text == with_checksum_line(lines) ? std::optional(identity) : std::nullopt;
}

/// Format 1 had the same fields but the last, after a checksum of the key and them.
std::optional<Entry> parse_old_entry(const Row& row) {
  using protocol::bytes_of;
  Entry entry;
  std::uint32_t checksum = 0;
  auto fields =
      std::tie(checksum, entry.kind, entry.id, entry.size, entry.attributes, entry.link_target, entry.storage);
  protocol::Decoder decoder(bytes_of(row.value.substr(0, protocol::buffer_bytes)));
  if (!decoder.get(fields) || !decoder.is_done() || !protocol::is_consistent(entry) ||
      checksum != protocol::crc32c(bytes_of(row.value.substr(sizeof checksum)), protocol::crc32c(bytes_of(row.key)))) {
    return std::nullopt;
  }
  return entry;
}

Error rows_are_lost(std::string_view table) {
  return fail(
      Errc::damaged,
      "the namespace is damaged (its table of {} has lost rows), so it stays in stored format 1; restore {} from "
      "a backup, or copy out what can be read with the previous release",
      table, namespace_file);
}

/// Derived and not drawn, so that the keeper knows each server's without asking, and a folder that is restored from a
/// backup in format 1 gets the same again.
protocol::FolderId folder_id_for(protocol::FileSystemId file_system, std::string_view server) {
  const std::uint64_t seed = static_cast<std::uint64_t>(file_system) + protocol::crc32c(protocol::bytes_of(server));
  return protocol::FolderId{protocol::mix(seed) | 1U};
}

/// Copies format 1's tables into a draft in the present format.
class Converter {
 public:
  Converter(const std::string& folder, const Identity& keeper, bool sync)
      : folder_(folder), file_system_(keeper.file_system), sync_(sync), servers_{keeper.name} {}

  Result<void> convert() {
    auto store = open_lmdb_store({folder_, draft_file, sync_, IfMissing::create});
    TRY(store);
    draft_ = *std::move(store);
    TRY(begin());
    records_->start_chain();
    TRY(for_each_row("meta", &Converter::copy_meta));
    TRY(for_each_row("entries", &Converter::copy_entry));
    TRY(for_each_row("contents", &Converter::copy_contents));
    TRY(for_each_row("striped", &Converter::copy_striped));
    if (!has_root_) Tree(*records_).make_root({.mode = 0755});
    mark_damaged_entries();
    for (const std::string& name : servers_) put_member(*records_, name, folder_id_for(file_system_, name));
    return records_->finish();
  }

 private:
  static constexpr FileId no_directory{UINT64_MAX};

  struct DamagedEntry {
    FileId directory;
    std::string name;
    FileId directory_before;  ///< Of the nearest sound row on each side.
    FileId directory_after = no_directory;
  };

  // The draft must not take the reserve's space, nor wait for it.
  Result<void> begin() {
    records_.reset();
    auto begun = draft_->begin(Store::Mode::remove);
    TRY(begun);
    records_.emplace(*std::move(begun));
    uncommitted_bytes_ = 0;
    return {};
  }

  Result<void> for_each_row(const std::string& table, Result<void> (Converter::*copy)(const Row&)) {
    const auto store = open_lmdb_store({.folder = folder_, .table = table});
    TRY(store);
    const auto reader = (*store)->begin(Store::Mode::read);
    TRY(reader);
    const std::uint64_t expected_rows = (*reader)->count_rows();
    std::uint64_t rows = 0;
    for (auto row = (*reader)->seek({"\0", 1}).at_or_after; row && rows <= expected_rows; row = (*reader)->next()) {
      ++rows;
      TRY((this->*copy)(*row));
      uncommitted_bytes_ += row->value.size() + row_overhead_bytes;
      if (uncommitted_bytes_ < bytes_per_commit) continue;
      TRY(records_->finish());
      TRY(begin());
    }
    TRY((*reader)->finish());
    // The draft's links would vouch for whatever is missing now.
    if (rows != expected_rows) return rows_are_lost(table);
    return {};
  }

  Result<void> copy_meta(const Row& row) {
    const auto file_system = protocol::decode<protocol::FileSystemId>(protocol::bytes_of(row.value));
    if (row.key == "file-system" && file_system) put_file_system_id(*records_, *file_system);
    return {};
  }

  Result<void> copy_entry(const Row& row) {
    if (row.key.size() < sizeof(FileId) || row.key.size() > sizeof(FileId) + max_name_bytes) {
      return namespace_is_damaged("one of its names cannot be read");
    }
    const std::string_view name = row.key.substr(sizeof(FileId));
    auto entry = parse_old_entry(row);
    // Damage to a page's index can put one sound row in the place of another, which leaves the count right.
    if (entry && row.key <= last_sound_key_) return rows_are_lost("entries");
    if (entry) last_sound_key_ = row.key;
    Tree tree(*records_);
    if (!entry) {
      if (row.key == key_of(0)) return {};
      if (damaged_.size() == max_damaged_entries)
        return namespace_is_damaged("thousands of its entries cannot be read");
      damaged_.push_back({id_in(row.key), std::string(name), last_directory_});
    } else if (name.empty()) {
      tree.make_root(entry->attributes);
      has_root_ = true;
    } else {
      entry->name = name;
      last_directory_ = id_in(row.key);
      for (; enclosed_ < damaged_.size(); ++enclosed_) damaged_[enclosed_].directory_after = last_directory_;
      tree.insert(last_directory_, *entry);
      servers_.insert(entry->storage.layout.servers.begin(), entry->storage.layout.servers.end());
    }
    return {};
  }

  // Each must show in a listing of its true directory, but the damage may be in its key. So the key is believed only
  // where the sound rows around it agree, and no sound name is ever overwritten.
  void mark_damaged_entries() {
    for (const DamagedEntry& entry : damaged_) {
      const bool fits = entry.directory_before <= entry.directory && entry.directory <= entry.directory_after &&
                        records_->get(Table::entries, key_of(entry.directory)).state == Record::State::sound;
      for (const FileId directory :
           fits ? std::set{entry.directory} : std::set{entry.directory_before, entry.directory_after}) {
        if (directory == no_directory) continue;
        const bool is_free =
            protocol::is_name(entry.name) &&
            records_->get(Table::entries, key_of(directory) + entry.name).state == Record::State::absent;
        Tree(*records_).insert_damaged(directory, is_free ? entry.name : fmt::format("damaged record {}", ++unnamed_));
      }
    }
  }

  // A row that is lost or wrong here is found by its file's checksum, as it was before.
  Result<void> copy_contents(const Row& row) {
    if (row.key.size() == sizeof(FileId)) records_->put_contents(id_in(row.key), row.value.substr(0, max_inline_bytes));
    return {};
  }

  // Sound entries have made their own rows. These keep the objects of damaged ones too.
  Result<void> copy_striped(const Row& row) {
    if (row.key.size() == sizeof(FileId)) records_->put(Table::striped, row.key, "");
    return {};
  }

  const std::string& folder_;
  protocol::FileSystemId file_system_;
  bool sync_;
  std::unique_ptr<Store> draft_;
  std::optional<Records> records_;
  std::size_t uncommitted_bytes_ = 0;
  std::set<std::string> servers_;
  std::string last_sound_key_;
  FileId last_directory_ = protocol::root_id;
  bool has_root_ = false;
  std::vector<DamagedEntry> damaged_;
  std::size_t enclosed_ = 0;  ///< How many of them a sound row has followed.
  std::size_t unnamed_ = 0;
};

/// Format 1 kept its tables by name in the main one, where no key of the present format can be mistaken for them.
Result<bool> has_old_namespace(const std::string& folder) {
  const auto store = open_lmdb_store({folder});
  TRY(store);
  const auto reader = (*store)->begin(Store::Mode::read);
  TRY(reader);
  const bool is_old = (*reader)->get("entries").has_value();
  TRY((*reader)->finish());
  return is_old;
}

Result<void> make_draft(Disk& disk, const std::string& folder, const Identity& keeper, bool sync) {
  TRY(disk.remove(draft_file));
  auto converted = Converter(folder, keeper, sync).convert();
  if (converted) return {};
  (void)disk.remove(draft_file);
  if (converted.error().code != Errc::no_space) return converted;
  return fail(Errc::no_space,
              "{}; the upgrade to stored format {} needs room for a second copy of {}, and has changed nothing",
              converted.error().message, stored_format, namespace_file);
}

}  // namespace

// The identity changes before the namespace does, so the released server, which refuses a newer identity, never
// meets the new namespace. After a crash between the two, the namespace is still old and is converted again.
Result<void> migrate(const ServerConfig& self, Backing& backing, bool sync) {
  Disk& disk = *backing.disk;
  const auto text = read_identity_text(disk);
  if (!text) return {};  // Claiming the folder says what is wrong, if anything is.
  auto old = parse_old_identity(*text);
  if (!old && text->starts_with("pfs-format 1\n")) return identity_is_damaged(self.data);
  if (old && old->name != self.name) return belongs_to_another(self.data, old->name, self.name);
  const auto identity = old ? old : parse_identity(*text);
  if (!identity || identity->name != self.name) return {};

  bool converts = false;
  if (identity->keeps_namespace) {
    if (backing.unfit_for_namespace) return *backing.unfit_for_namespace;
    const auto is_old = has_old_namespace(self.data);
    TRY(is_old);
    if (old && !*is_old) return namespace_is_damaged("it is not in the format that its identity file names");
    converts = *is_old;
  } else if (old && old->file_system == protocol::FileSystemId::none) {
    TRY(disk.remove(namespace_file));  // Its creation was cut short, so no client has used it.
  }
  if (converts) TRY(make_draft(disk, self.data, *identity, sync));
  if (old) {
    const bool is_blank = old->file_system == protocol::FileSystemId::none;
    old->folder = is_blank ? draw_folder_id() : folder_id_for(old->file_system, old->name);
    const auto written = write_identity(disk, *old);
    // Such a server must run before its disk can be emptied. Its objects are the same in both formats.
    const bool is_full_data_server = !written && written.error().code == Errc::no_space && !converts && !is_blank;
    if (!is_full_data_server) TRY(written);
    if (is_full_data_server) backing.unwritten_identity = old;
  }
  if (!converts) return {};
  TRY(disk.rename(draft_file, namespace_file));
  return disk.sync_directory(".");
}

}  // namespace pfs::server
