"""Finds the bytes that are in use in an LMDB file of a 64-bit, little-endian host, so that damage can be aimed."""

import dataclasses
import struct

PAGE_HEADER = struct.Struct("<QHHHH")  # Number, padding, flags, and where the free space starts and ends.
NODE_HEADER = struct.Struct("<IHH")  # The value's size, flags, the key's size. In a branch, the first two are a page.
TABLE = struct.Struct("<I36xQ")  # The first field of the first table is the size of a page. The last is the root.
META = struct.Struct(f"<24x{TABLE.size}s{TABLE.size}s8xQ")  # The free list, the table of tables, the transaction.
BRANCH_PAGE = 1
OVERFLOW_NODE, TABLE_NODE = 1, 2
NO_PAGE = 2**64 - 1


@dataclasses.dataclass(frozen=True)
class Region:
    table: str
    part: str
    start: int
    size: int


class Map:
    def __init__(self, image):
        self.image = image
        self.regions = []
        self.page_bytes, _ = TABLE.unpack(META.unpack_from(image, PAGE_HEADER.size)[0])
        starts = [number * self.page_bytes + PAGE_HEADER.size for number in (0, 1)]
        older, newer = sorted(starts, key=lambda start: META.unpack_from(image, start)[2])
        for name, start in [("the older meta page", older), ("the newer meta page", newer)]:
            self._add(name, "page header", start - PAGE_HEADER.size, PAGE_HEADER.size)
            self._add(name, "fields", start, META.size - 8)
            self._add(name, "transaction number", start + META.size - 8, 1)
        free_list, tables, _ = META.unpack_from(image, newer)
        self._add_table("the free list", free_list)
        self._add_table("the main table", tables)

    def _add(self, table, part, start, size):
        if size > 0:
            self.regions.append(Region(table, part, start, size))

    def _add_table(self, table, record):
        _, root = TABLE.unpack(record)
        if root != NO_PAGE:
            self._add_page(table, root)

    def _add_page(self, table, number):
        start = number * self.page_bytes
        stored_number, _, flags, free_start, _ = PAGE_HEADER.unpack_from(self.image, start)
        assert stored_number == number, "this is not the layout of LMDB's pages"
        offsets_start = start + PAGE_HEADER.size
        offsets = self.image[offsets_start:start + free_start]
        self._add(table, "page header", start, PAGE_HEADER.size)
        self._add(table, "node offsets", offsets_start, len(offsets))
        for [offset] in struct.iter_unpack("<H", offsets):
            self._add_node(table, start + offset, flags & BRANCH_PAGE)

    def _add_node(self, table, start, is_branch):
        size, flags, key_bytes = NODE_HEADER.unpack_from(self.image, start)
        key = start + NODE_HEADER.size
        value = key + key_bytes
        self._add(table, "branch node" if is_branch else "node header", start, NODE_HEADER.size)
        self._add(table, "branch key" if is_branch else "key", key, key_bytes)
        if is_branch:
            self._add_page(table, size | flags << 32)
        elif flags & OVERFLOW_NODE:
            overflow = struct.unpack_from("<Q", self.image, value)[0] * self.page_bytes
            self._add(table, "overflow page's number", value, 8)
            self._add(table, "page header", overflow, PAGE_HEADER.size)
            self._add(table, "value", overflow + PAGE_HEADER.size, size)
        else:
            self._add(table, "value", value, size)
            if flags & TABLE_NODE:
                self._add_table(self.image[key:value].decode(), self.image[value:value + size])
