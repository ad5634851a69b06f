"""Runs on both hosts of the lab: qualify.py BUILD [OPTION...]. The first runs scripts/qualify against the second."""

import shlex
import subprocess
import sys
from pathlib import Path

from lab import DRIVER, TCP, client, joined, server
from scene import Scene

HERE = Path(__file__).resolve().parent
PYTHON = [sys.executable, "-B"]


def main(build: str, *options: str) -> int:
    rsh = shlex.join([*PYTHON, str(HERE / "rsh.py")])
    with joined(build), Scene() as scene:
        if DRIVER == "rxe":  # Like most ports of an InfiniBand host, rxe2 has no IP address.
            for host in client, server:
                host.sh(f"ip address del {host.ip(2)}/24 dev eth2")
        scene.serve(f"{rsh} --serve {server.ip(TCP)}")
        status = subprocess.run([*PYTHON, str(HERE.parents[2] / "scripts/qualify"), server.ip(TCP), "--rsh", rsh,
                                 "--build", build, "--limit", "1800", *options]).returncode
        for host in client, server:
            left = host.sh(r"cat /proc/[0-9]*/comm | grep -E '^(bmi-|ib_.*_(bw|lat)$)'; ls -d /tmp/bmi-qualify-*; true")
            if left:
                print(f"FAILED: it left these on node{host.number}:\n{left}")
                status = 1
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
