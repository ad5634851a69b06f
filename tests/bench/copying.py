"""What the benchmarks of pfs-cp share: servers, sources and clocks."""

import contextlib
import os
import shutil
import socket
import sys
import tempfile
import time
from pathlib import Path

from measure import LIMIT_S, background, ready, run, warm

MIB = 1 << 20


def seconds(command):
    warm()
    start = time.perf_counter()
    run(command)
    return time.perf_counter() - start


def clear(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def proc_field(process, name):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name))


def processor_seconds(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


class Cluster:
    """Servers with fresh data folders, and the commands that use them."""

    def __init__(self, bench, stack, hosts, prefixes=None, threads="auto", disk=None):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk or bench.scratch)))
        self.program = lambda name: [bench.build / "bin" / name, "--config", folder / "pfs.toml"]
        run([*self.program("pfs"), "init", "--data", folder / "data", *hosts])
        config = folder / "pfs.toml"
        config.write_text(config.read_text().replace("[[server]]\n", f'[[server]]\nthreads = "{threads}"\n'))
        self.stack, self.hosts, self.folder, self.out = stack, hosts, folder, bench.scratch / "out"
        self.start(prefixes)

    def start(self, prefixes=None):
        self.servers = [self.stack.enter_context(background([*prefix, *self.program("pfs-server"), "--name", host]))
                        for host, prefix in zip(self.hosts, prefixes or [[]] * len(self.hosts))]
        for server in self.servers:
            ready(server)

    def stop(self):
        for server in self.servers:
            server.terminate()
            server.wait()

    def await_removals(self) -> None:
        """A server frees the objects of removed files later, which would slow the next run."""
        deadline = time.monotonic() + LIMIT_S
        while any(self.folder.glob("data/**/objects/*/*")):
            if time.monotonic() > deadline:
                raise RuntimeError("the server keeps the objects of removed files")
            time.sleep(0.05)

    def copy_in(self, source, *options):
        run([*self.program("pfs"), "rm", "-r", "-f", "/copy"])
        return seconds([*self.program("pfs-cp"), "-r", *options, source, "pfs:/copy"])

    def copy_out(self):
        took = seconds([*self.program("pfs-cp"), "-r", "pfs:/copy", self.out])
        clear(self.out)
        return took


class Sources:
    """A folder on tmpfs, and the files and trees to copy from it."""

    def __init__(self, build, scratch, count):
        self.build, self.scratch, self.count = Path(build).resolve(), Path(scratch), count

    def file(self, size):
        path = self.scratch / f"file-{size}"
        if not path.exists():
            with path.open("wb") as file:
                for _ in range(size // MIB):
                    file.write(os.urandom(MIB))
        return path

    def tree(self, files):
        top = self.scratch / f"tree-{files}"
        for number in range(0 if top.exists() else files):
            (top / f"d{number // 200}").mkdir(parents=True, exist_ok=True)
            (top / f"d{number // 200}" / f"f{number}").write_bytes(os.urandom(4096))
        return top

    def peak_mib(self, command):
        """A child starts with its parent's peak, so GNU time stands between us."""
        run(["time", "--format=%M", "--output", self.scratch / "peak", *command])
        return int((self.scratch / "peak").read_text()) / 1024

    def copy_in_at_once(self, cluster, source, clients):
        """The time until all have ended."""
        warm()
        start = time.perf_counter()
        with contextlib.ExitStack() as running:
            copies = [running.enter_context(background([*cluster.program("pfs-cp"), source, f"pfs:/{number}"]))
                      for number in range(clients)]
            if any(copy.wait() != 0 for copy in copies):
                raise RuntimeError("a copy failed")
        took = time.perf_counter() - start
        run([*cluster.program("pfs"), "rm", "/*"])
        return took


def run_parts(kind, names, build, count=7, word=""):
    """Calls those methods of a `kind` of Sources whose names hold `word`."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("run this in a network namespace that has only loopback, as scripts/bench does")
    os.environ["BMI_METHODS"] = "tcp"
    os.sched_setaffinity(0, {0, 1})
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        bench = kind(build, scratch, int(count))
        for name in names:
            if word in name:
                with contextlib.ExitStack() as stack:
                    getattr(bench, name)(stack)
