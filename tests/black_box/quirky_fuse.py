"""A FUSE file system in memory, with the habits of the destinations that are not a local Linux disk."""

import contextlib
import dataclasses
import enum
import errno
import os
import stat
import struct
import time
import unicodedata

import fuse_mount

SECOND_NS = 10**9


class Op(enum.IntEnum):
    """From <linux/fuse.h>. Any other gets ENOSYS, hard links and extended attributes among them."""
    LOOKUP, GETATTR, SETATTR, MKDIR, UNLINK, RMDIR, RENAME, OPEN, READ, WRITE = 1, 3, 4, 9, 10, 11, 12, 14, 15, 16
    RELEASE, FSYNC, FLUSH, INIT, OPENDIR, READDIR, RELEASEDIR, FSYNCDIR = 18, 20, 25, 26, 27, 28, 29, 30
    CREATE, TMPFILE = 35, 51


UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET.
SETS_MODE, SETS_SIZE, SETS_MODIFIED = 1, 8, 32
REQUEST_HEADER = struct.Struct("=IIQQ16x")  # Size, operation, serial, node.
REPLY_HEADER = struct.Struct("=IiQ")  # Size, negated errno, serial.
OPENED = bytes(16)


@dataclasses.dataclass
class Quirks:
    loses_writes_at: Op = None  # As a server over its quota, which says so only then.
    ignores_case: bool = False  # And how an accent is written.
    numbers_each_spelling: bool = False  # As libfuse's high-level API does.
    lists_by_position: bool = False  # So a name that goes in mid-listing hides another.
    refuses_chmod: bool = False
    makes_unnamed_files: bool = False
    time_step_ns: int = 1
    status_step_ns: int = 1


@dataclasses.dataclass
class Inode:
    mode: int
    modified_ns: int
    changed_ns: int
    data: bytearray = dataclasses.field(default_factory=bytearray)
    entries: dict = dataclasses.field(default_factory=dict)  # A name's key, to its spelling and its Inode.
    is_synced: bool = False


def refuse(number):
    raise OSError(number, os.strerror(number))


class FileSystem:
    def __init__(self, quirks):
        self.quirks = quirks
        self.root = Inode(stat.S_IFDIR | 0o755, 0, 0)
        self.nodes = [None, self.root]
        self.numbers = {}
        self.unsynced_at_removal = []  # Each Inode that was not durable when a name was removed.
        self.missed_once = set()  # Names that the next listing lacks, as it may if they are replaced meanwhile.

    def inodes(self):
        return {id(inode): inode for inode in self.nodes[1:]}.values()

    def _key(self, name):
        return unicodedata.normalize("NFD", os.fsdecode(name)).casefold() if self.quirks.ignores_case else name

    def _attributes(self, number):
        inode = self.nodes[number]
        modified = divmod(inode.modified_ns - inode.modified_ns % self.quirks.time_step_ns, SECOND_NS)
        changed = divmod(inode.changed_ns - inode.changed_ns % self.quirks.status_step_ns, SECOND_NS)
        size = len(inode.data)
        return struct.pack("=6Q4I4I8x", number, size, size // 512 + 1, 0, modified[0], changed[0], 0, modified[1],
                           changed[1], inode.mode, 1, 0, 0, 0)

    def _entry(self, inode, name):
        number = self.numbers.setdefault((id(inode), self.quirks.numbers_each_spelling and name), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(inode)
        return struct.pack("=Q32x", number) + self._attributes(number)

    def _make(self, parent, mode, name):
        inode = Inode(mode, time.time_ns(), time.time_ns())
        if name:
            parent.entries[self._key(name)] = (name, inode)
            parent.is_synced = False
        return self._entry(inode, name)

    def _set(self, inode, body):
        wanted, size, seconds, nanoseconds, mode = struct.unpack_from("=I12xQ16xQ12xI4xI", body)
        if wanted & SETS_MODE and self.quirks.refuses_chmod:
            refuse(errno.EPERM)
        if wanted & SETS_MODE:
            inode.mode = mode
        if wanted & SETS_SIZE:
            inode.data[:] = inode.data[:size].ljust(size, b"\0")
        if wanted & SETS_MODIFIED:
            inode.modified_ns = seconds * SECOND_NS + nanoseconds
        inode.changed_ns = time.time_ns()

    def _list(self, number, body):
        """The whole listing comes in one piece, or else name by name."""
        offset = struct.unpack_from("=8xQ", body)[0]
        names = [name for name, _ in self.nodes[number].entries.values()]
        missed = self.missed_once.intersection(names)
        self.missed_once -= missed
        names = [name for name in names if name not in missed]
        if self.quirks.lists_by_position:
            names = sorted(names)[offset:offset + 1]
        elif offset > 0:
            return b""
        return b"".join(struct.pack("=QQII", 1, offset + 1, len(name), 0) + name + bytes(-len(name) % 8)
                        for name in names)

    def _write(self, inode, body):
        offset, size = struct.unpack_from("=8xQI", body)
        if not self.quirks.loses_writes_at:
            inode.data[:] = inode.data[:offset].ljust(offset, b"\0") + body[40:] + inode.data[offset + size:]
        inode.modified_ns = inode.changed_ns = time.time_ns()
        inode.is_synced = False
        return struct.pack("=I4x", size)

    def answer(self, operation, number, body):
        inode = self.nodes[number]
        if operation == self.quirks.loses_writes_at:
            refuse(errno.EDQUOT)
        match operation:
            case Op.INIT:
                return struct.pack("=II12xI40x", 7, 37, 65536)  # The protocol's version, and the largest write.
            case Op.LOOKUP:
                _, found = inode.entries.get(self._key(body[:-1])) or refuse(errno.ENOENT)
                return self._entry(found, body[:-1])
            case Op.GETATTR | Op.SETATTR:
                if operation == Op.SETATTR:
                    self._set(inode, body)
                return bytes(16) + self._attributes(number)
            case Op.MKDIR:
                return self._make(inode, stat.S_IFDIR | struct.unpack_from("=I", body)[0], body[8:-1])
            case Op.CREATE:
                return self._make(inode, struct.unpack_from("=4xI", body)[0], body[16:-1]) + OPENED
            case Op.TMPFILE if self.quirks.makes_unnamed_files:
                return self._make(inode, struct.unpack_from("=4xI", body)[0], None) + OPENED
            case Op.UNLINK | Op.RMDIR:
                self.unsynced_at_removal += [other for other in self.inodes() if not other.is_synced]
                del inode.entries[self._key(body[:-1])]
            case Op.RENAME:
                old, new = body[8:-1].split(b"\0")
                target = self.nodes[struct.unpack_from("=Q", body)[0]]
                _, moved = inode.entries.pop(self._key(old))
                spelling, _ = target.entries.get(self._key(new), (new, None))
                target.entries[self._key(new)] = (spelling, moved)
                target.is_synced = False
            case Op.OPEN | Op.OPENDIR:
                return OPENED
            case Op.READ:
                offset, size = struct.unpack_from("=8xQI", body)
                return bytes(inode.data[offset:offset + size])
            case Op.WRITE:
                return self._write(inode, body)
            case Op.READDIR:
                return self._list(number, body)
            case Op.FSYNC | Op.FSYNCDIR:
                inode.is_synced = True
            case Op.FLUSH | Op.RELEASE | Op.RELEASEDIR:
                pass
            case _:
                refuse(errno.ENOSYS)
        return b""

    def serve(self, device):
        with contextlib.suppress(OSError):  # Unmounting ends it.
            while True:
                request = os.read(device, 1 << 20)
                _, operation, serial, number = REQUEST_HEADER.unpack_from(request)
                if operation in UNANSWERED:
                    continue
                try:
                    reply, error = self.answer(operation, number, request[REQUEST_HEADER.size:]), 0
                except OSError as refusal:
                    reply, error = b"", refusal.errno
                with contextlib.suppress(FileNotFoundError):  # The request was interrupted.
                    os.write(device, REPLY_HEADER.pack(REPLY_HEADER.size + len(reply), -error, serial) + reply)


@contextlib.contextmanager
def mounted(folder, **quirks):
    """Yields the FileSystem."""
    file_system = FileSystem(Quirks(**quirks))
    with fuse_mount.served(folder, "fuse", file_system.serve):
        yield file_system
