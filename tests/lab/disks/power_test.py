"""A loss of power just after pfs-cp's status 0, on a local destination's disk and on a server's."""

import dataclasses
import os
import shutil
import unittest
from random import Random

import logged_disk
import trees
from harness import Cluster, scratch_folder, succeed
from trees import Kind, Node

TIME_NS = 10**18
SMALL, LARGE = 3000, 300_000
DIRECT = 1_200_000  # A server writes this past the page cache.
random = Random(1)


def file(size):
    return Node(Kind.FILE, 0o640, TIME_NS, random.randbytes(size))


def link(target):
    return Node(Kind.LINK, 0o777, TIME_NS, target)


def many_files():
    """Enough for pfs-cp to sync the whole disk, and not each of them."""
    return {f"f{number}": file(LARGE if number < 2 else SMALL) for number in range(20)}


DIRECTORY = Node(Kind.DIRECTORY, 0o750, TIME_NS)


@dataclasses.dataclass
class Case:
    old: dict
    new: dict
    is_sync: bool = False
    is_old_unsynced: bool = False

    def copy(self, source, to):
        if self.is_sync:
            succeed("pfs-cp", "--sync", "--delete", source, to)
        else:
            succeed("pfs-cp", "-a", *(f"{source}/{name}" for name in self.new if "/" not in name), to)


CASES = {
    "new-file": Case({}, {"f": file(LARGE)}),
    "direct-file": Case({}, {"f": file(DIRECT)}),
    "replaced-file": Case({"f": file(SMALL)}, {"f": file(SMALL)}),
    "many-new-files": Case({}, many_files()),
    "many-replaced-files": Case(many_files(), many_files()),
    "links": Case({"replaced": link(b"old")}, {"new": link(b"there"), "replaced": link(b"new")}),
    "new-directories": Case({}, {"d": DIRECTORY, "d/e": DIRECTORY, "d/e/f": file(SMALL), "d/empty": DIRECTORY}),
    # This one only removes and mends, so no file's sync does its work for it.
    "sync": Case({"f": (kept := file(SMALL)), "gone": file(SMALL)}, {"f": kept.but(mode=0o600)}, is_sync=True),
    # These find all in place, as after a run that was killed before its last sync.
    "skipped-file": Case(one := {"f": file(SMALL)}, one, is_sync=True, is_old_unsynced=True),
    "many-skipped-files": Case(many := many_files(), many, is_sync=True, is_old_unsynced=True),
}
# A server does the same for all else: it seals objects, and commits to its namespace.
SERVER_CASES = ["new-file", "direct-file", "many-replaced-files"]


def write(tree, top):
    trees.write({".": DIRECTORY} | tree, top)


class PowerCut(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        logged_disk.prepare_kernel()

    def setUp(self):
        self.folder = self.enterContext(scratch_folder())
        self.top = self.folder / "mounted"
        self.top.mkdir()
        for name, case in CASES.items():
            write(case.new, f"new/{name}")

    def record(self, disk):
        with disk.recording(), Cluster(self.top, 1) as cluster:
            for name, case in CASES.items():
                if not case.is_old_unsynced:
                    write(case.old, self.top / "local" / name)
            cluster.start()
            succeed("pfs-cp", "-a", self.top / "local", "pfs:/to")
            succeed("pfs-cp", "-a", "new", "pfs:/new")
            os.sync()
            for name, case in CASES.items():
                if case.is_old_unsynced:
                    write(case.old, self.top / "local" / name)
                case.copy(f"pfs:/new/{name}", self.top / "local" / name)
                disk.mark(f"local:{name}")
            for name in SERVER_CASES:
                CASES[name].copy(f"new/{name}", f"pfs:/to/{name}")
                disk.mark(f"server:{name}")

    def read_from_server(self, name):
        with Cluster(self.top, 1) as cluster:
            cluster.start()
            shutil.rmtree("fetched", ignore_errors=True)
            succeed("pfs-cp", "-a", f"pfs:/to/{name}", "fetched")
        return trees.read("fetched")

    def check_done(self, side, name):
        found = self.read_from_server(name) if side == "server" else trees.read(self.top / "local" / name)
        del found["."]
        self.assertEqual(trees.differences(CASES[name].new, found), [])

    def check_old_or_new(self, name):
        found = trees.read(self.top / "local" / name)
        for path, old in CASES[name].old.items():
            self.assertIn(found.get(path), [old, CASES[name].new[path]])

    def try_file_system(self, type_name):
        disk = logged_disk.LoggedDisk(type_name, self.top)
        self.record(disk)
        ahead = [f"local:{name}" for name in CASES] + [f"server:{name}" for name in SERVER_CASES]
        for mark in disk.power_cuts():
            if mark == ahead[0]:
                del ahead[0]
                with self.subTest(mark), disk.after_reboot():
                    self.check_done(*mark.split(":"))
            elif ahead[0] == "local:replaced-file":
                with self.subTest("in the middle of a replacement"), disk.after_reboot():
                    self.check_old_or_new("replaced-file")
            if not ahead:
                return
        self.fail(f"the log lacks {ahead}")

    def test_ext4(self):
        self.try_file_system("ext4")

    def test_xfs(self):
        self.try_file_system("xfs")

    def test_btrfs(self):
        self.try_file_system("btrfs")
