"""Runs on each host, and starts and ends programs for scripts/qualify.

A request is a line of JSON on stdin, and its answer a line on stdout. An empty line is a heartbeat. When stdin
closes or falls silent, the agent ends every program that it started and removes its folder. So nothing is left
behind, however the other end goes away.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import json
import os
import platform
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

GREETING = "qualify agent ready"
SILENCE_LIMIT_S = 60
GRACE_S = 2  # Between SIGTERM and SIGKILL.
MAX_OUTPUT_BYTES = 1 << 20
ADAPTERS = Path("/sys/class/infiniband")
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


def read_text(path: Path) -> str:
    """Empty if it cannot be read, which is how sysfs says that an attribute does not apply."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MAX_OUTPUT_BYTES, 0))
        return file.read().decode(errors="replace")


class Child:
    """A program in a process group of its own, which writes to two files."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path) -> None:
        self.out = log.with_suffix(".out")
        self.err = log.with_suffix(".err")
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.process = subprocess.Popen(
                command, env=environment, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=out, stderr=err,
                start_new_session=True, preexec_fn=lambda: LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL))

    def has_ended(self, wait_s: float) -> bool:
        """It is left unreaped, so that the number of its group cannot go to another before end() has used it."""
        deadline = time.monotonic() + wait_s
        while self.process.returncode is None:
            if os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    def end(self) -> None:
        if self.process.returncode is not None:
            return
        for number in signal.SIGTERM, signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
            self.has_ended(GRACE_S)
        self.process.poll()


class Agent:
    """Each public method is a request. Arguments and results pass through JSON."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.children: list[Child] = []

    def start(self, command: list[str], variables: dict[str, str]) -> int:
        # The two hosts' own BMI_ variables could differ, and would override what the tests set.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BMI_")}
        environment = {**inherited, "TMPDIR": str(self.folder), **variables}
        self.children.append(Child(command, environment, self.folder / str(len(self.children))))
        return len(self.children) - 1

    def look(self, number: int, wait_s: float) -> tuple[int | None, str, str]:
        child = self.children[number]
        if child.has_ended(wait_s):
            child.end()
        return child.process.returncode, read_tail(child.out), read_tail(child.err)

    def end(self, number: int) -> None:
        self.children[number].end()

    def keep_secret(self, secret: str) -> str:
        path = self.folder / "secret"
        path.touch(mode=0o600)
        path.write_text(secret)
        return str(path)

    def missing(self, programs: list[str]) -> list[str]:
        return [program for program in programs if shutil.which(program) is None]

    def system(self) -> dict[str, str]:
        release = dict(line.split("=", 1) for line in read_text(Path("/etc/os-release")).splitlines() if "=" in line)
        verbs = glob.glob("/usr/lib*/libibverbs.so.1") + glob.glob("/usr/lib/*/libibverbs.so.1")
        return {"name": socket.gethostname(),
                "system": release.get("PRETTY_NAME", "unknown").strip('"'),
                "kernel": f"{platform.release()} {platform.machine()}",
                "processors": str(len(os.sched_getaffinity(0))),
                "verbs": Path(verbs[0]).resolve().name if verbs else "not found"}

    def hardware(self, hca: str) -> dict[str, str]:
        return {name: read_text(ADAPTERS / hca / name) for name in ("hca_type", "board_id", "fw_ver")}

    def gids(self, hca: str, port: int) -> list[tuple[int, str, str]]:
        """The index, value and type of each entry in use."""
        folder = ADAPTERS / hca / "ports" / str(port)
        entries = [(int(path.name), read_text(path), read_text(folder / "gid_attrs/types" / path.name))
                   for path in (folder / "gids").iterdir()]
        return sorted(entry for entry in entries if entry[1].strip("0:") and entry[2])

    def free_port(self, address: str) -> int:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
            return int(probe.getsockname()[1])

    def is_listening(self, port: int) -> bool:
        """Read from the kernel's tables, since perftest would take a trial connection for its client."""
        rows = [line.split() for table in ("tcp", "tcp6") for line in read_text(Path("/proc/net", table)).splitlines()]
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def requests() -> Iterator[bytes]:
    pending = b""
    while select.select([0], [], [], SILENCE_LIMIT_S)[0]:
        chunk = os.read(0, 65536)
        if not chunk:
            return
        *lines, pending = (pending + chunk).split(b"\n")
        yield from filter(None, lines)


def serve(agent: Agent) -> None:
    print(f"\n{GREETING}", flush=True)
    for line in requests():
        request = json.loads(line)
        try:
            answer = {"result": getattr(agent, request["name"])(*request["arguments"])}
        except OSError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


def main() -> None:
    endings = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    for number in endings:
        signal.signal(number, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="bmi-qualify-") as folder:
        agent = Agent(Path(folder))
        try:
            serve(agent)
        finally:
            for number in endings:
                signal.signal(number, signal.SIG_IGN)
            for child in reversed(agent.children):
                child.end()


if __name__ == "__main__":
    main()
