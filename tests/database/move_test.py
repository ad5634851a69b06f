"""Moving the namespace between LMDB and PostgreSQL."""

import shutil
import signal
import subprocess
import unittest

from database_case import DatabaseCase
from harness import PATIENCE_S, freeze, run, succeed, wait_until
from redundant_case import MIB, state_of, status, wipe


class Move(DatabaseCase):
    def test_it_goes_both_ways_under_load_and_a_sleeping_client_follows(self):
        self.start(3, copies=2)
        self.put_some(3)
        sleeper = self.mount("sleeper")
        with self.under_load() as load:
            freeze(sleeper.process)
            self.assertIn(f'store = "{self.database.uri}"', succeed("pfs", "move-namespace", self.database.uri))
            self.assertFalse((self.servers[0].data / "namespace.mdb").exists())
            self.assert_fails("move it to lmdb first", "pfs", "move-namespace", "postgresql://127.0.0.1/other")
            self.servers[0].stop()
            load.await_progress()
            succeed("pfs", "move-namespace", "lmdb")
            load.await_progress()
        self.database.destroy()
        sleeper.process.send_signal(signal.SIGCONT)
        self.assertTrue((sleeper / "file0").read_bytes() == self.files["file0"])
        self.assertTrue((self.keeper().data / "namespace.mdb").exists())
        self.restart_all()
        self.assert_files()
        self.assert_healthy()

    def test_a_crash_on_the_way_leaves_one_whole_namespace(self):
        self.start(1)
        self.put("small", 1000)
        (self.folder / "tree").mkdir()
        for number in range(5000):
            (self.folder / "tree" / str(number)).write_text(str(number))
        succeed("pfs-cp", "-r", "tree", "pfs:/")
        server = self.servers[0]

        def has_begun():
            return self.database.sql("select to_regclass('pfs_rows') is not null") == "t"

        for target, is_due in (self.database.uri, has_begun), ("lmdb", (server.data / "namespace.mdb").exists):
            with subprocess.Popen(["pfs", "move-namespace", target], stdout=subprocess.DEVNULL) as mover:
                wait_until("the move to begin", is_due)
                server.kill()
                mover.kill()
                mover.wait(PATIENCE_S)
            server.start()
            succeed("pfs", "mkdir", f"/after{len(target)}")
            succeed("pfs", "move-namespace", target)
            self.assertEqual(status()["store"], target)
            succeed("pfs", "stat", f"/after{len(target)}")
            self.assertIn("5001 files", succeed("pfs", "check"))

    def test_a_backup_of_the_keeper_from_before_the_move_gives_way(self):
        self.start(3, copies=2)
        self.put("old", MIB)
        server = self.servers[0]
        shutil.copytree(server.data, "backup")
        succeed("pfs", "move-namespace", self.database.uri)
        self.put("new", MIB)
        server.stop()
        self.put("small", 100)
        wipe(server)
        shutil.move("backup", server.data)
        server.start("--replace")
        wait_until("it to give way", (server.data / "namespace.old").exists)
        wait_until("it to join", lambda: state_of(server) == "up")
        succeed("pfs", "repair")
        self.assertEqual(status()["store"], self.database.uri)
        self.servers[2].stop()
        self.assert_files()

    def test_a_target_that_is_unfit_changes_nothing(self):
        self.start_on_database(2)
        for server in self.servers:
            wipe(server)
        self.cluster.store = None
        self.restart_all()
        self.files.clear()
        self.put("other", 1000)
        self.assert_fails("already; choose another", "pfs", "move-namespace", self.database.uri)
        self.assert_fails("Connection refused", "pfs", "move-namespace", "postgresql://127.0.0.1:9/pfs")
        for wrong in "mysql://127.0.0.1/pfs", "postgresql://pfs:hunter2@127.0.0.1/pfs":
            outcome = run("pfs", "move-namespace", wrong)
            self.assertEqual(outcome.returncode, 2)
            self.assertNotIn("hunter2", outcome.stderr)
        self.assertEqual(status()["store"], "lmdb")
        self.assert_files()


if __name__ == "__main__":
    unittest.main()
