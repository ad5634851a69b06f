"""A real network file system: 9p, whose statfs() gives the type of the disk behind it."""

import os
import pathlib
import tempfile
import unittest

from harness import Cluster, run, scratch_folder, succeed


class NetworkFileSystem(unittest.TestCase):
    def setUp(self):
        self.far = pathlib.Path(tempfile.mkdtemp(dir=os.environ["LAB"]))
        self.cluster = self.enterContext(Cluster(self.enterContext(scratch_folder()), 2))

    def test_a_keeper_refuses_it(self):
        outcome = run("pfs-server", "--name", "s0", "--data", self.far / "data")
        self.assertEqual(outcome.returncode, 2)
        self.assertRegex(outcome.stderr, "network file system.*9p|9p.*network file system")
        self.assertFalse((self.far / "data/namespace.mdb").exists())

    def test_another_server_may_use_it(self):
        other = self.cluster.servers[1]
        other.data.symlink_to(self.far)
        self.cluster.start()
        contents = os.urandom(4 * Cluster.STRIP_BYTES)
        pathlib.Path("in").write_bytes(contents)
        succeed("pfs-cp", "in", "pfs:/")
        succeed("pfs-cp", "pfs:/in", "out")
        self.assertTrue(pathlib.Path("out").read_bytes() == contents)
        self.assertEqual(len(other.objects()), 1)
