#include "data_folder.hpp"

#include <protocol/fail.hpp>
#include <sstream>

namespace pfs::server {
namespace {

using protocol::FileSystemId;

constexpr std::size_t max_identity_bytes = 4096;

std::string to_text(const Identity& identity) {
  const std::string lines =
      fmt::format("pfs-format {}\nserver {}\nfile-system {:016x}\nkeeps-namespace {:d}\n", stored_format, identity.name,
                  static_cast<std::uint64_t>(identity.file_system), identity.keeps_namespace);
  return fmt::format("{}checksum {:08x}\n", lines, protocol::crc32c(protocol::bytes_of(lines)));
}

}  // namespace

Result<Identity> DataFolder::read() {
  const auto file = disk_.open("identity");
  TRY(file);
  const auto size = (*file)->size();
  TRY(size);
  std::string text(std::min<std::uint64_t>(*size, max_identity_bytes), '\0');
  TRY((*file)->read(0, std::as_writable_bytes(std::span(text))));

  std::istringstream words(text);
  std::string key;
  unsigned format = 0;
  if (words >> key >> format && key == "pfs-format" && format != stored_format) {
    return fail(Errc::version,
                "the data folder {} is in stored format {}, and this pfs-server reads only {}; upgrade it", shown_,
                format, stored_format);
  }
  Identity identity;
  std::uint64_t file_system = 0;
  words >> key >> identity.name >> key >> std::hex >> file_system >> key >> identity.keeps_namespace;
  identity.file_system = FileSystemId{file_system};
  if (to_text(identity) != text) return fail(Errc::damaged, "{}/identity is damaged; restore it", shown_);
  return identity;
}

Result<void> DataFolder::write(const Identity& identity) {
  const auto file = disk_.create("identity.new");
  TRY(file);
  TRY((*file)->write(0, protocol::bytes_of(to_text(identity))));
  TRY((*file)->sync());
  TRY(disk_.rename("identity.new", "identity"));
  TRY(disk_.sync_directory("."));
  const std::scoped_lock lock(mutex_);
  identity_ = identity;
  return {};
}

Result<void> DataFolder::claim(const std::string& name) {
  const auto found = read();
  if (!found && found.error().code == Errc::not_found) {
    const auto names = disk_.list(".");
    TRY(names);
    for (const char* const ours : {"incoming", "objects", "namespace.mdb"}) {
      if (std::ranges::count(*names, ours) == 0) continue;
      return fail(Errc::damaged,
                  "the data folder {} holds {} but no identity file; restore that, or use an empty folder", shown_,
                  ours);
    }
    return write({name});
  }
  TRY(found);
  if (found->name != name) {
    return fail(Errc::invalid_argument, "the data folder {} belongs to the server {}, not {}; give each server its own",
                shown_, found->name, name);
  }
  const std::scoped_lock lock(mutex_);
  identity_ = *found;
  return {};
}

Identity DataFolder::identity() const {
  const std::scoped_lock lock(mutex_);
  return identity_;
}

Result<void> DataFolder::admit(FileSystemId file_system) const {
  const FileSystemId ours = identity().file_system;
  if (ours == FileSystemId::none || ours == file_system) return {};
  return fail(Errc::wrong_server, "its data folder {} belongs to another file system ({:016x}, not {:016x})", shown_,
              static_cast<std::uint64_t>(ours), static_cast<std::uint64_t>(file_system));
}

Result<void> DataFolder::bind(FileSystemId file_system, bool keeps_namespace) {
  if (file_system == FileSystemId::none) return Error{Errc::protocol, "the request names no file system"};
  const std::scoped_lock lock(binding_);
  if (identity().file_system != FileSystemId::none) return admit(file_system);
  return write({identity().name, file_system, keeps_namespace});
}

}  // namespace pfs::server
