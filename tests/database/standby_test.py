"""A primary database that is lost, and a standby that takes its place."""

import subprocess
import unittest

from database_case import DatabaseCase
from harness import PATIENCE_S, succeed, wait_until
from postgres import PROGRAMS, Postgres
from redundant_case import status

STORE = "postgresql://pfs@127.0.0.1:5432,127.0.0.1:5433,127.0.0.1:5434/postgres"


class Standby(DatabaseCase):
    def add_standby(self, port):
        return self.enterContext(Postgres(self.folder, port)).follow(self.database)

    def await_words(self, words):
        wait_until(words, lambda: words in str(status().get("if_a_host_is_lost")))

    def test_a_promotion_loses_nothing(self):
        standbys = [self.add_standby(5433), self.add_standby(5434)]
        self.database.set("synchronous_commit", "off")  # The servers must not go by that.
        self.start_on_database(3, STORE)
        self.await_words("no standby is synchronous")
        for each in self.database, *standbys:
            each.set("synchronous_standby_names", "ANY 1 (pfs_standby)")
        self.database.set("synchronous_standby_names", "any 2 (pfs_standby)")
        self.await_words("none is spare")
        self.database.set("synchronous_standby_names", "ANY 1 (pfs_standby)")
        wait_until("a spare", lambda: status()["if_a_host_is_lost"][1].endswith("is promoted"))
        with self.under_load() as load:
            self.database.destroy()
            behind, ahead = sorted(standbys, key=lambda each: int(each.sql("select pg_last_wal_receive_lsn() - '0/0'")))
            ahead.sql("select pg_promote()")
            behind.set("primary_conninfo", ahead.uri)
            load.await_progress()
        self.await_words("none is spare")
        self.assert_files()
        self.assert_healthy()

    def test_a_backup_tool_is_not_taken_for_a_standby(self):
        self.start(1, store=self.database.uri)
        succeed("pfs", "mkdir", "/d")
        self.add_standby(5433)
        (self.folder / "wal").mkdir()
        tool = self.enterContext(subprocess.Popen([PROGRAMS / "pg_receivewal", "-d", self.database.uri, "-D", "wal",
                                                   "--synchronous"]))
        self.addCleanup(tool.kill)
        for names, words in (("pfs_standby", "none is spare"),
                             ("FIRST 1 (pfs_standby, *)", "a backup tool can confirm"),
                             ("pg_receivewal", "it has no standby"),
                             ("ANY 1 (pfs_standby, pg_receivewal)", "a backup tool can confirm")):
            self.database.set("synchronous_standby_names", names)
            self.await_words(words)

    def test_a_commit_that_no_standby_has_is_never_confirmed(self):
        standby = self.add_standby(5433)
        self.database.set("synchronous_commit", "local")
        self.database.set("synchronous_standby_names", "ANY 1 (pfs_standby)")
        self.start_on_database(2, STORE)
        mount = self.mount()
        standby.kill()
        maker = self.enterContext(subprocess.Popen(["mkdir", mount / "made"]))
        cancel = "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep' and query ~ 'held'"
        wait_until("its commit", lambda: self.database.sql(cancel))
        with self.assertRaises(subprocess.TimeoutExpired):
            maker.wait(1)
        self.database.destroy()
        standby.start().sql("select pg_promote()")
        self.assertEqual(maker.wait(PATIENCE_S), 0)
        succeed("pfs", "stat", "/made")

    def test_a_standby_that_was_behind_is_known_to_be_old(self):
        standby = self.add_standby(5433)
        self.start_on_database(2, STORE)
        position = self.database.sql("select pg_current_wal_lsn()")
        wait_until("the standby", lambda: standby.sql(f"select pg_last_wal_replay_lsn() >= '{position}'") == "t")
        standby.kill()
        succeed("pfs-cp", "in", "pfs:/later")
        self.database.destroy()
        standby.start().sql("select pg_promote()")
        self.assert_fails("pfs recover", "pfs", "mkdir", "/d")
        succeed("pfs", "recover")
        self.assert_files()


if __name__ == "__main__":
    unittest.main()
