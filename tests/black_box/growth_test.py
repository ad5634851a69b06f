"""pfs-cp's memory over many names, and its stack in a deep tree."""

import os
import unittest

from copy_case import CopyCase, copied, read
from harness import succeed

DEPTH = 2047


def peak_kib(*words):
    """A child starts with its parent's peak, so GNU time stands between us."""
    succeed("time", "--format=%M", "--output=peak", "pfs-cp", *words, env=os.environ | {"BMI_METHODS": "tcp"})
    return int(read("peak"))


class Growth(CopyCase):
    def test_memory_is_flat_in_the_count_of_names(self):
        counts = (20_000, 120_000)
        peaks = []
        for count in counts:
            os.makedirs(f"s{count}")
            for number in range(count):
                os.mknod(f"s{count}/a-name-of-the-usual-length-{number}")
            copied("-r", f"s{count}", "pfs:/")
            os.mkdir("to")
            peaks.append({"a glob": peak_kib(f"pfs:/s{count}/*", "to"),
                          "a sync": peak_kib("--sync", f"pfs:/s{count}", "to")})
            self.assertEqual(len(os.listdir("to")), count)
            os.mkdir("empty")
            peaks[-1]["a deletion"] = peak_kib("--sync", "--delete", "empty", "to")
            os.rmdir("to")
            os.rmdir("empty")
        for work, less in peaks[0].items():
            with self.subTest(work):
                self.assertLess((peaks[1][work] - less) * 1024 / (counts[1] - counts[0]), 40, "bytes for each name")

    def test_a_deep_tree_needs_no_deep_stack(self):
        def on_small_stack(*words):
            succeed("prlimit", f"--stack={256 << 10}", "pfs-cp", *words)

        def depths(top):
            return succeed("find", top, "-name", "f", "-printf", "%d\n")

        succeed("mkdir", "-p", "d/" * DEPTH, "empty")
        os.mknod("d/" * DEPTH + "f")
        on_small_stack("-a", "d", "pfs:/")
        on_small_stack("-aL", "pfs:/d", "pfs:/again")
        on_small_stack("-a", "pfs:/again", "out")
        on_small_stack("--sync", "--delete", "pfs:/d", "out")
        self.assertEqual(depths("out"), f"{DEPTH}\n")
        on_small_stack("--sync", "--delete", "empty", "out")
        on_small_stack("--sync", "--delete", "empty", "pfs:/d")
        self.assertEqual((os.listdir("out"), succeed("pfs", "ls", "/d")), ([], ""))


if __name__ == "__main__":
    unittest.main()
