"""Runs the embedded server, and ends it once it is idle or its files are gone.

Usage, in the server's folder and with its lock as standard input: ``watchdog.py SOCKET SECONDS PROGRAM...``.
It runs as a program of its own and imports only the standard library, so it starts at once and stays small.
"""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress

_POLL_SECONDS = 0.1
_START_SECONDS = 30


def ask(path: str, command: bytes, seconds: float) -> bytes:
    """The start of the server's reply, or nothing if it cannot be reached."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(seconds)
        connection.connect(path)
        connection.sendall(command + b"\r\n")
        return connection.recv(4096)
    return b""


def count_commands(path: str) -> int | None:
    found = re.search(rb"total_commands_processed:(\d+)", ask(path, b"INFO stats", 1))
    return int(found[1]) if found else None


def inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def has_lock() -> bool:
    return inode("server.lock") == os.fstat(sys.stdin.fileno()).st_ino


def watch(path: str, idle_seconds: float, program: list[str]) -> int:
    server = subprocess.Popen(program)
    deadline = time.monotonic() + _START_SECONDS
    while not (bound := inode(path)) and server.poll() is None and has_lock() and time.monotonic() < deadline:
        time.sleep(0.001)

    seen, last_used, last_asked = None, time.monotonic(), time.monotonic()
    while bound and inode(path) == bound and has_lock():
        if time.monotonic() - last_asked >= idle_seconds / 20:
            previous, seen, last_asked = seen, count_commands(path), time.monotonic()
            if previous is None or seen != previous + 1:  # our own INFO counts as one
                last_used = last_asked
            elif last_asked - last_used >= idle_seconds:
                server.terminate()
        with suppress(subprocess.TimeoutExpired):
            return server.wait(min(_POLL_SECONDS, idle_seconds / 20))
    # Every acknowledged write is on disk already, and an orderly shutdown would unlink a successor's socket.
    server.kill()
    return server.wait()


if __name__ == "__main__":
    sys.exit(watch(sys.argv[1], float(sys.argv[2]), sys.argv[3:]))
