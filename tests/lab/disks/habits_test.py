"""pfs-cp where it takes a real disk or several users: ext4 that ignores case or keeps seconds, and others' files."""

import os
import unittest

from copy_case import ACL, LONG_AGO_NS, acl, copied, copy, mode_of, read, write
from harness import scratch_folder, succeed

STRANGER = ["setpriv", "--reuid=7000", "--regid=7000", "--clear-groups"]


class Habits(unittest.TestCase):
    def setUp(self):
        self.enterContext(scratch_folder())

    def mount_ext4(self, *options):
        succeed("modprobe", "--dirname", os.environ["KERNEL"], "--all", "loop", "ext4")
        succeed("mkfs.ext4", "-q", *options, "disk", "16M")
        os.mkdir("mnt")
        succeed("mount", "-o", "loop", "disk", "mnt")
        self.addCleanup(succeed, "umount", "mnt")

    def test_two_sources_that_meet_in_one_name_are_an_error(self):
        self.mount_ext4("-O", "casefold")
        # With many files, a new one is linked in place and not renamed.
        for others in (0, 20):
            for number, names in enumerate([("makefile", "Makefile"), ("caf\u00e9", "cafe\u0301")]):
                source, to = f"s{others}-{number}", f"mnt/{others}-{number}"
                for name in [*names, *map(str, range(others))]:
                    write(f"{source}/{name}", name)
                os.mkdir(to)
                succeed("chattr", "+F", to)
                for options in ("-rT", "-rT", "--sync"):
                    outcome = copy(options, source, to)
                    self.assertEqual((outcome.returncode, outcome.stderr.count("another source")), (1, 1))

    def test_whole_seconds_are_up_to_date(self):
        self.mount_ext4("-I", "128")
        write("s/f", "x", modified_ns=LONG_AGO_NS)
        self.assertEqual([copied(option, "s", "mnt/d") for option in ("-aT", "-auT", "--sync")], [1, 0, 0])

    def replace_as_stranger(self):
        write("new", "new")
        os.chmod("shared", 0o777)
        succeed(*STRANGER, "pfs-cp", "new", "shared/f")
        self.assertEqual((read("shared/f"), os.stat("shared/f").st_gid), ("new", 7000))

    def test_a_group_that_cannot_be_kept_hands_on_no_rights(self):
        write("shared/f", "old", 0o664)
        os.chown("shared/f", 7000, 5000)
        self.replace_as_stranger()
        self.assertEqual(mode_of("shared/f"), 0o644)

    def test_a_group_that_cannot_be_kept_hands_on_no_rights_in_an_acl(self):
        write("shared/f", "old")
        os.chown("shared/f", 7000, 5000)
        os.setxattr("shared/f", ACL, acl(6, 6, 6, 6, 0))
        self.replace_as_stranger()
        self.assertEqual(os.getxattr("shared/f", ACL), acl(6, 6, 0, 6, 0))
