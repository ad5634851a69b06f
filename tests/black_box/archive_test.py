"""Hard links and extended attributes under -a and --sync, between every two sides."""

import collections
import itertools
import os
import pathlib
import shutil
import unittest

import quirky_fuse
from copy_case import ACL, DEFAULT_ACL, LONG_AGO_NS, CopyCase, acl, copied, copy, mode_of, read, write
from differential.oracle import AS_USER
from harness import run, succeed

DIRECTIONS = list(itertools.product(["./", "pfs:/"], repeat=2))


def facts(top):
    """For each path: its mode, time, contents and extended attributes, and all the names of its file."""
    paths = [pathlib.Path(top), *pathlib.Path(top).rglob("*")]
    names = collections.defaultdict(set)
    for path in paths:
        names[path.lstat().st_ino].add(str(path.relative_to(top)))

    def facts_of(path):
        status = path.lstat()
        data = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        extended = {name: os.getxattr(path, name, follow_symlinks=False)
                    for name in os.listxattr(path, follow_symlinks=False)}
        return oct(status.st_mode), status.st_mtime_ns, hash(data), extended, names[status.st_ino]

    return {str(path.relative_to(top)): facts_of(path) for path in paths}


def link(existing, *names):
    for name in names:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        os.link(existing, name, follow_symlinks=False)


class ArchiveCase(CopyCase):
    def sync_everywhere(self, files, *options):
        """Takes the tree `s` in every direction, to what the last call left. Each must copy so many `files`."""
        succeed("pfs-cp", "--sync", "--delete", "s", "pfs:/s")
        for number, (source, side) in enumerate(DIRECTIONS):
            with self.subTest(source=source, side=side):
                operands = [f"{source}s", f"{side}to{number}"]
                self.assertEqual(copied(*(options or ["--sync"]), *operands), files)
                self.assertEqual(self.facts_at(operands[1]), facts("s"))
                self.assertEqual(succeed(*AS_USER, "pfs-cp", "--sync", "--dry-run", *operands), "")

    def facts_at(self, operand):
        if not operand.startswith("pfs:"):
            return facts(operand)
        shutil.rmtree("fetched", ignore_errors=True)
        succeed("pfs-cp", "-a", operand, "fetched")
        return facts("fetched")


class HardLinks(ArchiveCase):
    def test_a_copy_has_the_names_of_its_source(self):
        write("s/small", "x")
        write("s/closed/large", os.urandom(300_000), 0o444)
        write("s/lonely", "y")
        os.symlink("nowhere", "s/link")
        link("s/small", "s/small2", "s/d/e/small3")
        link("s/closed/large", "s/large2", "s/d/large3")
        link("s/link", "s/d/link2")
        link("s/lonely", "outside/lonely")
        os.chmod("s/closed", 0o555)
        self.sync_everywhere(3, "-aT")
        self.sync_everywhere(0, "-aT", "--resume")
        self.sync_everywhere(0, "-aTu")
        self.assertEqual(copied("-rp", "s", "plain"), 7)
        self.assertEqual(succeed("pfs-cp", "-a", "--dry-run", "s", "new").count("(hard link)"), 5)

    def test_sync_joins_parts_and_replaces_them(self):
        for name in "abc":
            write(f"s/{name}", "same", modified_ns=LONG_AGO_NS)
        self.sync_everywhere(3)
        os.unlink("s/b")
        link("s/a", "s/b")
        self.sync_everywhere(0)
        link("s/a", "s/new/d")
        write("s/a", "changed")
        self.sync_everywhere(1)
        os.chmod("s/a", 0o600)
        self.sync_everywhere(1)
        shutil.copy2("s/b", "s/parted")
        os.rename("s/parted", "s/b")
        self.sync_everywhere(1)

    def test_mending_one_name_changes_no_other(self):
        write("s/f", "x", 0o600)
        link("s/f", "s/snapshot")
        for side in ("./", "pfs:/"):
            copied("--sync", "s", f"{side}to")
            write("newer/f", "x", 0o644, os.stat("s/f").st_mtime_ns)
            copied("--sync", "newer", f"{side}to")
            found = self.facts_at(f"{side}to")
            self.assertEqual((found["f"][0], found["snapshot"][0]), ("0o100644", "0o100600"))

    def test_two_remote_names_of_one_file_are_the_same_file(self):
        write("s/f", "x")
        link("s/f", "s/g")
        copied("-a", "s", "pfs:/")
        self.assert_fails(copy("pfs:/s/f", "pfs:/s/g"), "same file")

    def test_no_name_is_linked_to_a_copy_that_failed(self):
        write("s/a", "new", modified_ns=LONG_AGO_NS)
        link("s/a", "s/b")
        copied("-a", "s", "pfs:/")
        write("to/a", "old", 0o444, LONG_AGO_NS)
        self.assert_fails(copy("-aT", "pfs:/s", "to"), "to/a", "write-protected")
        self.assertEqual((read("to/a"), read("to/b")), ("old", "new"))

    def test_u_neither_replaces_a_newer_name_nor_links_to_it(self):
        write("s/a", "old", modified_ns=LONG_AGO_NS)
        link("s/a", "s/b", "s/c", "s/d")
        copied("-a", "s", "pfs:/")
        for name in "ac":
            write(f"to/{name}", "new")
        self.assertEqual(copied("-aTu", "pfs:/s", "to"), 1)
        self.assertEqual([read(f"to/{name}") for name in "abcd"], ["new", "old", "new", "old"])

    def test_many_directories_of_links_take_few_descriptors(self):
        for number in range(100):
            write(f"s/{number}/a", str(number))
            link(f"s/{number}/a", f"s/{number}/b")
        succeed("prlimit", "--nofile=128", "pfs-cp", "-a", "s", "to")
        self.assertEqual(facts("to"), facts("s"))


class ExtendedAttributes(ArchiveCase):
    def setUp(self):
        super().setUp()
        write("s/d/small", "x")
        write("s/large", os.urandom(300_000))
        write("s/plain", "y")
        for path in ("s", "s/d", "s/d/small", "s/large"):
            os.setxattr(path, "user.of", path.encode() + b"\0\xff")
            os.setxattr(path, "user.empty", b"")
        os.setxattr("s/large", ACL, acl(4, 6, 0, 6, 0))
        os.setxattr("s/d", ACL, acl(5, 7, 5, 7, 0))
        os.setxattr("s/d", DEFAULT_ACL, acl(7, 7, 0, 7, 0))
        os.chmod("s/d/small", 0o444)

    def test_a_keeps_them_and_p_does_not(self):
        self.sync_everywhere(3, "-aT")
        for source in ("s", "pfs:/s"):
            copied("-rpTf", source, "plain")
            self.assertEqual([extended for *_, extended, _ in facts("plain").values()], [{}] * 5)
            self.assertEqual(mode_of("plain/large"), 0o400)

    def test_sync_mends_them_and_copies_no_data(self):
        self.sync_everywhere(3)
        os.setxattr("s/plain", "user.new", b"1")
        os.setxattr("s/plain", ACL, acl(6, 4, 4, 4, 4))
        os.setxattr("s/d/small", "user.of", b"another")
        os.setxattr("s", "user.of", b"another")
        for name in os.listxattr("s/large"):
            os.removexattr("s/large", name)
        os.removexattr("s/d", DEFAULT_ACL)
        os.removexattr("s/d", "user.empty")
        self.sync_everywhere(0)

    def test_only_sync_removes_those_that_the_source_lacks(self):
        for side in ("./", "pfs:/"):
            copied("-aT", "s", f"{side}to")
            write("bare/large", "new")
            for options in (["-rTf"], ["-aTf"]):
                copied(*options, "bare", f"{side}to")
                found = self.facts_at(f"{side}to")
                self.assertEqual((found["."][3]["user.of"], found["large"][3]["user.of"]),
                                 (b"s\0\xff", b"s/large\0\xff"))
            self.assertNotIn(ACL, found["large"][3])
            copied("--sync", "--delete", "bare", f"{side}to")
            self.assertEqual(self.facts_at(f"{side}to"), facts("bare"))

    def test_a_mode_that_was_changed_in_pfs_beats_the_acl(self):
        os.setxattr("s/plain", ACL, acl(6, 6, 4, 6, 4))
        copied("-a", "s/plain", "pfs:/f")
        write("closed", "secret", 0o600)
        copied("-p", "closed", "pfs:/f")
        copied("-a", "pfs:/f", "f")
        self.assertEqual(os.getxattr("f", ACL), acl(6, 6, 4, 0, 0))

    def test_a_file_system_that_has_neither_gets_the_data_and_a_warning(self):
        link("s/large", "s/other")
        self.enterContext(quirky_fuse.mounted("mnt"))
        outcome = run("pfs-cp", "--sync", "s", "mnt/to")
        self.assertEqual((outcome.returncode, outcome.stderr.count("\n")), (0, 2), outcome.stderr)
        self.assert_fails(outcome, "without such attributes", "without such hard links", status=0)
        succeed("diff", "-r", "s", "mnt/to")
        self.assertEqual(mode_of("mnt/to/large"), 0o400)  # The mask was no right of the group's.
        self.assertEqual(copied("--sync", "s", "mnt/to"), 0)

    def test_more_than_pfs_takes_fails_the_copy_but_not_the_data(self):
        for number in range(3):
            os.setxattr("s/plain", f"user.{number}", bytes(50_000))
        self.assert_fails(copy("-a", "s/plain", "pfs:/f"), "pfs:/f", "128 KiB")
        self.assertEqual(succeed("pfs-cp", "pfs:/f", "-"), "y")


if __name__ == "__main__":
    unittest.main()
