"""One measurement each of libbmi, UCX, libfabric and the bare system calls.

A latency is in microseconds, one way; a rate in millions of messages a second; a bandwidth in GB/s.
"""

import itertools
import json
import os
import pathlib
import time

from measure import background, ready, run

WINDOW = 64
_ports = itertools.count(20000)


def _await_listener(port):
    for _ in range(1000):
        if any(f":{port:04X} 0000" in pathlib.Path("/proc/net", table).read_text() for table in ("tcp", "tcp6")):
            return
        time.sleep(0.01)
    raise RuntimeError(f"nothing listens on port {port}")


def _figure(test, size, seconds_per_message):
    bandwidth = size / 1e9 / seconds_per_message
    return {"lat": seconds_per_message * 1e6, "rate": 1e-6 / seconds_per_message,
            "bw": bandwidth, "get": bandwidth, "put": bandwidth}[test]


class Contenders:
    def __init__(self, build, peers, seconds=0.5):
        """`peers` is a prefix that holds UCX and libfabric, or else the system's are used."""
        self.seconds = seconds
        self.build = pathlib.Path(build)
        self.peer_environment = {"PATH": f"{peers}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{peers}/lib"}

    def _count(self, method, test, size):
        """Enough messages to take about `seconds`."""
        per_message_us = {"tcp": 5, "shm": 0.2 if test == "lat" else 0.05}[method]
        return int(self.seconds * 1e6 / (per_message_us + size / 6000) / (2 if test == "lat" else 1))

    def perf(self, address, method, test, size, *options):
        packs = method == "tcp" and test != "lat" and size < 1024
        command = [self.build / "bin/bmi-perf", address, "--test", test, "--size", size, "--window", WINDOW, "--json",
                   "--iterations", self._count(method, test, size) * (10 if packs else 1), *options]
        result = json.loads(run(command, 0, {"BMI_METHODS": method}))
        return _figure(test, size, 1 / result["messages_per_s"])

    def listener(self, addresses, methods):
        return background([self.build / "bin/bmi-perf", "--listen", addresses], 1, {"BMI_METHODS": methods})

    def ours(self, method, test, size, *options):
        with self.listener(f"{method}://127.0.0.1:0", method) as listener:
            return self.perf(ready(listener), method, test, size, *options)

    def floor(self, mode):
        return float(run([self.build / "tests/bin/floor", mode])) / {"lat": 1, "rate": 1e6, "bw": 1e3}[mode[4:]]

    def _peer_pair(self, port, server, client, environment):
        environment = {**self.peer_environment, **environment}
        with background(server, 1, environment):
            _await_listener(port)
            return run(client, 0, environment).splitlines()[-1].split()

    def ucx(self, method, test, size):
        port, count = next(_ports), self._count(method, test, size)
        common = ["ucx_perftest", "-p", port]
        fields = self._peer_pair(
            port, common,
            [*common, "127.0.0.1", "-t", "tag_lat" if test == "lat" else "tag_bw", "-s", size, "-n", count,
             "-w", count // 10, "-O", 1 if test == "lat" else WINDOW, "-f"],
            {"UCX_TLS": "tcp" if method == "tcp" else "sm,self", "UCX_LOG_LEVEL": "error"})
        messages_per_s = float(fields[-1])
        return _figure(test, size, 1 / messages_per_s)

    def libfabric(self, method, size):
        port, count = next(_ports), self._count(method, "lat", size)
        common = ["fi_pingpong", "-p", method, "-e", "rdm", "-m", "tagged", "-S", size, "-I", count]
        fields = self._peer_pair(port, [*common, "-B", port], [*common, "-P", port, "127.0.0.1"], {})
        return float(fields[-2])

    def versions(self):
        ucx = run(["ucx_info", "-v"], None, self.peer_environment).split()[3]
        libfabric = run(["fi_info", "--version"], None, self.peer_environment).split()[3]
        return f"UCX {ucx}, libfabric {libfabric}"
