"""The promise between hosts: opens, disjoint writes, appends and locks."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import signal
import sqlite3
import struct
import time
import unittest

from harness import succeed
from mount_case import MIB, Child, MountCase, errno_of, opened, outwait_cache

FLOCK = "hhqqi4x"


def together(work, paths):
    return [child.result() for child in [Child(work, path, rank) for rank, path in enumerate(paths)]]


def try_range(path, kind, start=0, length=0):
    def work():
        with opened(path) as file:
            return errno_of(fcntl.lockf, file, kind | fcntl.LOCK_NB, length, start)

    return Child(work).result()


def try_whole(path, kind):
    with opened(path) as file:
        return errno_of(fcntl.flock, file, kind | fcntl.LOCK_NB)


def read_in(directory, path):
    with open(path, opener=lambda path, flags: os.open(path, flags, dir_fd=directory)) as file:
        return file.read()


class Opens(MountCase):
    def test_an_open_sees_each_close_at_once(self):
        for text in "first", "again", "longer than that", "", "last":
            (self.a / "f").write_text(text)
            os.utime(self.a / "f", (0, 0))
            with open(self.b / "f") as file:
                self.assertEqual((file.read(), os.fstat(file.fileno()).st_size), (text, len(text)))

    def test_a_name_that_was_missing_is_found_at_once(self):
        self.assertFalse((self.b / "f").exists())
        (self.a / "f").touch()
        self.assertTrue((self.b / "f").exists())

    def test_an_open_does_not_find_a_file_that_has_been_moved_aside(self):
        for number in range(3):
            (self.a / "new").mkdir()
            for name in "f", f"only{number}":
                (self.a / "new" / name).write_text(str(number))
            if number > 0:
                (self.a / "d").rename(self.a / f"old{number}")
            (self.a / "new").rename(self.a / "d")
            self.assertEqual((self.b / "d" / (f"only{number}" if number == 1 else "f")).read_text(), str(number))
            (self.b / "d/f").read_text()

    def test_a_name_that_has_expired_in_a_directory_that_has_not(self):
        for name in "read", "written":
            (self.a / name).mkdir()
            (self.a / name / "f").touch()
            (self.b / name / "f").stat()
        outwait_cache()
        for name in "read", "written":
            (self.b / name).stat()
            (self.a / name / "f").unlink()
            (self.a / name).rename(self.a / f"old {name}")
            (self.a / name).mkdir()
            (self.a / name / "f").write_text("new")
        self.assertEqual((self.b / "read/f").read_text(), "new")
        (self.b / "written/f").write_text("from b")
        self.assertEqual(((self.a / "written/f").read_text(), os.listdir(self.a / "old written")), ("from b", []))

    def test_a_relative_path_starts_where_its_directory_has_gone(self):
        (self.a / "d/e").mkdir(parents=True)
        (self.a / "d/f").write_text("moved")
        with opened(self.b / "d", os.O_PATH) as directory:
            os.stat("e", dir_fd=directory)
            (self.a / "d").rename(self.a / "old")
            (self.a / "old/e").rmdir()
            for name in "d", "old/e":
                (self.a / name).mkdir()
                (self.a / name / "f").write_text(name)
            self.assertEqual([read_in(directory, path) for path in ("f", "e/f", "f")], ["moved", "old/e", "moved"])
            self.assert_errno("ENOENT", read_in, directory, "missing")
            os.link("f", "twin", src_dir_fd=directory, dst_dir_fd=directory)
            self.assertEqual(sorted(os.listdir(f"/proc/self/fd/{directory}")), ["e", "f", "twin"])
            self.assertEqual((self.b / "d/f").read_text(), "d")

    def test_a_call_that_has_walked_twice_excuses_no_later_open(self):
        def replace(text):
            (self.a / "new").write_text(text)
            (self.a / "new").rename(self.a / "f")

        def miss(path):
            (self.a / "f").unlink()
            self.assert_errno("ENOENT", path.read_text)
            replace("between")
            path.stat()

        for call in os.stat, lambda path: path.chmod(0o644), lambda path: os.link(path, self.b / "twin"), miss:
            replace("first")
            (self.b / "f").read_text()
            replace("second")
            call(self.b / "f")
            replace("third")
            with open(self.b / "f", "a") as file:
                file.write("+")
            self.assertEqual((self.a / "f").read_text(), "third+")

    def test_an_open_file_follows_writes_that_its_time_does_not_show(self):
        for name in "kept", "learnt":
            (self.a / name).write_text("old")
        os.utime(self.a / "kept", (5, 5))
        with opened(self.b / "kept") as kept, opened(self.b / "learnt") as learnt:
            for name, file in ("kept", kept), ("learnt", learnt):
                os.pread(file, 3, 0)
                (self.a / name).write_text("new")
            os.utime(self.a / "kept", (5, 5))
            os.fchmod(learnt, 0o644)
            outwait_cache()
            self.assertEqual([os.pread(file, 3, 0) for file in (kept, learnt)], [b"new"] * 2)

    def test_an_open_follows_a_link_that_has_just_been_replaced(self):
        for version in "v1", "v2":
            (self.a / version).write_text(version)
            (self.a / "new").symlink_to(version)
            (self.a / "new").rename(self.a / "latest")
            self.assertEqual((self.b / "latest").read_text(), version)

    def test_a_listing_that_goes_on_does_not_set_a_size_back(self):
        def list_more():
            ctypes.CDLL(None).getdents64(directory, ctypes.create_string_buffer(4096), 4096)

        for number in range(200):
            (self.a / f"f{number:03}").touch()
        with opened(self.b, os.O_RDONLY) as directory:
            list_more()
            (self.a / "f100").write_text("longer")
            (self.b / "f100").read_text()
            for number in range(8):
                (self.b / f"f{199 - number}").stat()  # It makes the kernel ask for attributes with the names.
                list_more()
        self.assertEqual((self.b / "f100").read_text(), "longer")

    def test_a_name_is_found_at_once_in_a_directory_that_this_host_is_filling(self):
        for number in range(3):
            (self.a / str(number)).mkdir()
            (self.a / f"{number}/own").touch()
            (self.b / f"{number}/other").touch()
            (self.a / f"{number}/later").touch()
            self.assertTrue((self.a / f"{number}/other").exists())

    def test_an_open_is_not_misled_by_the_other_name_of_the_old_file(self):
        (self.a / "f").write_text("old")
        self.assertEqual((self.b / "f").read_text(), "old")
        os.link(self.a / "f", self.a / "backup")
        (self.a / "new").write_text("new")
        (self.a / "new").rename(self.a / "f")
        self.assertEqual([(self.b / name).read_text() for name in ("backup", "f")], ["old", "new"])

    def test_an_open_is_not_misled_by_a_name_of_its_file_that_still_holds(self):
        (self.a / "d").mkdir()
        (self.a / "twin").write_text("moved")
        os.link(self.a / "twin", self.a / "d/f")
        for name in "twin", "d/f":
            (self.b / name).read_text()
        (self.a / "d").rename(self.a / "old")
        self.assert_errno("ENOENT", (self.b / "d/f").read_text)

    def test_a_file_that_is_replaced_without_pause_always_opens_whole(self):
        def replace():
            for number in range(400):
                (self.a / "new").write_text(f"{number}\n" * (number % 7 + 1))
                (self.a / "new").rename(self.a / "f")

        (self.a / "f").write_text("0\n")
        writer, last = Child(replace), 0
        while not writer.is_done():
            lines = (self.b / "f").read_text().split()
            self.assertGreaterEqual(int(lines[0]), last)
            last = int(lines[0])
            self.assertEqual(lines, [str(last)] * (last % 7 + 1))
        writer.result()

    def test_of_those_that_race_to_create_all_open_and_one_is_exclusive(self):
        def create(top, rank):
            wins = 0
            for number in range(150):
                with opened(top / f"shared{number}") as file:
                    os.pwrite(file, b"x", rank)
                with contextlib.suppress(FileExistsError), opened(top / f"own{number}", os.O_CREAT | os.O_EXCL):
                    wins += 1
            return wins

        self.assertEqual(sum(together(create, [self.a, self.b] * 2)), 150)
        self.assertEqual({(self.a / f"shared{number}").read_text() for number in range(150)}, {"xxxx"})

    def test_pfs_cp_and_a_mount_see_each_other(self):
        for size in 10, 3 * MIB, 20:
            data = os.urandom(size)
            (self.cluster.folder / "source").write_bytes(data)
            succeed("pfs-cp", "source", f"pfs:{self.remote}/f")
            self.assertEqual((self.a / "f").read_bytes(), data)
            (self.a / "g").write_bytes(data)
            succeed("pfs-cp", f"pfs:{self.remote}/g", "back")
            self.assertEqual((self.cluster.folder / "back").read_bytes(), data)


class Writes(MountCase):
    def test_disjoint_writes_are_right_to_the_byte(self):
        def write(path, rank):
            with opened(path) as file:
                for number in range(rank, 800, 4):
                    os.pread(file, size, number * size)  # So that its page is cached, with others' bytes.
                    os.pwrite(file, bytes([number % 251]) * size, number * size)

        for size in 1, 1000, 47008:
            together(write, [self.a / str(size), self.b / str(size)] * 2)
            expected = b"".join(bytes([number % 251]) * size for number in range(800))
            self.assertTrue((self.a / str(size)).read_bytes() == expected)

    def test_appends_are_all_kept_whole_and_in_order(self):
        sizes = [9, 100, 4097, 9, 70_000] * 40 + [512 * 1024] * 10

        def append(path, rank):
            with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
                for number, size in enumerate(sizes):
                    os.write(file, struct.pack("ii", rank, number).ljust(size, bytes([rank])))
                    if number % 7 == rank:
                        os.fsync(file)

        together(append, [self.a / "log", self.b / "log"] * 2)
        data, offset, counts = (self.b / "log").read_bytes(), 0, [0] * 4
        while offset < len(data):
            rank, number = struct.unpack_from("ii", data, offset)
            self.assertEqual(number, counts[rank])
            self.assertEqual(data.count(rank, offset + 8, offset + sizes[number]), sizes[number] - 8)
            counts[rank] += 1
            offset += sizes[number]
        self.assertEqual(counts, [len(sizes)] * 4)

    def test_an_appender_reads_what_others_put_before_its_own(self):
        with opened(self.a / "f", os.O_RDWR | os.O_CREAT | os.O_APPEND) as ours, opened(self.a / "f") as reader:
            os.write(ours, b"1")
            self.assertEqual(os.pread(reader, 9, 0), b"1")
            with open(self.b / "f", "a") as theirs:
                theirs.write("22")
            os.write(ours, b"3")
            self.assertEqual([os.pread(file, 9, 0) for file in (reader, ours)], [b"1223"] * 2)


class Locks(MountCase):
    def test_ranges_exclude_alike_on_this_host_and_another(self):
        with opened(self.a / "f") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, 30, 0)
            fcntl.lockf(file, fcntl.LOCK_SH, 10, 10)
            fcntl.lockf(file, fcntl.LOCK_UN, 5, 20)
            for top in self.a, self.b:
                found = [try_range(top / "f", kind, start, 1) for start in (9, 10, 20, 29, 30)
                         for kind in (fcntl.LOCK_SH, fcntl.LOCK_EX)]
                self.assertEqual([bool(each) for each in found], [1, 1, 0, 1, 0, 0, 1, 1, 0, 0])
            self.assertIsNone(try_whole(self.b / "f", fcntl.LOCK_EX))
            with opened(self.b / "f") as other:
                told = fcntl.fcntl(other, fcntl.F_GETLK, struct.pack(FLOCK, fcntl.F_RDLCK, 0, 12, 0, 0))
            self.assertEqual(struct.unpack(FLOCK, told), (fcntl.F_WRLCK, 0, 25, 5, 0))
            os.close(os.open(self.a / "f", os.O_RDONLY))
            self.assertIsNone(try_range(self.b / "f", fcntl.LOCK_EX))

    def test_locks_of_an_open_file_last_until_its_last_close(self):
        whole = struct.pack(FLOCK, fcntl.F_WRLCK, 0, 0, 0, 0)
        with opened(self.a / "f") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, whole)
            os.close(os.dup(file))
            for top in self.a, self.b:
                self.assertIsNone(try_whole(top / "f", fcntl.LOCK_SH))
                self.assertEqual(try_whole(top / "f", fcntl.LOCK_EX), "EAGAIN")
                self.assertEqual(try_range(top / "f", fcntl.LOCK_SH), "EAGAIN")
        with opened(self.b / "f") as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            fcntl.fcntl(other, fcntl.F_OFD_SETLKW, whole)

    def test_a_counter_under_a_lock_loses_no_step(self):
        def count(path, rank):
            with opened(path) as file:
                for _ in range(60):
                    lock(file, fcntl.LOCK_EX)
                    os.pwrite(file, b"%9d" % (int(os.pread(file, 9, 0) or 0) + 1), 0)
                    lock(file, fcntl.LOCK_UN)

        for lock in fcntl.flock, fcntl.lockf:
            together(count, [self.a / lock.__name__, self.b / lock.__name__] * 2)
            self.assertEqual(int((self.a / lock.__name__).read_text()), 240)

    def test_a_lock_refreshes_mapped_pages(self):
        (self.a / "f").write_bytes(b"old")
        with opened(self.b / "f") as file, mmap.mmap(file, 3) as pages:
            self.assertEqual(pages[:], b"old")
            with opened(self.a / "f") as other:
                os.write(other, b"new")
            fcntl.flock(file, fcntl.LOCK_SH)
            self.assertEqual(pages[:], b"new")

    def test_more_may_wait_than_there_are_threads_and_a_signal_ends_a_wait(self):
        def wait(path, rank):
            with opened(path) as file:
                fcntl.flock(file, fcntl.LOCK_SH)

        def wait_until_alarm():
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            wait(self.b / "f", 0)

        with opened(self.a / "f") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            waiters = [Child(wait, self.b / "f", rank) for rank in range(80)]
            self.assertRaises(KeyboardInterrupt, Child(wait_until_alarm).result)
            waiters.pop().kill()
            self.assertEqual(os.listdir(self.b), ["f"])
            self.assertFalse(any(waiter.is_done() for waiter in waiters))
        for waiter in waiters:
            waiter.result()

    def test_a_signal_does_not_interrupt_a_lock_that_is_not_to_wait(self):
        def try_among_signals():
            libc = ctypes.CDLL(None, use_errno=True)  # Python's own flock would try again after EINTR.
            with opened(self.b / "f") as file:
                signal.signal(signal.SIGALRM, lambda *_: None)
                signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
                outcome = libc.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB), ctypes.get_errno()
                signal.setitimer(signal.ITIMER_REAL, 0)
            return outcome

        with opened(self.a / "f") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.assertEqual(Child(try_among_signals).result(), (-1, errno.EWOULDBLOCK))

    def test_sqlite_from_two_mounts_loses_no_update(self):
        def update(path, rank):
            with contextlib.closing(sqlite3.connect(path, timeout=100, isolation_level=None)) as database:
                for number in range(40):
                    database.execute("begin immediate")
                    database.execute("update total set n = n + 1")
                    database.execute("insert into steps values (?, ?, randomblob(3000))", (rank, number))
                    database.execute("commit")
                    time.sleep(0.002)

        with contextlib.closing(sqlite3.connect(self.a / "db")) as database:
            database.executescript("create table total(n); insert into total values (0); create table steps(a, b, c)")
            together(update, [self.a / "db", self.b / "db"] * 2)
            found = [database.execute(query).fetchone()[0]
                     for query in ("select n from total", "select count(*) from steps", "pragma integrity_check")]
        self.assertEqual(found, [160, 160, "ok"])


if __name__ == "__main__":
    unittest.main()
