"""The programs that the tests, the soak and the benchmark set up on the two hosts."""

import contextlib
import fcntl
import itertools
import json
import random
import re
import signal
import subprocess
import threading
import time
import unittest

from lab import RAILS, TCP, client, server, wait_until

MIB = 1 << 20
IB = f"ib://{server.ip(0)}:3335"
IB_AND_TCP = f"{IB},tcp://{server.ip(TCP)}:3334"
CONFIG = "/tmp/pfs.toml"
COPY = f"pfs-cp --config {CONFIG}"
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
_folders = itertools.count()


def configure(host, address=IB, network='methods = ["ib"]', threads=1):
    host.ask("write", "/tmp/secret", "not much of one")
    host.ask("write", CONFIG, f'secret_file = "secret"\n[network]\n{network}\n'
                              f'[[server]]\nname = "node2"\naddress = "{address}"\nthreads = {threads}\n')


def spied(outcome):
    """The counts on the spy's line."""
    words = outcome.err.split("verbs-spy:")[1].splitlines()[0].split()
    return {word.split("=")[0]: int(word.split("=")[1]) for word in words}


def rails_of(report):
    """The devices that carried more than a handshake, from a program's JSON."""
    return sorted(rail["device"] for rail in report["rails"] if rail["bytes"] > 4096)


def perf(arguments, settings="", address=IB, before=""):
    return json.loads(client.start(f"{settings} bmi-perf {address} --json {arguments}", before).succeed().out)


def replace_ruined_adapters():
    """A queue that changes in the wrong moment ruins rxe's connection manager (docs/lab.md), whatever the programs do."""
    for host in client, server:
        for rail in re.findall(r"link rxe(\d)/1 .* type GSI state ERR", host.sh("rdma resource show qp")):
            with host.removed(rail):
                print(f"\nthe kernel has ruined rxe{rail} on node{host.number}, so it is added again", flush=True)


class Traffic:
    """The bytes that each of the client's fabrics has carried since it was made."""

    def __init__(self):
        self.start = client.carried()

    def __call__(self):
        return [now - start for now, start in zip(client.carried(), self.start)]

    def await_bytes(self, fabric, count):
        wait_until(f"{count} bytes on eth{fabric}", lambda: self()[fabric] >= count)


class Scene(contextlib.ExitStack):
    """Ends its programs, and undoes its changes, in reverse order."""

    def start(self, host, command, before=""):
        job = host.start(command, before)
        self.callback(job.stop, signal.SIGKILL)
        self.callback(job.look, 1)  # Time to write coverage counts, but not to wait for a client that was killed.
        self.callback(job.send, signal.SIGTERM)
        return job

    def serve(self, command, before=""):
        job = self.start(server, command, before)
        job.addresses = job.ready()
        return job

    def perf_listener(self, addresses="ib://*:3335", settings="", before=""):
        return self.serve(f"{settings} bmi-perf --listen '{addresses}'", before)

    def data_folder(self):
        folder = f"/dev/shm/data{next(_folders)}"
        self.callback(server.sh, f"rm -rf {folder}")
        return folder

    def file_server(self, address=IB, network='methods = ["ib"]', settings="", options="", before="", data=None,
                    threads=1):
        for host in client, server:
            configure(host, address, network, threads)
        return self.serve(f"{settings} pfs-server --config {CONFIG} --data {data or self.data_folder()} {options}", before)

    def shape(self, *mbits):
        """What the client sends on each fabric."""
        for fabric, mbit in enumerate(mbits):
            self.enter_context(client.shaped(fabric, mbit))


class Case(unittest.TestCase):
    def setUp(self):
        replace_ruined_adapters()
        started = time.monotonic()
        self.addCleanup(lambda: print(f"{time.monotonic() - started:.1f} s", end=" ", flush=True))
        self.scene = self.enterContext(Scene())

    def assert_says(self, text, *words):
        for word in words:
            self.assertIn(word, text)


class LongCopy:
    """One pfs-cp from a pipe, which lasts until finish() and notes when it takes each block."""

    BLOCK = random.Random(1).randbytes(MIB // 4)

    def __init__(self, scene, rest_s=0):
        self.rest_s = rest_s
        self.log = open("/tmp/long-copy.err", "w+")
        scene.callback(self.log.close)
        self.process = scene.enter_context(
            subprocess.Popen([*COPY.split(), "-", "pfs:/long"], stdin=subprocess.PIPE, stderr=self.log, bufsize=0))
        scene.callback(self.process.kill)
        fcntl.fcntl(self.process.stdin, fcntl.F_SETPIPE_SZ, len(self.BLOCK))
        self.taken_at, self.ending = [], False
        self.feeder = threading.Thread(target=self._feed)
        self.feeder.start()

    def _block(self, number):
        return number.to_bytes(8) + self.BLOCK[8:]

    def _feed(self):
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
            while not self.ending:
                pipe.write(self._block(len(self.taken_at)))
                self.taken_at.append(time.monotonic())
                time.sleep(self.rest_s)

    def said(self):
        return client.ask("read", self.log.name)

    def moves(self, fabrics):
        """Waits until each of `fabrics` has carried data, and the copy has taken more than it buffers.

        Returns the longest time for which it took nothing."""
        traffic, first = Traffic(), max(len(self.taken_at) - 1, 0)

        def has_moved():
            if self.process.poll() is not None:
                raise AssertionError(f"the copy has ended: {self.said()}")
            return len(self.taken_at) >= first + 48 and min(traffic()[fabric] for fabric in fabrics) > 2 * MIB

        try:
            wait_until(f"the copy to use fabrics {fabrics}", has_moved)
        except TimeoutError as error:
            raise AssertionError(f"{error}; it has said: {self.said()}") from None
        return max(later - earlier for earlier, later in itertools.pairwise(self.taken_at[first:]))

    def finish(self):
        self.ending = True
        self.feeder.join()
        if self.process.wait() != 0:
            raise AssertionError(f"the copy failed: {self.said()}")
        with subprocess.Popen([*COPY.split(), "pfs:/long", "-"], stdout=subprocess.PIPE) as reader:
            blocks = range(len(self.taken_at))
            same = all(reader.stdout.read(len(self.BLOCK)) == self._block(number) for number in blocks)
            if not same or reader.stdout.read(1) or reader.wait() != 0:
                raise AssertionError("the copy differs")


def lose_every_rail(scene):
    """Takes each ib rail from one copy, and gives one back. Returns the pauses by name, and the copy's log."""
    scene.file_server(IB_AND_TCP, 'methods = ["ib", "tcp"]')
    scene.shape(60, 60, 60, 60)
    copy = LongCopy(scene)
    copy.moves(RAILS)
    pauses = {"no fault": copy.moves(RAILS)}
    with client.unplugged(0):
        pauses["a port goes down"] = copy.moves([1, 2])
        scene.enter_context(client.silenced(1))
        pauses["a cable dies silently"] = copy.moves([2])
        scene.enter_context(client.unplugged(2))
        pauses["the last ib port goes down, and tcp takes over"] = copy.moves([TCP])
    pauses["a port returns"] = copy.moves([0])
    copy.finish()
    return pauses, copy.said()
