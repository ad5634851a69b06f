"""Seeded trees, and older or newer versions of them."""

import os

from harness import Cluster
from trees import BLOCK_BYTES, Kind, Node, join, parent_of

SECOND_NS = 10**9
STRIP = Cluster.STRIP_BYTES

PLAIN_NAMES = ["a", "b", "c", "A", "main.c", "main.o", "util.o", "build", "cache", "src", "data.h5", ".hidden"]
ODD_NAMES = ["two words", " ", "-r", "--", "new\nline", "tab\t", "it's", '"', "$HOME", "`id`", "back\\slash", "*",
             "[a]", "what?", "caf\u00e9", "cafe\u0301", "\udcff\udcfe", "\x1b[31m", "pfs:x", "...", "~", "n" * 255]
EDGE_SIZES = [edge + step for edge in (BLOCK_BYTES, STRIP, 2 * STRIP, 3 * STRIP) for step in (-1, 0, 1)]
FILE_MODES = [0o644] * 6 + [0o600, 0o755, 0o666, 0o444, 0o400, 0o555, 0o4755]
DIRECTORY_MODES = [0o755] * 6 + [0o700, 0o777, 0o1777, 0o555, 0o500]


def draw_time(random):
    """Years from today, so that a time which was kept can be told from the time of the copy."""
    seconds = random.choice([10**9] * 8 + [-10**8, 5 * 10**9]) + random.randrange(10**8)
    return seconds * SECOND_NS + random.choice([0, random.randrange(SECOND_NS)])


def draw_bytes(random, size):
    return random.randbytes(size).replace(b"\0", b"\1")


def draw_contents(random):
    shape = random.random()
    if shape < 0.1:
        return b""
    if shape < 0.65:
        return draw_bytes(random, random.randrange(1, 3000))
    if shape < 0.85:
        return draw_bytes(random, random.choice(EDGE_SIZES))
    if shape < 0.87:
        return draw_bytes(random, random.randrange(1 << 20, 3 << 20))
    sizes = [BLOCK_BYTES * random.randint(1, 3) for _ in range(random.randint(1, 4))] + [random.randrange(100)]
    return b"".join(bytes(size) if random.random() < 0.6 else draw_bytes(random, size) for size in sizes)


def draw_file(random):
    return Node(Kind.FILE, random.choice(FILE_MODES), draw_time(random), draw_contents(random))


def draw_directory(random):
    return Node(Kind.DIRECTORY, random.choice(DIRECTORY_MODES), draw_time(random))


def draw_link(random, target):
    return Node(Kind.LINK, 0o777, draw_time(random), os.fsencode(target))


def draw_names(random, count):
    return random.sample(PLAIN_NAMES + random.sample(ODD_NAMES, 6), count)


def draw_tree(random, with_broken_links):
    """A link leads only to what was complete before it, so following links never loops."""
    tree = {}
    complete = []

    def fill(directory, depth):
        tree[directory] = draw_directory(random)
        for name in draw_names(random, random.randint(6, 14) if depth == 0 else random.randint(0, 7)):
            path = join(directory, name)
            choice = random.random()
            if choice < 0.3 - 0.1 * depth:
                fill(path, depth + 1)
            elif choice > 0.95 and with_broken_links:
                tree[path] = draw_link(random, random.choice(["nowhere", "/no/such/place", "no\nwhere \udcff"]))
            elif choice > 0.85 and complete:
                tree[path] = draw_link(random, os.path.relpath(random.choice(complete), directory))
            else:
                tree[path] = draw_file(random)
            complete.append(path)

    fill(".", 0)
    return tree


def _other_bytes(random, data):
    """One byte differs, and the holes stay."""
    places = [at for at in (0, len(data) // 2, len(data) - 1) if data and data[at]]
    if not places:
        return data
    at = random.choice(places)
    return data[:at] + bytes([data[at] % 255 + 1]) + data[at + 1:]


def _draw_version(random, node):
    """The same kind, with any of its data, time and mode changed."""
    if node.kind == Kind.FILE:
        data = random.choice([node.data, _other_bytes(random, node.data), draw_contents(random)])
        node = node.but(data=data, mode=random.choice([node.mode, node.mode, random.choice(FILE_MODES)]))
    elif node.kind == Kind.LINK:
        node = node.but(data=random.choice([node.data, b"elsewhere", b"x" * len(node.data)]))
    else:
        node = node.but(mode=random.choice([node.mode, random.choice(DIRECTORY_MODES)]))
    shift_ns = random.choice([0, 0, 0, 0, 1, -1, 3600 * SECOND_NS, -3600 * SECOND_NS])
    return node.but(modified_ns=node.modified_ns + shift_ns)


def _add_stranger(random, tree, path):
    choice = random.random()
    if choice < 0.45:
        tree[path] = draw_file(random)
    elif choice < 0.65:
        tree[path] = draw_link(random, random.choice([".", "a", "src", "nowhere"]))
    else:
        tree[path] = draw_directory(random)
        for name in draw_names(random, random.randint(0, 3)):
            _add_stranger(random, tree, join(path, name))


def draw_relative(random, source, with_changed_kinds):
    """What an earlier copy of `source` may have become."""
    tree = {".": _draw_version(random, source["."])}
    missing = random.choice([0.1, 0.4])
    related = {"."}
    for path, node in source.items():
        if path == "." or parent_of(path) not in related or random.random() < missing:
            continue
        if with_changed_kinds and random.random() < 0.15:
            _add_stranger(random, tree, path)
            continue
        tree[path] = _draw_version(random, node)
        if node.kind == Kind.DIRECTORY:
            related.add(path)
    for directory in sorted(related):
        for name in draw_names(random, random.randint(0, 2)):
            if join(directory, name) not in source:
                _add_stranger(random, tree, join(directory, name))
    return tree
