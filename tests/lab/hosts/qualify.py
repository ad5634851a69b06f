"""Runs on both hosts of the lab: qualify.py BUILD [OPTION...]. The first runs scripts/qualify against the second."""

import shlex
import subprocess
import sys
from pathlib import Path

from lab import TCP, client, joined, server
from scene import Scene

HERE = Path(__file__).resolve().parent
PYTHON = [sys.executable, "-B"]


def main(build: str, *options: str) -> int:
    rsh = shlex.join([*PYTHON, str(HERE / "rsh.py")])
    with joined(build), Scene() as scene:
        scene.serve(f"{rsh} --serve {server.ip(TCP)}")
        status = subprocess.run([*PYTHON, str(HERE.parents[2] / "scripts/qualify"), server.ip(TCP), "--rsh", rsh,
                                 "--build", build, *options]).returncode
        for host in client, server:
            left = host.sh(r"cat /proc/[0-9]*/comm | grep -E '^(bmi-|ib_.*_(bw|lat)$)'; ls -d /tmp/bmi-qualify-*; true")
            if left:
                print(f"FAILED: it left these on node{host.number}:\n{left}")
                status = 1
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
