"""An empty, read-only FUSE file system of any type's name, to stand in for a network file system."""

import contextlib
import errno
import os
import stat
import struct
import threading

from harness import succeed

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
    folder.mkdir(exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
    succeed("mount", "--internal-only", "-t", type_name, "-o", options, "empty", folder, pass_fds=[device])
    server = threading.Thread(target=_serve, args=[device], daemon=True)
    server.start()
    try:
        yield folder
    finally:
        succeed("umount", "--internal-only", "--no-canonicalize", folder)
        server.join()
        os.close(device)
