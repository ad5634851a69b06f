"""One large file on several threads of pfs-cp."""

import filecmp
import json
import os
import unittest
from random import Random

from harness import Cluster, run, scratch_folder, succeed

MIB = 1 << 20


class Threads(unittest.TestCase):
    def setUp(self):
        self.cluster = self.enterContext(Cluster(self.enterContext(scratch_folder()), 2))
        self.cluster.start()
        with open("large", "wb") as file:
            file.write(Random(1).randbytes(70 * MIB + 12345))

    def copy(self, *words):
        return json.loads(succeed("pfs-cp", "--json", *words))

    def test_a_file_comes_back_whole_with_any_number_of_threads(self):
        for going_in, coming_out in ("4", "1"), ("1", "4"), ("auto", "64"):
            for words in (going_in, "large", "pfs:/f"), (coming_out, "pfs:/f", "back"):
                self.assertEqual(self.copy("--threads", *words)["bytes"], os.path.getsize("large"))
            self.assertTrue(filecmp.cmp("large", "back", shallow=False))
            os.remove("back")

    def test_holes_stay_holes(self):
        os.truncate("large", 200 * MIB)
        self.copy("--threads=4", "large", "pfs:/f")
        self.copy("--threads=4", "pfs:/f", "back")
        self.assertTrue(filecmp.cmp("large", "back", shallow=False))
        self.assertLess(os.stat("back").st_blocks * 512, 72 * MIB)

    def test_a_destination_that_fills_up_is_an_error_and_keeps_its_old_file(self):
        self.copy("large", "pfs:/f")
        os.mkdir("small")
        succeed("mount", "-t", "tmpfs", "-o", "size=40m", "small", "small")
        with open("small/f", "w") as file:
            file.write("old")
        outcome = run("pfs-cp", "--threads=4", "pfs:/f", "small/f")
        self.assertEqual((outcome.returncode, os.listdir("small"), os.path.getsize("small/f")), (1, ["f"], 3))
        self.assertIn("No space left", outcome.stderr)

    def test_damage_in_any_part_is_an_error_and_leaves_no_file(self):
        self.copy("--threads=4", "large", "pfs:/f")
        with open(max(self.cluster.servers[1].objects(), key=os.path.getsize), "r+b") as file:
            file.seek(MIB)
            file.write(b"rot")
        outcome = run("pfs-cp", "--threads=4", "pfs:/f", "back")
        self.assertEqual((outcome.returncode, os.path.exists("back")), (1, False))
        self.assertIn("checksum mismatch", outcome.stderr)

    def test_a_low_limit_on_descriptors_means_fewer_threads(self):
        for paths in ("large", "pfs:/f"), ("pfs:/f", "back"):
            succeed("prlimit", "--nofile=28", "pfs-cp", "--threads=8", *paths, env=os.environ | {"BMI_TIMEOUT": "5s"})
        self.assertTrue(filecmp.cmp("large", "back", shallow=False))

    def test_a_wrong_number_is_refused(self):
        for count in "0", "65", "-1", "many", "":
            outcome = run("pfs-cp", "--threads", count, "large", "pfs:/f")
            self.assertEqual(outcome.returncode, 2)
            self.assertIn("threads", outcome.stderr)


if __name__ == "__main__":
    unittest.main()
