"""What the benchmarks share: pinned programs, alternating rounds, and rows of ratios."""

import contextlib
import os
import statistics
import subprocess
import tempfile

LIMIT_S = 300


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


def ready(process):
    """The addresses on a server's "ready" line."""
    line = process.stdout.readline()
    if not line.startswith("ready "):
        raise RuntimeError(f"{process.args[0]} did not start: {process.stderr.read()}")
    return line.split()[1]


def rounds(count, **contenders):
    """Runs each contender in turn, `count` times over, and gives each one's figures by name."""
    figures = {name: [] for name in contenders}
    for _ in range(count):
        for name, contender in contenders.items():
            figures[name].append(contender())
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
