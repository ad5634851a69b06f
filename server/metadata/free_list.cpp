// The list is a B+tree. A key is a transaction's number, and its value is a count and then that many page numbers.
#include "free_list.hpp"

#include <algorithm>
#include <protocol/fail.hpp>

namespace pfs::server::lmdb {
namespace {

/// MDB_REVERSEKEY and the flags for duplicates. The list's other flags are the environment's.
constexpr std::uint16_t foreign_tree_flags = 0x76;

class FreeListChecker {
 public:
  explicit FreeListChecker(const Pages& pages) : pages_(pages), meta_(pages.meta()) {}

  Result<std::vector<Word>> check() {
    if (meta_.version != known_format) return free_;
    const TreeHeader& tree = meta_.free_list;
    const bool is_empty = tree.root == no_page;
    if ((tree.flags & foreign_tree_flags) != 0 || tree.depth > max_tree_depth || is_empty != (tree.depth == 0)) {
      return fail(Errc::damaged, "its header is malformed");
    }
    if (is_empty) return free_;
    TRY(check_subtree(tree.root, tree.depth, {1, meta_.transaction}));
    if (overflow_pages_ != tree.overflow_pages) return fail(Errc::damaged, "its overflow pages do not add up");

    used_.push_back(meta_.main_table.root);
    std::ranges::sort(used_);
    std::ranges::sort(free_);
    for (const std::vector<Word>* const pages : {&used_, &free_}) {
      const auto repeated = std::ranges::adjacent_find(*pages);
      if (repeated != pages->end()) return is_listed_wrongly(*repeated);
    }
    for (const Word page : used_) {
      if (std::ranges::binary_search(free_, page)) return is_listed_wrongly(page);
    }
    return std::move(free_);
  }

 private:
  struct KeyRange {
    Word first;
    Word last;
  };

  static Error is_listed_wrongly(Word page) {
    return fail(Errc::damaged, "page {} is listed twice, or is in use", page);
  }

  Result<void> note_page(Word page, std::vector<Word>& pages) const {
    // The file's size is no bound: a page that one transaction both made and freed may never have been written.
    if (page < meta_pages || page > meta_.last_page) return fail(Errc::damaged, "page {} is out of range", page);
    pages.push_back(page);
    return {};
  }

  // Sibling subtrees get ranges that do not overlap, so a page that is reached twice ends the walk.
  Result<void> check_subtree(Word page, unsigned depth, KeyRange range) {
    const bool is_leaf = depth == 1;
    TRY(note_page(page, used_));
    std::string room;
    const auto nodes = pages_.read_nodes(page, is_leaf, room);
    TRY(nodes);
    std::vector<Word> keys;
    keys.reserve(nodes->size());
    for (const Node& node : *nodes) {
      const bool is_first_branch = !is_leaf && keys.empty();
      if (node.key.size() != sizeof(Word) && !(is_first_branch && node.key.empty())) return page_is_malformed(page);
      keys.push_back(is_first_branch ? range.first : load_at<Word>(node.key, 0));
    }
    const bool ascends = std::ranges::adjacent_find(keys, std::ranges::greater_equal{}) == keys.end();
    if (!ascends || keys.front() < range.first || keys.back() > range.last) {
      return fail(Errc::damaged, "the keys on page {} are out of order", page);
    }

    for (std::size_t index = 0; index < keys.size(); ++index) {
      const Node& node = (*nodes)[index];
      const Word last_key = index + 1 < keys.size() ? keys[index + 1] - 1 : range.last;
      TRY(is_leaf ? check_record(page, node) : check_subtree(node.child(), depth - 1, {keys[index], last_key}));
    }
    return {};
  }

  Result<void> note_overflow(const Node& node) {
    const auto run = pages_.find_overflow(node);
    TRY(run);
    overflow_pages_ += run->count;
    if (overflow_pages_ > meta_.free_list.overflow_pages) return page_is_malformed(run->first);
    for (Word page = run->first; page < run->first + run->count; ++page) TRY(note_page(page, used_));
    return {};
  }

  // mdb_freelist_save() reserves records before it knows how many pages will be left to put in them. So a count may
  // be 0, and what follows the counted pages means nothing.
  Result<void> check_record(Word page, const Node& node) {
    if (node.overflows()) TRY(note_overflow(node));
    std::string room;
    const auto record = pages_.read_value(node, room);
    TRY(record);
    if (record->empty() || record->size() % sizeof(Word) != 0) return page_is_malformed(page);
    const auto count = load_at<Word>(*record, 0);
    if (count >= record->size() / sizeof(Word)) {
      return fail(Errc::damaged, "a record on page {} counts more pages than it holds", page);
    }
    Word previous = no_page;
    for (Word index = 1; index <= count; ++index) {
      const auto free_page = load_at<Word>(*record, index * sizeof(Word));
      if (free_page >= previous) return fail(Errc::damaged, "a record on page {} is out of order", page);
      TRY(note_page(free_page, free_));
      previous = free_page;
    }
    return {};
  }

  const Pages& pages_;
  const MetaPage& meta_;
  std::vector<Word> used_;  ///< The list's own pages.
  std::vector<Word> free_;
  Word overflow_pages_ = 0;
};

}  // namespace

Result<std::vector<Word>> list_free_pages(const Pages& pages) { return FreeListChecker(pages).check(); }

Result<void> check_free_list(const Pages& pages) {
  TRY(list_free_pages(pages));
  return {};
}

}  // namespace pfs::server::lmdb
