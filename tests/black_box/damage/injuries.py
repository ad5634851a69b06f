"""Seeded damage to an LMDB file."""

from damage.lmdb_map import Region


def _draw_region(random, lmdb):
    """Every table has a like chance, and so has each kind of part, however few bytes it has."""
    if random.random() < 0.05:
        return Region("the file", "any byte", 0, len(lmdb.image))
    # Most of the ways to lose a file lead through its entry.
    table = random.choice(sorted({region.table for region in lmdb.regions}) + ["the main table"] * 4)
    regions = [region for region in lmdb.regions if region.table == table]
    part = random.choice(sorted({region.part for region in regions}))
    regions = [region for region in regions if region.part == part]
    return regions[int(random.random() * len(regions))]


def draw(random, lmdb):
    """Returns the kind of damage, where it is, and the damaged file's bytes."""
    image = bytearray(lmdb.image)
    is_flip = random.random() < 0.8
    region = _draw_region(random, lmdb)
    offset = int(random.random() * region.size)
    page, at = divmod(region.start + offset, lmdb.page_bytes)
    if is_flip:
        bit = random.randrange(8)
        image[region.start + offset] ^= 1 << bit
        where = f"bit {bit} of byte {offset} of {region.part} in {region.table} (page {page}, byte {at})"
        return "flipped bits", where, image
    image[page * lmdb.page_bytes:(page + 1) * lmdb.page_bytes] = bytes(lmdb.page_bytes)
    return "zeroed pages", f"page {page}, of {region.table}", image
