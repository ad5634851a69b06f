// Reads the pages of an LMDB file without LMDB, and trusts none of them.
//
// LMDB's cursor crashes on some damage, which would stop a keeper that could still serve reads. It also hides the
// headers of pages and nodes, whose sizes a write passes to memmove() unchecked.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <server/metadata/store.hpp>
#include <vector>

namespace pfs::server::lmdb {

// Version 1 of LMDB's format, which all of its 0.9 releases write, in the host's byte order and word size. The
// comments give the names in mdb.c.
using Word = std::size_t;

/// The unused middle of a branch or a leaf.
struct Gap {
  std::uint16_t start;  ///< The nodes' offsets lie between the header and here.
  std::uint16_t end;    ///< The nodes lie between here and the end of the page.
};

struct PageHeader {  // MDB_page
  Word number;
  std::uint16_t padding;
  std::uint16_t flags;
  union {
    Gap gap;
    std::uint32_t overflow_pages;
  };
};

struct NodeHeader {           // MDB_node
  std::uint32_t value_bytes;  ///< In a branch, this and the flags are the child's page number.
  std::uint16_t flags;
  std::uint16_t key_bytes;
};

struct TreeHeader {  // MDB_db
  std::uint32_t padding;
  std::uint16_t flags;
  std::uint16_t depth;
  Word branch_pages;
  Word leaf_pages;
  Word overflow_pages;
  Word rows;
  Word root;
};

struct MetaPage {  // MDB_page, then MDB_meta
  PageHeader header;
  std::uint32_t magic;
  std::uint32_t version;
  Word map_address;
  Word map_bytes;
  TreeHeader free_list;
  TreeHeader main_table;
  Word last_page;
  Word transaction;
};

inline constexpr std::uint32_t known_format = 1;
inline constexpr Word meta_pages = 2;
inline constexpr Word no_page = ~Word{0};
inline constexpr unsigned max_tree_depth = 32;

/// The caller has checked that it lies within `bytes`.
template <class T>
T load_at(std::string_view bytes, std::size_t offset) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

/// It points into its page.
struct Node {
  NodeHeader header;
  std::string_view key;    ///< Means nothing in the first node of a branch.
  std::string_view value;  ///< In a leaf.

  [[nodiscard]] Word child() const {
    return static_cast<Word>(std::uint64_t{header.flags} << 32U | header.value_bytes);
  }
  /// Whether `value` only names the pages that hold the true one.
  [[nodiscard]] bool overflows() const { return header.flags == 1; }
};

/// Pages that follow one another.
struct PageRun {
  Word first;
  Word count;
};

[[nodiscard]] Error page_is_malformed(Word page);

/// The newest commit of a file. No write may be under way while it lives. An error's message is a clause, such as
/// "page 7 is malformed".
class Pages {
 public:
  /// Borrows `descriptor`.
  static Result<Pages> open(int descriptor, std::size_t page_bytes);

  [[nodiscard]] const MetaPage& meta() const { return meta_; }
  [[nodiscard]] std::size_t page_bytes() const { return page_bytes_; }

  /// The nodes of a branch or a leaf, in order, and at least one. They point into `room`.
  Result<std::vector<Node>> read_nodes(Word page, bool is_leaf, std::string& room) const;
  /// Where the value of a node that overflows lies.
  [[nodiscard]] Result<PageRun> find_overflow(const Node& node) const;
  /// The value of a leaf's node. It points into that leaf, or into `room`.
  Result<std::string_view> read_value(const Node& node, std::string& room) const;

  /// Gets each row's node, and returns whether to go on.
  using NodeVisitor = std::function<Result<bool>(const Node& node)>;
  using PageVisitor = std::function<void(Word page)>;
  /// Visits the rows of the main table from the key `first` on, and the branches and leaves on the way. True if it has
  /// reached the end. It fails at any row that is out of order, or that a search would miss.
  [[nodiscard]] Result<bool> scan(std::string_view first, const NodeVisitor& visit,
                                  const PageVisitor& visit_page = {}) const;

 private:
  struct Scan {
    std::string_view first;
    const NodeVisitor& visit;
    const PageVisitor& visit_page;
  };

  /// The keys that a subtree may hold.
  struct KeyBounds {
    std::string_view first;
    std::optional<std::string_view> end;
  };

  Pages(int descriptor, std::size_t page_bytes, Word file_pages)
      : descriptor_(descriptor), page_bytes_(page_bytes), file_pages_(file_pages) {}

  Result<void> read(Word page, std::size_t bytes, std::string& room) const;
  [[nodiscard]] Result<bool> scan_subtree(const Scan& scan, Word page, unsigned depth, const KeyBounds& bounds) const;

  int descriptor_;
  std::size_t page_bytes_;
  Word file_pages_;
  MetaPage meta_{};
};

}  // namespace pfs::server::lmdb
