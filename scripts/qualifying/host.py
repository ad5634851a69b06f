"""A host, and the programs that run on it, as seen through its agent."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from typing import Any

from . import agent

ANSWER_LIMIT_S = 60
START_LIMIT_S = 60  # For a listener to be ready.
HEARTBEAT_S = 5
EXIT_LIMIT_S = 20


class Failure(Exception):
    """One check has failed, and the others can go on."""

    def __init__(self, summary: str, output: str = "") -> None:
        super().__init__(summary)
        self.summary = summary
        self.output = output


class Fatal(Exception):
    """Nothing more can be tried."""


class Host:
    def __init__(self, label: str, shell: list[str], python: str) -> None:
        """`shell` is a command that runs a POSIX shell on the host, reading from stdin."""
        self.label = label
        self._shell = shell
        self._python = python
        self._pending = b""
        self._is_lost = False
        self._write_lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Host:
        self._errors = tempfile.TemporaryFile()
        try:
            # In a session of its own, Ctrl-C does not reach it, and it stays to carry the order to stop.
            self._process = subprocess.Popen(self._shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                             stderr=self._errors, bufsize=0, start_new_session=True)
        except OSError as error:
            self._errors.close()
            raise Fatal(f"cannot run {self._shell[0]}: {error.strerror}; name a remote shell with --rsh") from None
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        with self._write_lock:
            self._stdin.close()
        for number in signal.SIGTERM, signal.SIGKILL:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1 if self._is_lost else EXIT_LIMIT_S)
                break
            os.killpg(self._process.pid, number)
        self._stdout.close()
        self._errors.close()

    def connect(self, limit_s: float) -> None:
        # ssh hands its arguments to a shell, and srun does not, so no quoting would suit both. The one command
        # that holds a path therefore goes through stdin.
        self._write(f"exec {shlex.join([self._python, '-B', os.path.abspath(agent.__file__)])}\n")
        deadline = time.monotonic() + limit_s
        advice = (f"; `{shlex.join(self._shell)}` must work without a password, and that host needs Python 3.9 or "
                  "later and this tree at the same path")
        while self._read_line(deadline, f"cannot reach {self.label}", advice) != agent.GREETING:
            pass  # Login scripts may print anything first.
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def ask(self, name: str, *arguments: object) -> Any:
        """Calls a method of agent.Agent there."""
        self._write(json.dumps({"name": name, "arguments": arguments}) + "\n")
        deadline = time.monotonic() + ANSWER_LIMIT_S
        answer = json.loads(self._read_line(deadline, f"lost {self.label}"))
        if "error" in answer:
            raise Failure(f"on {self.label}: {answer['error']}")
        return answer["result"]

    def start(self, command: list[str], variables: dict[str, str] | None = None) -> Job:
        return Job(self, command, variables or {})

    def _send_heartbeats(self) -> None:
        while not self._closing.wait(HEARTBEAT_S):
            self._write("\n")

    def _write(self, text: str) -> None:
        # If the other end has gone, the next read finds that out, and says why.
        with self._write_lock, contextlib.suppress(BrokenPipeError):
            if not self._stdin.closed:
                self._stdin.write(text.encode())

    def _read_line(self, deadline: float, problem: str, advice: str = "") -> str:
        while b"\n" not in self._pending:
            is_readable = select.select([self._stdout], [], [], max(deadline - time.monotonic(), 0))[0]
            chunk = self._stdout.read(65536) if is_readable else b""
            if not chunk:
                self._is_lost = True
                said = os.pread(self._errors.fileno(), 4096, 0).decode(errors="replace").strip()
                cause = "the connection closed" if is_readable else "no answer in time"
                raise Fatal(f"{problem}: {cause}{f' ({said})' if said else ''}{advice}")
            self._pending += chunk
        line, self._pending = self._pending.split(b"\n", 1)
        return line.decode(errors="replace").strip()


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None while it runs, and minus the signal if one ended it.
    out: str
    err: str


class Job:
    """A running program, which is ended on leaving `with`. A Failure that passes through gains its output."""

    def __init__(self, host: Host, command: list[str], variables: dict[str, str]) -> None:
        self._host = host
        self._name = f"{os.path.basename(command[0])} on {host.label}"
        self._line = shlex.join([f"{name}={value}" for name, value in variables.items()] + command)
        self._number: int = host.ask("start", command, variables)
        self._started = time.monotonic()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        # After Ctrl-C or a lost host, a request may be half done. The agent ends the program when it is closed.
        if error is not None and not isinstance(error, Failure):
            return
        self._host.ask("end", self._number)
        if error is not None:
            error.output += self.transcript()

    def transcript(self) -> str:
        outcome = self.look()
        return f"{self._host.label}$ {self._line}\n" + "".join(
            text.strip("\n") + "\n" for text in (outcome.out, outcome.err) if text.strip())

    def look(self, wait_s: float = 0) -> Outcome:
        return Outcome(*self._host.ask("look", self._number, wait_s))

    def wait(self, limit_s: float) -> Outcome:
        """The limit counts from its start."""
        while True:
            outcome = self.look(1)
            if outcome.status is not None:
                return outcome
            if time.monotonic() - self._started > limit_s:
                raise Failure(f"{self._name} did not finish within {limit_s:g} s")

    def succeed(self, limit_s: float) -> Outcome:
        outcome = self.wait(limit_s)
        assert outcome.status is not None
        if outcome.status < 0:
            raise Failure(f"{self._name} was ended by signal {-outcome.status}")
        if outcome.status > 0:
            raise Failure(f"{self._name} exited with status {outcome.status}")
        return outcome

    def ready(self) -> list[str]:
        """The addresses on a listener's "ready" line."""
        while time.monotonic() - self._started < START_LIMIT_S:
            outcome = self.look(0.1)
            if outcome.status is not None:
                raise Failure(f"{self._name} ended before it was ready")
            for line in outcome.out.splitlines(keepends=True):
                if line.startswith("ready ") and line.endswith("\n"):
                    return line[len("ready "):].strip().split(",")
        raise Failure(f"{self._name} was not ready within {START_LIMIT_S} s")
