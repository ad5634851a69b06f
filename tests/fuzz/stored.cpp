// What a server reads back from its folder: identities, the records of stored format 1, and LMDB's pages.
#include <sys/mman.h>
#include <unistd.h>

#include <base/descriptor.hpp>
#include <server/metadata/lmdb_pages.hpp>
#include <server/migration/old_format.hpp>

#include "fuzz/fuzz.hpp"

namespace fuzz {
namespace {

namespace format1 = pfs::server::format1;
namespace lmdb = pfs::server::lmdb;

void try_identity(Input input) {
  const std::string text(as_text(input.rest()));
  for (const std::string& file : {text, pfs::server::with_checksum_line(text)}) {
    require(!pfs::server::parse_identity(file) || !format1::parse_identity(file));
  }
}

void try_entry(Input input) {
  const std::string_view key = as_text(input.chunk());
  const ConstBytes record = input.rest();
  const std::uint32_t checksum = pfs::protocol::crc32c(record, pfs::protocol::crc32c(pfs::protocol::bytes_of(key)));
  const auto sealed = pfs::protocol::encode(std::tuple(checksum, pfs::protocol::Tail{record}));
  (void)format1::claimed_id({key, as_text(record)});
  (void)format1::parse_entry({key, as_text(record)});
  const auto entry = format1::parse_entry({key, as_text(sealed)});
  // The count of holes means nothing for another kind, and is never read.
  if (entry && entry->kind == pfs::Kind::file) require(entry->data_bytes() <= entry->size);
}

void try_holes(Input input) {
  format1::SparseFile file{pfs::protocol::SegmentId{1}, input.number() % pfs::max_file_bytes};
  file.data_bytes = std::min(input.number(), file.size);
  file.holes = input.byte();
  std::vector<std::byte> list;
  for (std::uint32_t count = 0; count < file.holes && !input.empty(); ++count) {
    const std::uint64_t offset = input.number();
    std::ranges::copy(pfs::protocol::encode(std::tuple(offset, input.number())), std::back_inserter(list));
  }
  format1::ListPosition position;
  std::uint64_t end = 0;
  for (const auto& extent : format1::extents_around(file, list, position).value_or(pfs::protocol::Extents())) {
    require(extent.offset >= end && extent.end() <= file.size);
    end = extent.end();
  }
}

// The pages are small, so that an input holds a whole tree. Only the meta pages are made for it.
void try_pages(Input input) {
  constexpr std::size_t small_page_bytes = 160;
  constexpr std::size_t page_count = 8;
  std::string file(page_count * small_page_bytes, '\0');
  lmdb::MetaPage meta{};
  meta.header.flags = 8;
  meta.magic = 0xbeefc0de;
  meta.version = lmdb::known_format;
  meta.free_list.padding = small_page_bytes;
  meta.main_table.depth = static_cast<std::uint16_t>(1 + input.below(3));
  meta.main_table.root = lmdb::meta_pages;
  meta.last_page = page_count - 1;
  for (; meta.header.number < lmdb::meta_pages; ++meta.header.number) {
    std::memcpy(&file[meta.header.number * small_page_bytes], &meta, sizeof meta);
  }
  const std::string_view first = as_text(input.bytes(input.below(3)));
  for (lmdb::Word page = lmdb::meta_pages; page < page_count; ++page) {
    std::memcpy(&file[page * small_page_bytes], &page, sizeof page);
    as_text(input.bytes(small_page_bytes - sizeof page))
        .copy(&file[page * small_page_bytes + sizeof page], small_page_bytes);
  }
  const base::Descriptor memory(memfd_create("namespace", MFD_CLOEXEC));
  require(write(memory.get(), file.data(), file.size()) == std::ssize(file));
  const auto pages = lmdb::Pages::open(memory.get(), small_page_bytes);
  require(static_cast<bool>(pages));
  std::optional<std::string> last;
  (void)pages->scan(first, [&](const lmdb::Node& node) -> pfs::Result<bool> {
    require(node.key >= first && (!last || node.key > *last));
    last = node.key;
    std::string room;
    return static_cast<bool>(pages->read_value(node, room));
  });
}

}  // namespace

void stored(Input input) {
  constexpr std::array parts{try_identity, try_entry, try_holes, try_pages};
  const auto part = parts.at(input.below(parts.size()));
  part(input);
}

}  // namespace fuzz
