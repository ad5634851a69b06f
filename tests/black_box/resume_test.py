"""pfs-cp going on inside a large file, and past a lost server."""

import json
import os
import pathlib
import random
import signal
import subprocess
import unittest

from copy_case import DEFAULT_ACL, LONG_AGO_NS, CopyCase, acl, copied, copy, draft_name, mode_of, write
from differential.oracle import AS_USER
from harness import PATIENCE_S, succeed, wait_until

MIB = 1 << 20
DATA = random.Random(1).randbytes(20 * MIB)
DRAFT = f"to/{draft_name('f', 0)}"
IMPATIENT = {"BMI_TIMEOUT": "1s"}


def traffic_of(*words, **how):
    """Requires status 0, and returns the MiB that crossed the network."""
    return sum(rail["bytes"] for rail in json.loads(succeed("pfs-cp", "--json", *words, **how))["rails"]) / MIB


def with_byte_changed(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1:]


def status():
    return json.loads(subprocess.run(["pfs", "status", "--json"], capture_output=True, timeout=PATIENCE_S).stdout)


class ResumeCase(CopyCase):
    def assert_holds(self, operand, data):
        found = subprocess.run(["pfs-cp", operand, "-"], capture_output=True, check=True, timeout=PATIENCE_S).stdout
        self.assertTrue(found == data, f"{operand} differs")


class Uploads(ResumeCase):
    """A pipe holds an upload still at a known place. It is stored in segments of 16 MiB."""

    def break_off(self, number):
        with subprocess.Popen(["pfs-cp", "-", "pfs:/f"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdin.write(DATA + DATA + DATA[:10 * MIB])  # The third segment's end waits for the first's splice.
            process.send_signal(number)
            self.assertEqual(process.wait(PATIENCE_S), -number)

    def assert_no_draft(self):
        wait_until("the draft to go", lambda: status()["unfinished_files"] == 0)

    def test_only_the_rest_is_sent(self):
        write("f", DATA)
        for number, options in ((signal.SIGKILL, ["--resume"]), (signal.SIGTERM, ["--sync"])):
            with self.subTest(number):
                self.break_off(number)
                self.assertEqual(succeed("pfs", "ls"), "")
                self.assertLess(traffic_of(*options, "f", "pfs:/f"), 5)
                self.assert_holds("pfs:/f", DATA)
                self.assert_no_draft()
                succeed("pfs", "rm", "/f")

    def test_a_source_that_has_changed_is_right_all_the_same(self):
        self.break_off(signal.SIGKILL)
        changed = with_byte_changed(DATA, MIB)
        write("f", changed[:8 * MIB])
        with open("f", "r+b") as file:  # It now has a hole, and ends before the draft does.
            file.seek(10 * MIB)
            file.write(changed[10 * MIB:15 * MIB + 1])
        # The lot of 4 MiB that differs is sent, and what lies in place of the hole is looked at.
        self.assertLess(traffic_of("--resume", "f", "pfs:/f"), 7)
        self.assert_holds("pfs:/f", pathlib.Path("f").read_bytes())

    def test_a_pipe_or_a_remote_file_takes_over_too(self):
        write("f", DATA)
        copied("f", "pfs:/source")
        self.break_off(signal.SIGKILL)
        self.assertLess(traffic_of("--resume", "pfs:/source", "pfs:/f"), 20 + 5)
        self.assert_holds("pfs:/f", DATA)
        self.break_off(signal.SIGKILL)
        totals = json.loads(succeed("bash", "-c", "cat f | pfs-cp --json --resume - pfs:/f"))
        self.assertLess(sum(rail["bytes"] for rail in totals["rails"]), 5 * MIB)
        self.assert_holds("pfs:/f", DATA)

    def test_a_source_that_fails_for_good_leaves_no_draft(self):
        write("f", DATA * 4)
        copied("f", "pfs:/source")
        os.unlink("f")
        *whole, last = sorted(self.cluster.keeper.objects(), key=lambda path: -path.stat().st_size)
        with open(last, "r+b") as file:
            file.seek(-100, os.SEEK_END)
            file.write(bytes(50))
        self.assert_fails(copy("pfs:/source", "pfs:/f"), "checksum")
        wait_until("the draft to go", lambda: len(self.cluster.keeper.objects()) == len(whole) + 1)

    def test_a_whole_file_is_compared_by_hashes(self):
        write("f", DATA, modified_ns=LONG_AGO_NS)
        os.truncate("f", 1 << 40)
        copied("-p", "f", "pfs:/f")
        for options in (["--resume"], ["--sync", "--checksum"]):
            for operands in (["f", "pfs:/f"], ["pfs:/f", "f"]):
                self.assertLess(traffic_of(*options, *operands), 1)


class Downloads(ResumeCase):
    SERVERS = 2

    def setUp(self):
        super().setUp()
        os.mkdir("to")
        write("f", DATA, 0o664, LONG_AGO_NS)

    def store_with_end_on(self, server):
        """The keeper gets the first 16 MiB. It chooses the order of the servers at random."""
        for _ in range(60):
            copied("-p", "-s", "16MiB", "f", "pfs:/f")
            if max(path.stat().st_size for path in server.objects()) < 5 * MIB:
                return
            succeed("pfs", "rm", "/f")
            wait_until("its objects to go", lambda: not server.objects())
        self.fail("the keeper never came first")

    def test_a_draft_outlives_an_interruption_only_under_resume(self):
        other = self.cluster.servers[1]
        self.store_with_end_on(other)
        other.kill()
        self.assert_fails(copy("pfs:/f", "to", env=os.environ | IMPATIENT), "pfs:/f", "server s1")
        self.assertEqual(os.listdir("to"), [])
        for number in (signal.SIGTERM, signal.SIGKILL):
            write(DRAFT, b"", 0o600)
            with subprocess.Popen(["pfs-cp", "--resume", "pfs:/f", "to"], stderr=subprocess.DEVNULL) as process:
                wait_until("the first strip", lambda: os.path.getsize(DRAFT) == 16 * MIB)
                process.send_signal(number)
            self.assertEqual((os.listdir("to"), mode_of(DRAFT)), ([os.path.basename(DRAFT)], 0o600))
        other.start()
        self.assertLess(traffic_of("--resume", "pfs:/f", "to"), 5)
        self.assert_holds("to/f", DATA)
        self.assertEqual((os.listdir("to"), mode_of("to/f")), (["f"], 0o644))

    def test_what_a_draft_holds_wrongly_is_mended(self):
        with open("f", "r+b") as file:
            file.truncate(18 * MIB)
            file.seek(19 * MIB)
            file.write(b"after a hole")
            file.truncate(21 * MIB)
        wanted = pathlib.Path("f").read_bytes()
        copied("f", "pfs:/f")
        for source in ("pfs:/f", "f"):
            with self.subTest(source):
                write(DRAFT, with_byte_changed(DATA, MIB)[:8 * MIB], 0o600)
                with open(DRAFT, "r+b") as file:
                    file.seek(9 * MIB)
                    file.write(DATA[9 * MIB:] + DATA[:3 * MIB])
                inode = os.stat(DRAFT).st_ino
                self.assertLess(traffic_of("--resume", source, "to"), 8)
                self.assert_holds("to/f", wanted)
                self.assertEqual((os.listdir("to"), os.stat("to/f").st_ino), (["f"], inode))
                self.assertLess(os.stat("to/f").st_blocks * 512, 19 * MIB)
                os.unlink("to/f")

    def test_a_draft_that_others_can_reach_is_not_taken_over(self):
        for spoil in (lambda: os.chmod(DRAFT, 0o604), lambda: os.link(DRAFT, "other")):
            write(DRAFT, DATA[:MIB], 0o600)
            spoil()
            with open(DRAFT, "rb") as spy:
                copied("--resume", "f", "to")
                self.assertEqual(len(spy.read()), MIB)
            self.assertEqual(os.listdir("to"), ["f"])
            os.unlink("to/f")

    def test_a_resumed_file_gets_the_access_that_any_other_would(self):
        os.setxattr("to", DEFAULT_ACL, acl(7, 7, 5, 7, 0))
        copied("--resume", "f", "to/resumed")
        copied("f", "to/plain")
        resumed, plain = ([mode_of(path), *(os.getxattr(path, name) for name in os.listxattr(path))]
                          for path in ("to/resumed", "to/plain"))
        self.assertEqual((resumed, len(plain)), (plain, 2))

    def test_a_failure_that_would_come_again_leaves_no_draft(self):
        outcome = subprocess.run([*AS_USER, "prlimit", f"--fsize={MIB}", "pfs-cp", "--resume", "f", "to"],
                                 capture_output=True, text=True, timeout=PATIENCE_S)
        self.assert_fails(outcome, "to/f", "too large")
        self.assertEqual(os.listdir("to"), [])


class LostServers(ResumeCase):
    SERVERS = 2

    def test_a_lost_data_server_fails_only_its_files_and_is_awaited_once(self):
        for number in range(130):
            write(f"s/large{number}", DATA[number:number + 200_000])
            write(f"s/small{number}", "x")
        copied("-r", "s", "pfs:/")
        self.cluster.servers[1].kill()
        outcome = copy("-r", "pfs:/s", "to", env=os.environ | IMPATIENT)
        self.assert_fails(outcome, "a part of 30 more", "130 failed, 130 copied")
        self.assertEqual(outcome.stderr.count("server s1"), 100)
        self.assertLessEqual(outcome.stderr.count("no answer from"), 8)  # As many as are copied at once.
        self.assertEqual(sorted(os.listdir("to")), sorted(f"small{number}" for number in range(130)))
        self.cluster.servers[1].start()
        self.go_on(outcome)
        succeed("diff", "-r", "s", "to")


if __name__ == "__main__":
    unittest.main()
