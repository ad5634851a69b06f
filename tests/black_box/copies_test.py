"""Copies: writing them, reading around bad ones, and their repair."""

import json
import os
import pty
import shutil
import subprocess
import time
import unittest

from harness import PATIENCE_S, freeze, run, succeed, wait_until
from redundant_case import MIB, SLOT_BYTES, RedundantCase, flip_bit, state_of, status, stored_bytes, wipe


def bad_checksums():
    return sum(server["bad_checksums"] for server in json.loads(run("pfs", "stats", "--json").stdout))


class Writing(RedundantCase):
    def copies_stored(self):
        return round(sum(map(stored_bytes, self.servers)) / sum(map(len, self.files.values())), 2)

    def test_the_option_overrides_the_file_system(self):
        self.start(3, copies=2)
        for options, expected in ((), 2), (("--copies", "1"), 1), (("--copies", "3"), 3):
            self.put("file", MIB, *options)
            succeed("pfs", "repair")
            self.assertEqual(self.copies_stored(), expected)
            self.assert_files()
        self.assertEqual(json.loads(succeed("pfs", "stat", "--json", "/file"))["copies"], 3)
        for wrong in "0", "9", "two":
            self.assert_fails("--copies", "pfs-cp", "--copies", wrong, "in", "pfs:/other")

    def test_too_few_servers_fail_a_write(self):
        os.environ["BMI_TIMEOUT"] = "1s"
        self.start(2, copies=2)
        self.put("file", MIB)
        self.assert_fails("3 copies need 3 servers", "pfs-cp", "--copies", "3", "in", "pfs:/other")
        self.servers[1].kill()
        self.assert_fails("server s1", "pfs-cp", "in", "pfs:/other")
        self.assertEqual(succeed("pfs", "ls", "/"), "file\n")

    def test_raising_copies_applies_to_what_is_stored(self):
        self.start(3)
        self.put_some()
        self.assertIn("since copies = 1", succeed("pfs", "status"))
        self.cluster.storage["copies"] = 2
        self.cluster.configure()
        self.assertIn("the keeper restores only 1", succeed("pfs", "status"))
        self.restart_all()
        wait_until("the second copies", lambda: status()["healthy"])
        self.assertEqual(self.copies_stored(), 2)
        said = succeed("pfs", "status")
        self.assertIn("if one host is lost: no large file loses data", said)
        self.assertIn("with the host host-s0, the namespace and the small files are lost", said)
        wipe(self.servers[1])
        self.assert_files()

    def test_lowering_copies_takes_none_from_a_server_that_is_away(self):
        self.start(2, copies=2)
        self.put("file", MIB)
        self.cluster.storage["copies"] = 1
        self.restart_all()
        self.servers[1].kill()
        wait_until("the keeper to miss it", lambda: state_of(self.servers[1]) == "down")
        succeed("pfs", "repair")
        self.servers[1].start()
        self.assert_healthy()
        self.assertEqual(self.copies_stored(), 2)

    def test_copies_that_had_to_share_a_host_part_later(self):
        self.start(3, copies=2)
        self.servers[1].host = self.servers[0].host
        self.restart_all()
        succeed("pfs", "mkdir", "/used")
        self.servers[2].kill()
        self.put("file", MIB)
        self.assertIn("large files lose 1 MiB with the host host-s0", status()["if_a_host_is_lost"][0])
        self.servers[2].start()
        wait_until("the move", lambda: status()["if_a_host_is_lost"][0] == "no large file loses data")
        self.assert_healthy()


class Damage(RedundantCase):
    def test_flipped_bits_are_read_around_counted_and_mended(self):
        self.start(3, copies=2)
        self.put_some()
        spoilt = self.servers[1].objects()
        for path in spoilt:
            flip_bit(path, 70000)
        wait_until("a reader to meet one", lambda: self.assert_files() or bad_checksums() > 0)
        wait_until("its mending", lambda: not all(path.exists() for path in spoilt))
        run("pfs", "check")
        succeed("pfs", "repair")
        self.assert_healthy()
        self.assertFalse(any(path.exists() for path in spoilt))
        wipe(self.servers[2])
        self.assert_files()

    def test_check_reads_every_copy(self):
        self.start(2, copies=2)
        for server in self.servers:
            self.put("file", 100000, "-n", "1")
            self.put("other", MIB)
            flip_bit(server.objects()[-1], 5)
            before = bad_checksums()
            self.assertIn("has a bad copy: /", run("pfs", "check").stdout)
            self.assertGreater(bad_checksums(), before)
            succeed("pfs", "repair")
            self.assert_healthy()

    def test_two_copies_that_are_bad_in_different_blocks_make_a_good_one(self):
        self.start(2, copies=2)
        self.put("file", MIB, "-n", "1")
        for block, server in enumerate(self.servers * 2):
            flip_bit(server.objects()[0], block * SLOT_BYTES + 9)
        self.assert_files()
        run("pfs", "check")
        succeed("pfs", "repair")
        self.assert_healthy()
        self.assert_files()

    def test_the_last_copies_stay_when_both_are_bad(self):
        self.start(3, copies=2)
        self.put("file", MIB, "-n", "1")
        paths = [path for server in self.servers for path in server.objects()]
        for path in paths:
            flip_bit(path, 9)
        self.assert_fails("checksum mismatch", "pfs-cp", "pfs:/file", "out")
        self.assert_fails("has no whole copy", "pfs", "repair")
        self.assertEqual(status()["lost_bytes"], MIB)
        flip_bit(paths[0], 9)
        succeed("pfs", "repair")
        self.assert_files()

    def test_objects_that_cannot_be_opened_are_mended(self):
        self.start(3, copies=2)
        self.put_some(2)
        for path in self.servers[1].objects():
            path.unlink()
            path.symlink_to(path)
        self.assert_files()
        run("pfs", "check")
        succeed("pfs", "repair")
        wipe(self.servers[2])
        self.assert_files()

    def test_a_disk_that_hangs_is_read_around(self):
        os.environ["BMI_TIMEOUT"] = f"{2 * PATIENCE_S}s"
        self.start(3, copies=2)
        self.put_some(3)
        for path in self.servers[1].objects():
            path.unlink()
            os.mkfifo(path)
        self.assert_files()

    def test_the_scrub_finds_what_nobody_reads(self):
        self.start(3, copies=2, scrub_interval="1s")
        self.put_some(2)
        rotten, missing = self.servers[1].objects()[0], self.servers[1].objects()[1]
        flip_bit(rotten, 100)
        missing.unlink()
        wait_until("the scrub", lambda: not rotten.exists() and sum(len(each.objects()) for each in self.servers) == 12)
        self.assert_healthy()


class Loss(RedundantCase):
    def test_a_replaced_disk_is_filled_unasked(self):
        self.start(3, copies=2)
        self.put_some()
        for server in self.servers[1:]:
            wipe(server)
            server.start("--replace")
            wait_until("the repair", lambda: status()["healthy"])
        self.assert_files()
        self.assert_healthy()

    def test_a_backup_of_a_folder_keeps_what_it_has(self):
        self.start(3, copies=2)
        server = self.servers[1]
        self.put("old", MIB)
        shutil.copytree(server.data, "backup")
        old = server.objects()
        server.kill()
        server.start()
        wait_until("its return", lambda: status()["healthy"])
        self.put("new", MIB)
        wipe(server)
        shutil.move("backup", server.data)
        server.start("--replace")
        succeed("pfs", "repair")
        self.assertLessEqual(set(old), set(server.objects()))
        wipe(self.servers[2])
        self.assert_files()

    def test_a_backup_from_the_last_run_is_verified_too(self):
        self.start(3, copies=2)
        server = self.servers[1]
        self.put("old", MIB)
        shutil.copytree(server.data, "backup")
        self.put("new", MIB)
        wipe(server)
        shutil.move("backup", server.data)
        server.start("--replace")
        succeed("pfs", "repair")
        wipe(self.servers[2])
        self.assert_files()

    def test_a_failing_disk_is_left(self):
        self.start(4, copies=2)
        self.put_some(2)
        succeed("mount", "--bind", "-o", "ro", "s1/incoming", "s1/incoming")
        self.addCleanup(succeed, "umount", "--lazy", self.folder / "s1" / "incoming")
        self.put("more", MIB)
        wait_until("the keeper to hear of it", lambda: state_of(self.servers[1]) == "failing")
        self.assertGreater(status()["short_bytes"], 0)
        succeed("pfs", "repair")
        self.servers[1].kill()
        wipe(self.servers[2])
        self.assert_files()

    def test_a_repair_leaves_room_for_the_namespace(self):
        for name in "s0", "s1":
            self.make_disk(name, "48m")
        self.start(2)
        self.put_some(44)
        self.cluster.storage["copies"] = 2
        self.restart_all()
        self.assert_fails("has room for a copy", "pfs", "repair")
        self.assertGreater(shutil.disk_usage("s0").free, 4 * MIB)

    def test_only_a_long_absence_starts_a_repair(self):
        self.start(4, copies=2, repair_delay="4s")
        self.put_some()
        before = [server.objects() for server in self.servers]
        self.servers[1].kill()
        wait_until("the keeper to miss it", lambda: status()["short_bytes"] > 0)
        self.servers[1].start()
        wait_until("its return", lambda: status()["healthy"])
        time.sleep(1.5)
        self.assertEqual([server.objects() for server in self.servers], before)
        self.servers[1].kill()
        wait_until("the keeper to miss it", lambda: status()["short_bytes"] > 0)
        wait_until("the repair", lambda: status()["short_bytes"] == 0)
        self.servers[1].start()
        wait_until("its old copies to go", lambda: not self.servers[1].objects())

    def test_a_frozen_server_is_read_around_and_repair_does_not_wait_for_it(self):
        os.environ["BMI_TIMEOUT"] = f"{2 * PATIENCE_S}s"
        self.start(3, copies=2)
        self.put_some()
        freeze(self.servers[1].process)
        self.assert_files()
        wait_until("the keeper to miss it", lambda: status()["short_bytes"] > 0)
        succeed("pfs", "repair")
        wipe(self.servers[2])
        self.assert_files()

    def test_repair_says_what_stands_in_its_way(self):
        self.start(2, copies=2)
        self.put("file", MIB)
        self.servers[1].kill()
        self.assert_fails("no further server is up", "pfs", "repair")
        self.assert_fails("1 MiB of data is short of copies", "pfs", "status")
        self.assertIn("pfs_short_bytes 1048576", run("pfs", "stats", "--prometheus").stdout)


class Moving(RedundantCase):
    def test_a_drained_folder_can_go(self):
        self.start(3)
        self.put_some()
        self.put("twice", MIB, "--copies", "2")
        # One is half way through a file, and one has an upload there that it has yet to commit.
        reader = self.enterContext(subprocess.Popen(["pfs-cp", "-b", "1", "pfs:/file0", "-"], stdout=subprocess.PIPE))
        start = reader.stdout.read(10)
        writer = self.enterContext(subprocess.Popen(["pfs-cp", "-", "pfs:/piped"], stdin=subprocess.PIPE))
        self.files["piped"] = os.urandom(4 * MIB)
        writer.stdin.write(self.files["piped"])
        writer.stdin.flush()
        self.assert_fails("holds the namespace", "pfs", "drain", "s0")
        succeed("pfs", "drain", "s2")
        wipe(self.servers[2])
        self.assertTrue(start + reader.stdout.read() == self.files["file0"])
        writer.stdin.close()
        self.assertEqual((reader.wait(PATIENCE_S), writer.wait(PATIENCE_S)), (0, 0))
        self.assertEqual(state_of(self.servers[2]), "drained")
        drained = self.servers.pop()
        self.restart_all()
        self.assertEqual([server["server"] for server in status()["servers"]], ["s0", "s1"])
        self.assertNotIn("s2", succeed("pfs", "stat", "/file0"))
        self.assert_files()
        self.assert_healthy()
        self.assertEqual(self.add_server("--replace").name, drained.name)
        self.assert_healthy()

    def test_a_drain_that_cannot_end_keeps_the_server(self):
        self.start(2)
        self.put("file", MIB)
        flip_bit(self.servers[1].objects()[0], 9)
        self.assert_fails("keep its folder", "pfs", "drain", "s1")
        self.assertTrue(status()["servers"][1]["draining"])
        succeed("pfs", "drain", "--cancel", "s1")
        self.put("file", MIB)
        self.assertTrue(self.servers[1].objects())
        self.assert_fails("no server named s7", "pfs", "drain", "s7")

    def test_a_dead_server_is_drained_from_the_other_copies(self):
        self.start(3, copies=2)
        self.put_some()
        wipe(self.servers[2])
        wait_until("the advice", lambda: "`pfs drain s2`" in " ".join(status()["problems"]))
        succeed("pfs", "drain", "s2")
        self.assert_fails("add one first", "pfs", "drain", "s1")
        self.assert_healthy()
        wipe(self.servers[1])
        self.assert_files()

    def test_a_drained_server_on_a_blank_folder_takes_no_data(self):
        self.start(3, copies=2)
        self.put_some(2)
        server = self.servers[2]
        wipe(server)
        server.start()
        succeed("pfs", "drain", "s2")
        time.sleep(2.5)  # Two surveys.
        self.put("new", MIB)
        self.assertEqual((state_of(server), server.objects()), ("drained", []))

    def test_rebalance_names_a_server_that_is_full(self):
        for name in "s0", "s1":
            self.make_disk(name, "32m")
        self.start(1)
        self.put_some()
        (self.folder / "s1" / "other").write_bytes(bytes(30 * MIB))
        self.add_server()
        self.assert_fails("s1 has no room for its share", "pfs", "rebalance")

    def test_rebalance_moves_little_more_than_it_must(self):
        self.start(4, copies=2)
        self.put_some(24)
        before = {path for server in self.servers for path in server.objects()}
        self.add_server()
        terminal, its_end = pty.openpty()
        self.assertEqual(subprocess.run(["pfs", "rebalance"], stderr=its_end, timeout=PATIENCE_S).returncode, 0)
        self.assertIn(b"% of ", os.read(terminal, 4096))
        self.assert_healthy()
        sizes = [stored_bytes(server) for server in self.servers]
        self.assertLess(max(sizes), 1.1 * min(sizes))
        moved = sum(path.stat().st_size for server in self.servers for path in set(server.objects()) - before)
        self.assertLess(moved, 1.1 * sum(sizes) / 5)
        self.assertIn("0 B moved", succeed("pfs", "rebalance"))
        wipe(self.servers[4])
        self.assert_files()


if __name__ == "__main__":
    unittest.main()
