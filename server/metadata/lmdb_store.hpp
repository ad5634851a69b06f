// The namespace's database as an LMDB file.
#pragma once

#include <server/metadata/store.hpp>

namespace pfs::server {

inline constexpr const char* namespace_file = "namespace.mdb";

struct LmdbOptions {
  std::string folder;  ///< The caller must hold it against other processes.
  std::string file = namespace_file;
  bool sync = true;
  IfMissing if_missing = IfMissing::fail;
  std::string table{};  ///< One of LMDB's named tables, which must exist. Empty: its main table.
  /// It is filled and then renamed. It leaves the reserve alone, never shrinks, and runs no transaction twice.
  bool is_draft = false;
};

Result<std::unique_ptr<Store>> open_lmdb_store(const LmdbOptions& options);

/// LMDB trusts its file, and reads it through a mapping, so damage can arrive as a fatal signal. This tells a
/// handler whether the thread that it runs on is using such a file, or LMDB has met damage and may have spoilt the
/// heap.
[[nodiscard]] bool is_lmdb_suspect();

}  // namespace pfs::server
