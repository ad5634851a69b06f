#include "backing.hpp"

#include <unistd.h>

#include <protocol/fail.hpp>
#include <protocol/network_fs.hpp>
#include <server/database/postgres.hpp>
#include <server/metadata/lmdb_store.hpp>
#include <server/migration/migration.hpp>

namespace pfs::server {

namespace {

std::optional<Error> judge_for_namespace(const std::string& folder) {
  const auto type = protocol::network_file_system(folder);
  if (!type) return std::nullopt;
  return fail(Errc::invalid_argument,
              "the data folder {} is on a network file system ({}), where the namespace would not be safe; move the "
              "folder to a local disk, and name it with `data` or --data",
              folder, *type);
}

}  // namespace

Result<Backing> open_backing(const Config& config, const ServerConfig& self) {
  const auto unfit = judge_for_namespace(self.data);
  // The first client will ask the first server to keep the namespace, and it is better to fail now.
  const bool is_first = config.servers.front().name == self.name;
  if (unfit && is_first && config.store.empty() && access((self.data + "/identity").c_str(), F_OK) != 0) return *unfit;
  auto disk = open_local_disk(self.data, {config.sync, config.direct_io});
  TRY(disk);
  const auto open_store = [folder = self.data, sync = config.sync](IfMissing if_missing) {
    return open_lmdb_store({.folder = folder, .sync = sync, .if_missing = if_missing});
  };
  const auto drop_store = [files = disk->get()](OldStore old) -> Result<void> {
    const auto dropped =
        old == OldStore::kept ? files->rename(namespace_file, "namespace.old") : files->remove(namespace_file);
    return dropped || dropped.error().code == Errc::not_found ? files->remove("reserve") : dropped;
  };
  Backing backing{*std::move(disk), open_store, unfit, std::nullopt, drop_store, connect_to_postgres};
  TRY(migrate(config, self, backing));
  return backing;
}

}  // namespace pfs::server
