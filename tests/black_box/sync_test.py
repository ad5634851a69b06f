"""What pfs-cp may skip, delete and give access to. differential_test.py tries the common cases at random."""

import contextlib
import fcntl
import os
import pathlib
import re
import shutil
import signal
import struct
import subprocess
import unittest
import zlib

from copy_case import ACL, DEFAULT_ACL, LONG_AGO_NS, CopyCase, acl, copied, copy, fetch, mode_of, read, write
from differential.oracle import AS_USER
from harness import PATIENCE_S, run, succeed, wait_until

SIDES = ["./", "pfs:/"]
LARGE = 300_000


@contextlib.contextmanager
def held_copy(*words, until):
    """A copy that stands still soon after it has logged `until`, as nobody reads its log. It must then end."""
    near, far = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
    fcntl.fcntl(near, fcntl.F_SETPIPE_SZ, 1)
    process = subprocess.Popen([*AS_USER, "pfs-cp", "-v", *words], stdin=subprocess.DEVNULL, stderr=far)
    os.close(far)
    with open(near, "rb", buffering=0) as log:
        while until.encode() not in (line := log.read(1 << 16)):
            assert line, f"the copy never said {until}"
        try:
            yield process
        finally:
            process.said = log.read().decode()
            process.wait(PATIENCE_S)


def write_many(folder, text):
    for number in range(10):
        write(f"{folder}/f{number}", text)


def contents(operand):
    return {path: node.data.decode() for path, node in fetch(operand).items() if node.data}


class Skipping(CopyCase):
    def test_resume_skips_only_the_same_bytes(self):
        def with_own_crc(data):
            return data + struct.pack("<I", zlib.crc32(data))

        same = os.urandom(LARGE)
        for folder, last in (("old", b"a"), ("new", b"b")):
            files = {"same": same, "tiny": last, "end": same + last, "record": with_own_crc(same + last),
                     "zeros": bytes(LARGE) + last}
            for name, data in files.items():
                write(f"{folder}/{name}", data, modified_ns=LONG_AGO_NS)
        copied("-a", "new", "pfs:/")
        for source in SIDES:
            for side in SIDES:
                for options in (["-aT", "--resume"], ["--sync", "--checksum"]):
                    with self.subTest(source=source, side=side, options=options):
                        copied("-aT", "old", f"{side}to")
                        self.assertEqual(copied(*options, f"{source}new", f"{side}to"), 4)
                        self.assert_same_tree("new", f"{side}to")

    def test_a_continued_run_replaces_a_file_whose_mode_alone_has_changed(self):
        write("good/conf", "rate=1")
        write("good/other", "x")
        copied("-r", "good", "pfs:/")
        write("work/conf", "rate=9", 0o444)
        outcome = copy("-rT", "pfs:/good", "work")
        os.chmod("work/conf", 0o644)
        self.go_on(outcome)
        self.assertEqual(read("work/conf"), "rate=1")

    def test_a_continued_run_opens_the_copy_of_a_directory_that_was_closed(self):
        write("s/closed/f", "x")
        for side in SIDES:
            os.chmod("s/closed", 0)
            outcome = copy("-r", "s", f"{side}to")
            os.chmod("s/closed", 0o750)
            self.go_on(outcome)
            self.assertEqual((fetch(f"{side}to")["closed"].mode, contents(f"{side}to")), (0o750, {"closed/f": "x"}))

    def test_a_continued_run_protects_the_directory_that_a_killed_one_was_filling(self):
        write_many("s/protected", "x")
        os.chmod("s/protected", 0o555)
        with held_copy("-r", "s", "to", until="protected/f") as process:
            process.kill()
        copied("--resume", "-rT", "s", "to")
        self.assertEqual(mode_of("to/protected"), 0o555)

    def test_u_copies_another_size_at_the_same_time(self):
        for side in SIDES:
            for text in ("short", "longer"):
                write("f", text, modified_ns=LONG_AGO_NS)
                self.assertEqual(copied("-pu", "f", f"{side}to"), 1)

    def test_u_sees_a_change_that_came_between_reading_and_writing(self):
        write_many("s", "old")
        copied("-r", "s", "pfs:/")
        with held_copy("-r", "pfs:/s", "to", until="f0"):
            write("s/f9", "new")
            copied("-p", "s/f9", "pfs:/s")
        self.assertEqual(read("to/f9"), "old")
        self.assertEqual(copied("-ruT", "pfs:/s", "to"), 1)
        self.assertEqual(read("to/f9"), "new")

    def test_sync_sends_an_older_file_and_mends_attributes(self):
        for side in SIDES:
            write("s/head", "commit 2", 0o644, LONG_AGO_NS + 1)
            write("s/script", "x", 0o644, LONG_AGO_NS)
            copied("--sync", "s", f"{side}to")
            write("s/head", "commit 1", 0o644, LONG_AGO_NS)
            os.chmod("s/script", 0o755)
            self.assertEqual(copied("--sync", "s", f"{side}to"), 1)
            self.assert_same_tree("s", f"{side}to")

    def test_sync_finds_each_change_in_directories_of_many_pages(self):
        for number in range(6000):
            write(f"s/d{number % 2}/f{number}", "old", modified_ns=LONG_AGO_NS)
        copied("-a", "s", "pfs:/")
        copied("-a", "s", "back")
        for number in range(0, 6000, 501):
            write(f"s/d{number % 2}/f{number}", "new")
            os.unlink(f"s/d{number % 2}/f{number + 2}")
        for source, to in (("s", "pfs:/s"), ("pfs:/s", "back")):
            self.assertEqual(copied("--sync", "--delete", source, to), 12)
            self.assert_same_tree("s", to)

    def test_sync_replaces_a_file_that_is_known_to_be_damaged(self):
        write("s/f", os.urandom(LARGE))
        copied("--sync", "s", "pfs:/to")
        self.cluster.keeper.objects()[0].unlink()
        self.assert_fails(copy("pfs:/to/f", "/dev/null"), "pfs:/to/f")
        self.assertEqual(copied("--sync", "s", "pfs:/to"), 1)
        self.assert_same_tree("s", "pfs:/to")

    def test_u_replaces_a_newer_file_that_is_known_to_be_damaged(self):
        write("f", os.urandom(LARGE), modified_ns=LONG_AGO_NS)
        copied("f", "pfs:/f")
        self.cluster.keeper.objects()[0].unlink()
        self.assert_fails(copy("pfs:/f", "/dev/null"), "pfs:/f")
        self.assertEqual(copied("-u", "f", "pfs:/f"), 1)
        copied("pfs:/f", "/dev/null")

    def test_u_sees_an_upload_that_was_under_way(self):
        write("f", "v1", modified_ns=LONG_AGO_NS)
        copied("-p", "f", "pfs:/result")
        with subprocess.Popen(["pfs-cp", "-", "pfs:/result"], stdin=subprocess.PIPE) as process:
            process.stdin.write(b"2" * LARGE)
            for side in SIDES:
                self.assertEqual(copied("-u", "pfs:/result", f"{side}to"), 1)
        for side in SIDES:
            self.assertEqual([copied("-u", "pfs:/result", f"{side}to") for _ in range(2)], [1, 0])

    def test_sync_with_resume_trusts_no_time(self):
        for side in SIDES:
            for text in ("old", "new"):
                write("s/f", text, modified_ns=LONG_AGO_NS)
                self.assertEqual(copied("--sync", "--resume", "s", f"{side}to"), 1)

    def test_resume_may_begin_a_copy(self):
        write("s/f", "x")
        for side in SIDES:
            self.assertEqual([copied("--resume", flags, "s", f"{side}new") for flags in ("-r", "-rT")], [1, 0])

    def test_a_pattern_that_would_not_mean_what_it_does_to_rsync_is_refused(self):
        os.mkdir("s")
        write("to/a/b/c/k.db", "kept")
        self.assert_fails(copy("--sync", "--delete", "--exclude", "a/**.db", "s", "to"), "**", status=2)
        self.assertEqual(read("to/a/b/c/k.db"), "kept")

    def test_sync_matches_no_pattern_with_the_name_of_its_source(self):
        for name in ("raw/f", "top.o", "sub/deep.o", "data/raw/f"):
            write(f"data/{name}", "x")
        copied("--sync", "--exclude", "data/raw", "--exclude", "*/*.o", "data", "to")
        self.assertEqual(sorted(contents("to")), ["raw/f", "top.o"])

    def test_sync_leaves_the_other_names_of_a_file_as_they_are(self):
        write("s/f", "x", 0o600)
        copied("--sync", "s", "to")
        os.link("to/f", "snapshot")
        os.chmod("s/f", 0o644)
        copied("--sync", "s", "to")
        self.assertEqual((mode_of("to/f"), mode_of("snapshot")), (0o644, 0o600))

    def test_a_source_that_is_rewritten_under_its_old_time_is_not_torn(self):
        write("f", b"a" * (4 << 20), modified_ns=LONG_AGO_NS)
        with subprocess.Popen(["pfs-cp", "f", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.read(1)
            write("f", b"b" * (4 << 20), modified_ns=LONG_AGO_NS)
            self.assertIn(b"changed", process.communicate()[1])
        self.assertEqual(process.returncode, 1)


class Deleting(CopyCase):
    def test_nothing_is_deleted_unless_all_of_the_source_was_read(self):
        write("s/d/f", "x")
        write("old/extra", "kept")
        for side in SIDES:
            copied("-aT", "old", f"{side}to")
            for closed in ("s/d/f", "s/d"):
                os.chmod(closed, 0)
                self.assert_fails(copy("--sync", "--delete", "s", f"{side}to"), closed, "nothing was deleted")
                os.chmod(closed, 0o755)
                self.assertEqual(contents(f"{side}to")["extra"], "kept")

    def test_nothing_is_deleted_for_a_damaged_file_that_is_to_replace_a_directory(self):
        write("s/was-directory", os.urandom(10 * LARGE))
        copied("-r", "s", "pfs:/")
        os.truncate(self.cluster.keeper.objects()[0], 9 * LARGE)
        write("to/was-directory/f", "kept")
        write("to/extra", "kept")
        self.assert_fails(copy("--sync", "--delete", "pfs:/s", "to"), "was-directory", "nothing was deleted")
        self.assertEqual(contents("to"), {"extra": "kept", "was-directory/f": "kept"})

    def test_a_directory_stays_if_its_replacement_does_not_fit(self):
        write("s/x", os.urandom(3 << 20))
        write("s/y", "fits")
        os.mkdir("to")
        succeed("mount", "-t", "tmpfs", "-o", "size=1m", "none", "to")
        self.addCleanup(succeed, "umount", "to")
        before = {"extra": "kept", "x/data": "kept", "y/data": "kept"}
        for path, text in before.items():
            write(f"to/{path}", text)
        self.assert_fails(copy("--sync", "--delete", "s", "to"), "No space", "nothing was deleted")
        self.assertEqual(contents("to"), before)

    def test_a_directory_goes_only_once_its_replacement_is_whole(self):
        write("s/x", "new")
        write_many("old/x", "old")
        write("old/extra", "old")
        for side in SIDES:
            copied("-aT", "old", f"{side}to")
            with held_copy("--sync", "--delete", "s", f"{side}to", until="delete ") as process:
                process.kill()
            halfway = contents(f"{side}to")
            self.assertEqual((halfway.get(".pfs-cp.new.x"), halfway.get("extra")), ("new", "old"))
            copied("--sync", "--delete", "s", f"{side}to")
            self.assert_same_tree("s", f"{side}to")

    def test_a_file_is_an_extra_if_the_directory_of_its_name_is_excluded(self):
        write("s/real/f", "")
        os.symlink("real", "s/linked")
        for side in SIDES:
            for name in ("real", "linked"):
                write(f"old/{name}", "extra")
            copied("-aT", "old", f"{side}to")
            copied("--sync", "--delete", "-L", "--exclude", "real/", "--exclude", "linked/", "s", f"{side}to")
            self.assertEqual(contents(f"{side}to"), {})

    def test_a_replacement_does_not_wait_under_the_name_of_another_source(self):
        write("s/x", "new")
        write("s/.pfs-cp.new.x", "other")
        write("old/x/f", "kept")
        for side in SIDES:
            copied("-aT", "old", f"{side}to")
            self.assert_fails(copy("--sync", "--delete", "s", f"{side}to"), ".pfs-cp.new.x")
            self.assertEqual(contents(f"{side}to"), {"x/f": "kept", ".pfs-cp.new.x": "other"})

    def test_an_excluded_name_keeps_the_whole_directory_that_a_file_would_replace(self):
        write("s/cache", "new")
        for name in ("cache/keep", "cache/other", "extra"):
            write(f"old/{name}", "kept")
        for side in SIDES:
            for pattern in ("cache/", "keep"):
                with self.subTest(side=side, pattern=pattern):
                    copied("-aT", "old", f"{side}to")
                    self.assert_fails(copy("--sync", "--delete", "--exclude", pattern, "s", f"{side}to"), "cache")
                    self.assertEqual(contents(f"{side}to"), contents("old"))

    def test_a_file_stays_if_the_directory_that_would_replace_it_is_closed(self):
        write("s/x/f", "new")
        write("to/x", "kept")
        for mode in (0, 0o111, 0o444):
            os.chmod("s/x", mode)
            self.assert_fails(copy("--sync", "s", "to"), "s/x")
            self.assertEqual(contents("to"), {"x": "kept"})

    def test_what_is_mounted_in_the_source_is_spared(self):
        write("to/old/f", "kept")
        os.makedirs("s/data")
        succeed("mount", "--bind", "to/old", "s/data")
        self.addCleanup(succeed, "umount", "-l", "s/data")
        copied("--sync", "--delete", "s", "to")
        self.assertEqual(contents("s"), {"data/f": "kept"})

    def test_a_part_of_the_source_that_is_mounted_in_the_destination_is_spared(self):
        write("s/b/f", "kept")
        write("s/b/sub/f", "kept")
        os.makedirs("s/a/sub")
        os.makedirs("to/a")
        succeed("mount", "--bind", "s/b", "to/a")
        self.addCleanup(succeed, "umount", "to/a")
        copied("--sync", "--delete", "s", "to")
        self.assertEqual(contents("s"), {"b/f": "kept", "b/sub/f": "kept"})

    def test_the_links_that_lead_to_a_source_are_spared(self):
        write("top/to/v1/f", "x")
        write("top/to/extra", "gone")
        os.mkdir("top/s")
        for link, target in {"s/f": "../to/cur", "to/cur": "latest/f", "to/latest": "v1"}.items():
            os.symlink(target, f"top/{link}")
        copied("-a", "top", "pfs:/")
        for side in SIDES:
            copied("--sync", "--delete", "-L", f"{side}top/s", f"{side}top/to")
            self.assertEqual(sorted(fetch(f"{side}top/to")), [".", "cur", "f", "latest", "v1", "v1/f"])

    def test_nothing_is_deleted_on_the_word_of_a_restored_namespace(self):
        with type(self.cluster)(self.folder, 2) as cluster:
            self.cluster.kill()
            shutil.rmtree(self.cluster.keeper.data)
            cluster.start()
            succeed("pfs", "mkdir", "/s")
            cluster.keeper.stop()
            shutil.copytree(cluster.keeper.data, "backup")
            cluster.keeper.start()
            write("to/newer", os.urandom(LARGE))
            copied("to/newer", "pfs:/s")
            cluster.keeper.stop()
            shutil.copytree("backup", cluster.keeper.data, dirs_exist_ok=True)
            cluster.keeper.start()
            self.assert_fails(copy("--sync", "--delete", "pfs:/s", "to"), "older")
        self.assertEqual(os.listdir("to"), ["newer"])

    def test_a_dry_run_lists_and_deletes_nothing(self):
        os.mkdir("s")
        write("old/d/f", "kept")
        for side in SIDES:
            copied("-aT", "old", f"{side}to")
            said = succeed("pfs-cp", "--sync", "--delete", "--dry-run", "s", f"{side}to")
            self.assertEqual(re.findall("^delete (.*)", said, re.MULTILINE), [f"{side}to/d/f", f"{side}to/d"])
            self.assert_same_tree("old", f"{side}to")

    def test_delete_finds_an_extra_however_the_names_add_up(self):
        for top in ["pfs:/", "pfs:/to", "pfs:/to/.", "pfs:/to/d/.."]:
            for names in [[], ["new"], ["kept"], ["kept", "new"]]:
                with self.subTest(top=top, names=names):
                    for name in ["kept", "extra", "d/kept", "d/extra"]:
                        write(f"old/{name}", "x")
                    copied("-aT", "old", "pfs:/" if top == "pfs:/" else "pfs:/to")
                    shutil.rmtree("s", ignore_errors=True)
                    os.makedirs("s/d" if names else "s")
                    for name in names:
                        write(f"s/{name}", "x")
                        write(f"s/d/{name}", "x")
                    copied("--sync", "--delete", "s", top)
                    self.assert_same_tree("s", "pfs:/" if top == "pfs:/" else "pfs:/to")

    def test_a_source_inside_the_destination_is_spared(self):
        write("top/inner/s/f", "x")
        write("top/extra", "gone")
        copied("-a", "top", "pfs:/")
        for side in SIDES:
            copied("--sync", "--delete", f"{side}top/inner/s", f"{side}top")
            self.assertEqual(contents(f"{side}top"), {"f": "x", "inner/s/f": "x"})

    def test_no_link_or_mount_leads_it_outside(self):
        os.mkdir("s")
        write("outside/f", "kept")
        os.makedirs("to/mounted")
        os.symlink("../outside", "to/link")
        succeed("mount", "--bind", "outside", "to/mounted")
        self.assert_fails(copy("--sync", "--delete", "s", "to"), "to/mounted", "mount point")
        self.assertEqual((os.listdir("to"), read("outside/f")), (["mounted"], "kept"))


class Access(CopyCase):
    def test_a_replaced_file_keeps_its_acl(self):
        write("new", "new", 0o660)
        for options in ([], ["-p"]):
            write("f", "older")
            os.setxattr("f", ACL, acl(6, 6, 0, 6, 0))
            self.assertEqual(copied(*options, "new", "f"), 1)
            self.assertEqual(os.getxattr("f", ACL), acl(6, 6, 0, 6, 0))

    def test_a_wider_mode_revives_no_entry_of_an_acl(self):
        for path, old in (("f", "older"), ("f", "new"), ("d", None)):
            with self.subTest(path=path, old=old):
                for top, text in (("s", "new"), ("to", old or "new")):
                    write(f"{top}/f", text, 0o640, LONG_AGO_NS)
                    os.makedirs(f"{top}/d", exist_ok=True)
                os.setxattr(f"to/{path}", ACL, acl(6, 6, 0, 0, 0))
                os.chmod("s/d", 0o640)
                copied("-rpT", "--resume", "s", "to")
                self.assertEqual(os.getxattr(f"to/{path}", ACL), acl(6, 0, 0, 4, 0))

    def test_the_mask_of_a_source_is_no_right_of_its_group(self):
        write("s/f", "x")
        os.setxattr("s/f", ACL, acl(6, 6, 0, 6, 0))
        os.setxattr("s", ACL, acl(7, 7, 5, 7, 0))
        for side in SIDES:
            self.assertEqual([copied("-rpT", "--resume", "s", f"{side}to") for _ in range(2)], [1, 0])
            self.assertEqual({path: node.mode for path, node in fetch(f"{side}to").items()}, {".": 0o750, "f": 0o600})

    def test_p_takes_no_acl_from_the_directory(self):
        write("s/f", "x", 0o640)
        os.mkdir("to")
        os.setxattr("to", DEFAULT_ACL, acl(7, 7, 7, 7, 0))
        copied("-a", "s/f", "s", "to")
        self.assertEqual([os.listxattr(path) for path in ("to/f", "to/s", "to/s/f")], [[]] * 3)
        self.assertEqual(mode_of("to/f"), 0o640)

    def test_a_directory_is_closed_before_it_is_filled(self):
        write_many("s/private", "secret")
        os.chmod("s/private", 0o700)
        os.makedirs("to/private")
        os.chmod("to/private", 0o755)
        with held_copy("--sync", "s", "to", until="private/f") as process:
            process.kill()
        self.assertEqual(mode_of("to/private"), 0o700)

    def test_a_replaced_file_that_cannot_be_read_keeps_its_acl(self):
        write("new", "new")
        write("f", "old")
        os.setxattr("f", ACL, acl(2, 6, 0, 6, 0))
        copied("new", "f")
        self.assertEqual(os.getxattr("f", ACL), acl(2, 6, 0, 6, 0))

    def test_a_replaced_file_keeps_its_extended_attributes(self):
        write("new", "new")
        write("f", "old", 0o444)
        os.setxattr("f", "user.origin", b"a \0 value")
        copied("-f", "new", "f")
        self.assertEqual((read("f"), os.getxattr("f", "user.origin")), ("new", b"a \0 value"))

    def test_a_replaced_file_gains_no_acl_from_its_directory(self):
        write("new", "new")
        write("d/f", "old", 0o640)
        os.setxattr("d", DEFAULT_ACL, acl(7, 7, 7, 7, 0))
        copied("new", "d/f")
        self.assertEqual((os.listxattr("d/f"), mode_of("d/f")), ([], 0o640))

    def test_a_file_that_is_closed_while_its_replacement_is_written_stays_closed(self):
        write("f", "old", 0o644)
        with subprocess.Popen(["pfs-cp", "-", "f"], stdin=subprocess.PIPE) as process:
            process.stdin.write(bytes(LARGE))
            os.chmod("f", 0o600)
        self.assertEqual((process.returncode, mode_of("f")), (0, 0o600))

    def test_a_source_that_is_replaced_after_its_listing_brings_its_own_mode(self):
        for side in SIDES:
            write_many("s", "public")
            with held_copy("-a", "s", f"{side}to", until="s/f") as process:
                write_many("private", "secret")
                for name in os.listdir("private"):
                    os.chmod(f"private/{name}", 0o600)
                    os.rename(f"private/{name}", f"s/{name}")
            self.assertEqual(process.returncode, 0, process.said)
            self.assertEqual({node.mode for node in fetch(f"{side}to").values() if node.data == b"secret"}, {0o600})
            shutil.rmtree("s")

    def test_a_new_directory_keeps_its_sticky_bit(self):
        os.mkdir("shared")
        os.chmod("shared", 0o1777)
        for side in SIDES:
            copied("-r", "shared", f"{side}to", umask=0)
            self.assertEqual(fetch(f"{side}to")["."].mode, 0o1777)

    def test_a_destination_may_lie_under_a_closed_directory(self):
        write("closed/work/s/f", "x")
        write("closed/work/old", "old")
        os.symlink("old", "closed/work/link")
        os.chmod("closed", 0)
        copied("-r", "s", "to", cwd="closed/work")
        copied("s/f", "link", cwd="closed/work")
        self.assertEqual((read("closed/work/to/f"), read("closed/work/old")), ("x", "x"))


class Identities(CopyCase):
    def test_a_file_is_not_appended_to_itself(self):
        for command in ("f - >>f", "other - >>f", "f /dev/stdout >>f", "- - <f >>f"):
            with self.subTest(command):
                write("f", os.urandom(LARGE))
                succeed("ln", "-f", "f", "other")
                self.assert_fails(run("bash", "-c", f"ulimit -f 2000; pfs-cp {command}"), "same file")
                self.assertEqual(os.path.getsize("f"), LARGE)

    def test_a_tree_is_not_copied_into_itself_through_a_bind_mount(self):
        write("me/sub/deeper/f", "x")
        os.mkdir("other")
        for part in ("me", "me/sub", "me/sub/deeper"):
            with self.subTest(part):
                succeed("mount", "--bind", part, "other")
                self.assert_fails(copy("-r", "me", "other/"), "into itself")
                self.assertLess(len(fetch("me")), 10)
                succeed("sh", "-c", "rm -rf other/me; umount other")

    def test_links_that_lead_in_a_circle_or_to_the_copy_are_refused(self):
        write("s/d/f", "x")
        os.symlink("..", "s/d/up")
        os.symlink("../to", "s/output")
        copied("-a", "s", "pfs:/")
        for side in SIDES:
            self.assert_fails(copy("-rL", f"{side}s", f"{side}to"), "s/d/up", "s/output")
            self.assertEqual(sorted(fetch(f"{side}to")), [".", "d", "d/f"])

    def put_links(self):
        write("top/v1/f", "new")
        write("top/real/extra", "old")
        os.symlink("v1", "top/current")
        os.symlink("real", "top/link")
        os.symlink("v1/f", "top/file")
        copied("-a", "top", "pfs:/")

    def test_sync_follows_the_links_that_it_is_given(self):
        self.put_links()
        for side in SIDES:
            copied("--sync", "--delete", f"{side}top/current", f"{side}top/link")
            self.assert_same_tree("top/v1", f"{side}top/real")

    def test_no_file_replaces_a_link_to_a_directory_or_to_itself(self):
        self.put_links()
        before = fetch("pfs:/top")
        for side in SIDES:
            for option in ("--sync", "-T"):
                for name in ("link", "link/"):
                    self.assert_fails(copy(option, "top/v1/f", f"{side}top/{name}"), "is a directory")
            self.assert_fails(copy(f"{side}top/file", f"{side}top"), "same file")
            self.assertEqual(fetch(f"{side}top"), before)

    def test_a_file_that_is_a_mount_point_is_named_as_one(self):
        for name in ("f", "real", "mounted"):
            write(name, name)
        succeed("mount", "--bind", "real", "mounted")
        self.addCleanup(succeed, "umount", "mounted")
        self.assert_fails(copy("f", "mounted"), "mounted: it is a mount point")
        self.assertEqual(read("mounted"), "real")

    def put_versions(self):
        succeed("pfs", "rm", "-rf", "/cur", "/next", "/aside")
        for version, name in (("1", "cur"), ("2", "next")):
            succeed("rm", "-rf", "s", "to")
            write_many("s/a", version)
            write_many("s/b/beyond/what/is/read/ahead", version)
            os.symlink("../../../../../../a/f0", "s/b/beyond/what/is/read/ahead/link")
            copied("-r", "s", f"pfs:/{name}")

    def swap(self):
        succeed("pfs", "mv", "/cur", "/aside")
        succeed("pfs", "mv", "/next", "/cur")

    def test_a_walk_stays_in_its_source(self):
        for words in (["-rL", "pfs:/cur"], ["-rL", "pfs:/cur/*"]):
            with self.subTest(words):
                self.put_versions()
                os.mkdir("to")
                with held_copy(*words, "to", until="a/f0") as process:
                    self.swap()
                self.assertEqual((process.returncode, list(contents("to").values())), (0, ["1"] * 21))

    def test_a_walk_stays_in_its_destination(self):
        self.put_versions()
        write_many("new/a", "3")
        write_many("new/c", "3")
        with held_copy("--sync", "--delete", "new", "pfs:/cur", until="/f") as process:
            self.swap()
        self.assertEqual(process.returncode, 0, process.said)
        self.assert_same_tree("new", "pfs:/aside")
        self.assertEqual(contents("pfs:/cur"), contents("s"))

    def test_nothing_is_renamed_in_a_tree_that_has_taken_the_name_of_the_destination(self):
        write("new/x", "new")
        write_many("cur/x", "old")
        write("next/.pfs-cp.new.x", "another")
        copied("-a", "cur", "next", "pfs:/")
        with held_copy("--sync", "--delete", "new", "pfs:/cur", until="delete ") as process:
            self.swap()
        self.assertEqual(contents("pfs:/cur"), contents("next"))
        self.assertEqual((process.returncode, contents("pfs:/aside")), (0, {"x": "new"}), process.said)


class Signals(CopyCase):
    def signal_in_mid_write(self, descriptor, *words):
        """Sends SIGTERM to a copy that waits for room on its `descriptor`, 1 or 2, and only then makes room."""
        near, far = os.pipe()
        filler = bytes(fcntl.fcntl(near, fcntl.F_SETPIPE_SZ, 1))
        os.write(far, filler)
        with open(near, "rb") as held, open("free", "w+b") as free:
            stdout, stderr = (far, free) if descriptor == 1 else (free, far)
            process = subprocess.Popen(["pfs-cp", *words], stdout=stdout, stderr=stderr)
            os.close(far)
            proc = pathlib.Path(f"/proc/{process.pid}")
            wait_until("a write that waits", lambda: (proc / "syscall").read_text().split()[1:2] == [hex(descriptor)])
            process.terminate()
            wait_until("the signal to arrive", lambda: "ShdPnd:\t" + "0" * 16 in (proc / "status").read_text())
            late = held.read().removeprefix(filler).decode()
            self.assertEqual(process.wait(PATIENCE_S), -signal.SIGTERM)
        stdout, stderr = (late, read("free")) if descriptor == 1 else (read("free"), late)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def test_a_signal_loses_no_message(self):
        write("s/f", "data")
        os.symlink("nowhere", "s/link")
        self.assertIn("s/link: cannot find", self.signal_in_mid_write(2, "-rL", "s", "d").stderr)

    def test_a_signal_at_the_very_end_still_says_how_to_continue(self):
        write("s/f", "data")
        outcome = self.signal_in_mid_write(1, "--json", "-a", "s", "d")
        self.go_on(outcome)
        self.assert_same_tree("s", "d")
        self.assertIn('"files":1', outcome.stdout)

    def test_a_stream_that_can_never_take_data_is_not_waited_for(self):
        write("f", "data")
        os.mkfifo("pipe")
        self.assert_fails(run("bash", "-c", "exec pfs-cp f - 3<>pipe 1<pipe"), "standard output")


class Recipe(CopyCase):
    def archive(self, text):
        [line] = [line for line in text.splitlines() if "tar c data" in line]
        return run("bash", "-c", line)

    def test_an_archive_is_replaced_only_by_a_good_one(self):
        manual = (pathlib.Path(__file__).resolve().parent / "../../docs/copying.md").read_text()
        for text in (manual, succeed("pfs-cp", "--help")):
            write("data/f", "the only copy")
            self.assertEqual(self.archive(text).returncode, 0)
            shutil.rmtree("data")
            self.assertNotEqual(self.archive(text).returncode, 0)
            self.assertEqual(succeed("sh", "-c", "pfs-cp pfs:/data.tar - | tar xO"), "the only copy")


if __name__ == "__main__":
    unittest.main()
