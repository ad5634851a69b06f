// The namespace's tables, within one transaction, with every answer checked.
//
// A checksum shows that a record is right, but not that none is missing: a flipped bit in a key or a page can hide
// rows with no error from the database. So each record also holds a link, which is a checksum of its own key and
// the next. Two neighbours whose link holds prove that nothing lies between them. Where it fails there is a gap,
// and nothing is said to be absent from a gap.
#pragma once

#include <functional>
#include <pfs/entry.hpp>
#include <server/metadata/store.hpp>

namespace pfs::server {

/// The first byte of a row's key. docs/stored-format.md gives each table's keys and values.
enum class Table : char {
  anchor = 'a',
  entries = 'e',
  epochs = 'h',
  meta = 'm',
  members = 'n',
  results = 'r',
  striped = 's',
  expiry = 'x',
};

/// Big-endian, so that keys sort as their numbers do.
[[nodiscard]] std::string key_of(std::uint64_t number);
[[nodiscard]] inline std::string key_of(FileId id) { return key_of(static_cast<std::uint64_t>(id)); }
/// The number that `key` starts with.
[[nodiscard]] FileId id_in(std::string_view key);

struct Record {
  enum class State : std::uint8_t {
    absent,
    sound,
    damaged,  ///< The key is there, and its value is lost.
    unknown,  ///< The key would lie in a gap.
  };
  State state = State::absent;
  std::string_view value{};  ///< If sound. It lasts until the next change.
};

class Records {
 public:
  /// Gets each key without its table, and a record that is sound or damaged. It may call only contents(), and
  /// returns whether to go on.
  using Visitor = std::function<bool(std::string_view key, const Record& record)>;
  enum class Coverage : bool { whole, has_gap };

  explicit Records(std::unique_ptr<Transaction> transaction) : transaction_(std::move(transaction)) {}

  /// Gives an empty store its first record. False if it is not empty.
  bool start_chain();

  Record get(Table table, std::string_view key);
  /// A new key in a gap would hide the gap, so that fails the transaction.
  void put(Table table, std::string_view key, std::string_view value);
  void erase(Table table, std::string_view key);
  /// Visits the keys that start with `prefix`, from `prefix + first` on.
  Coverage scan(Table table, std::string_view prefix, std::string_view first, const Visitor& visit);
  /// Checks some thousands of records from `cursor` on, and gives the cursor of the rest. Both may be empty.
  Result<std::string> audit(std::string_view cursor);

  // A small file's bytes are outside the chain, since its entry has their size and checksum.
  std::vector<std::byte> contents(FileId file, std::size_t size);
  void put_contents(FileId file, std::string_view bytes);
  void erase_contents(FileId file, std::size_t size);

  [[nodiscard]] bool has_changes() const { return has_changes_; }
  // These two are as in Transaction.
  [[nodiscard]] Result<void> status() const { return transaction_->status(); }
  Result<void> finish();

 private:
  void write(std::string_view key, std::uint32_t link, std::string_view value);
  void relink(const Row& row, std::string_view next_key);

  std::unique_ptr<Transaction> transaction_;
  bool has_changes_ = false;
  bool has_met_gap_ = false;
};

}  // namespace pfs::server
