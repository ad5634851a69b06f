"""Ways to break a copy off. Each takes the command and the number of lines that it logs under -v, and runs it."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import time

from harness import PATIENCE_S, run
from trees import Kind

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


class PacedCopy:
    """A copy whose log goes to a pipe that holds one write, so it cannot get more than two lines ahead of us."""

    def __init__(self, command, **how):
        self.pipe, far_end = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
        fcntl.fcntl(self.pipe, fcntl.F_SETPIPE_SZ, 1)
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=far_end, **how)
        os.close(far_end)
        self.said = b""

    def _read(self):
        if not select.select([self.pipe], [], [], PATIENCE_S)[0]:
            self.process.kill()
            raise AssertionError(f"the copy hangs after saying {self.said[-1000:]}")
        more = os.read(self.pipe, 1 << 16)
        self.said += more
        return bool(more)

    def advance(self, random, files):
        """Lets it name some of its files: often all of them, since much is left to the end of a run."""
        wanted = min(random.randint(1, files + files // 4 + 1), max(files, 1))
        while self.said.count(b" -> ") < wanted and self._read():
            pass
        time.sleep(random.choice([0, 0, 0.0003, 0.001, 0.003]))

    def finish(self):
        while self._read():
            pass
        os.close(self.pipe)
        status = self.process.wait(PATIENCE_S)
        return subprocess.CompletedProcess(self.process.args, status, "", os.fsdecode(self.said))


class Interrupter:
    def __init__(self, random, scenario, cluster, files):
        self.random = random
        self.scenario = scenario
        self.cluster = cluster
        self.files = files

    def draw(self):
        """Returns a way's name, and a function that runs a command in that way. All is mended when it returns."""
        ways = {number.name: lambda command, number=number: self._signal(command, number) for number in SIGNALS}
        if self.scenario.is_from_pfs or self.scenario.is_to_pfs:
            ways["a server that restarts"] = self._restart_server
            ways["a server that is lost"] = self._lose_server
        if self.scenario.is_from_pfs:
            ways["missing objects"] = self._hide_objects
        else:
            ways["an unreadable source"] = self._close_source
        if not self.scenario.is_to_pfs:
            ways["a limit on file sizes"] = self._limit_size
        return self.random.choice(list(ways.items()))

    def _start(self, command, **how):
        # With few descriptors, files are put in place in small lots, as they are in a large copy.
        limit = self.random.choice([[], ["prlimit", "--nofile=100"]])
        copy = PacedCopy(limit + command, **how)
        copy.advance(self.random, self.files)
        return copy

    def _signal(self, command, number):
        # A shell's background job ignores SIGINT, and so may we.
        copy = self._start(["env", "--default-signal=INT", *command])
        copy.process.send_signal(number)
        return copy.finish()

    def _restart_server(self, command):
        copy = self._start(command)
        server = self.random.choice(self.cluster.servers)
        server.kill()
        server.start()
        return copy.finish()

    def _lose_server(self, command):
        copy = self._start(command, env=os.environ | {"BMI_TIMEOUT": "300ms"})
        server = self.random.choice(self.cluster.servers)
        server.kill()
        try:
            return copy.finish()
        finally:
            server.start()

    def _hide_objects(self, command):
        objects = self.random.choice(self.cluster.servers).objects()
        with contextlib.ExitStack() as mend:
            for path in objects[::2]:
                hidden = path.rename(f"hidden-{path.name}")
                mend.callback(hidden.rename, path)
            return run(*command)

    def _close_source(self, command):
        nodes = [(path, node) for path, node in self.scenario.source.items() if path != "." and node.kind != Kind.LINK]
        path, node = self.random.choice(nodes)
        os.chmod(f"source/{path}", 0)
        try:
            return run(*command)
        finally:
            os.chmod(f"source/{path}", node.mode)

    def _limit_size(self, command):
        # Not over shm, whose rings are files too. And gcov would tear the counts that all tests share.
        settings = {"BMI_METHODS": "tcp", "GCOV_PREFIX": "counts"}
        return run("prlimit", "--fsize=65536", *command, env=os.environ | settings)
