"""A keeper that dies, freezes or is drained, and another that takes over."""

import fcntl
import os
import signal
import subprocess
import time
import unittest
import unittest.mock

from database_case import DatabaseCase
from harness import PATIENCE_S, freeze, run, succeed, wait_until
from mount_case import Mount, errno_of, opened
from postgres import Postgres
from redundant_case import MIB, status, wipe


class Takeover(DatabaseCase):
    def test_open_files_locks_and_uploads_outlive_the_keeper(self):
        os.environ["BMI_TIMEOUT"] = "15s"
        self.start_on_database(4)
        one, other = self.mount("one"), self.mount("other")
        removed = self.enterContext(opened(one / "file2"))
        os.unlink(other / "file2")
        removed_data = self.files.pop("file2")
        locked, rival = (self.enterContext(opened(mount / "lock")) for mount in (one, other))
        fcntl.flock(locked, fcntl.LOCK_EX)
        piped = os.urandom(40 * MIB)
        writer = self.enterContext(subprocess.Popen(["pfs-cp", "-", "pfs:/piped"], stdin=subprocess.PIPE))
        writer.stdin.write(piped[:20 * MIB])

        with self.under_load() as load:
            keeper = self.keeper()
            wipe(keeper)
            load.await_progress()
            succeed("pfs", "forget", keeper.name)
            succeed("pfs", "repair")
        self.assertEqual(errno_of(fcntl.flock, rival, fcntl.LOCK_EX | fcntl.LOCK_NB), "EAGAIN")
        os.write(locked, b"under the lock")
        fcntl.flock(locked, fcntl.LOCK_UN)
        fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.assertEqual(os.read(rival, 100), b"under the lock")
        self.assertTrue(os.pread(removed, 2 * MIB, 0) == removed_data)
        writer.communicate(piped[20 * MIB:], PATIENCE_S)
        self.assertEqual(writer.returncode, 0)
        self.files["piped"] = piped
        self.assert_files()
        succeed("pfs", "repair")
        self.assertEqual(status()["problems"], [])

    def test_a_keeper_that_wakes_changes_nothing_and_tells_nothing_stale(self):
        self.start_on_database(3)
        frozen = self.keeper()
        sleeper = self.mount()
        (sleeper / "note").write_text("old")
        freeze(sleeper.process)  # So that it still takes that one for the keeper.
        freeze(frozen.process)
        self.put("note", 10)
        self.database.signal(signal.SIGSTOP)  # So that it cannot learn what has happened.
        for process in frozen.process, sleeper.process:
            process.send_signal(signal.SIGCONT)
        reader = self.enterContext(subprocess.Popen(["cat", sleeper / "note"], stdout=subprocess.PIPE))
        writer = self.enterContext(subprocess.Popen(["mkdir", sleeper / "made"]))
        with self.assertRaises(subprocess.TimeoutExpired):
            writer.wait(1)
        self.database.signal(signal.SIGCONT)
        self.assertEqual(reader.communicate(timeout=PATIENCE_S)[0], self.files["note"])
        self.assertEqual(writer.wait(PATIENCE_S), 0)
        succeed("pfs", "stat", "/made")
        wait_until("it to notice", lambda: "it is the keeper no more" in frozen.said())
        self.assertIsNot(self.keeper(), frozen)

    def test_a_keeper_whose_disk_hangs_is_replaced(self):
        self.start_on_database(3)
        keeper = self.keeper()
        disk = Mount(keeper.data, "history").start()  # Any mount whose daemon is stopped will do.
        self.addCleanup(disk.kill)
        freeze(disk.process)
        succeed("pfs", "mkdir", "/d")
        keeper.process.kill()
        self.assertIsNot(self.keeper(), keeper)

    def test_the_keeper_can_be_drained(self):
        self.start_on_database(3)
        keeper = self.keeper()
        with self.under_load() as load:
            succeed("pfs", "drain", keeper.name)
            wait_until("it to resign", lambda: self.keeper() is not keeper)
            wipe(keeper)
            load.await_progress()
        self.assert_files()
        self.assert_healthy()


class Starting(DatabaseCase):
    def test_a_server_that_cannot_log_in_is_no_successor(self):
        self.start_on_database(2)
        other = next(server for server in self.servers if server is not self.keeper())
        other.stop()
        with unittest.mock.patch.dict(os.environ, PGSSLMODE="require"):
            other.start()
        wait_until("its try", lambda: f"{other.name} could not take over" in run("pfs", "status").stdout)
        self.assertIn("none on another host can take over", status()["if_a_host_is_lost"][2])

    def test_a_host_that_refuses_the_login_does_not_hide_the_primary(self):
        self.enterContext(Postgres(self.folder, 5433)).create()
        self.database.sql("create role keeper login superuser")
        self.start(1, store="postgresql://keeper@127.0.0.1:5433,127.0.0.1/postgres")
        succeed("pfs", "mkdir", "/d")

    def test_the_limits_on_idle_sessions_are_not_the_sites(self):
        self.start(1, store=self.database.uri)
        succeed("pfs", "mkdir", "/first")
        self.database.sql("""alter table pfs_rows add column writers_limit text;
            alter table pfs_rows alter writers_limit
                set default current_setting('idle_in_transaction_session_timeout')""")
        succeed("pfs", "mkdir", "/second")
        limit = self.database.sql("select max(writers_limit) from pfs_rows")
        self.database.set("idle_session_timeout", "1s")
        succeed("pfs", "mkdir", "/before")
        time.sleep(1.5)
        succeed("pfs", "mkdir", "/after")
        self.assertNotIn("it is the keeper no more", self.servers[0].said())
        self.assertEqual(limit, "15s")

    def test_a_missing_database_is_named_and_a_used_one_is_kept(self):
        self.start(1, store=self.database.uri.removesuffix("postgres") + "absent")
        self.assert_fails('database "absent" does not exist', "pfs", "mkdir", "/d")
        self.cluster.store = self.database.uri
        self.restart_all()
        name = "it's; drop table pfs_rows; --\\ $1 \udcff"
        self.put(name, 1000)
        self.assertFalse((self.servers[0].data / "namespace.mdb").exists())
        self.assertIn("since it has no standby", succeed("pfs", "status"))
        self.assertIn("none on another host can take over", succeed("pfs", "status"))

        self.servers[0].stop()
        wipe(self.servers[0])
        self.servers[0].start()
        self.assert_fails("--replace", "pfs", "mkdir", "/d")
        self.servers[0].stop()
        self.servers[0].start("--replace")
        self.assert_files()

    def test_a_database_that_is_down_is_named_and_waited_for(self):
        self.start_on_database(2)
        self.database.kill()
        for command in ["mkdir", "/early"], ["status"]:
            outcome = run("pfs", *command, env={**os.environ, "BMI_TIMEOUT": "2s"})
            self.assertEqual(outcome.returncode, 1)
            self.assertIn("the database", outcome.stdout + outcome.stderr)
        with subprocess.Popen(["pfs", "mkdir", "/d"]) as waiting:
            self.database.start()
            self.assertEqual(waiting.wait(PATIENCE_S), 0)


if __name__ == "__main__":
    unittest.main()
