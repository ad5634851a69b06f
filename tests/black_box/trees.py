"""A tree of files as a value: a dict from path to Node, in which "." is the top and a parent precedes its children."""

import dataclasses
import enum
import os
import stat
import zlib

BLOCK_BYTES = 64 * 1024


class Kind(enum.Enum):
    FILE = enum.auto()
    DIRECTORY = enum.auto()
    LINK = enum.auto()


@dataclasses.dataclass(frozen=True, repr=False)
class Node:
    kind: Kind
    mode: int
    modified_ns: int
    data: bytes = b""  # A file's contents, or a link's target.
    has_filled_holes: bool = False

    def __repr__(self):
        data = self.data if self.kind == Kind.LINK else f"{len(self.data)} bytes, CRC {zlib.crc32(self.data):08x}"
        holes = ", holes filled in" if self.has_filled_holes else ""
        return f"<{self.kind.name.lower()} {self.mode:o}, time {self.modified_ns}, {data}{holes}>"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


def join(parent, name):
    return name if parent == "." else f"{parent}/{name}"


def parent_of(path):
    return os.path.dirname(path) or "."


def _data_blocks(data):
    """The offset and bytes of each block that is not all zeros."""
    blocks = ((at, data[at:at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES))
    return [(at, block) for at, block in blocks if block != bytes(len(block))]


def write(tree, top):
    """Makes `top`, which must not exist. A block of zeros becomes a hole."""
    places = {path: os.path.normpath(f"{top}/{path}") for path in tree}
    for path, node in tree.items():
        if node.kind == Kind.DIRECTORY:
            os.makedirs(places[path])
        elif node.kind == Kind.LINK:
            os.symlink(node.data, os.fsencode(places[path]))
        else:
            with open(places[path], "xb") as file:
                file.truncate(len(node.data))
                for at, block in _data_blocks(node.data):
                    os.pwrite(file.fileno(), block, at)
    for path, node in tree.items():
        if node.kind != Kind.LINK:
            os.chmod(places[path], node.mode)
        os.utime(places[path], ns=(node.modified_ns, node.modified_ns), follow_symlinks=False)


def _read_node(place):
    status = os.lstat(place)
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISDIR(status.st_mode):
        return Node(Kind.DIRECTORY, mode, status.st_mtime_ns)
    if stat.S_ISLNK(status.st_mode):
        return Node(Kind.LINK, mode, status.st_mtime_ns, os.readlink(os.fsencode(place)))
    with open(place, "rb") as file:
        data = file.read()
    # A few zeros at the end need not be a hole.
    has_filled_holes = status.st_blocks * 512 > len(_data_blocks(data)) * BLOCK_BYTES + status.st_blksize
    return Node(Kind.FILE, mode, status.st_mtime_ns, data, has_filled_holes)


def read(top):
    tree = {}
    waiting = ["."]
    while waiting:
        path = waiting.pop()
        place = os.path.normpath(f"{top}/{path}")
        tree[path] = _read_node(place)
        if tree[path].kind == Kind.DIRECTORY:
            waiting += [join(path, name) for name in sorted(os.listdir(place), reverse=True)]
    return tree


def differences(expected, actual):
    """A line for each path at which they differ."""
    return [f"{path!a}: expected {expected.get(path)}, found {actual.get(path)}"
            for path in sorted(expected.keys() | actual.keys()) if expected.get(path) != actual.get(path)]
