"""Real servers and their clients, in a folder of their own. The programs are taken from PATH.

The ports are fixed, so a test that uses this runs under `isolate`, in a network namespace of its own.
"""

import contextlib
import os
import pathlib
import select
import signal
import subprocess
import tempfile
import time

PATIENCE_S = 120  # No passing test waits it out.
FIRST_PORT = 3334


def wait_until(what, done):
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.005)


def run(*words, **how):
    """Returns the CompletedProcess, whose output is text in which any byte survives."""
    return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_S,
                          encoding="utf-8", errors="surrogateescape", **how)


def succeed(*words, **how):
    """Requires status 0, and returns the output."""
    outcome = run(*words, **how)
    if outcome.returncode != 0:
        raise AssertionError(f"{words}: status {outcome.returncode}: {outcome.stderr}")
    return outcome.stdout


def freeze(process):
    """Returns once every thread has stopped. Some run on for a while after the signal has been sent."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


@contextlib.contextmanager
def scratch_folder():
    """A new tmpfs, which is also the working folder and the home. Syncs cost nothing there."""
    with tempfile.TemporaryDirectory(prefix="pfs-test.") as name:
        succeed("mount", "-t", "tmpfs", "-o", "size=1g,mode=755", "scratch", name)
        for variable in [key for key in os.environ if key.startswith(("BMI_", "PFS_", "XDG_"))]:
            del os.environ[variable]
        os.environ["HOME"] = name
        os.umask(0o022)
        os.chdir(name)
        try:
            yield pathlib.Path(name)
        finally:
            os.chdir("/")
            succeed("umount", "--lazy", name)


class Server:
    def __init__(self, name, folder):
        self.name = name
        self.host = f"host-{name}"
        self.address = f"tcp://127.0.0.1:{FIRST_PORT + int(name[1:])}"
        self.data = folder / name
        self.log = folder / f"{name}.log"
        self.process = None

    def try_start(self, *options):
        """Returns whether it has become ready. If not, it has ended."""
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(["pfs-server", "--name", self.name, *options], stdin=subprocess.DEVNULL,
                                            stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as said:
            if not select.select([said], [], [], PATIENCE_S)[0]:
                raise AssertionError(f"the server {self.name} neither starts nor ends")
            if said.readline().startswith(b"ready "):
                return True
        self.process.wait(PATIENCE_S)
        return False

    def start(self, *options):
        if not self.try_start(*options):
            raise AssertionError(f"the server {self.name} did not start: {self.said()}")

    def stop(self):
        """Returns its status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def said(self):
        return self.log.read_text(errors="replace")

    def objects(self):
        return sorted((self.data / "objects").glob("*/*"))


class Cluster:
    """Configures servers named s0, s1 and so on, of which s0 keeps the namespace. Leaving it kills them."""

    STRIP_BYTES = 128 * 1024

    def __init__(self, folder, count, store=None, **storage):
        self.folder = folder
        self.servers = [Server(f"s{number}", folder) for number in range(count)]
        self.keeper = self.servers[0]
        self.store = store
        self.storage = {"strip_size": f"{self.STRIP_BYTES // 1024}KiB", **storage}
        (folder / "secret").touch(0o600)
        (folder / "secret").write_text("a secret")
        self.configure()
        os.environ["PFS_CONFIG"] = str(folder / "pfs.toml")

    def configure(self):
        """Writes pfs.toml anew."""
        text = 'secret_file = "secret"\n[storage]\n'
        text += "".join(f'{key} = "{value}"\n' for key, value in self.storage.items())
        if self.store:
            text += f'[namespace]\nstore = "{self.store}"\n'
        for server in self.servers:
            text += f'[[server]]\nname = "{server.name}"\naddress = "{server.address}"\ndata = "{server.name}"\n'
            text += f'host = "{server.host}"\nthreads = 2\n'
        (self.folder / "pfs.toml").write_text(text)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        for server in self.servers:
            server.start()

    def kill(self):
        for server in self.servers:
            server.kill()
