"""Random calls through two mounts, beside the same on a local folder. Nothing may differ that the promise covers.

An even seed keeps to one mount, and so compares everything. An odd one takes either mount for each call. It then sees
only through opens and locks, and no name changes its kind, until it compares the whole trees at the end.
"""

import argparse
import ctypes
import dataclasses
import errno
import fcntl
import mmap
import os
import random
import shutil
import stat
import sys

from harness import succeed
from mount_case import Mount, opened, outwait_cache, running_cluster

PUNCH_HOLE = 3
libc = ctypes.CDLL(None, use_errno=True)


def checked(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), "")


def shown(status):
    is_directory = stat.S_ISDIR(status.st_mode)
    return status.st_mode, status.st_nlink, status.st_uid, None if is_directory else status.st_size


def tree(top):
    found, numbers = {}, {}
    for folder, directories, files in os.walk(top):
        for name in sorted(directories + files):
            path = os.path.join(folder, name)
            status = os.lstat(path)
            contents = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    contents = hash(file.read())
            found[os.path.relpath(path, top)] = shown(status), contents
            numbers.setdefault(status.st_ino, set()).add(os.path.relpath(path, top))
    return found, sorted(map(sorted, numbers.values()))


@dataclasses.dataclass
class Handle:
    side: int
    ours: int
    theirs: int
    inode: int
    appends: bool
    is_stale: bool = False
    is_dirty: bool = False


class Run:
    def __init__(self, seed, local, tops):
        self.random = random.Random(seed)
        self.local, self.tops = local, tops
        self.is_shared = seed % 2 == 1
        self.handles = []
        self.log = []
        self.side = 0

    def path(self, kind):
        kind = kind if self.is_shared or self.random.random() < 0.9 else self.random.choice("dfs")
        way = [f"d{self.random.randrange(2)}" for _ in range(self.random.choice([0, 0, 1, 1, 2]))]
        return "/".join([*way, f"{kind}{self.random.randrange(2 if kind == 'd' else 3)}"])

    def amount(self):
        return self.random.randrange(1, self.random.choice([10, 5000, 5000, 70_000, 400_000]))

    def compare(self, what, ours, theirs):
        def outcome(call):
            try:
                return call()
            except OSError as error:
                return errno.errorcode[error.errno]

        self.log.append(f"mount {self.side}: {what}")
        got, expected = outcome(ours), outcome(theirs)
        if got != expected:
            raise AssertionError(f"{what} gave {str(got)[:200]}, not {str(expected)[:200]}")

    def on_paths(self, call, *names):
        def at(top):
            return lambda: call(*(f"{top}/{name}" for name in names))

        self.compare(f"{call.__name__} {' '.join(names)}", at(self.tops[self.side]), at(self.local))

    def on_handle(self, handle, what, call):
        self.compare(f"{what} of {handle}", lambda: call(handle.ours), lambda: call(handle.theirs))

    def hand_over(self, inode, changes):
        """The other mount syncs what it has written, and its handles will need a lock to see what we write."""
        for other in self.handles:
            if other.inode == inode and other.side != self.side:
                if other.is_dirty:
                    os.fsync(other.ours)
                other.is_dirty, other.is_stale = False, other.is_stale or changes

    def hand_over_path(self, name, changes):
        if os.path.lexists(f"{self.local}/{name}"):
            self.hand_over(os.lstat(f"{self.local}/{name}").st_ino, changes)

    def change_names(self):
        def rename_if_free(old, new):
            checked(libc.renameat2(-100, old.encode(), -100, new.encode(), 1))

        def make_link(path):
            os.symlink("nowhere", path)

        def link(old, new):
            os.link(old, new, follow_symlinks=False)

        call, kinds = self.random.choice([
            (os.mkdir, "d"), (os.mkdir, "d"), (os.rmdir, "d"), (os.rename, "dd"), (os.rename, "ff"), (os.unlink, "f"),
            (rename_if_free, "ff"), (link, "ff"), (make_link, "s"), (os.unlink, "s")])
        names = [self.path(kind) for kind in kinds]
        # A call with two paths may take both from names that are cached.
        if self.is_shared:
            for name in names:
                self.on_paths(self.list_names, os.path.dirname(name))
        # Only an open is sure to find that a cached name has gone.
        if self.is_shared and len(names) == 2:
            self.on_paths(self.try_name, names[0])
        self.on_paths(call, *names)

    @staticmethod
    def try_name(path):
        os.close(os.open(path, os.O_RDONLY | os.O_NOFOLLOW))

    @staticmethod
    def list_names(path):
        return sorted(os.listdir(path))

    def look(self):
        def lstat(path):
            return shown(os.lstat(path))

        def read_all(path):
            with opened(path, os.O_RDONLY | os.O_NOFOLLOW) as file:
                return shown(os.fstat(file)), os.read(file, 1 << 24)

        self.on_paths(self.list_names, self.random.choice(["", self.path("d")]))
        name = self.path("f")
        self.hand_over_path(name, False)
        self.on_paths(read_all if self.is_shared or self.random.random() < 0.5 else lstat, name)

    def open_one(self):
        if len(self.handles) >= 6:
            return self.close(self.random.choice(self.handles))
        name, descriptors = self.path("f"), []
        flags = os.O_RDWR | os.O_NOFOLLOW | self.random.choice([0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL])
        flags |= self.random.choice([0, 0, 0, 0, os.O_TRUNC, os.O_APPEND, os.O_DSYNC])

        def open_file(path):
            descriptors.append(os.open(path, flags, 0o644))

        if self.is_shared and flags & os.O_EXCL:  # A refusal may go by a cached name.
            self.on_paths(self.list_names, os.path.dirname(name))
        self.log.append(f"flags {flags:o}")
        self.hand_over_path(name, bool(flags & os.O_TRUNC))
        self.on_paths(open_file, name)
        if descriptors:
            inode = os.fstat(descriptors[1]).st_ino
            self.handles.append(Handle(self.side, *descriptors, inode, bool(flags & os.O_APPEND)))

    def close(self, handle):
        self.side = handle.side
        self.handles.remove(handle)
        self.on_handle(handle, "close", os.close)

    def take_handle(self, changes):
        handle = self.random.choice(self.handles)
        self.side = handle.side
        self.hand_over(handle.inode, changes)
        if handle.is_stale:
            self.log.append("lock and unlock")
            fcntl.flock(handle.ours, fcntl.LOCK_EX)
            fcntl.flock(handle.ours, fcntl.LOCK_UN)
        handle.is_stale, handle.is_dirty = False, handle.is_dirty or changes
        return handle

    def read(self):
        handle, offset, size = self.take_handle(False), self.amount() - 1, self.amount()
        self.on_handle(handle, f"read {size} at {offset}", lambda file: os.pread(file, size, offset))
        if self.random.random() < 0.2:
            self.on_handle(handle, "size", lambda file: os.fstat(file).st_size)
        if self.random.random() < 0.1:
            self.check_holes(handle)

    def check_holes(self, handle):
        """Where the holes lie is each file system's own affair, but they hold only zeros."""
        size, offset = os.fstat(handle.theirs).st_size, 0
        self.log.append(f"holes of {handle}")
        while offset < size and (hole := os.lseek(handle.ours, offset, os.SEEK_HOLE)) < size:
            try:
                offset = os.lseek(handle.ours, hole, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO, error
                offset = size
            assert offset > hole and not any(os.pread(handle.theirs, offset - hole, hole)), (hole, offset)

    def write(self):
        handle, offset, size = self.take_handle(True), self.amount() - 1, self.amount()
        data = self.random.randbytes(size)

        def through_map(file):
            if (length := os.fstat(file).st_size) > offset and not handle.appends:
                with mmap.mmap(file, length) as pages:
                    old = pages[offset:offset + size]
                    pages[offset:offset + len(old)] = data[:len(old)]
                    pages.flush()
                    return old

        def punch(file):
            checked(libc.fallocate(file, PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(size)))

        what, call = self.random.choice([
            *[("write", lambda file: os.pwrite(file, data, offset))] * 6,
            ("truncate", lambda file: os.ftruncate(file, offset)),
            ("allocate", lambda file: os.posix_fallocate(file, offset, size)),
            ("chmod", lambda file: os.fchmod(file, 0o600 | size % 0o100)),
            ("punch", punch), ("map", through_map), ("sync", os.fsync)])
        self.on_handle(handle, f"{what} {size} at {offset}", call)

    def run(self, steps):
        for _ in range(steps):
            self.side = self.random.randrange(2) if self.is_shared else 0
            choices = [self.change_names] * 2 + [self.look, self.open_one, self.open_one]
            self.random.choice(choices + ([self.read, self.write, self.write] if self.handles else []))()
        while self.handles:
            self.close(self.handles[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--steps", type=int, default=1500)
    given = parser.parse_args()
    with running_cluster(3) as cluster, Mount(cluster.folder, "a") as a, Mount(cluster.folder, "b") as b:
        seeds = range(given.first, given.first + given.seeds)
        for lot in (seeds[start:start + 20] for start in range(0, len(seeds), 20)):
            for seed in lot:
                for top in f"local{seed}", a / str(seed):
                    os.mkdir(top)
                run = Run(seed, f"local{seed}", [a / str(seed), b / str(seed)])
                try:
                    run.run(given.steps)
                except Exception:
                    print(*run.log[-40:], a.said(), b.said(), f"to repeat: --first {seed} --seeds 1", sep="\n")
                    raise
            outwait_cache()
            for seed in lot:
                if not tree(f"local{seed}") == tree(a / str(seed)) == tree(b / str(seed)):
                    sys.exit(f"the trees of seed {seed} differ")
                for top in f"local{seed}", b / str(seed):
                    shutil.rmtree(top)
        succeed("pfs", "check")


if __name__ == "__main__":
    main()
