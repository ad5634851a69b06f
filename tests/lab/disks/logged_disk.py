"""A disk whose state after a loss of power at any marked moment can be mounted later.

The kernel's dm-log-writes records a write only once the disk has been told to flush it. So its log, up to a mark, is
what a disk holds that has lost all of its volatile cache at that mark.
"""

import contextlib
import os
import pathlib
import struct

from harness import succeed

DISK_BYTES = 320 << 20  # XFS takes no less than 300 MB.
SECTOR_BYTES = 512
LOG_HEADER = struct.Struct("<16xQ")  # The count of entries.
LOG_ENTRY = struct.Struct("<QQQQ")  # Sector, count of sectors, flags, and the size of a mark's name, which follows.
FLUSH_FLAG, FUA_FLAG, DISCARD_FLAG, MARK_FLAG = 1, 2, 4, 8

FORMATTERS = {
    "ext4": ["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"],
    "xfs": ["mkfs.xfs", "-q"],
    "btrfs": ["mkfs.btrfs", "-q"],
}
# A commit by the clock could make durable what a program has not synced.
MOUNT_OPTIONS = {"ext4": "commit=600", "xfs": "defaults", "btrfs": "commit=300"}
KERNEL_SETTINGS = {"vm/dirty_writeback_centisecs": 0, "fs/xfs/xfssyncd_centisecs": 720000}


def prepare_kernel():
    succeed("modprobe", "--dirname", os.environ["KERNEL"], "--all", "loop", "dm-log-writes", *FORMATTERS)
    for name, value in KERNEL_SETTINGS.items():
        pathlib.Path("/proc/sys", name).write_text(str(value))


def _make_image(path):
    with open(path, "wb") as image:
        image.truncate(DISK_BYTES)


def _attach(stack, image):
    device = succeed("losetup", "--find", "--show", image).strip()
    stack.callback(succeed, "losetup", "--detach", device)
    return device


class LoggedDisk:
    """Keeps its images in the working folder, and is mounted at `top`."""

    def __init__(self, type_name, top):
        self.type_name = type_name
        self.top = top

    @contextlib.contextmanager
    def _mounted(self, device, options):
        succeed("mount", "-t", self.type_name, "-o", options, device, self.top)
        try:
            yield
        finally:
            succeed("umount", self.top)

    @contextlib.contextmanager
    def recording(self):
        _make_image("disk")
        _make_image("log")
        succeed(*FORMATTERS[self.type_name], "disk")
        succeed("cp", "--sparse=always", "disk", "replayed")
        with contextlib.ExitStack() as stack:
            table = f"0 {DISK_BYTES // SECTOR_BYTES} log-writes {_attach(stack, 'disk')} {_attach(stack, 'log')}"
            succeed("dmsetup", "create", "--noudevsync", "logged", "--table", table)
            stack.callback(succeed, "dmsetup", "remove", "--noudevsync", "logged")
            with self._mounted("/dev/dm-0", MOUNT_OPTIONS[self.type_name]):
                yield

    def mark(self, name):
        succeed("dmsetup", "message", "logged", "0", "mark", name)

    def power_cuts(self):
        """Brings the disk to each mark and yields its name, and to each flush between them and yields None."""
        with open("log", "rb") as log, open("replayed", "r+b", buffering=0) as image:
            [entries] = LOG_HEADER.unpack_from(log.read(SECTOR_BYTES))
            for _ in range(entries):
                entry = log.read(SECTOR_BYTES)
                sector, sectors, flags, name_bytes = LOG_ENTRY.unpack_from(entry)
                if flags & MARK_FLAG:
                    yield entry[LOG_ENTRY.size:][:name_bytes].decode()
                elif not flags & DISCARD_FLAG:
                    os.pwrite(image.fileno(), log.read(sectors * SECTOR_BYTES), sector * SECTOR_BYTES)
                if flags & (FLUSH_FLAG | FUA_FLAG):
                    yield None

    def after_reboot(self):
        """Mounts a copy, as recovery writes to the disk."""
        succeed("cp", "replayed", "rebooted")
        return self._mounted("rebooted", "loop")
