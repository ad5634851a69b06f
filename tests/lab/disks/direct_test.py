"""Large files past the page cache, on a server's disk and on a local destination's."""

import filecmp
import os
import unittest

from harness import Cluster, run, scratch_folder, succeed

MIB = 1 << 20


def cached_bytes(paths):
    return sum(map(int, succeed("fincore", "--bytes", "--noheadings", "--output=RES", *paths).split()))


class Direct(unittest.TestCase):
    def try_file_system(self, type_name):
        folder = self.enterContext(scratch_folder())
        succeed("modprobe", "--dirname", os.environ["KERNEL"], "--all", "loop", type_name)
        succeed("truncate", "--size=400M", "disk")
        succeed(f"mkfs.{type_name}", "-q", "disk")
        os.mkdir("mnt")
        succeed("mount", "-o", "loop", "disk", "mnt")
        self.addCleanup(succeed, "umount", "mnt")
        cluster = self.enterContext(Cluster(folder / "mnt", 1))
        cluster.start()
        with open("large", "wb") as file:
            file.write(os.urandom(65521) * 530)

        succeed("pfs-cp", "large", "pfs:/f")
        objects = cluster.keeper.objects()
        self.assertLess(sum(path.stat().st_blocks for path in objects) * 512, 34 * MIB)
        succeed("pfs-cp", "--threads=2", "pfs:/f", "mnt/back")
        self.assertLess(cached_bytes([*objects, "mnt/back"]), 8 * MIB)
        self.assertTrue(filecmp.cmp("large", "mnt/back", shallow=False))
        succeed("pfs-cp", "pfs:/f", "/dev/null")
        self.assertGreater(cached_bytes(objects), 24 * MIB)

        space = os.statvfs("mnt")
        succeed("fallocate", "--length", str(space.f_bfree * space.f_frsize - 30 * MIB), "mnt/filler")
        for paths in ("large", "pfs:/g"), ("pfs:/f", "mnt/other"):
            outcome = run("pfs-cp", "--threads=2", *paths)
            self.assertEqual(outcome.returncode, 1)
            self.assertRegex(outcome.stderr, "No space left|has room")

    def test_ext4(self):
        self.try_file_system("ext4")

    def test_xfs(self):
        self.try_file_system("xfs")
