"""pfs-cp onto local file systems that lose writes late, round times, ignore case, or refuse chmod and hard links."""

import os
import subprocess
import sys
import time
import unittest

import quirky_fuse
from copy_case import LONG_AGO_NS, CopyCase, copied, copy, draft_name, mode_of, read, write
from harness import succeed, wait_until
from quirky_fuse import SECOND_NS, Op

MANY = 20  # Enough for one syncfs to stand in for their own syncs, where it can.


class Destination(CopyCase):
    def put_files(self, count, **how):
        for number in range(count):
            write(f"s{count}/f{number}", f"data {number}", **how)
        copied("-a", f"s{count}", "pfs:/")
        return f"pfs:/s{count}"

    def mount(self, **quirks):
        return self.enterContext(quirky_fuse.mounted("mnt", **quirks))

    def test_a_write_that_is_lost_late_fails_the_copy(self):
        for count in (1, MANY):
            source = self.put_files(count)
            for moment in (Op.FSYNC, Op.FLUSH):
                with self.subTest(count=count, moment=moment), quirky_fuse.mounted("mnt", loses_writes_at=moment):
                    self.assert_fails(copy("-r", source, "mnt/d"), "mnt/d/f0", "quota")
                    self.assertEqual(os.listdir("mnt/d"), [])

    def test_a_write_to_standard_output_that_is_lost_at_close_fails_the_copy(self):
        self.mount(loses_writes_at=Op.FLUSH)
        write("f", "data")
        self.assertEqual(succeed("bash", "-c", "pfs-cp f - >mnt/f 2>/dev/null; echo $?"), "1\n")

    def test_each_file_and_directory_is_synced_and_so_is_each_that_is_skipped(self):
        file_system = self.mount()
        source = self.put_files(MANY)
        for options in (["-a"], ["--sync"], ["-aT", "-u"], ["-rT", "--resume"]):
            with self.subTest(options):
                for inode in file_system.inodes():
                    inode.is_synced = False
                self.assertEqual(copied(*options, source, "mnt/d"), MANY if options == ["-a"] else 0)
                self.assertEqual([inode.is_synced for inode in file_system.inodes()], [True] * (MANY + 2))

    def test_coarse_times_are_up_to_date(self):
        source = self.put_files(3, modified_ns=LONG_AGO_NS + SECOND_NS)
        for step, status_step in [(100, 100), (SECOND_NS, SECOND_NS), (SECOND_NS, 1), (2 * SECOND_NS, 10**7)]:
            with self.subTest(step), quirky_fuse.mounted("mnt", time_step_ns=step, status_step_ns=status_step):
                self.assertEqual(copied("-a", source, "mnt/d"), 3)
                self.assertEqual(copied("-aT", "-u", source, "mnt/d"), 0)
                self.assertEqual(copied("--sync", source, "mnt/d"), 0)
                # It has not even compared them.
                write("mnt/d/f0", "DATA 0", modified_ns=LONG_AGO_NS + SECOND_NS)
                self.assertEqual(copied("--sync", source, "mnt/d"), 0)

    def test_a_coarse_time_hides_no_change(self):
        self.mount(time_step_ns=SECOND_NS, status_step_ns=SECOND_NS)
        now = time.time_ns() // SECOND_NS * SECOND_NS
        even = LONG_AGO_NS // SECOND_NS * SECOND_NS
        later = [(now + 1, now + 2), (even, even + SECOND_NS)]
        for option, changes in [("-pu", later), ("--sync", later + [(even, even - 1)])]:
            for first, second in changes:
                with self.subTest(option=option, first=first):
                    write("f", "old", modified_ns=first)
                    copied("-p", "f", "mnt/f")
                    write("f", "new", modified_ns=second)
                    copied(option, "f", "mnt/f")
                    self.assertEqual(read("mnt/f"), "new")

    def test_a_coarse_time_of_a_source_hides_no_change(self):
        self.mount(time_step_ns=SECOND_NS, status_step_ns=SECOND_NS)
        for option, to in (("-u", "to"), ("--sync", "pfs:/to")):
            with self.subTest(option):
                for text in ("old", "new"):
                    write("mnt/f", text, modified_ns=time.time_ns())
                    copied(option, "mnt/f", to)
                self.assertEqual(succeed("pfs-cp", to, "-"), "new")

    def test_a_round_time_on_a_fine_file_system_is_not_a_coarse_one(self):
        self.mount(status_step_ns=100)
        for folder in ("mnt", "."):
            write(f"{folder}/copy", "old", modified_ns=10**18)
            write("f", "new", modified_ns=10**18 + 1)
            copied("--sync", "f", f"{folder}/copy")
            self.assertEqual(read(f"{folder}/copy"), "new")

    def test_no_chmod_is_needed_without_p(self):
        self.mount(refuses_chmod=True)
        write("s/closed/f", "new")
        os.chmod("s/closed", 0o555)
        os.makedirs("mnt/d/closed")
        write("mnt/d/closed/f", "old")
        for to in ("mnt/d", "mnt/new"):
            copied("-rT", "s", to)
            self.assertEqual((read(f"{to}/closed/f"), mode_of(f"{to}/closed/f")), ("new", 0o644))

    def test_a_refused_chmod_fails_p_and_the_data_arrives(self):
        self.mount(refuses_chmod=True)
        write("f", "data", 0o755)
        self.assert_fails(copy("-p", "f", "mnt"), "mnt/f", "attributes")
        self.assertEqual(read("mnt/f"), "data")

    def test_no_hard_link_is_needed(self):
        self.mount(makes_unnamed_files=True)
        source = self.put_files(MANY)
        for _ in range(2):
            self.assertEqual(copied("-aT", source, "mnt/d"), MANY)
            self.assert_same_tree(source, "mnt/d")

    def test_a_continued_run_removes_the_drafts_of_files_that_it_skips(self):
        self.mount()
        source = self.put_files(MANY)
        copied("-r", source, "mnt/d")
        for count, name in enumerate(os.listdir("mnt/d"), MANY + 1):
            with subprocess.Popen(["pfs-cp", "-", f"mnt/d/{name}"], stdin=subprocess.PIPE) as process:
                wait_until("the draft", lambda: len(os.listdir("mnt/d")) == count)
                process.kill()
        self.assertEqual(copied("--resume", "-rT", source, "mnt/d"), 0)
        self.assertEqual(len(os.listdir("mnt/d")), MANY)

    def test_a_source_that_is_named_as_a_draft_is_copied_as_any_other(self):
        self.mount()
        names = [name for number in range(4) for name in (f"f{number}", draft_name(f"f{number}", 0))]
        for name in names:
            write(f"s/{name}", name)
        for order in (names, names[::-1]):
            for to in ("to", "mnt/to"):
                with self.subTest(first=order[0], to=to):
                    succeed("rm", "-rf", to)
                    os.mkdir(to)
                    for options in ([], ["-p"], ["-u"]):
                        copied(*options, *[f"s/{name}" for name in order], to)
                        self.assertEqual({name: read(f"{to}/{name}") for name in os.listdir(to)},
                                         dict(zip(names, names)))

    def test_a_sync_takes_no_copy_for_a_draft_that_was_left_behind(self):
        write("s/f", "whole")
        write(f"s/{draft_name('f', 0)}", "half")
        for name in ("link", draft_name("link", "link")):
            os.symlink(f"to {name}", f"s/{name}")
        copied("-a", "s", "pfs:/")
        for source, to in (("s", "one"), ("pfs:/s", "other")):
            for _ in range(2):
                copied("--sync", "--delete", source, to)
                self.assert_same_tree("s", to)

    def test_delete_waits_until_each_new_name_is_durable(self):
        file_system = self.mount()
        write("s/sub/moved", "data")
        copied("--sync", "s", "mnt/d")
        os.rename("s/sub/moved", "s/moved")
        copied("--sync", "--delete", "s", "mnt/d")
        self.assertEqual((os.listdir("mnt/d/sub"), file_system.unsynced_at_removal), ([], []))

    def check_meeting(self, first, second):
        """One of the two arrives, and the other is an error, in a first run and in any later one."""
        succeed("rm", "-rf", "s", "mnt/d")
        for path in (first, second):
            write(f"s/{path}", ascii(path).ljust(20), modified_ns=LONG_AGO_NS)
        for options in (["-r"], ["-rT"], ["-aT", "-u"], ["--sync", "--delete"]):
            self.assert_fails(copy(*options, "s", "mnt/d"), "not copied")
            self.assertEqual(len(os.listdir("mnt/d")), 1)

    def test_two_sources_that_meet_in_one_name_are_an_error(self):
        pairs = [("makefile", "Makefile"), ("d/a", "D/b"), ("x", "X/f"), ("caf\u00e9", "CAF\u00c9")]
        for numbers_each_spelling in (False, True):
            with quirky_fuse.mounted("mnt", ignores_case=True, numbers_each_spelling=numbers_each_spelling):
                for pair in pairs + [("caf\u00e9", "cafe\u0301")] * (not numbers_each_spelling):
                    with self.subTest(pair=pair, numbers_each_spelling=numbers_each_spelling):
                        self.check_meeting(*pair)

    def test_two_operands_that_meet_in_one_name_are_an_error(self):
        self.mount(ignores_case=True)
        write("a", "1")
        write("A", "2")
        self.assert_fails(copy("a", "A", "mnt"), "another source")

    def test_a_last_dot_that_counts_does_not_prove_that_case_does(self):
        self.mount(ignores_case=True, numbers_each_spelling=True)
        for name in ("a", "a.", "b", "B", "A."):
            write(f"s/{name}/f", name)
        for last in (["s/b", "s/B"], ["s/A."]):
            succeed("rm", "-rf", "mnt/d")
            os.mkdir("mnt/d")
            self.assert_fails(copy("-r", "s/a", "s/a.", *last, "mnt/d"), "another source")

    def test_names_that_differ_in_case_are_two_where_case_counts(self):
        self.mount()
        for name in ("a", "A", "a.", "b", "B"):
            write(f"s/{name}", name)
        for _ in range(2):
            self.assertEqual(copied("-aT", "s", "mnt/d"), 5)
            self.assert_same_tree("s", "mnt/d")

    def test_delete_spares_a_copy_that_is_spelled_otherwise(self):
        self.mount(ignores_case=True)
        write("s/readme", "new")
        write("mnt/d/README", "older")
        write("mnt/d/extra", "")
        for _ in range(2):
            copied("--sync", "--delete", "s", "mnt/d")
            self.assertEqual((len(os.listdir("mnt/d")), read("mnt/d/readme")), (1, "new"))

    def test_delete_removes_no_copy_whose_accent_is_written_otherwise(self):
        write("s/caf\u00e9", "new")
        for hides in (False, True):
            with self.subTest(hides), quirky_fuse.mounted("mnt", ignores_case=True, numbers_each_spelling=hides):
                write("mnt/d/th\u00e9", "extra")
                write("mnt/d/cafe\u0301", "older")
                outcome = copy("--sync", "--delete", "s", "mnt/d")
                self.assertEqual(read("mnt/d/caf\u00e9"), "new")
                self.assertEqual((outcome.returncode, len(os.listdir("mnt/d"))), (1, 2) if hides else (0, 1))

    def test_no_draft_hides_an_extra_from_delete(self):
        self.mount(lists_by_position=True)
        names = [f"f{number}" for number in range(8)]
        for version in range(1, 11):
            for name in names:
                write(f"s/{name}", "x" * version)
                write(f"mnt/d/extra-{name}", "")
            copied("--sync", "--delete", "s", "mnt/d")
            self.assertCountEqual(os.listdir("mnt/d"), names)

    def test_delete_empties_a_directory_whose_listing_shifts_as_it_does_so(self):
        self.mount(lists_by_position=True)
        os.mkdir("s")
        for number in range(MANY):
            write(f"mnt/d/gone/f{number}", "")
            write(f"mnt/d/spared/f{number}", "")
        write("mnt/d/spared/keep", "")
        copied("--sync", "--delete", "--exclude", "keep", "s", "mnt/d")
        self.assertEqual((os.listdir("mnt/d"), os.listdir("mnt/d/spared")), (["spared"], ["keep"]))

    def test_delete_keeps_the_copy_of_a_source_that_a_listing_missed(self):
        file_system = self.mount()
        for name in ("missed", "other"):
            write(f"mnt/s/{name}", name)
        for to in ("d", "pfs:/d"):
            copied("--sync", "mnt/s", to)
            file_system.missed_once = {b"missed"}
            self.assert_fails(copy("--sync", "--delete", "mnt/s", to), "mnt/s/missed", "while it was listed")
            self.assert_same_tree("mnt/s", to)

    def test_delete_removes_an_old_spelling_that_the_source_still_answers_to(self):
        self.mount(ignores_case=True)
        write("mnt/s/readme", "new")
        write("d/README", "older")
        copied("--sync", "--delete", "mnt/s", "d")
        self.assertEqual(os.listdir("d"), ["readme"])

    def test_delete_may_list_a_directory_while_its_files_are_on_their_way(self):
        names = [f"f{number}" for number in range(MANY)]
        for ignores_case in (False, True):
            with self.subTest(ignores_case), quirky_fuse.mounted("mnt", ignores_case=ignores_case):
                write("mnt/d/extra", "")
                for version in range(1, 21):
                    for name in names:
                        write(f"s/{name}", "x" * version)
                    self.assertEqual(copied("--sync", "--delete", "s", "mnt/d"), MANY)
                    self.assertCountEqual(os.listdir("mnt/d"), names)


if __name__ == "__main__":
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        print("skipped: /dev/fuse cannot be opened")
        sys.exit(1 if os.environ.get("CI") else 77)
    unittest.main()
