"""Programs that race, on one host and on two."""

import collections
import fcntl
import mmap
import os
import random
import struct
import unittest

from mount_case import Child, MountCase, errno_of, opened


def touch(path, flags):
    os.close(os.open(path, flags))


def repeat(count, seed, step, folder):
    random.seed(seed)
    return collections.Counter(step(folder) for _ in range(count))


def together(count, *jobs):
    """Each job is a step and its folder. Counts what the steps give."""
    children = [Child(repeat, count, seed, *job) for seed, job in enumerate(jobs)]
    return sum((child.result() for child in children), collections.Counter())


class Races(MountCase):
    def list_meanwhile(self, folder):
        def work():
            while True:
                os.listdir(folder)

        self.addCleanup(Child(work).kill)

    def test_a_call_on_names_that_come_and_go_fails_only_as_on_a_disk(self):
        def step(folder):
            one, two = (folder / name for name in random.sample("xyz", 2))
            call = random.choice([
                (touch, one, os.O_CREAT | os.O_WRONLY | os.O_TRUNC), (touch, one, os.O_RDONLY), (os.unlink, one),
                (os.rename, one, two), (os.link, one, two), (os.stat, one), (os.chmod, one, 0o644)])
            return errno_of(*call)

        self.assertEqual(set(together(1000, *[(step, self.a), (step, self.b)] * 2)), {None, "ENOENT", "EEXIST"})

    def test_a_lock_file_that_its_holder_removes_always_opens(self):
        def step(folder):
            with opened(folder / "lock") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                return errno_of(os.unlink, folder / "lock")

        self.assertLessEqual(set(together(200, *[(step, self.a), (step, self.b)] * 2)), {None, "ENOENT"})

    def test_a_read_sees_a_write_that_was_closed_while_the_file_was_being_opened(self):
        def write(folder):
            number = (int.from_bytes(done) + 1).to_bytes(8)
            with opened(folder / "f") as file:
                os.pwrite(file, number, 0)
            done[:] = number
            return True

        def read(folder):
            with opened(folder / "f", os.O_RDONLY) as file:
                least = done[:]
                return os.pread(file, 8, 0) >= least

        done = mmap.mmap(-1, 8)
        (self.a / "f").write_bytes(bytes(8))
        self.assertEqual(set(together(2000, (write, self.a), (read, self.a))), {True})

    def test_an_open_sees_each_close_while_others_list(self):
        (self.a / "f").touch()
        for _ in range(3):
            self.list_meanwhile(self.b)
        for size in range(1, 800):
            (self.a / "f").write_bytes(b"x" * size)
            self.assertEqual(len((self.b / "f").read_bytes()), size)

    def test_the_lock_of_an_open_file_is_free_on_its_host_once_its_close_has_returned(self):
        with opened(self.a / "f") as other:
            for _ in range(300):
                with opened(self.a / "f") as file:
                    fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
                fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.lockf(other, fcntl.LOCK_UN)


if __name__ == "__main__":
    unittest.main()
