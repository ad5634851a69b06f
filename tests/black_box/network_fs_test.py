"""The namespace is kept off network file systems. The lab tries a real one."""

import os
import sys
import unittest

import empty_fuse
from harness import Cluster, run, scratch_folder, succeed


class NetworkFileSystem(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(scratch_folder())
        self.config = self.folder / "pfs.toml"

    def mount(self, name, type_name="fuse.sshfs"):
        return self.enterContext(empty_fuse.mounted(self.folder / name, type_name))

    def init(self, home, *options):
        return run("pfs", "--config", self.config, "init", *options, "node1", env=os.environ | {"HOME": str(home)})

    def assert_refused(self, outcome, *parts):
        self.assertEqual(outcome.returncode, 2, outcome.stderr)
        for part in ("network file system", "local", *parts):
            self.assertIn(part, outcome.stderr)

    def test_init_refuses_a_home_on_the_network(self):
        self.assert_refused(self.init(self.mount("a - home")), "fuse.sshfs", "--data")
        self.assertEqual(os.listdir(self.folder), ["a - home"])

    def test_init_follows_a_link_to_the_network(self):
        (self.folder / ".local").symlink_to(self.mount("far", "fuse"))
        self.assert_refused(self.init(self.folder), "(fuse)", "--data")

    def test_init_takes_the_folder_that_is_named(self):
        self.assertEqual(self.init(self.mount("home"), "--data", "/srv/pfs").returncode, 0)
        self.assertIn('data = "/srv/pfs"', self.config.read_text())

    def test_init_takes_a_home_in_a_container(self):
        self.assertEqual(self.init(self.mount("home", "fuse.fuse-overlayfs")).returncode, 0)

    def test_init_takes_a_local_disk_that_covers_the_network(self):
        home = self.mount("home")
        succeed("mount", "-t", "tmpfs", "local", home)
        self.addCleanup(succeed, "umount", home)
        self.assertEqual(self.init(home).returncode, 0)

    def test_a_keeper_refuses_the_network(self):
        Cluster(self.folder, 2)
        far = self.mount("far")
        for data in (far, far / "not/yet"):
            with self.subTest(data):
                self.assert_refused(run("pfs-server", "--name", "s0", "--data", data), "fuse.sshfs")


if __name__ == "__main__":
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        print("skipped: /dev/fuse cannot be opened")
        sys.exit(1 if os.environ.get("CI") else 77)
    unittest.main()
