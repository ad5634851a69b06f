"""What programs on one host see, where random_test.py does not look."""

import ctypes
import json
import os
import pathlib
import shutil
import socket
import stat
import time
import unittest

from harness import run, succeed, wait_until
from mount_case import MIB, Child, MountCase, opened, outwait_cache

libc = ctypes.CDLL(None, use_errno=True)
libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
libc.telldir.restype = ctypes.c_long


class Listing:
    NAME_OFFSET = 19

    def __init__(self, path):
        self.stream = ctypes.c_void_p(libc.opendir(bytes(path)))

    def next(self):
        entry = libc.readdir(self.stream)
        return entry and ctypes.string_at(entry + self.NAME_OFFSET).decode()

    def tell(self):
        return ctypes.c_long(libc.telldir(self.stream))


def touch_many(folder, count, width=5):
    names = [f"{number:0{width}}" for number in range(count)]
    os.mkdir("many")
    for name in names:
        open(f"many/{name}", "w").close()
    succeed("pfs-cp", "-rT", "many", f"pfs:{folder}")
    shutil.rmtree("many")
    return names


class Names(MountCase):
    def test_a_number_is_the_same_on_every_mount_and_follows_its_file(self):
        (self.a / "f").touch()
        number = (self.a / "f").stat().st_ino
        (self.a / "f").rename(self.a / "g")
        self.assertEqual([(entry.name, entry.inode()) for entry in os.scandir(self.b)], [("g", number)])
        self.assertEqual((self.b / "g").stat().st_ino, number)

    def test_special_files_are_kept_and_pipes_and_sockets_work(self):
        os.mkfifo(self.a / "pipe")
        os.mknod(self.a / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.mknod(self.a / "disk", stat.S_IFBLK | 0o600, os.makedev(259, 70000))
        self.assertEqual((self.b / "disk").stat().st_rdev, os.makedev(259, 70000))
        self.assert_errno("EACCES", os.open, self.a / "null", os.O_RDONLY)
        writer = Child((self.a / "pipe").write_text, "through")
        self.assertEqual((self.a / "pipe").read_text(), "through")
        writer.result()
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as caller:
            os.chdir(self.a)
            self.addCleanup(os.chdir, self.cluster.folder)
            listener.bind("socket")
            listener.listen()
            caller.connect("socket")
        kinds = [entry["type"] for entry in json.loads(succeed("pfs", "ls", "--json", self.remote))]
        self.assertEqual(kinds, ["block device", "character device", "pipe", "socket"])
        for words in ["-r", f"pfs:{self.remote}"], [f"pfs:{self.remote}/pipe"]:
            outcome = run("pfs-cp", *words, self.cluster.folder / "copy")
            self.assertEqual(outcome.returncode, 1)
            self.assertIn("a pipe, a socket or a device", outcome.stderr)

    def test_each_change_of_names_sets_the_times_of_its_directory(self):
        path = self.a / "f"
        for change in (path.touch, lambda: os.link(path, self.a / "g"), lambda: path.rename(self.a / "h"), path.mkdir,
                       path.rmdir, lambda: path.symlink_to("x"), path.unlink):
            os.utime(self.a, (0, 0))
            change()
            status = self.a.stat()
            self.assertEqual(status.st_mtime_ns, status.st_ctime_ns)

    def test_names_of_any_bytes_up_to_the_limit(self):
        for name in b"\xff\n *", b"x" * 255:
            open(bytes(self.a) + b"/" + name, "w").close()
        self.assertEqual(sorted(os.listdir(bytes(self.b))), [b"x" * 255, b"\xff\n *"])
        for call in os.stat, os.mkdir, lambda path: open(path, "w"):
            self.assert_errno("ENAMETOOLONG", call, self.a / ("x" * 256))

    def test_a_tree_may_be_deeper_than_any_path(self):
        def descend():
            os.chdir(self.a)
            for _ in range(300):
                os.mkdir("d" * 200)
                os.chdir("d" * 200)
            pathlib.Path("f").touch()
            return pathlib.Path("f").read_text()

        self.assertEqual(Child(descend).result(), "")

    def test_a_listing_gives_each_name_that_stays_once_while_others_come_and_go(self):
        names = touch_many(self.remote, 3000)
        seen = []
        with os.scandir(self.a) as entries:
            for entry in entries:
                seen.append(entry.name)
                if len(seen) % 3 == 0:
                    os.unlink(entry.path)
                if len(seen) % 50 == 0:
                    (self.b / f"{len(seen) // 2:05}.new").touch()
        self.assertEqual([name for name in seen if not name.endswith(".new")], names)

    def test_a_place_in_a_listing_outlasts_the_names_around_it(self):
        names = touch_many(self.remote, 2500)
        listing, places = Listing(self.a), {}
        while (place := listing.tell(), name := listing.next())[1]:
            places[name] = place
        for name in names[:1500]:
            os.unlink(self.b / name)
        for sought, found in (2400, 2400), (1500, 1500), (700, 1500), (2499, 2499):
            libc.seekdir(listing.stream, places[names[sought]])
            self.assertEqual(listing.next(), names[found])
        libc.closedir(listing.stream)

    def test_a_listing_brings_back_nothing_that_this_host_has_changed(self):
        names = touch_many(self.remote, 900)
        with os.scandir(self.a) as entries:
            os.stat(next(entries).path)
            os.unlink(self.a / names[-1])
            (self.a / names[-2]).write_text("longer")
            for entry in entries:
                os.path.exists(entry.path)
        self.assertFalse((self.a / names[-1]).exists())
        self.assertEqual((self.a / names[-2]).stat().st_size, 6)

    def test_a_removed_directory_can_still_be_looked_at(self):
        (self.a / "d").mkdir()
        with opened(self.a / "d", os.O_RDONLY) as directory:
            (self.a / "d").rmdir()
            self.assertEqual((os.fstat(directory).st_nlink, os.listdir(directory)), (0, []))


class Files(MountCase):
    def objects(self):
        return sum(len(server.objects()) for server in self.cluster.servers)

    def test_a_file_that_is_removed_while_open_lasts_until_its_close(self):
        before, data = self.objects(), os.urandom(MIB)
        for remover in self.a, self.b:
            with opened(self.a / "f") as file:
                (remover / "f").unlink()
                os.write(file, data)
                os.fsync(file)
                self.assertEqual(os.listdir(self.a), [])
                with open(f"/proc/self/fd/{file}", "rb") as again:
                    self.assertEqual((again.read(), os.fstat(file).st_nlink), (data, 0))
            wait_until("its space to return", lambda: self.objects() <= before)

    def test_the_times_that_a_writer_sees_are_those_that_stay(self):
        with opened(self.a / "f") as file:
            os.write(file, b"data")
            seen = os.fstat(file)
        outwait_cache()
        for status in (self.a / "f").stat(), (self.b / "f").stat():
            self.assertEqual((status.st_mtime_ns, status.st_ctime_ns), (seen.st_mtime_ns, seen.st_ctime_ns))

    def test_a_time_that_is_set_before_the_close_stays(self):
        with opened(self.a / "f") as file:
            os.write(file, b"data")
            os.utime(file, ns=(1, -10**18 + 5))
        self.assertEqual((self.b / "f").stat().st_mtime_ns, -10**18 + 5)

    def test_holes_take_no_space_and_are_found(self):
        with opened(self.a / "f") as file:
            for offset in MIB, 1 << 50:
                os.pwrite(file, b"x" * 100, offset)
            os.ftruncate(file, 1 << 60)
            found = [os.lseek(file, *step) for step in [
                (0, os.SEEK_DATA), (MIB, os.SEEK_HOLE), (2 * MIB, os.SEEK_DATA), (1 << 59, os.SEEK_HOLE)]]
            self.assertEqual(found, [MIB, MIB + 100, 1 << 50, 1 << 59])
            self.assert_errno("ENXIO", os.lseek, file, 1 << 51, os.SEEK_DATA)
            self.assertEqual(os.fstat(file).st_blocks, 1)

    def test_direct_reads_and_writes(self):
        data = os.urandom(3 * MIB)
        (self.cluster.folder / "source").write_bytes(data)
        succeed("dd", "if=source", f"of={self.a}/f", "bs=1M", "oflag=direct")
        succeed("dd", f"if={self.b}/f", "of=back", "bs=64k", "iflag=direct")
        self.assertEqual((self.cluster.folder / "back").read_bytes(), data)

    def test_programs_run(self):
        shutil.copy("/bin/echo", self.a)
        self.assertEqual(succeed(self.b / "echo", "runs"), "runs\n")

    def test_writes_reach_others_with_no_sync(self):
        with opened(self.a / "f") as file:
            os.write(file, b"unsynced")
            wait_until("the timer", lambda: time.sleep(0.05) or (self.b / "f").read_bytes() == b"unsynced")

    def test_extended_attributes(self):
        path = self.a / "f"
        path.touch()
        self.assert_errno("ENODATA", os.getxattr, path, "user.k")
        self.assert_errno("ENODATA", os.setxattr, path, "user.k", b"", os.XATTR_REPLACE)
        os.setxattr(path, "user.k", b"\0" * 65536, os.XATTR_CREATE)
        self.assert_errno("EEXIST", os.setxattr, path, "user.k", b"", os.XATTR_CREATE)
        self.assert_errno("ENOSPC", os.setxattr, path, "user.more", b"\0" * 65536)
        self.assertEqual((os.listxattr(self.b / "f"), os.getxattr(path, "user.k")), (["user.k"], b"\0" * 65536))
        os.removexattr(path, "user.k")
        self.assertEqual(os.listxattr(path), [])
        self.assert_errno("ENOTSUP", os.setxattr, path, "system.other", b"")

    def test_space_is_that_of_all_servers(self):
        ours, disk = os.statvfs(self.a), os.statvfs(self.cluster.folder)
        self.assertEqual(ours.f_blocks * ours.f_frsize, 2 * disk.f_blocks * disk.f_frsize)
        self.assertEqual((ours.f_namemax, ours.f_flag & 6), (255, os.ST_NOSUID | os.ST_NODEV))


if __name__ == "__main__":
    unittest.main()
