#include "migration.hpp"

#include <filesystem>
#include <protocol/fail.hpp>
#include <server/metadata/lmdb_store.hpp>

#include "converter.hpp"
#include "old_format.hpp"

namespace pfs::server {
namespace {

namespace fs = std::filesystem;

constexpr int max_kept_files = 100;

/// Where the namespace really is, from the data folder. Its name there may be a link to another disk.
Result<fs::path> locate_namespace(const fs::path& folder) {
  std::error_code error;
  fs::path file = fs::relative(folder / namespace_file, folder, error);
  if (error) return fail_errno(error.value(), "cannot find {}", (folder / namespace_file).string());
  return file;
}

std::string beside(const fs::path& file, const std::string& ending) {
  return (file.parent_path() / file.stem()).string() + ending;
}
std::string converted_name(const fs::path& file) {
  return beside(file, file.extension() == ".new" ? ".newer" : ".new");
}
std::string directory_of(const fs::path& file) { return file.has_parent_path() ? file.parent_path().string() : "."; }

/// Format 1 kept its tables by name in the main one, where no key of the present format can be mistaken for them.
Result<bool> has_old_namespace(const std::string& folder) {
  const auto store = open_lmdb_store({folder});
  TRY(store);
  bool is_old = false;
  TRY((*store)->transact(Store::Mode::read, [&](Transaction& reader) {
    is_old = reader.get("entries").has_value();
    return Result<void>();
  }));
  return is_old;
}

// Nothing reads the file before it is whole, so one sync at the end will do. True if the old one has damage.
Result<bool> write_converted(Disk& disk, const std::string& folder, const std::string& converted_file,
                             const Identity& keeper, std::uint32_t strip_bytes) {
  TRY(disk.remove(converted_file));
  const auto draft = open_lmdb_store(
      {.folder = folder, .file = converted_file, .sync = false, .if_missing = IfMissing::create, .is_draft = true});
  TRY(draft);
  const auto file = disk.open(converted_file);  // Now, so that its sync hears of every failed write.
  TRY(file);
  auto has_damage = convert_namespace(folder, keeper, strip_bytes, **draft);
  TRY(has_damage);
  TRY((*file)->sync());
  return has_damage;
}

// A try that was cut short may have made the link already. What the upgrade of another file has kept stays too.
Result<fs::path> link_old_namespace(const fs::path& folder, const fs::path& file) {
  for (int number = 1;; ++number) {
    fs::path kept = folder / beside(file, number == 1 ? ".format-1" : fmt::format(".format-1.{}", number));
    std::error_code error;
    if (fs::equivalent(folder / file, kept, error)) return kept;
    fs::create_hard_link(folder / file, kept, error);
    if (!error) return kept;
    if (error != std::errc::file_exists || number == max_kept_files) {
      return fail_errno(error.value(), "cannot keep the damaged namespace as {}", kept.string());
    }
  }
}

// The identity changes before the namespace does, so the released server, which refuses a newer identity, never
// meets the new namespace. After a crash between the two, the namespace is still old and is converted again.
Result<void> replace_namespace(const Config& config, Disk& disk, const std::string& folder, const fs::path& file,
                               const Identity& keeper) {
  const auto has_damage = write_converted(disk, folder, converted_name(file), keeper, config.strip_bytes);
  TRY(has_damage);
  TRY(write_identity(disk, keeper));
  if (*has_damage) {
    const auto kept = link_old_namespace(folder, file);
    TRY(kept);
    TRY(disk.sync_directory(directory_of(file)));
    if (config.network.log) {
      config.network.log(bmi::LogLevel::warning,
                         fmt::format("the namespace in stored format 1 has damage, so it is kept as {}; run `pfs "
                                     "check`, and remove that file once there is nothing to salvage from it",
                                     kept->string()));
    }
  }
  TRY(disk.rename(converted_name(file), file.string()));
  return disk.sync_directory(directory_of(file));
}

Result<void> migrate_keeper(const Config& config, const ServerConfig& self, Backing& backing, const Identity& identity,
                            bool has_old_identity) {
  if (backing.unfit_for_namespace) return *backing.unfit_for_namespace;
  const auto is_old = has_old_namespace(self.data);
  TRY(is_old);
  if (!*is_old && has_old_identity) return namespace_is_damaged("it is not in the format that its identity file names");
  if (!*is_old) return {};
  const auto file = locate_namespace(self.data);
  TRY(file);
  auto replaced = replace_namespace(config, *backing.disk, self.data, *file, identity);
  if (replaced && config.network.log) {
    config.network.log(bmi::LogLevel::info,
                       fmt::format("the namespace in {} now has stored format {}, which release 1 cannot read",
                                   self.data, stored_format));
  }
  if (replaced) return {};
  (void)backing.disk->remove(converted_name(*file));
  if (replaced.error().code != Errc::no_space) return replaced;
  return fail(Errc::no_space,
              "{}; the upgrade to stored format {} needs room for a second copy of {}, up to four times its size, and "
              "has lost nothing",
              replaced.error().message, stored_format, namespace_file);
}

Result<void> migrate_data_server(Backing& backing, const Identity& identity) {
  const bool is_blank = identity.file_system == protocol::FileSystemId::none;
  if (is_blank) TRY(backing.disk->remove(namespace_file));  // Its creation was cut short, so no client has used it.
  auto written = write_identity(*backing.disk, identity);
  if (written || written.error().code != Errc::no_space || is_blank) return written;
  // It must run before its disk can be emptied. Its objects are the same in both formats.
  backing.unwritten_identity = identity;
  return {};
}

}  // namespace

Result<void> migrate(const Config& config, const ServerConfig& self, Backing& backing) {
  const auto text = read_identity_text(*backing.disk);
  if (!text) return {};  // Claiming the folder says what is wrong, if anything is.
  if (!text->starts_with("pfs-format 1\n")) {
    const auto identity = parse_identity(*text);
    const bool may_be_unfinished = identity && identity->name == self.name && identity->keeps_namespace;
    return may_be_unfinished ? migrate_keeper(config, self, backing, *identity, false) : Result<void>();
  }
  auto identity = format1::parse_identity(*text);
  if (!identity) return identity_is_damaged(self.data);
  if (identity->name != self.name) return belongs_to_another(self.data, identity->name, self.name);
  identity->folder = identity->file_system == protocol::FileSystemId::none
                         ? draw_folder_id(rpc::system_runtime())
                         : format1::folder_id_for(identity->file_system, identity->name);
  if (identity->keeps_namespace) return migrate_keeper(config, self, backing, *identity, true);
  return migrate_data_server(backing, *identity);
}

}  // namespace pfs::server
