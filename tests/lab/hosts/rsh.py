"""The lab's stand-in for ssh. `rsh.py --serve ADDRESS` runs on one host, and `rsh.py ADDRESS COMMAND...` on the other.

It joins stdin and stdout to the command's, and asks for no password: the lab's hosts reach only each other.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading

PORT = 3001


def serve(address: str) -> None:
    with socket.create_server((address, PORT)) as listener:
        print("ready", address, flush=True)
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Unbuffered, so that what follows the first line is left for the command.
            with connection, connection.makefile("rb", buffering=0) as wire:
                subprocess.run(json.loads(wire.readline()), stdin=connection.fileno(), stdout=connection.fileno())


def forward_stdin(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := os.read(0, 65536):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


def run(address: str, command: list[str]) -> None:
    with socket.create_connection((address, PORT)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(json.dumps(command).encode() + b"\n")
        threading.Thread(target=forward_stdin, args=[connection], daemon=True).start()
        while chunk := connection.recv(65536):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        run(sys.argv[1], sys.argv[2:])
