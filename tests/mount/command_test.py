"""pfs-mount's command line, and mount(8)."""

import os
import pathlib
import shutil
import signal
import unittest

from harness import PATIENCE_S, run, succeed, wait_until
from mount_case import MIB, Child, Mount, errno_of, opened, outwait_cache, running_cluster


def options_at(path):
    return set(succeed("findmnt", "-no", "OPTIONS", path).strip().split(","))


def program_of(process):
    try:
        return (process / "exe").readlink().name
    except (FileNotFoundError, ProcessLookupError):  # It has just ended.
        return None


def daemons():
    """Only those of this test, which has a pid namespace of its own."""
    return [int(process.name) for process in pathlib.Path("/proc").glob("[0-9]*") if program_of(process) == "pfs-mount"]


class Command(unittest.TestCase):
    def setUp(self):
        self.cluster = self.enterContext(running_cluster(1, "1s"))
        self.path = self.cluster.folder / "a, b"
        self.path.mkdir()

    def unmount(self):
        succeed("umount", self.path)
        wait_until("the daemon to end", lambda: not daemons())

    def assert_refused(self, status, words, *arguments):
        outcome = run("pfs-mount", *arguments)
        self.assertEqual(outcome.returncode, status)
        self.assertIn(words, outcome.stderr)
        self.assertFalse(os.path.ismount(self.path))

    def test_it_returns_once_the_mount_is_usable_and_umount_ends_it(self):
        self.assertEqual(succeed("pfs-mount", "--config", "pfs.toml", self.path.name), "")
        (self.path / "f").write_text("there")
        self.assertTrue(daemons())
        self.assertLessEqual({"rw", "nosuid", "nodev", "allow_other", "default_permissions"}, options_at(self.path))
        self.unmount()
        self.assertEqual(succeed("pfs-cp", "pfs:/f", "-"), "there")

    def test_it_may_cover_its_own_configuration_and_secret(self):
        for name in "pfs.toml", "secret":
            shutil.copy(name, self.path)
        succeed("pfs", "mkdir", "/d")
        succeed("pfs-mount", "--config", self.path / "pfs.toml", self.path)
        self.assertEqual(Child(os.listdir, self.path).result(), ["d"])
        self.unmount()

    def test_a_later_network_thread_finds_a_secret_that_is_covered(self):
        def write_two_at_once():
            with opened(mount / "f") as one, opened(mount / "g") as other:
                for file in one, other:
                    os.write(file, bytes(4 * MIB))

        mount = Mount(self.cluster.folder, "covered")
        for name in "pfs.toml", "secret":
            shutil.copy(name, mount.path)
        mount.start("-v", "--config", mount / "pfs.toml", "-o", "threads=2")
        Child(write_two_at_once).result()
        mount.unmount()
        self.assertNotIn("cannot add a network thread", mount.said())

    def test_a_mount_that_has_just_died_is_named(self):
        with Mount(self.cluster.folder, "dying") as mount:
            mount.path.stat()
            mount.process.kill()
            mount.process.wait()
            outcome = run("pfs-mount", mount.path)
            mount.kill()
        self.assertIn("a mount there has died", outcome.stderr)

    def test_nohup_is_heeded(self):
        succeed("nohup", "pfs-mount", self.path)
        (self.path / "f").touch()
        os.kill(*daemons(), signal.SIGHUP)
        outwait_cache()
        self.assertEqual(os.listdir(self.path), ["f"])
        self.unmount()

    def test_a_daemon_that_was_lazily_unmounted_leaves_its_successor_alone(self):
        with Mount(self.cluster.folder, "a") as old:
            held = os.open(old.path, os.O_PATH)
            self.addCleanup(os.close, held)
            succeed("umount", "--lazy", old.path)
            with Mount(self.cluster.folder, "a") as new:
                old.process.terminate()
                self.assertEqual(old.process.wait(PATIENCE_S), 0)
                self.assertTrue(os.path.ismount(new.path))

    def test_a_listing_that_runs_out_of_memory_is_answered(self):
        build = pathlib.Path(shutil.which("pfs-mount")).parents[1]
        preload = build / "tests/lib/liblisting-without-memory.so"
        succeed("pfs-mount", self.path, env={**os.environ, "LD_PRELOAD": str(preload)})
        self.assertEqual(Child(errno_of, os.listdir, self.path).result(), "ENOMEM")
        self.unmount()

    def test_mount_takes_it_from_fstab(self):
        shutil.copytree("/usr/sbin", "sbin", symlinks=True, ignore=lambda _, names: set(names) - {"ip"})
        os.symlink(shutil.which("pfs-mount"), "sbin/mount.pfs")
        succeed("mount", "--bind", "sbin", "/sbin")
        self.addCleanup(succeed, "umount", "/sbin")
        place = str(self.path).replace(" ", "\\040")
        config = os.environ.pop("PFS_CONFIG")
        pathlib.Path("fstab").write_text(f"{config} {place} pfs _netdev,nofail,x-a=b,ro,dev 0 0\n")
        for _ in range(2):
            succeed("mount", "--fstab", "fstab", "--all")
        self.assertEqual(errno_of((self.path / "f").touch), "EROFS")
        self.assertIn("nosuid", options_at(self.path))
        self.unmount()

    def test_what_cannot_work_is_said_at_once(self):
        self.assert_refused(2, "name one directory")
        self.assert_refused(2, 'no mount option "fast"', "-o", "ro,fast", self.path)
        self.assert_refused(1, "No such file", "missing")
        self.assert_refused(1, "Not a directory", "pfs.toml")
        self.cluster.kill()
        self.assert_refused(1, "server s0", self.path)


if __name__ == "__main__":
    unittest.main()
