"""PostgreSQL servers of a test's own, on loopback. They run as nobody, since they refuse to run as root."""

import contextlib
import os
import pathlib
import shutil
import signal
import subprocess

from harness import PATIENCE_S, run, succeed, wait_until

PROGRAMS = max(pathlib.Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}


class Postgres:
    def __init__(self, folder, port=5432):
        self.data = folder / f"db{port}"
        self.port = port
        self.uri = f"postgresql://pfs@127.0.0.1:{port}/postgres"
        self.process = None
        self.data.mkdir(0o700)
        os.chown(self.data, NOBODY["user"], NOBODY["group"])

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def create(self, segment_mib=1):
        succeed(PROGRAMS / "initdb", "-D", self.data, "-U", "pfs", "-A", "trust", "--no-locale", "--no-sync",
                f"--wal-segsize={segment_mib}", **NOBODY)
        return self.start()

    def follow(self, primary):
        succeed(PROGRAMS / "pg_basebackup", "-d", primary.uri, "-D", self.data, "-R", "-c", "fast", **NOBODY)
        return self.start()

    def start(self):
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "",
                    "dynamic_shared_memory_type": "mmap",  # One that is killed would leave files in /dev/shm.
                    "cluster_name": "pfs_standby"}  # The name that it gives to a primary.
        with open(self.data / "postgresql.conf", "a") as file:
            file.writelines(f"{key} = '{value}'\n" for key, value in settings.items())
        with open(self.data.with_suffix(".log"), "a") as log:
            self.process = subprocess.Popen([PROGRAMS / "postgres", "-D", self.data], stderr=log, **NOBODY)
        wait_until("the database", lambda: run(PROGRAMS / "pg_isready", "-d", self.uri).returncode == 0)
        return self

    def sql(self, statement):
        return succeed(PROGRAMS / "psql", "-XAt", "-d", self.uri, "-c", statement).strip()

    def set(self, key, value):
        self.sql(f"alter system set {key} = '{value}'")
        self.sql("select pg_reload_conf()")

    def signal(self, number):
        """To all its processes, of which each leads a group of its own."""
        self.process.send_signal(signal.SIGSTOP)
        pid = self.process.pid
        for child in pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), number)
        self.process.send_signal(number)

    def kill(self):
        if self.process and self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.wait(PATIENCE_S)

    def destroy(self):
        self.kill()
        shutil.rmtree(self.data)


@contextlib.contextmanager
def new_store(folder):
    with Postgres(folder) as database:
        yield database.create().uri
