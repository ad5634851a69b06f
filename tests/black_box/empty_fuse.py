"""An empty, read-only FUSE file system of any type's name, to stand in for a network file system."""

import contextlib
import errno
import os
import stat
import struct

import fuse_mount

# From <linux/fuse.h>.
LOOKUP, FORGET, GETATTR, STATFS, INIT, ACCESS, INTERRUPT, BATCH_FORGET = 1, 2, 3, 17, 26, 34, 36, 42
REQUEST_HEADER = struct.Struct("=IIQ")  # Its start: size, operation, serial.
REPLY_HEADER = struct.Struct("=IiQ")  # Size, negated errno, serial.
ANSWERS = {
    INIT: struct.pack("=II12xI40x", 7, 31, 4096),  # The protocol's version, and the largest write.
    GETATTR: struct.pack("=16xQ52xII20x", 1, stat.S_IFDIR | 0o755, 2),  # The root's inode, mode and links.
    STATFS: bytes(80),
    ACCESS: b"",
}


def _serve(device):
    with contextlib.suppress(OSError):  # Unmounting ends it.
        while True:
            _, operation, serial = REQUEST_HEADER.unpack_from(os.read(device, 1 << 20))
            if operation in (FORGET, BATCH_FORGET, INTERRUPT):
                continue
            body = ANSWERS.get(operation, b"")
            error = 0
            if operation not in ANSWERS:
                error = errno.ENOENT if operation == LOOKUP else errno.EROFS
            os.write(device, REPLY_HEADER.pack(REPLY_HEADER.size + len(body), -error, serial) + body)


@contextlib.contextmanager
def mounted(folder, type_name):
    with fuse_mount.served(folder, type_name, _serve):
        yield folder
