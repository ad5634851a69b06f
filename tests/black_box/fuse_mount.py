"""Mounts a FUSE file system that a thread of this process serves."""

import contextlib
import os
import threading

from harness import succeed


@contextlib.contextmanager
def served(folder, type_name, serve):
    """`serve` gets the descriptor of /dev/fuse, and returns once the folder is unmounted."""
    os.makedirs(folder, exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
    succeed("mount", "--internal-only", "-t", type_name, "-o", options, "test", folder, pass_fds=[device])
    server = threading.Thread(target=serve, args=[device], daemon=True)
    server.start()
    try:
        yield
    finally:
        succeed("umount", "--internal-only", "--no-canonicalize", folder)
        server.join()
        os.close(device)
