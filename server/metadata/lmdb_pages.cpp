#include "lmdb_pages.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <protocol/fail.hpp>

namespace pfs::server::lmdb {
namespace {

constexpr std::uint16_t branch_page_flag = 1;
constexpr std::uint16_t leaf_page_flag = 2;
constexpr std::uint16_t overflow_page_flag = 4;

/// None if the page is malformed.
std::vector<Node> parse_nodes(std::string_view page, bool is_leaf) {
  const auto gap = load_at<PageHeader>(page, 0).gap;
  if (gap.start % 2 != 0 || gap.start > gap.end || gap.end > page.size()) return {};
  std::vector<Node> nodes;
  std::vector<std::pair<std::size_t, std::size_t>> extents;
  for (std::size_t slot = sizeof(PageHeader); slot < gap.start; slot += sizeof(std::uint16_t)) {
    const std::size_t start = load_at<std::uint16_t>(page, slot);
    const std::size_t key_start = start + sizeof(NodeHeader);
    if (key_start > page.size()) return {};
    Node node{load_at<NodeHeader>(page, start), {}, {}};
    if (is_leaf && node.header.flags != 0 && !node.overflows()) return {};

    const std::size_t value_start = key_start + node.header.key_bytes;
    std::size_t value_bytes = 0;
    if (is_leaf) value_bytes = node.overflows() ? sizeof(Word) : node.header.value_bytes;
    if (value_start > page.size() || value_bytes > page.size() - value_start) return {};
    node.key = page.substr(key_start, node.header.key_bytes);
    node.value = page.substr(value_start, value_bytes);
    nodes.push_back(node);
    const std::size_t end = value_start + value_bytes;
    extents.emplace_back(start, end + end % 2);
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

}  // namespace

Error page_is_malformed(Word page) { return fail(Errc::damaged, "page {} is malformed", page); }

Result<Pages> Pages::open(int descriptor, std::size_t page_bytes) {
  if (page_bytes < sizeof(MetaPage)) return fail(Errc::damaged, "its header is malformed");
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return fail_errno(errno, "it cannot be read");
  Pages pages(descriptor, page_bytes, static_cast<Word>(status.st_size) / page_bytes);
  std::string bytes;
  TRY(pages.read(0, meta_pages * page_bytes, bytes));
  const auto first = load_at<MetaPage>(bytes, 0);
  const auto second = load_at<MetaPage>(bytes, page_bytes);
  pages.meta_ = first.transaction < second.transaction ? second : first;
  return pages;
}

Result<void> Pages::read(Word page, std::size_t bytes, std::string& room) const {
  if (page >= file_pages_ || bytes > (file_pages_ - page) * page_bytes_) {
    return fail(Errc::damaged, "page {} runs past the end of the file", page);
  }
  room.resize(bytes);
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = pread(descriptor_, &room[done], bytes - done, static_cast<off_t>(page * page_bytes_ + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return fail_errno(got < 0 ? errno : EIO, "page {} cannot be read", page);
    done += static_cast<std::size_t>(got);
  }
  return {};
}

Result<std::vector<Node>> Pages::read_nodes(Word page, bool is_leaf, std::string& room) const {
  TRY(read(page, page_bytes_, room));
  const auto header = load_at<PageHeader>(room, 0);
  if (header.number != page || header.flags != (is_leaf ? leaf_page_flag : branch_page_flag)) {
    return page_is_malformed(page);
  }
  std::vector<Node> nodes = parse_nodes(room, is_leaf);
  if (nodes.empty()) return page_is_malformed(page);
  return nodes;
}

// A value that has shrunk keeps all of its pages, so there may be more than its size needs.
Result<PageRun> Pages::find_overflow(const Node& node) const {
  const auto page = load_at<Word>(node.value, 0);
  std::string bytes;
  TRY(read(page, sizeof(PageHeader), bytes));
  const auto header = load_at<PageHeader>(bytes, 0);
  const Word needed = (sizeof(PageHeader) + node.header.value_bytes + page_bytes_ - 1) / page_bytes_;
  const bool fits = header.overflow_pages >= needed && header.overflow_pages <= file_pages_ - page;
  if (header.number != page || header.flags != overflow_page_flag || !fits) return page_is_malformed(page);
  return PageRun{page, header.overflow_pages};
}

Result<std::string_view> Pages::read_value(const Node& node, std::string& room) const {
  if (!node.overflows()) return node.value;
  const auto run = find_overflow(node);
  TRY(run);
  TRY(read(run->first, sizeof(PageHeader) + node.header.value_bytes, room));
  return std::string_view(room).substr(sizeof(PageHeader));
}

Result<bool> Pages::scan(std::string_view first, const NodeVisitor& visit, const PageVisitor& visit_page) const {
  const TreeHeader& tree = meta_.main_table;
  if (meta_.version != known_format || tree.depth > max_tree_depth || (tree.root == no_page) != (tree.depth == 0)) {
    return fail(Errc::damaged, "its header is malformed");
  }
  if (tree.root == no_page) return true;
  return scan_subtree({first, visit, visit_page}, tree.root, tree.depth, {});
}

// Sibling subtrees get bounds that do not overlap, so a page that is reached twice ends the scan.
Result<bool> Pages::scan_subtree(const Scan& scan, Word page, unsigned depth, const KeyBounds& bounds) const {
  const bool is_leaf = depth == 1;
  std::string room;
  auto read = read_nodes(page, is_leaf, room);
  TRY(read);
  if (scan.visit_page) scan.visit_page(page);
  std::vector<Node>& nodes = *read;
  if (!is_leaf) nodes.front().key = bounds.first;
  const bool ascends = std::ranges::adjacent_find(nodes, std::ranges::greater_equal{}, &Node::key) == nodes.end();
  if (!ascends || nodes.front().key < bounds.first || (bounds.end && nodes.back().key >= *bounds.end)) {
    return fail(Errc::damaged, "the keys on page {} are out of order", page);
  }

  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    const KeyBounds below{node.key, index + 1 < nodes.size() ? nodes[index + 1].key : bounds.end};
    if (is_leaf ? node.key < scan.first : below.end && *below.end <= scan.first) continue;
    auto goes_on = is_leaf ? scan.visit(node) : scan_subtree(scan, node.child(), depth - 1, below);
    if (!goes_on || !*goes_on) return goes_on;
  }
  return true;
}

}  // namespace pfs::server::lmdb
