"""What the benchmarks share: pinned programs, alternating rounds, and rows of ratios."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time

LIMIT_S = 300


class Theft:
    """The processor time that a hypervisor gives to others, which slows a program with threads several times over."""

    def restart(self) -> None:
        self.began, self.before = time.monotonic(), self.seconds()

    @staticmethod
    def seconds() -> float:
        with open("/proc/stat") as counters:
            return int(counters.readline().split()[8]) / os.sysconf("SC_CLK_TCK")

    def share(self) -> float:
        return (self.seconds() - self.before) / (time.monotonic() - self.began) / (os.cpu_count() or 1)


THEFT = Theft()


def _start(command, cpu, environment):
    pin = None if cpu is None else lambda: os.sched_setaffinity(0, {cpu})
    return subprocess.Popen([str(word) for word in command], env={**os.environ, **(environment or {})}, text=True,
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=pin)


def run(command, cpu=None, environment=None):
    """The command's stdout. Raises if it fails."""
    with background(command, cpu, environment) as process:
        out, err = process.communicate(timeout=LIMIT_S)
    if process.returncode != 0:
        raise RuntimeError(f"{command[0]} failed: {err or out}")
    return out


@contextlib.contextmanager
def background(command, cpu=None, environment=None):
    """A running command, which is killed afterwards."""
    with _start(command, cpu, environment) as process:
        try:
            yield process
        finally:
            process.kill()


def warm():
    """A virtual machine's host takes idle pages away, and they are slow to fault back. Each run gets recent ones."""
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        block = bytes(8 << 20)
        for _ in range(192):
            file.write(block)
    THEFT.restart()


def ready(process):
    """The addresses on a server's "ready" line."""
    line = process.stdout.readline()
    if not line.startswith("ready "):
        raise RuntimeError(f"{process.args[0]} did not start: {process.stderr.read()}")
    return line.split()[1]


def undisturbed(contender):
    """The figure of the first of four runs that loses under 4% to theft after warm(), or else of the least robbed."""
    tries = []
    while len(tries) < 4 and all(share >= 0.04 for share, _ in tries):
        THEFT.restart()
        figure = contender()
        tries.append((THEFT.share(), figure))
    return min(tries, key=lambda each: each[0])[1]


def rounds(count, **contenders):
    """Runs each contender in turn, `count` times over, and gives each one's figures by name."""
    figures = {name: [] for name in contenders}
    for _ in range(count):
        for name, contender in contenders.items():
            figures[name].append(undisturbed(contender))
    return figures


def median(figures):
    return f"{statistics.median(figures):.3g}"


def ratio(ours, theirs):
    """The median of the ratios within each round, and their range."""
    ratios = [a / b for a, b in zip(ours, theirs)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def row(*cells):
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
