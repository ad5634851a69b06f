// The list is a B+tree. A key is a transaction's number, and its value is a count and then that many page numbers.
//
// This reads the pages itself, because LMDB's cursor will not do. A cursor crashes on some damage, which would stop a
// keeper that could still serve reads. It also hides the headers of pages and nodes, whose sizes a write passes to
// memmove() unchecked.
#include "free_list.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <protocol/fail.hpp>
#include <span>
#include <vector>

namespace pfs::server {
namespace {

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

constexpr std::uint32_t known_lmdb_format = 1;
constexpr Word meta_pages = 2;
constexpr Word no_page = ~Word{0};
constexpr unsigned max_tree_depth = 32;
constexpr std::uint16_t branch_page_flag = 1;
constexpr std::uint16_t leaf_page_flag = 2;
constexpr std::uint16_t overflow_page_flag = 4;
constexpr std::uint16_t overflow_node_flag = 1;
/// MDB_REVERSEKEY and the flags for duplicates. The list's other flags are the environment's.
constexpr std::uint16_t foreign_tree_flags = 0x76;

/// The caller has checked that it lies within `bytes`.
template <class T>
T load_at(std::span<const std::byte> bytes, std::size_t offset) {
  T value{};
  std::memcpy(&value, bytes.subspan(offset, sizeof value).data(), sizeof value);
  return value;
}

Error page_is_malformed(Word page) { return fail(Errc::damaged, "page {} is malformed", page); }

class FreeListChecker {
 public:
  FreeListChecker(int descriptor, std::size_t page_bytes, Word file_pages)
      : descriptor_(descriptor), page_bytes_(page_bytes), file_pages_(file_pages) {}

  Result<void> check() {
    TRY(read_newest_meta());
    if (meta_.version != known_lmdb_format) return {};
    const TreeHeader& tree = meta_.free_list;
    const bool is_empty = tree.root == no_page;
    if ((tree.flags & foreign_tree_flags) != 0 || tree.depth > max_tree_depth || is_empty != (tree.depth == 0)) {
      return fail(Errc::damaged, "its header is malformed");
    }
    if (is_empty) return {};
    TRY(check_subtree(tree.root, tree.depth, {1, meta_.transaction}));
    if (overflow_pages_ != tree.overflow_pages) return fail(Errc::damaged, "its overflow pages do not add up");

    pages_.push_back(meta_.main_table.root);
    std::ranges::sort(pages_);
    const auto repeated = std::ranges::adjacent_find(pages_);
    if (repeated != pages_.end()) return fail(Errc::damaged, "page {} is listed twice, or is in use", *repeated);
    return {};
  }

 private:
  struct KeyRange {
    Word first;
    Word last;
  };

  struct Node {
    NodeHeader header;
    Word key;  ///< Means nothing in the first node of a branch.
    std::span<const std::byte> value;
  };

  Result<std::vector<std::byte>> read_pages(Word first, Word count) const {
    if (first >= file_pages_ || count > file_pages_ - first) {
      return fail(Errc::damaged, "page {} runs past the end of the file", first);
    }
    std::vector<std::byte> bytes(count * page_bytes_);
    for (std::size_t done = 0; done < bytes.size();) {
      const auto offset = static_cast<off_t>(first * page_bytes_ + done);
      const ssize_t got = pread(descriptor_, &bytes[done], bytes.size() - done, offset);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) return fail_errno(got < 0 ? errno : EIO, "page {} cannot be read", first);
      done += static_cast<std::size_t>(got);
    }
    return bytes;
  }

  Result<void> read_newest_meta() {
    const auto bytes = read_pages(0, meta_pages);
    TRY(bytes);
    const auto first = load_at<MetaPage>(*bytes, 0);
    const auto second = load_at<MetaPage>(*bytes, page_bytes_);
    meta_ = first.transaction < second.transaction ? second : first;
    return {};
  }

  /// Notes a page that is free or holds the list. No page may be noted twice.
  Result<void> note_page(Word page) {
    // The file's size is no bound: a page that one transaction both made and freed may never have been written.
    if (page < meta_pages || page > meta_.last_page) return fail(Errc::damaged, "page {} is out of range", page);
    pages_.push_back(page);
    return {};
  }

  /// Reads a page of the list's own, which must be of the kind that `flags` gives.
  Result<std::vector<std::byte>> visit_page(Word page, std::uint16_t flags) {
    TRY(note_page(page));
    auto bytes = read_pages(page, 1);
    TRY(bytes);
    const auto header = load_at<PageHeader>(*bytes, 0);
    if (header.number != page || header.flags != flags) return page_is_malformed(page);
    return bytes;
  }

  /// The nodes of a branch or a leaf, in order, or none if the page is malformed. They point into `page`.
  static std::vector<Node> parse_nodes(std::span<const std::byte> page, bool is_leaf) {
    const auto gap = load_at<PageHeader>(page, 0).gap;
    if (gap.start % 2 != 0 || gap.start > gap.end || gap.end > page.size()) return {};
    std::vector<Node> nodes;
    std::vector<std::pair<std::size_t, std::size_t>> extents;
    for (std::size_t slot = sizeof(PageHeader); slot < gap.start; slot += sizeof(std::uint16_t)) {
      const std::size_t start = load_at<std::uint16_t>(page, slot);
      const std::size_t key_start = start + sizeof(NodeHeader);
      if (key_start > page.size()) return {};
      const auto header = load_at<NodeHeader>(page, start);
      const bool is_keyless = !is_leaf && nodes.empty() && header.key_bytes == 0;
      if (!is_keyless && header.key_bytes != sizeof(Word)) return {};
      if (is_leaf && header.flags != 0 && header.flags != overflow_node_flag) return {};

      const std::size_t value_start = key_start + header.key_bytes;
      std::size_t value_bytes = 0;
      if (is_leaf) value_bytes = header.flags == overflow_node_flag ? sizeof(Word) : header.value_bytes;
      if (value_start > page.size() || value_bytes > page.size() - value_start) return {};
      const Word key = is_keyless ? 0 : load_at<Word>(page, key_start);
      nodes.push_back({header, key, page.subspan(value_start, value_bytes)});
      extents.emplace_back(start, value_start + value_bytes);
    }

    // LMDB closes the hole whenever it removes a node, so the nodes fill the end of the page exactly.
    std::ranges::sort(extents);
    std::size_t covered = gap.end;
    for (const auto& [start, end] : extents) {
      if (start != covered) return {};
      covered = end;
    }
    if (covered != page.size()) return {};
    return nodes;
  }

  // Sibling subtrees get ranges that do not overlap, so a page that is reached twice ends the walk.
  Result<void> check_subtree(Word page, unsigned depth, KeyRange range) {
    const bool is_leaf = depth == 1;
    const auto bytes = visit_page(page, is_leaf ? leaf_page_flag : branch_page_flag);
    TRY(bytes);
    std::vector<Node> nodes = parse_nodes(*bytes, is_leaf);
    if (nodes.empty()) return page_is_malformed(page);
    if (!is_leaf) nodes.front().key = range.first;
    const bool ascends = std::ranges::adjacent_find(nodes, std::ranges::greater_equal{}, &Node::key) == nodes.end();
    if (!ascends || nodes.front().key < range.first || nodes.back().key > range.last) {
      return fail(Errc::damaged, "the keys on page {} are out of order", page);
    }

    for (std::size_t index = 0; index < nodes.size(); ++index) {
      const Node& node = nodes[index];
      if (!is_leaf) {
        const auto child = static_cast<Word>(std::uint64_t{node.header.flags} << 32U | node.header.value_bytes);
        const Word last_key = index + 1 < nodes.size() ? nodes[index + 1].key - 1 : range.last;
        TRY(check_subtree(child, depth - 1, {node.key, last_key}));
      } else if (node.header.flags == overflow_node_flag) {
        TRY(check_overflow_record(load_at<Word>(node.value, 0), node.header.value_bytes));
      } else {
        TRY(check_record(page, node.value));
      }
    }
    return {};
  }

  // A record that has shrunk keeps all of its pages, so there may be more than its size needs.
  Result<void> check_overflow_record(Word page, std::size_t value_bytes) {
    const auto first = visit_page(page, overflow_page_flag);
    TRY(first);
    const Word count = load_at<PageHeader>(*first, 0).overflow_pages;
    const Word needed = (sizeof(PageHeader) + value_bytes + page_bytes_ - 1) / page_bytes_;
    if (count < needed || count > file_pages_ - page) return page_is_malformed(page);
    overflow_pages_ += count;
    if (overflow_pages_ > meta_.free_list.overflow_pages) return page_is_malformed(page);
    for (Word later = page + 1; later < page + count; ++later) TRY(note_page(later));
    const auto bytes = read_pages(page, needed);
    TRY(bytes);
    return check_record(page, std::span(*bytes).subspan(sizeof(PageHeader), value_bytes));
  }

  // mdb_freelist_save() reserves records before it knows how many pages will be left to put in them. So a count may
  // be 0, and what follows the counted pages means nothing.
  Result<void> check_record(Word page, std::span<const std::byte> record) {
    if (record.empty() || record.size() % sizeof(Word) != 0) return page_is_malformed(page);
    const auto count = load_at<Word>(record, 0);
    if (count >= record.size() / sizeof(Word)) {
      return fail(Errc::damaged, "a record on page {} counts more pages than it holds", page);
    }
    Word previous = no_page;
    for (Word index = 1; index <= count; ++index) {
      const auto free_page = load_at<Word>(record, index * sizeof(Word));
      if (free_page >= previous) return fail(Errc::damaged, "a record on page {} is out of order", page);
      TRY(note_page(free_page));
      previous = free_page;
    }
    return {};
  }

  int descriptor_;
  std::size_t page_bytes_;
  Word file_pages_;
  MetaPage meta_{};
  std::vector<Word> pages_;
  Word overflow_pages_ = 0;
};

}  // namespace

Result<void> check_free_list(int descriptor, std::size_t page_bytes) {
  if (page_bytes < sizeof(MetaPage)) return fail(Errc::damaged, "its header is malformed");
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return fail_errno(errno, "it cannot be read");
  return FreeListChecker(descriptor, page_bytes, static_cast<Word>(status.st_size) / page_bytes).check();
}

}  // namespace pfs::server
