"""Faults as a program sees them. Each test has a file system of its own."""

import fcntl
import os
import shutil
import signal
import threading
import time
import unittest

from harness import PATIENCE_S, freeze, succeed, wait_until
from mount_case import MIB, Child, Mount, errno_of, opened, running_cluster


class Faults(unittest.TestCase):
    def start(self, servers=1, timeout=None):
        self.cluster = self.enterContext(running_cluster(servers, timeout))
        self.a, self.b = (self.enterContext(Mount(self.cluster.folder, name)) for name in "ab")

    def freeze(self, process):
        freeze(process)
        self.addCleanup(process.send_signal, signal.SIGCONT)

    def test_a_restart_is_a_pause_that_open_files_and_locks_outlast(self):
        # In a process of its own, since the fork that starts a server would close the files, and so wait for it.
        def write():
            with opened(self.a / "f") as file, opened(self.a / "unnamed") as unnamed:
                (self.a / "unnamed").unlink()
                fcntl.flock(file, fcntl.LOCK_EX)
                for _ in self.cluster.servers:
                    for each in file, unnamed:
                        os.write(each, data)
                    os.kill(os.getpid(), signal.SIGSTOP)
                os.fsync(unnamed)
                return os.pread(unnamed, 9 * MIB, 0) == data * 2

        self.start(servers=2)
        data = os.urandom(3 * MIB)
        writer = Child(write)
        for server in self.cluster.servers:
            os.waitpid(writer.pid, os.WUNTRACED)
            server.kill()
            reader = Child(lambda: len((self.a / "f").read_bytes()))
            server.start()
            self.assertGreaterEqual(reader.result(), len(data))
            with opened(self.b / "f") as other:
                self.assertEqual(errno_of(fcntl.flock, other, fcntl.LOCK_SH | fcntl.LOCK_NB), "EAGAIN")
            os.kill(writer.pid, signal.SIGCONT)
        self.assertTrue(writer.result())
        self.assertTrue((self.b / "f").read_bytes() == data * 2)

    def test_a_longer_loss_is_an_errno_and_then_the_mount_works_again(self):
        self.start(timeout="1s")
        (self.a / "old").write_text("kept")
        writer = os.open(self.a / "f", os.O_RDWR | os.O_CREAT)
        appender = os.open(self.a / "old", os.O_WRONLY | os.O_APPEND)
        with opened(self.a / "old", os.O_RDONLY) as reader:
            self.cluster.keeper.kill()
            for file in writer, appender:
                os.write(file, b"lost")
            self.assertEqual(errno_of(os.fsync, writer), "EIO")
            self.assertEqual(errno_of(os.close, appender), "EIO")
            self.assertEqual(errno_of(os.mkdir, self.a / "d"), "EIO")
            self.cluster.keeper.start()
            self.assertEqual(((self.a / "f").read_text(), os.read(reader, 99)), ("", b"kept"))
        refusals = [errno_of(os.write, writer, b"x"), errno_of(os.fsync, writer), errno_of(os.close, writer)]
        self.assertEqual(refusals, ["EIO"] * 3)
        (self.a / "f").write_text("again")
        self.assertEqual((self.b / "f").read_text(), "again")
        self.assertIn("writes were lost: pfs:/f", self.a.said())

    def test_a_program_that_waits_for_a_silent_server_can_be_killed(self):
        def write_and_wait(end):
            file = os.open(self.a / f"f{os.getpid()}", os.O_RDWR | os.O_CREAT)
            os.write(file, b"data")
            os.kill(os.getpid(), signal.SIGSTOP)
            end(file)

        self.start(timeout="1000s")
        ends = os.fsync, os.close, lambda file: os.ftruncate(file, 0), lambda file: time.sleep(999)
        children = [Child(write_and_wait, end) for end in ends * 12]
        for child in children:
            os.waitpid(child.pid, os.WUNTRACED)
        self.freeze(self.cluster.keeper.process)
        for child in children:
            os.kill(child.pid, signal.SIGCONT)
        children += [Child(os.listdir, self.a.path), Child(os.statvfs, self.a.path), Child(os.mkdir, self.a / "d")]
        self.assertFalse(children[-1].is_done(within_s=0.5))
        for child in children:
            os.kill(child.pid, signal.SIGKILL)
        for child in children:
            child.kill()
        self.cluster.keeper.process.send_signal(signal.SIGCONT)
        (self.a / "later").write_text("works")

    def test_a_lookup_does_not_wait_behind_another_in_its_directory(self):
        self.start(timeout="1000s")
        self.a.path.stat()
        self.freeze(self.cluster.keeper.process)
        first = Child(errno_of, os.stat, self.a / "first")
        self.assertFalse(first.is_done(within_s=0.1))
        second = Child(errno_of, os.stat, self.a / "second")
        self.assertFalse(second.is_done(within_s=0.1))
        second.kill()
        self.cluster.keeper.process.send_signal(signal.SIGCONT)
        self.assertEqual(first.result(), "ENOENT")

    def test_a_program_with_threads_ends_only_after_its_commit(self):
        def write_and_exit():
            os.write(os.open(self.a / "f", os.O_WRONLY | os.O_CREAT), b"data")
            for _ in range(4):
                threading.Thread(target=time.sleep, args=[999]).start()
            os.kill(os.getpid(), signal.SIGSTOP)
            os._exit(0)

        self.start(timeout="1000s")
        writer = Child(write_and_exit)
        self.addCleanup(os.close, writer.pipe)
        os.waitpid(writer.pid, os.WUNTRACED)
        self.freeze(self.cluster.keeper.process)
        os.kill(writer.pid, signal.SIGCONT)
        time.sleep(1)  # The mount would have let a killed program go by now.
        self.assertEqual(os.waitpid(writer.pid, os.WNOHANG), (0, 0))
        self.cluster.keeper.process.send_signal(signal.SIGCONT)
        self.assertTrue(writer.is_done(PATIENCE_S))
        self.assertEqual(os.waitpid(writer.pid, 0), (writer.pid, 0))
        self.assertEqual((self.b / "f").read_text(), "data")

    def test_umount_ends_a_mount_whose_server_is_silent(self):
        self.start(timeout="1000s")
        self.freeze(self.cluster.keeper.process)
        waiter = Child(errno_of, os.stat, self.a / "f")
        self.assertFalse(waiter.is_done(within_s=0.3))
        succeed("umount", "--force", "--lazy", self.a.path)
        self.assertEqual(waiter.result(), "ECONNABORTED")
        succeed("umount", "--force", self.b.path)
        self.cluster.keeper.process.send_signal(signal.SIGCONT)
        for mount in self.a, self.b:
            self.assertEqual(mount.process.wait(60), 0)

    def test_a_plain_umount_and_the_daemon_wait_for_no_longer_than_the_timeout(self):
        self.start(timeout="1s")
        (self.a / "f").write_text("held")
        self.freeze(self.cluster.keeper.process)
        self.a.unmount()

    def test_a_full_disk_is_reported_and_can_be_emptied(self):
        self.start()
        succeed("mount", "-o", "remount,size=96m", self.cluster.folder)
        file = os.open(self.a / "f", os.O_WRONLY | os.O_CREAT)
        for _ in range(200):
            if errno_of(os.write, file, b"x" * MIB):
                break
        self.assertEqual((errno_of(os.fsync, file), errno_of(os.close, file)), ("ENOSPC", "ENOSPC"))
        (self.a / "f").unlink()
        (self.a / "g").write_bytes(b"y" * 20 * MIB)
        self.assertEqual((self.b / "g").stat().st_size, 20 * MIB)

    def test_damaged_data_is_an_error_and_can_be_overwritten(self):
        self.start()
        (self.a / "f").write_bytes(b"x" * MIB)
        with open(self.cluster.keeper.objects()[0], "r+b") as stored:
            stored.seek(MIB // 2)
            stored.write(b"y")
        self.assertEqual(errno_of((self.b / "f").read_bytes), "EIO")
        self.assertIn("checksum mismatch", self.b.said())
        (self.b / "f").write_text("whole")
        self.assertEqual((self.a / "f").read_text(), "whole")

    def test_a_mount_that_has_lost_its_lease_commits_nothing_under_its_old_lock(self):
        self.start(timeout="1s")
        (self.a / "f").write_text("0")
        locked, beside = (os.open(self.a / "f", os.O_RDWR) for _ in range(2))
        fcntl.lockf(locked, fcntl.LOCK_EX)
        os.pwrite(locked, b"a", 0)
        self.freeze(self.a.process)
        with opened(self.b / "f") as other:
            fcntl.lockf(other, fcntl.LOCK_EX)
            os.pwrite(other, b"b", 0)
        self.a.process.send_signal(signal.SIGCONT)
        refusals = [errno_of(os.fsync, locked), errno_of(os.pwrite, beside, b"c", 0), errno_of(os.ftruncate, beside, 0),
                    errno_of(fcntl.lockf, locked, fcntl.LOCK_UN), errno_of(os.close, locked),
                    errno_of(os.close, beside)]
        self.assertEqual(refusals, ["EIO"] * 6)
        with opened(self.a / "f") as again:
            fcntl.lockf(again, fcntl.LOCK_EX)
            self.assertEqual(os.read(again, 9), b"b")

    def test_a_lock_that_was_lost_unnoticed_is_not_shared_and_fails_no_later_open(self):
        self.start(timeout="1s")
        early, *held = (os.open(self.a / name, os.O_RDWR | os.O_CREAT) for name in "ffg")
        for file in held:
            fcntl.flock(file, fcntl.LOCK_SH)
        self.freeze(self.a.process)
        with opened(self.b / "f") as f, opened(self.b / "g") as g:
            for file in f, g:
                fcntl.flock(file, fcntl.LOCK_EX)
            os.write(g, b"new")
            os.fsync(g)
            self.a.process.send_signal(signal.SIGCONT)
            self.assertEqual(errno_of(fcntl.flock, early, fcntl.LOCK_SH | fcntl.LOCK_NB), "EIO")
            self.assertEqual((self.a / "g").read_text(), "new")
        self.assertEqual([errno_of(os.close, file) for file in (early, *held)], ["EIO"] * 3)

    def test_a_file_that_stalls_holds_up_no_lock_on_another(self):
        def lock(name):
            with opened(self.a / name) as file:
                os.kill(os.getpid(), signal.SIGSTOP)
                fcntl.flock(file, fcntl.LOCK_EX)

        self.start(servers=2, timeout="1000s")
        (self.b / "big").write_bytes(b"x" * 4 * MIB)
        lockers = {name: Child(lock, name) for name in ("big", "small")}
        for name, child in lockers.items():
            os.waitpid(child.pid, os.WUNTRACED)
            with opened(self.b / name) as file:
                os.pwrite(file, b"y", 0)
        self.freeze(self.cluster.servers[1].process)
        reader = Child(lambda: len((self.a / "big").read_bytes()))
        for child in lockers.values():
            self.assertFalse(reader.is_done(within_s=0.2))
            os.kill(child.pid, signal.SIGCONT)
        lockers["small"].result()
        self.cluster.servers[1].process.send_signal(signal.SIGCONT)
        lockers["big"].result()
        self.assertEqual(reader.result(), 4 * MIB)

    def test_a_lock_refreshes_a_file_whose_version_a_restore_has_set_back(self):
        def read_locked():
            fcntl.flock(held, fcntl.LOCK_SH)
            text = os.pread(held, 9, 0)
            fcntl.flock(held, fcntl.LOCK_UN)
            return text

        self.start()
        keeper = self.cluster.keeper
        (self.a / "f").write_text("saved")
        keeper.stop()
        shutil.copytree(keeper.data, "backup")
        keeper.start()
        for _ in range(9):
            (self.a / "f").write_text("later")
        with opened(self.b / "f", os.O_RDONLY) as held:
            self.assertEqual(read_locked(), b"later")
            keeper.stop()
            shutil.rmtree(keeper.data)
            os.rename("backup", keeper.data)
            keeper.start()
            self.assertEqual(read_locked(), b"saved")
            (self.a / "f").write_text("newer")
            self.assertEqual(read_locked(), b"newer")

    def test_a_synchronous_write_outlives_the_daemon(self):
        self.start()
        ways = os.O_SYNC, os.O_DSYNC | os.O_DIRECT, os.O_APPEND | os.O_SYNC, os.O_APPEND | os.O_DSYNC
        files = [os.open(self.a / str(flags), os.O_WRONLY | os.O_CREAT | flags) for flags in ways]
        for file in files:
            os.write(file, b"record")
        self.a.process.kill()
        for file in files:
            errno_of(os.close, file)
        self.a.kill()
        self.assertEqual([(self.b / str(flags)).read_text() for flags in ways], ["record"] * len(ways))

    def test_a_signal_ends_a_daemon_whose_lock_waits_for_reads(self):
        def repeat(step):
            with opened(self.a / "f") as file:
                while True:
                    step(file)

        def write_under_lock(file):
            fcntl.flock(file, fcntl.LOCK_EX)
            os.pwrite(file, b"x", 0)
            fcntl.flock(file, fcntl.LOCK_UN)

        self.start()
        for _ in range(6):
            (self.b / "new").write_bytes(b"x" * 8 * MIB)
            (self.b / "new").rename(self.b / "f")
            steps = write_under_lock, *[lambda file: os.pread(file, 8 * MIB, 0)] * 2
            children = [Child(errno_of, repeat, step) for step in steps]
            time.sleep(0.1)
            self.a.process.terminate()
            self.assertEqual(self.a.process.wait(60), 0)
            self.assertNotIn(None, [child.result() for child in children])
            self.a.start()

    def test_a_signal_ends_the_daemon_only_after_it_has_committed(self):
        self.start()
        file = os.open(self.a / "f", os.O_WRONLY | os.O_CREAT)
        os.write(file, b"gathered")
        self.a.process.terminate()
        self.assertEqual(self.a.process.wait(60), 0)
        self.assertEqual(errno_of(os.close, file), "ENOTCONN")
        self.assertEqual((self.b / "f").read_text(), "gathered")
        wait_until("the mount to go", lambda: not os.path.ismount(self.a.path))


if __name__ == "__main__":
    unittest.main()
