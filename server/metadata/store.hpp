// All that the namespace asks of its database: ordered tables, and transactions over them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <pfs/result.hpp>
#include <string_view>

namespace pfs::server {

/// docs/stored-format.md gives each table's keys and values.
enum class Table : std::uint8_t { meta, entries, contents, striped, results, expiry };
inline constexpr std::size_t table_count = 6;

/// After its first failure a transaction finds and changes nothing, and finish() returns that failure. So
/// trust nothing that it said until finish() has succeeded. A view lasts until the next put or erase.
class Transaction {
 public:
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  /// Drops the changes, unless finish() was called.
  virtual ~Transaction() = default;

  virtual std::optional<std::string_view> get(Table table, std::string_view key) = 0;
  virtual void put(Table table, std::string_view key, std::string_view value) = 0;
  virtual void erase(Table table, std::string_view key) = 0;
  /// Visits keys from `first` on, in byte order, until `visit` returns false. It may get, but not change.
  virtual void scan(Table table, std::string_view first, const Visitor& visit) = 0;
  /// Success makes every change durable. After a failure, a restart finds all of them or none.
  virtual Result<void> finish() = 0;
};

/// For one thread, and one transaction, at a time.
class Store {
 public:
  enum class Mode { read, write };

  virtual ~Store() = default;
  virtual Result<std::unique_ptr<Transaction>> begin(Mode mode) = 0;
  /// Gives up space that was set aside so that a full disk can still be emptied.
  virtual void release_reserve() = 0;
};

enum class IfMissing { fail, create };

/// The caller must hold `folder` against other processes.
Result<std::unique_ptr<Store>> open_lmdb_store(const std::string& folder, bool sync, IfMissing if_missing);

}  // namespace pfs::server
