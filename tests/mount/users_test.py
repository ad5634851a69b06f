"""Owners and modes, on mounts that root has made."""

import fcntl
import os
import shutil
import signal
import stat
import subprocess
import unittest

from harness import succeed
from mount_case import Child, Mount, MountCase, errno_of, opened, running_cluster

ANN, BOB, STAFF = 60001, 60002, 60100


def tried(user, call, *arguments):
    return Child(lambda: errno_of(call, *arguments), user=user).result()


class Users(MountCase):
    def setUp(self):
        super().setUp()
        self.a.chmod(0o1777)

    def make(self, user, name, mode):
        def work():
            with opened(self.a / name, mode=0o600) as file:
                os.write(file, b"private")
                os.fchmod(file, mode)

        Child(work, user=user).result()

    def test_one_user_cannot_read_change_or_remove_the_private_file_of_another(self):
        self.make(ANN, "f", 0o600)
        self.make(BOB, "own", 0o600)
        for top in self.a, self.b:
            path = top / "f"
            refusals = [tried(BOB, *call) for call in [
                (path.read_bytes,), (path.write_bytes, b""), (os.truncate, path, 0), (os.getxattr, path, "user.k"),
                (path.unlink,), (path.rename, top / "g"), ((top / "own").rename, path), (path.chmod, 0o666),
                (os.chown, path, BOB, -1), (os.utime, path, (0, 0))]]
            self.assertEqual(refusals, ["EACCES"] * 4 + ["EPERM"] * 6)
            self.assertEqual(Child(path.read_bytes, user=ANN).result(), b"private")
        self.assertEqual(((self.b / "f").stat().st_uid, (self.b / "f").stat().st_gid), (ANN, ANN))

    def test_an_open_goes_by_the_mode_that_another_host_has_just_set(self):
        self.make(ANN, "f", 0o644)
        self.assertIsNone(tried(BOB, (self.b / "f").read_bytes))
        (self.a / "f").chmod(0o600)
        self.assertEqual(tried(BOB, (self.b / "f").read_bytes), "EACCES")

    def test_rights_over_a_cached_name_do_not_reach_the_file_that_has_taken_it(self):
        for remove in os.unlink, lambda path: os.rename(path, f"{path}.stolen"):
            self.make(BOB, "f", 0o600)
            (self.b / "f").stat()
            (self.a / "f").unlink()
            self.make(ANN, "f", 0o600)
            self.assertEqual(tried(BOB, remove, self.b / "f"), "EPERM")
            (self.a / "f").unlink()

    def test_a_directory_hands_down_its_group(self):
        os.chown(self.a, 0, STAFF)
        self.a.chmod(0o2777)
        Child(os.makedirs, self.b / "d/e", user=ANN).result()
        self.make(ANN, "d/f", 0o644)
        found = [(self.a / name).stat() for name in ("d/e", "d/f")]
        self.assertEqual([(each.st_gid, each.st_mode & stat.S_ISGID) for each in found],
                         [(STAFF, stat.S_ISGID), (STAFF, 0)])

    def test_a_write_by_another_drops_the_set_id_bits(self):
        def write(flags):
            with opened(self.b / str(flags), os.O_WRONLY | flags) as file:
                if not flags & os.O_TRUNC:
                    os.write(file, b"x")

        for flags in 0, os.O_APPEND, os.O_TRUNC:
            self.make(ANN, str(flags), 0o6777)
            Child(write, flags, user=BOB).result()
            self.assertEqual(stat.S_IMODE((self.b / str(flags)).stat().st_mode), 0o777)

    def test_a_write_past_the_cache_drops_capabilities_too_even_if_it_no_longer_appends(self):
        def write():
            with opened(self.b / "f", os.O_WRONLY | os.O_APPEND) as file:
                fcntl.fcntl(file, fcntl.F_SETFL, 0)
                os.write(file, b"x")

        self.make(ANN, "f", 0o6777)
        os.setxattr(self.a / "f", "security.capability", bytes([0, 0, 0, 2]) + bytes(16))
        Child(write, user=BOB).result()
        self.assertEqual((stat.S_IMODE((self.b / "f").stat().st_mode), os.listxattr(self.b / "f")), (0o777, []))

    def test_an_open_that_was_refused_at_its_second_walk_leaves_the_next_as_careful(self):
        def work():
            (self.b / "private").stat()
            os.kill(os.getpid(), signal.SIGSTOP)
            refusal = errno_of((self.b / "private").read_bytes)
            (self.b / "f").stat()
            os.kill(os.getpid(), signal.SIGSTOP)
            return refusal, (self.b / "f").read_text()

        for name in "private", "f", "new":
            (self.a / name).write_text(name)
        child = Child(work, user=BOB)
        for change in lambda: (self.a / "private").chmod(0o600), lambda: (self.a / "new").rename(self.a / "f"):
            os.waitpid(child.pid, os.WUNTRACED)
            change()
            os.kill(child.pid, signal.SIGCONT)
        self.assertEqual(child.result(), ("EACCES", "new"))

    def test_a_set_id_program_gains_nothing(self):
        shutil.copy("/usr/bin/id", self.a)
        (self.a / "id").chmod(0o4755)
        self.assertEqual(subprocess.check_output([self.a / "id", "-u"], user=BOB), b"%d\n" % BOB)

    def test_only_root_sees_trusted_attributes(self):
        os.setxattr(self.a, "trusted.k", b"")
        self.assertEqual((os.listxattr(self.a), Child(os.listxattr, self.a, user=BOB).result()), (["trusted.k"], []))


class Founders(unittest.TestCase):
    def test_the_top_belongs_to_whoever_first_uses_the_file_system(self):
        with running_cluster(1) as cluster:
            # It keeps root's right to read the programs and the secret, wherever those lie.
            succeed("setpriv", f"--reuid={ANN}", f"--regid={STAFF}", "--clear-groups", "--inh-caps=+dac_override",
                    "--ambient-caps=+dac_override", "pfs", "ls", "/")
            with Mount(cluster.folder, "a") as mount:
                self.assertEqual((mount.path.stat().st_uid, mount.path.stat().st_gid), (ANN, STAFF))


if __name__ == "__main__":
    unittest.main()
